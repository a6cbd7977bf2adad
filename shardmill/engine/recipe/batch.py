"""The plan's batch back end: which rows of a block count, and what each node gives for them."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from shardmill.core.errors import BadInput
from shardmill.core.pool import WorkerPool
from shardmill.core.table import Block
from shardmill.engine.daily.forgotten import WITHHELD, Forgotten
from shardmill.engine.daily.journal import FORGOTTEN
from shardmill.engine.events import names
from shardmill.engine.events.clock import LATEST, read_times
from shardmill.engine.events.item_columns import with_drawn_values
from shardmill.engine.events.rules import MAX_NEGATIVES, History, Window
from shardmill.engine.events.trackers import refuse_unsummable, take_lists
from shardmill.engine.format import RawRows
from shardmill.engine.op import Context, IdSpace, Kind, Op, Transform
from shardmill.engine.recipe.model import ADDED_LABEL
from shardmill.engine.recipe.plan import Node
from shardmill.engine.recipe.preparing import converted_for, derive, explode
from shardmill.engine.recipe.row_rules import refuse_beyond_float32, single
from shardmill.engine.recipe.side_table import SideTable, indexed, key_of, side_table_name
from shardmill.engine.recipe.state import Fitted
from shardmill.engine.table.rows import Reject, Rows
from shardmill.engine.table.values import PLAIN, as_numbers, as_text, is_numeric
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, column_of, values_of
from shardmill.kernels.missing import count_missing, is_present_in

CROSS_SEPARATOR = "_X_"
# Gives the annotations of the rows with these numbers.
Annotate = Callable[[Array], dict[str, pa.Array]]


@dataclass(frozen=True)
class Mode:
    """How a plan is run: to fit, to transform later rows, or to serve. It picks the row rules."""

    # Explode, filter and read labels. A request is one row as it stands.
    filters: bool = True
    # Split, down-sample and shuffle. Test data and requests keep their rows, in order.
    samples: bool = True
    # Whether the state was learnt from these very training rows.
    in_fit: bool = True
    max_bad_rows: int = 0
    # Keep the events as they happened: none is dropped for its past, down-sampled or made up.
    events: bool = False
    # The hour of the dataset's latest rows, from which a split's `latest` counts back.
    last_hour: int | None = None

    @property
    def cache_identity(self) -> object:
        return vars(self)


class Engine:
    """Fitted state, loaded and ready. Any number of threads may share it."""

    def __init__(
        self,
        fitted: Fitted,
        pool: WorkerPool,
        steps: list[str] | None = None,
        *,
        joins: bool = True,
    ) -> None:
        self.fitted = fitted
        steps = list(fitted.steps) if steps is None else steps
        if pool.memory:
            pool.require_room(fitted.bytes_of(steps))
        bound = pool.map(lambda name: fitted.plan.steps[name].op.bind(fitted.state(name)), steps)
        self.transforms: dict[str, Transform] = dict(zip(steps, bound, strict=True))
        self.side_tables = [
            SideTable(join, indexed(join, fitted.table(side_table_name(index))))
            for index, join in enumerate(fitted.recipe.join if joins else ())
        ]

    @cached_property
    def forgotten(self) -> Forgotten:
        """The keys whose rows are not admitted."""
        return Forgotten.load(self.fitted.root, self.fitted.files.values())


class Batch:
    """The rows of one block that a recipe keeps."""

    def __init__(
        self, engine: Engine, rows: Rows, mode: Mode, annotate: Annotate | None = None
    ) -> None:
        self.rows = rows
        # Each row's time in nanoseconds, if the recipe has a `time` and the rows its column.
        self.times: Array | None = None
        # What the other rows of its keys say of each row, by the name of the track.
        self.annotations: dict[str, pa.Array] = {}
        self._annotate = annotate
        rows.read_as(engine.fitted.plan.schema, is_request=not mode.filters)
        self.dropped: Counter[str] = Counter()
        # The labels that the input has, and any other columns that ops learn from, by name.
        self.labels: dict[str, Array] = {}
        # How many rows each join found in its side table.
        self.matches: list[int] = []
        # Each row's place among the recipe's splits; train is 0.
        self.splits: Array | None = None
        self._engine = engine
        self._mode = mode
        self._values: dict[Node, pa.Array] = {}
        self.rejects = self._admit()

    def value(self, node: Node) -> pa.Array:
        """The column that a node gives."""
        if node in self._values:
            return self._values[node]
        if node.column and not node.type.shape:
            return single(self.rows, node.column, self._read(node))
        if node.column:
            column = self._lists(node)
        elif node.label:
            column = column_of(self.labels.get(node.label, np.zeros(len(self.rows))))
        elif node.track:
            column = self._looked_back(node)
        else:
            column = self._apply(node) if node.op else self._cross(node)
        return self._values.setdefault(node, column)

    def missing(self, node: Node) -> int:
        """How many rows lack the input that a node is made from, or have no past for it."""
        return count_missing(self.value(node))

    def operand(self, node: Node) -> tuple[pa.Array, Context, Array | None]:
        """What a node's op is given: flat values of its kind, and the offsets of their lists."""
        assert node.op is not None
        whole = column = self.value(node.inputs[0])
        labels = self.labels.get(node.op.label_name or self._engine.fitted.recipe.label_name or "")
        row_numbers, in_fit = self._per_row
        offsets, per_row = None, [row_numbers, labels, in_fit]
        if buffers.is_list(column):
            offsets, column = buffers.items_of(column)
            per_row = [a if a is None else a.repeat(np.diff(offsets)) for a in per_row]

        def refuse(mask: Array, why: Callable[[str], str]) -> None:
            self.rows.refuse(mask, node.origin.column or "", whole, why)

        column = converted_for(node.op, column, refuse)
        return column, Context(*per_row, refuse), offsets  # type: ignore[arg-type, call-arg]

    def encode_tokens(self, node: Node, tokens: list[str]) -> pa.Array:
        """What a node's fitted op gives for some tokens."""
        assert node.op is not None
        context = Context(np.arange(len(tokens)), None, None, lambda mask, why: None)
        column = converted_for(node.op, pa.array(tokens), context.refuse)
        return self._engine.transforms[node.step or ""](column, context)

    def keep(self, mask: Array) -> None:
        """Keep only some rows."""
        if mask.all():
            return
        self.rows.keep(mask)
        self._values = {n: buffers.take(c, np.flatnonzero(mask)) for n, c in self._values.items()}
        self._take(np.flatnonzero(mask))

    def has_enough_past(self) -> Array:
        """A mask of the rows whose histories are as long as `at_least` asks, as far as known."""
        enough = np.ones(len(self.rows), np.bool_)
        for node in self._engine.fitted.plan.look_backs:
            lengths = self.annotations.get(names.length_of(node.track or ""))
            if isinstance(node.look_back, History) and lengths is not None:
                enough &= values_of(lengths.fill_null(0)) >= node.look_back.at_least
        return enough

    def name_sessions(self, numbers: pa.Array) -> None:
        """Add the column of sessions: each row's key and its session's number."""
        import pyarrow.compute as pc

        rule = self._engine.fitted.recipe.sessions
        assert rule is not None
        keys = key_of(self.rows, rule.by).cast(pa.string())
        self.rows.put(rule.name, pc.binary_join_element_wise(keys, numbers.cast(pa.string()), "#"))

    def require_no_late_refusal(self) -> None:
        """Stop at a value refused after a fitted op. It is too late to skip its row."""
        if rejects := self.rows.checked()[1]:
            raise BadInput(f"{rejects[0]} Check the order of this column's ops.")

    @cached_property
    def _per_row(self) -> tuple[Array | None, ...]:
        in_fit = None
        if self._mode.in_fit:
            in_fit = np.ones(len(self.rows), bool) if self.splits is None else self.splits == 0
        return self.rows.row_numbers, in_fit

    def _take(self, rows: Array) -> None:
        """Follow the rows, after some were dropped or repeated."""
        self.labels = {name: values[rows] for name, values in self.labels.items()}
        self.annotations = {name: take_lists(each, rows) for name, each in self.annotations.items()}
        self.splits = None if self.splits is None else self.splits[rows]
        self.times = None if self.times is None else self.times[rows]
        self.__dict__.pop("_per_row", None)

    def _admit(self) -> list[Reject]:
        """Apply the recipe's row rules, in their order, and give the bad rows."""
        rows, mode, plan = self.rows, self._mode, self._engine.fitted.plan
        recipe = plan.recipe
        if recipe.explode and mode.filters:
            self.dropped["with no items"] += explode(rows, recipe.explode)
        for derivation in recipe.derive if mode.filters else plan.served_derivations:
            if derivation.column in rows.columns:
                derive(rows, derivation)
        rejects = self._drop_forgotten() if mode.filters else []
        if any(join.as_of for join in recipe.join):
            self._read_times()
        self.matches = [self._join(side) for side in self._engine.side_tables]
        passes = [rule.passes(rows) for rule in recipe.filter if mode.filters]
        # A filter is how a recipe leaves out rows that it could not read, so it comes first.
        rejects += self._filter(np.all(passes, axis=0)) if passes else []
        self._check()
        rejects += self._filter(np.ones(len(rows), bool))
        if mode.samples:
            for column in recipe.core:  # a row with no key has no others beside it
                self._drop(is_present_in(key_of(rows, [column])), f"outside the core of {column}")
        if self._annotate:
            self.annotations = self._annotate(rows.row_numbers)
            self._follow_annotations()
        if recipe.downsample and mode.samples and not mode.events:
            keeps = recipe.downsample.keeps(rows, self.labels[recipe.labels[0].output_name])
            self._drop(keeps if self.splits is None else keeps | (self.splits > 0), "down-sampled")
        return sorted(rejects, key=lambda reject: reject.line)

    def _join(self, side: SideTable) -> int:
        times = self.times
        if times is not None and side.join.as_of and not self._mode.filters:
            times = np.where(times == LATEST, present_time(self._engine.fitted), times)
        return side.attach(self.rows, times, checks=self._mode.filters)

    def _drop_forgotten(self) -> list[Reject]:
        """Drop the rows of forgotten keys. Gives the rows that are too bad to tell their key."""
        forgotten, rows = self._engine.forgotten, self.rows
        if not (names := forgotten.columns_among(rows.columns)):
            return []
        found = [forgotten.holds(name, key_of(rows, [name])) for name in names]
        rejects = self._filter(~np.any(found, axis=0), FORGOTTEN)
        # The cause quotes its column's value.
        keys = {
            each.name for name in names for each in self._engine.fitted.plan.columns[name].lineage
        }
        return [
            each._replace(text=WITHHELD, cause=WITHHELD if each.column in keys else each.cause)
            for each in rejects
        ]

    def _read_times(self) -> None:
        if (rule := self._engine.fitted.recipe.time) and self.times is None:
            if rule.column in self.rows.columns:
                self.times = read_times(self.rows, rule.column, rule.format)
            else:  # a request for now
                self.times = np.full(len(self.rows), LATEST)

    def _check(self) -> None:
        """Read all that can make a row bad, so that every pass finds the same bad rows."""
        rows, mode, plan = self.rows, self._mode, self._engine.fitted.plan
        self._read_times()
        for label in plan.targets:
            if label.column in rows.columns and mode.filters:
                self.labels[label.output_name] = label.values(rows)
        split = plan.recipe.split
        if split and split.latest and mode.samples:
            if self.times is not None and mode.last_hour is not None:
                self.splits = split.assign_latest(self.times, mode.last_hour)
        elif (
            split
            and mode.samples
            and not split.last
            and split.needed_column in (None, *rows.columns)
        ):
            self.splits = split.assign(rows)
        for node in plan.checks:
            if all(each.column in (None, *rows.columns) for each in node.lineage):
                self.value(node)
        if mode.filters:
            for node in plan.float32_sources:
                refuse_beyond_float32(rows, node.column or "", self.value(node))
            for test in plan.filters_over_time:
                if test.column in rows.columns:
                    test.passes(rows)
            for node in plan.look_backs:
                if isinstance(node.look_back, Window) and node.look_back.take in ("sum", "mean"):
                    refuse_unsummable(rows, node.origin.column or "", self.value(node.inputs[0]))

    def _follow_annotations(self) -> None:
        """Apply the rules that need other rows, as far as their annotations have been made."""
        recipe, mode = self._engine.fitted.recipe, self._mode
        if names.CORE in self.annotations:
            for at, column in enumerate(recipe.core):
                self._drop(self._numbers(names.CORE) != at, f"outside the core of {column}")
        if names.SESSION in self.annotations:
            self.name_sessions(self.annotations[names.SESSION])
        if recipe.split and names.LAST_ROWS in self.annotations:
            self.splits = recipe.split.assign_last(self._numbers(names.LAST_ROWS))
        elif (
            recipe.split
            and mode.samples
            and recipe.split.key in self.rows.columns
            and not recipe.split.last
        ):
            self.splits = recipe.split.assign(self.rows)
        if mode.events:
            return
        self._drop(self.has_enough_past(), "with too short a history")
        if names.GROUP_END in self.annotations:
            self._drop(self._numbers(names.GROUP_END) >= 0, "with no key to group by")
            self._drop(self._numbers(names.GROUP_END) == 0, "merged into their key's row")
        if names.NEGATIVES in self.annotations:
            self._add_negatives()

    def _numbers(self, annotation: str) -> Array:
        return values_of(self.annotations[annotation].fill_null(-1))

    def _add_negatives(self) -> None:
        """Follow each row by its negatives: copies with a drawn item, and what goes with that."""
        recipe, rows = self._engine.fitted.recipe, self.rows
        assert recipe.negatives is not None
        count, drawn = len(rows), {}
        for name in [name for name in self.annotations if name.startswith(names.NEGATIVES)]:
            lists = self.annotations.pop(name)
            lists = lists if buffers.is_list(lists) else pa.nulls(count, pa.list_(pa.string()))
            offsets, drawn[names.drawn_column(name) or recipe.negatives.column] = buffers.items_of(
                lists
            )
        values = {name: with_drawn_values(rows, name, each) for name, each in drawn.items()}
        originals = np.arange(count).repeat(np.diff(offsets) + 1)
        copies = rows.repeat(np.diff(offsets) + 1, MAX_NEGATIVES + 1)
        self._values = {}
        self._take(originals)
        places = np.where(copies == 0, originals, count + offsets[originals] + copies - 1)
        for name, column in values.items():
            rows.put(name, column.take(column_of(places)))
        following = self._engine.fitted.plan.columns.following(*drawn)
        for rule in recipe.derive:
            if rule.column in following and rule.result not in drawn:
                derive(rows, rule)
        for side in self._engine.side_tables:
            if following & set(side.join.keys):
                side.attach(rows, self.times)
        labels = self.labels if recipe.labels else self.labels | {ADDED_LABEL: np.ones(len(rows))}
        self.labels = {name: np.where(copies == 0, values, 0) for name, values in labels.items()}

    def _looked_back(self, node: Node) -> pa.Array:
        """A history or window. A row with no key has no annotation, and so an empty past."""
        column = self.annotations[node.track or ""]
        if column.null_count == len(column):
            is_text = node.type.kind in (Kind.TEXT, Kind.NUMERAL)
            item_type = pa.string() if is_text else pa.float64()
            column = pa.nulls(len(column), pa.list_(item_type) if node.type.shape else item_type)
        if not column.null_count:
            return column
        if isinstance(node.look_back, Window):
            return column.fill_null(0 if node.look_back.take in ("count", "sum") else np.nan)
        return buffers.list_column(*buffers.items_of(column))

    def _filter(self, passes: Array, reason: str = "filtered") -> list[Reject]:
        """Drop the rows refused so far, and then those that do not pass."""
        is_good, rejects = self.rows.checked()
        if is_good is not None:
            self.keep(is_good)
        self._drop(passes if is_good is None else passes[is_good], reason)
        return rejects

    def _drop(self, keeps: Array, reason: str) -> None:
        self.dropped[reason] += len(keeps) - int(np.count_nonzero(keeps))
        self.keep(keeps)

    def _read(self, node: Node) -> pa.Array:
        kind, name = node.type.kind, node.column or ""
        if kind is Kind.NUMBER:
            return self.rows.numbers(name)
        if kind is Kind.INTEGER:
            return self.rows.integers(name)
        return self.rows.numerals(name) if kind is Kind.NUMERAL else self.rows.text(name)

    def _lists(self, node: Node) -> pa.Array:
        """An input column of lists or vectors, whatever this block happens to hold."""
        name, shape, column = node.column or "", node.type.shape, self._read(node)
        raw = self.rows.columns[name]
        if shape == "unknown" and raw.null_count < len(raw):
            return column
        if not buffers.is_list(column):
            is_present = is_present_in(column)
            items = buffers.take(column, np.flatnonzero(is_present))
            column = buffers.list_column(np.r_[0, np.cumsum(is_present)], items)
        if not isinstance(shape, int):
            return column
        offsets, items = buffers.items_of(column)
        lengths = np.diff(offsets)
        why = f"expected {shape} values, found {{}}".format
        self.rows.refuse((lengths > 0) & (lengths != shape), name, column_of(lengths), why)
        # A vector that is missing has a missing value in each place.
        places = (offsets[:-1, None] + np.arange(shape)).ravel()
        items = items.take(pa.array(places, mask=(lengths != shape).repeat(shape)))
        items = items if node.type.kind is Kind.INTEGER else _without_nulls(items)
        return buffers.list_column(np.arange(len(column) + 1) * shape, items)

    def _apply(self, node: Node) -> pa.Array:
        column, context, offsets = self.operand(node)
        if isinstance(node.op, Op):
            result = node.op.apply(column, context)
        else:
            result = self._engine.transforms[node.step or ""](column, context)
        if len(result) != len(column):
            name = type(node.op).__name__
            raise BadInput(f"The op {name} gave {len(result):,} values for {len(column):,}.")
        if buffers.is_list(result):  # a list of lists becomes one list
            inner, result = buffers.items_of(result)
            offsets = inner if offsets is None else inner[offsets]
        if result.null_count:
            result = _without_nulls(result, self._engine.fitted.ids_of(node))
        return result if offsets is None else buffers.list_column(offsets, result)

    def _cross(self, node: Node) -> pa.Array:
        import pyarrow.compute as pc

        parts = [
            single(self.rows, part.origin.column or "", self.value(part)) for part in node.inputs
        ]
        texts = [as_text(part).cast(pa.string()) for part in parts]
        return as_text(pc.binary_join_element_wise(*texts, CROSS_SEPARATOR))


def present_time(fitted: Fitted) -> int:
    """The time of a request that gives none: now, and in any case after the stored past."""
    return max(time.time_ns(), (fitted.last_time or 0) + 1)


def _without_nulls(column: pa.Array, ids: IdSpace | None = None) -> pa.Array:
    """A column with each null replaced by the missing value of its kind."""
    if ids and ids.missing is None:
        raise BadInput("An op gave a null id, but its `IdSpace` has no id for `missing`.")
    if ids:
        return column.fill_null(ids.missing)
    return column_of(as_numbers(column)[0]) if is_numeric(column) else as_text(column)


class _Given(Batch):
    """A batch of values that have been read already."""

    def _admit(self) -> list[Reject]:
        return []


def evaluate(engine: Engine, node: Node, sources: dict[Node, pa.Array]) -> pa.Array:
    """Compute a node from the columns of the nodes that it is made of."""
    count = len(next(iter(sources.values())))
    rows = Rows("Earlier events", RawRows(Block(0, count, 0, count, 0), {}), PLAIN)
    batch = _Given(engine, rows, Mode(in_fit=False))
    batch._values |= sources
    column = batch.value(node)
    batch.require_no_late_refusal()
    return column


def evaluate_rows(engine: Engine, node: Node, rows: Rows) -> pa.Array:
    """Compute a node for rows that have its columns. No row is dropped, not even a bad one."""
    return _Given(engine, rows, Mode(in_fit=False)).value(node)
