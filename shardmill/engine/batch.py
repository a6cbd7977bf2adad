"""The plan's batch back end: which rows of a block count, and what each node gives for them."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.backends import batch as backend
from shardmill.core.pool import WorkerPool
from shardmill.core.table import Block
from shardmill.engine import event_names
from shardmill.engine.aggregators import take_lists
from shardmill.engine.clock import LATEST, read_times
from shardmill.engine.day_shard import DayShard
from shardmill.engine.engine import Engine
from shardmill.engine.forgotten import FORGOTTEN, WITHHELD
from shardmill.engine.item_columns import with_drawn_values
from shardmill.engine.preparing import Refuse, converted, converted_for, explode
from shardmill.engine.run_mode import RunMode
from shardmill.engine.side_table import SideTable, key_of
from shardmill.engine.state import Fitted
from shardmill.engine.windows import refuse_unsummable
from shardmill.errors import BadInput
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, column_of, values_of
from shardmill.kernels.compact import look_up_codes
from shardmill.kernels.missing import count_missing, is_present_in
from shardmill.kernels.tokens import token_batches
from shardmill.plan.lineage import Stage
from shardmill.plan.plan import Node, Plan
from shardmill.recipe.durations import SECOND, nanoseconds_in
from shardmill.recipe.model import ADDED_LABEL, Derive
from shardmill.recipe.op import Context, IdSpace, Kind, lowering_class
from shardmill.recipe.row_rules import Filter, Join, refuse_beyond_float32, single
from shardmill.recipe.time_rules import MAX_NEGATIVES, History, Window
from shardmill.tables.coded import Dictionary
from shardmill.tables.format import RawRows
from shardmill.tables.rows import NUMBERS, Reject, Rows
from shardmill.tables.values import PLAIN, as_numbers, as_text, each_item, is_numeric

# Why rows are dropped once they have served as events. The first are published later.
WAITING, SHORT_HISTORY, DOWN_SAMPLED = (
    "waiting for a label",
    "with too short a history",
    "down-sampled",
)

# Gives the annotations of the rows with these numbers.
Annotate = Callable[[Array], dict[str, pa.Array]]


class Batch:
    """The rows of one block that a recipe keeps."""

    def __init__(
        self,
        engine: Engine,
        rows: Rows,
        mode: RunMode,
        annotate: Annotate | None = None,
        day: DayShard | None = None,
    ) -> None:
        self.rows, self.plan, self._day = rows, engine.fitted.plan, day
        # Each row's time in nanoseconds, if the recipe has a `time` and the rows its column.
        self.times: Array | None = None
        # What the other rows of its keys say of each row, by the name of the aggregate.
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
        elif node.aggregate:
            column = self._looked_back(node)
        elif (gathered := self._from_codes(node)) is not None:
            column = gathered
        else:
            column = self._apply(node) if node.op else self._compute(node)
        return self._values.setdefault(node, column)

    def for_each_token(self, node: Node, dictionary: Dictionary) -> pa.Array | None:
        """A node's value for each code of a column, unless it is computed row by row."""
        return for_each_token(self._engine, node, dictionary)

    def missing(self, node: Node) -> int:
        """How many rows lack the input that a node is made from, or have no past for it."""
        if node.column and node.token_column and self.rows.has_codes(node.column):
            codes, dictionary, _ = self.rows.coded(node.column)
            if dictionary.is_complete:
                is_missing = codes == dictionary.missing if dictionary.missing >= 0 else False
                return int(np.count_nonzero(is_missing))
        return count_missing(self.value(node))

    def passes(self, rule: Filter) -> Array:
        """A mask of the rows that pass a filter, or a test under a `where`."""
        return np.asarray(values_of(self._uncached(self.plan.conditions[rule])) == 1)

    def derive(self, stage: Stage) -> None:
        """Add the column that a derivation makes, if the rows have those that it reads."""
        rule = stage.rule
        assert isinstance(rule, Derive)
        if self.rows.columns.keys() >= stage.reads.keys():
            node = self.plan.derivations[stage.place]
            self.rows.put(rule.result, self._uncached(node))
            self.rows.forget_type(rule.result, is_exact=bool(rule.expr))

    def operand(self, node: Node) -> tuple[pa.Array, Context]:
        """What a node's statistic is given: flat values, and their context."""
        assert node.op is not None
        column, context_of, refuse, _ = self._items(node)
        return converted_for(node.op, column, refuse), context_of()

    def encode_tokens(self, node: Node, tokens: list[str]) -> pa.Array:
        """What a node's fitted op gives for some tokens."""
        assert node.op is not None
        context = Context(np.arange(len(tokens)), None, None, lambda mask, why: None)
        column = converted(node.op.takes, pa.array(tokens), context.refuse)
        return self._run(node, backend.Scope(len(column), lambda: context), [column])

    def keep(self, mask: Array) -> None:
        """Keep only some rows."""
        if mask.all():
            return
        self.rows.keep(mask)
        rows = np.flatnonzero(mask)
        self._values = {node: buffers.take(column, rows) for node, column in self._values.items()}
        self._take(rows)

    def has_enough_past(self) -> Array:
        """A mask of the rows whose histories are as long as `at_least` asks, as far as known."""
        enough = np.ones(len(self.rows), np.bool_)
        for node in self.plan.look_backs:
            lengths = self.annotations.get(event_names.length_of(node.aggregate or ""))
            if isinstance(node.look_back, History) and lengths is not None:
                enough &= values_of(lengths.fill_null(0)) >= node.look_back.at_least
        return enough

    def is_mature(self) -> Array:
        """A mask of the rows whose labels are complete."""
        if not self._day or self._day.until is None or self.times is None:
            return np.ones(len(self.rows), np.bool_)
        return np.asarray(self.times <= self._day.until)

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
        if self._mode.in_fit or self._mode.in_fit_steps:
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
        rows, mode, plan = self.rows, self._mode, self.plan
        recipe = plan.recipe
        if recipe.explode and mode.filters:
            self.dropped["with no items"] += explode(rows, recipe.explode)
        rejects = self._run_stages()
        passes = [self.passes(rule) for rule in recipe.filter if mode.filters]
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
        if not len(rows) and mode.filters:
            self._annotate_no_rows()
        if recipe.downsample and mode.samples and not mode.events:
            keeps = recipe.downsample.keeps(rows, self.labels[recipe.labels[0].output_name])
            self._drop(keeps if self.splits is None else keeps | (self.splits > 0), DOWN_SAMPLED)
        if self._day and self._day.repeats_rules:
            return []
        return sorted(rejects, key=lambda reject: reject.line)

    def _run_stages(self) -> list[Reject]:
        """Derive and join columns. The rows of forgotten keys go before the first join."""
        plan, filters = self.plan, self._mode.filters
        stages = (plan.columns if filters else plan.request_columns).stages
        first = next((at for at, s in enumerate(stages) if isinstance(s.rule, Join)), len(stages))
        for stage in stages[:first]:
            self.derive(stage)
        rejects = self._drop_forgotten() if filters else []
        for stage in stages[first:]:
            if isinstance(stage.rule, Derive):
                self.derive(stage)
            elif side := self._engine.side_tables.get(stage.number):
                self.matches.append(self._join(side))
        return rejects

    def _join(self, side: SideTable) -> int:
        if side.join.as_of:
            self._read_times()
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
        keys = {each.name for name in names for each in self.plan.columns[name].lineage}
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
        rows, mode, plan = self.rows, self._mode, self.plan
        self._read_times()
        for label in plan.targets:
            if mode.filters and all(name in rows.columns for name in label.columns):
                if label.expr:
                    rows.put(label.source, self._uncached(plan.computed_labels[label]))
                    rows.forget_type(label.source, is_exact=True)
                self.labels[label.output_name] = label.values(rows)
        split = plan.recipe.split
        if split and split.latest and mode.samples:
            if self.times is not None and mode.last_hour is not None:
                self.splits = split.assign_latest(self.times, mode.last_hour)
        elif (
            split
            and mode.samples
            and not split.last
            and (split.needed_column is None or split.needed_column in rows.columns)
        ):
            self.splits = split.assign(rows)
        for node in plan.checks:
            if not self._is_parsed(node) and all(
                each.column is None or each.column in rows.columns for each in node.lineage
            ):
                self.value(node)
        if mode.filters:
            for node in plan.float32_sources:
                refuse_beyond_float32(rows, node.column or "", self.value(node))
            for test in plan.recipe.tests_over_time:
                if all(name in rows.columns for name in test.columns):
                    self.passes(test)
            for node in plan.own_look_backs:
                if isinstance(node.look_back, Window) and node.look_back.adds_up:
                    source = node.inputs[0]
                    refuse_unsummable(rows, source.origin.column or "", self.value(source))

    def _is_parsed(self, node: Node) -> bool:
        """Whether a node is an input column that has been parsed, and so makes no row bad."""
        if not node.column or node.type.shape:
            return False
        if node.type.kind is Kind.TEXT:
            return self.rows.has_codes(node.column)
        return node.type.kind is Kind.NUMBER and self.rows.has_parsed(node.column, NUMBERS)

    def _follow_annotations(self) -> None:
        """Apply the rules that need other rows, as far as their annotations have been made."""
        recipe, mode = self._engine.fitted.recipe, self._mode
        if event_names.CORE in self.annotations:
            for at, column in enumerate(recipe.core):
                self._drop(self._numbers(event_names.CORE) != at, f"outside the core of {column}")
        for label in recipe.labels_from_logs:
            if (name := event_names.credited(label.output_name)) in self.annotations:
                # A row with no event has waited the whole time.
                otherwise = nanoseconds_in(label.within) / SECOND if label.take == "delay" else 0
                values = self.annotations.pop(name).cast(pa.float64()).fill_null(otherwise)
                self.labels[label.output_name] = values_of(values)
        if event_names.SESSION in self.annotations:
            self.name_sessions(self.annotations[event_names.SESSION])
        if recipe.split and event_names.LAST_ROWS in self.annotations:
            self.splits = recipe.split.assign_last(self._numbers(event_names.LAST_ROWS))
        elif (
            recipe.split
            and mode.samples
            and recipe.split.key in self.rows.columns
            and not recipe.split.last
        ):
            self.splits = recipe.split.assign(self.rows)
        if mode.events:
            return
        if self._day and self._day.repeats_rules:
            self.dropped.clear()
        if self._day and self._day.after is not None and self.times is not None:
            self.keep(self.times > self._day.after)
        self._drop(self.is_mature(), WAITING)
        self._drop(self.has_enough_past(), SHORT_HISTORY)
        if event_names.GROUP_END in self.annotations:
            self._drop(self._numbers(event_names.GROUP_END) >= 0, "with no key to group by")
            self._drop(self._numbers(event_names.GROUP_END) == 0, "merged into their key's row")
        if event_names.NEGATIVES in self.annotations:
            self._add_negatives()

    def _annotate_no_rows(self) -> None:
        """A day whose rows all wait, or are all filtered out, may have been in no replay."""
        recipe = self.plan.recipe
        self.labels |= {label.output_name: np.zeros(0) for label in recipe.labels_from_logs}
        for node in self.plan.look_backs:
            self.annotations.setdefault(node.aggregate or "", pa.nulls(0))
        if recipe.sessions and recipe.sessions.name not in self.rows.columns:
            self.name_sessions(pa.nulls(0))

    def _numbers(self, annotation: str) -> Array:
        return values_of(self.annotations[annotation].fill_null(-1))

    def _add_negatives(self) -> None:
        """Follow each row by its negatives: copies with a drawn item, and what goes with that."""
        recipe, rows = self._engine.fitted.recipe, self.rows
        assert recipe.negatives is not None
        count, drawn = len(rows), {}
        for name in [name for name in self.annotations if name.startswith(event_names.NEGATIVES)]:
            lists = self.annotations.pop(name)
            lists = lists if buffers.is_list(lists) else pa.nulls(count, pa.list_(pa.string()))
            offsets, drawn[event_names.drawn_column(name) or recipe.negatives.column] = (
                buffers.items_of(lists)
            )
        values = {name: with_drawn_values(rows, name, each) for name, each in drawn.items()}
        originals = np.arange(count).repeat(np.diff(offsets) + 1)
        copies = rows.repeat(np.diff(offsets) + 1, MAX_NEGATIVES + 1)
        self._values = {}
        self._take(originals)
        places = np.where(copies == 0, originals, count + offsets[originals] + copies - 1)
        for name, column in values.items():
            rows.put(name, column.take(column_of(places)))
        columns = self.plan.columns
        following = columns.following(*drawn)
        for stage in (each for each in columns.stages if not following.isdisjoint(each.reads)):
            if isinstance(stage.rule, Join):
                self._engine.side_tables[stage.number].attach(rows, self.times)
            elif stage.rule.result not in drawn:
                self.derive(stage)
        labels = self.labels if recipe.labels else self.labels | {ADDED_LABEL: np.ones(len(rows))}
        self.labels = {name: np.where(copies == 0, values, 0) for name, values in labels.items()}

    def _looked_back(self, node: Node) -> pa.Array:
        """A history or window. A row with no key has no annotation, and so an empty past."""
        column = self.annotations[node.aggregate or ""]
        if column.null_count == len(column):
            is_text = node.type.kind in (Kind.TEXT, Kind.NUMERAL)
            item_type = pa.string() if is_text else pa.float64()
            column = pa.nulls(len(column), pa.list_(item_type) if node.type.shape else item_type)
        if not column.null_count:
            return column
        if isinstance(node.look_back, Window):
            empty = 0 if node.look_back.is_zero_when_empty else np.nan
            return column.fill_null("" if node.type.kind is Kind.TEXT else empty)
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

    def _from_codes(self, node: Node) -> pa.Array | None:
        if not (name := node.token_column) or not self.rows.has_codes(name):
            return None
        codes, dictionary, _ = self.rows.coded(name)
        if (values := self.for_each_token(node, dictionary)) is None:
            return None
        if values.type != pa.uint32():
            return buffers.take(values, codes)
        ids = np.empty(len(codes), np.int64)  # those that a merge has found are narrower
        look_up_codes(values_of(values), codes, ids)
        return column_of(ids)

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

    def _uncached(self, node: Node) -> pa.Array:
        """A row rule's node. Nothing of it is kept, since the columns are still changing."""
        kept, self._values = self._values, {}
        try:
            return self.value(node)
        finally:
            self._values = kept
            self.__dict__.pop("_per_row", None)

    def _items(self, node: Node) -> tuple[pa.Array, Callable[[], Context], Refuse, Array | None]:
        """An op's input as flat values, with their context and the offsets of their lists."""
        assert node.op is not None
        whole = self.value(node.inputs[0])
        offsets, column = buffers.items_of(whole) if buffers.is_list(whole) else (None, whole)
        label = node.op.label_name or self._engine.fitted.recipe.label_name or ""

        def refuse(mask: Array, why: Callable[[str], str]) -> None:
            self.rows.refuse(mask, node.origin.column or "", whole, why)

        def context() -> Context:
            row_numbers, in_fit = self._per_row
            in_fit = in_fit if self._mode.in_fit or node.step in self._mode.in_fit_steps else None
            per_row: list[Any] = [row_numbers, self.labels.get(label), in_fit]
            if offsets is not None:
                per_row = [a if a is None else a.repeat(np.diff(offsets)) for a in per_row]
            return Context(per_row[0], per_row[1], per_row[2], refuse)

        return column, context, refuse, offsets

    def _run(self, node: Node, scope: backend.Scope, columns: list[pa.Array]) -> pa.Array:
        function = self._engine.function(node)
        return backend.to_arrow(function(scope, [*map(backend.from_arrow, columns)]))

    def _apply(self, node: Node) -> pa.Array:
        assert node.op is not None
        column, context_of, refuse, offsets = self._items(node)
        column = converted(node.op.takes, column, refuse)
        result = self._run(node, backend.Scope(len(column), context_of), [column])
        if len(result) != len(column):
            name = type(node.op).__name__
            raise BadInput(f"The op {name} gave {len(result):,} values for {len(column):,}.")
        if buffers.is_list(result):  # a list of lists becomes one list
            inner, result = buffers.items_of(result)
            offsets = inner if offsets is None else inner[offsets]
        if result.null_count:
            result = _without_nulls(result, self._engine.fitted.ids_of(node))
        return result if offsets is None else buffers.list_column(offsets, result)

    def _compute(self, node: Node) -> pa.Array:
        assert node.expr is not None
        columns, origins = [], {}
        for read, part in zip(node.expr.columns, node.inputs, strict=True):
            name = origins[read.name] = part.origin.column or ""
            whole = self.value(part) if read.is_list else single(self.rows, name, self.value(part))

            def refuse(mask: Array, why: backend.Why, name: str = name, whole: Any = whole) -> None:
                self.rows.refuse(mask, name, whole, why)

            columns.append(each_item(whole, partial(converted, read.kind, refuse=refuse)))
        return self._run(node, _RowScope(self.rows, origins), columns)


class _RowScope(backend.Scope):
    """The scope of an expression on several columns. `origins` has the name to blame for each."""

    def __init__(self, rows: Rows, origins: dict[str, str]) -> None:
        super().__init__(len(rows), lambda: Context(rows.row_numbers, None, None, lambda *_: None))
        self._rows, self._origins = rows, origins

    def refuse(self, mask: Array, why: backend.Why, values: Any, column: str) -> None:
        self._rows.refuse(mask, self._origins.get(column, ""), backend.to_arrow(values), why)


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


def _given(engine: Engine, sources: dict[Node, pa.Array]) -> Batch:
    count = len(next(iter(sources.values())))
    raw = RawRows(Block(0, count, 0, count, 0), {})
    batch = _Given(engine, Rows("Earlier events", raw, PLAIN), RunMode(in_fit=False))
    batch._values |= sources
    return batch


def evaluate(engine: Engine, node: Node, sources: dict[Node, pa.Array]) -> pa.Array:
    """Compute a node from the columns of the nodes that it is made of."""
    batch = _given(engine, sources)
    column = batch.value(node)
    batch.require_no_late_refusal()
    return column


def evaluate_tokens(engine: Engine, node: Node, tokens: pa.Array) -> pa.Array:
    """The strings that some ops on text make of a column's tokens. A bad token is no error here."""
    if node.column or not len(tokens):
        return tokens
    batches = token_batches(pa.Table.from_arrays([tokens], ["token"]))
    results = (_given(engine, {node.origin: backend.to_arrow(t)}).value(node) for t, _ in batches)
    return pa.concat_arrays([as_text(each).cast(pa.large_string()) for each in results])


def for_each_token(engine: Engine, node: Node, dictionary: Dictionary) -> pa.Array | None:
    """A node's value for each of a dictionary's tokens.

    None if it must be computed row by row: because it depends on the rows, or to name a bad one.
    """

    def compute() -> pa.Array | None:
        if (node.op and not lowering_class(node.op)) or not dictionary.is_complete:
            return None
        inputs = {}
        for part in node.inputs:
            if (own := for_each_token(engine, part, dictionary)) is None:
                return None
            inputs[part] = own.cast(pa.int64()) if own.type == pa.uint32() else own
        if not inputs or engine.depends_on_rows(node):
            return None
        batch = _given(engine, inputs)
        column = batch.value(node)
        return None if batch.rows.refused or buffers.is_list(column) else column

    return dictionary.tokens if node.column else dictionary.cached(node.cache_identity, compute)


def evaluate_rows(engine: Engine, node: Node, rows: Rows) -> pa.Array:
    """Compute a node for rows that have its columns. No row is dropped, not even a bad one."""
    return _Given(engine, rows, RunMode(in_fit=False)).value(node)


def without_rules(plan: Plan, rows: Rows) -> Batch:
    """A batch of rows as they stand, for `derive` and `passes`. No row is dropped."""
    return _Given(
        Engine(Fitted(plan, ""), WorkerPool(), [], joins=False), rows, RunMode(in_fit=False)
    )


def derive(plan: Plan, rows: Rows, stages: Iterable[Stage]) -> None:
    """Add to some rows what the derivations among some stages make of the columns they have."""
    batch = without_rules(plan, rows)
    for stage in stages:
        if isinstance(stage.rule, Derive):
            batch.derive(stage)
