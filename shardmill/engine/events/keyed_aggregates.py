"""Aggregates by key: what each takes from a row, and the aggregator that computes it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from shardmill.engine import event_names
from shardmill.engine.aggregators import (
    Aggregator,
    CountdownAggregator,
    HistoryAggregator,
    SessionAggregator,
    WindowBounds,
)
from shardmill.engine.batch import Batch, evaluate
from shardmill.engine.engine import Engine
from shardmill.engine.events.negatives import NegativesAggregator
from shardmill.engine.exchange import ByteRange
from shardmill.engine.item_columns import as_one_text
from shardmill.engine.side_table import key_of
from shardmill.engine.windows import VALUE, window_aggregator
from shardmill.errors import BadInput
from shardmill.kernels.buffers import Array, column_of, is_list, items_of, list_column
from shardmill.kernels.missing import is_present_in
from shardmill.plan.plan import Node, Plan
from shardmill.recipe.durations import nanoseconds_in
from shardmill.recipe.model import Recipe
from shardmill.recipe.time_rules import Group, History, LookBack, Negatives, Window
from shardmill.tables.types import Kind
from shardmill.tables.values import as_text

Columns = dict[str, pa.Array]


@dataclass(frozen=True)
class KeyBy:
    """A way to send rows to their keys, and what to send along."""

    name: str
    by: tuple[str, ...]

    @property
    def cache_identity(self) -> object:
        return type(self).__name__, vars(self)

    @property
    def log(self) -> str | None:
        """The second log whose rows enter the state. The main log's then only look at it."""
        return None

    def keys(self, batch: Batch) -> pa.Array:
        """Each row's key. A row with an empty one takes no part."""
        return key_of(batch.rows, self.by, whole_only=True)

    def take(self, batch: Batch) -> tuple[Columns, Array]:
        """What the aggregator needs of each row, and a mask of the rows that enter the state."""
        return {}, np.ones(len(batch.rows), np.bool_)


@dataclass(frozen=True)
class TrainingKeys(KeyBy):
    """The keys of the train split alone, with the values that some columns have beside them."""

    columns: tuple[str, ...] = ()

    def take(self, batch: Batch) -> tuple[Columns, Array]:
        values = {str(at): as_one_text(batch.rows, name) for at, name in enumerate(self.columns)}
        return values, np.ones(len(batch.rows), np.bool_)

    def keys(self, batch: Batch) -> pa.Array:
        import pyarrow.compute as pc

        keys = super().keys(batch)
        return (
            keys
            if batch.splits is None
            else pc.if_else(batch.splits == 0, keys.cast(pa.string()), "")
        )


@dataclass(frozen=True)
class Aggregate(KeyBy, ABC):
    """An aggregate over each key's rows. A row gets its result as the annotation `name`."""

    # Whether each key's past is stored, for later days and for requests.
    is_stored: ClassVar[bool] = True

    @property
    def items_per_row(self) -> int:
        """About the memory that an event takes with its state and result, counted in ids."""
        return 6

    @property
    def reach(self) -> int:
        """How far back a row can see, in nanoseconds, or 0 if there is no bound."""
        return 0

    def types(self) -> dict[str, pa.DataType]:
        """The types of the columns that `take` gives."""
        return {}

    def blank(self, count: int) -> pa.Table:
        """The values of so many events that enter no state."""
        types = self.types()
        columns = [
            column_of(np.full(count, np.nan)) if kind == pa.float64() else pa.nulls(count, kind)
            for kind in types.values()
        ]
        return pa.Table.from_arrays(columns, list(types))

    @abstractmethod
    def aggregator(self, engine: Engine) -> Aggregator:
        """A new aggregator, with no state."""


@dataclass(frozen=True)
class SessionAggregate(Aggregate):
    """The number of each row's session."""

    gap: str

    def aggregator(self, engine: Engine) -> Aggregator:
        return SessionAggregator(nanoseconds_in(self.gap))


@dataclass(frozen=True)
class WindowAggregate(Aggregate):
    """A window over a node's values, or without a node, over the rows themselves."""

    rule: Window
    node: Node | None = None

    @property
    def reach(self) -> int:
        return self.rule.span

    @property
    def log(self) -> str | None:
        return self.rule.log

    @property
    def items_per_row(self) -> int:
        return {"std": 48, "decayed_sum": 24}.get(self.rule.take, 6)

    def take(self, batch: Batch) -> tuple[Columns, Array]:
        include_mask = _passes(batch, self.rule)
        if self.node is None:
            return {}, include_mask
        column = batch.value(self.node)
        include_mask &= is_present_in(column)
        if self.rule.take == "distinct":
            column = as_text(column)
        return {name: column.cast(kind) for name, kind in self.types().items()}, include_mask

    def types(self) -> dict[str, pa.DataType]:
        if not self.node or self.rule.take in ("count", "since_last"):
            return {}
        is_text = self.rule.take == "distinct" or self.node.type.kind is Kind.TEXT
        return {VALUE: pa.string() if is_text else pa.float64()}

    def aggregator(self, engine: Engine) -> Aggregator:
        return window_aggregator(self.rule, _bounds(engine.fitted.recipe, self.rule))


@dataclass(frozen=True)
class HistoryAggregate(Aggregate):
    """The last values of a node. Events carry what it is computed from, as stored pasts do."""

    rule: History | Group
    node: Node

    @property
    def items_per_row(self) -> int:
        # Rows share their items, so a longer history costs no more. Lists have no known size.
        has_lists = any(node.type.shape for node in self.node.lineage)
        return max(self.rule.last, 24) if has_lists else 12

    @property
    def sources(self) -> list[Node]:
        """The nodes whose values events carry, each in a column named by its place here."""
        return list({n: None for n in self.node.lineage if n.column or n.label or n.aggregate})

    def take(self, batch: Batch) -> tuple[Columns, Array]:
        pairs = zip(self.types().items(), self.sources, strict=True)
        columns = {name: batch.value(node).cast(kind) for (name, kind), node in pairs}
        return columns, self.include_mask(batch)

    def include_mask(self, batch: Batch) -> Array:
        """A mask of the rows that enter the state."""
        if isinstance(self.rule, Group):
            return np.ones(len(batch.rows), np.bool_)
        return _passes(batch, self.rule)

    def types(self) -> dict[str, pa.DataType]:
        types = {}
        for at, node in enumerate(self.sources):
            kind = {Kind.NUMBER: pa.float64(), Kind.INTEGER: pa.int64()}.get(
                node.type.kind or Kind.TEXT, pa.string()
            )
            types[str(at)] = pa.list_(kind) if node.type.shape else kind
        return types

    @property
    def reach(self) -> int:
        return self.rule.span if isinstance(self.rule, History) else 0

    @property
    def log(self) -> str | None:
        return self.rule.log if isinstance(self.rule, History) else None

    def encoded(self, engine: Engine, values: pa.Table) -> pa.Array:
        """The node's value for each of some events."""
        columns = (column.combine_chunks() for column in values.columns)
        return evaluate(engine, self.node, dict(zip(self.sources, columns, strict=True)))

    def aggregator(self, engine: Engine) -> HistoryAggregator:
        ids = engine.fitted.ids_of(self.node)

        def narrowed(column: pa.Array) -> pa.Array:
            return column.cast(pa.int32()) if ids and ids.size < 2**31 else _portable(column)

        def encode(values: pa.Table) -> pa.Array:
            column = self.encoded(engine, values)
            if is_list(column):
                offsets, items = items_of(column)
                return list_column(offsets, narrowed(items))
            return narrowed(column)

        if isinstance(self.rule, Group):
            return HistoryAggregator(WindowBounds(ties=2), self.rule.last, encode)
        return HistoryAggregator(_bounds(engine.fitted.recipe, self.rule), self.rule.last, encode)


@dataclass(frozen=True)
class LastRowsAggregate(Aggregate):
    """How many rows of its key follow each, among those that `at_least` keeps."""

    too_few: int
    is_stored: ClassVar[bool] = False

    def keys(self, batch: Batch) -> pa.Array:
        import pyarrow.compute as pc

        is_written = batch.has_enough_past() & batch.is_mature()
        return pc.if_else(is_written, super().keys(batch).cast(pa.string()), "")

    def aggregator(self, engine: Engine) -> Aggregator:
        return CountdownAggregator(self.too_few)


@dataclass(frozen=True)
class GroupEndAggregate(Aggregate):
    """How many rows of its key and split follow each."""

    is_stored: ClassVar[bool] = False

    def keys(self, batch: Batch) -> pa.Array:
        import pyarrow.compute as pc

        keys = pc.if_else(batch.is_mature(), super().keys(batch).cast(pa.string()), "")
        if batch.splits is None:
            return keys
        splits = pa.array(batch.splits).cast(pa.string())
        return pc.if_else(pc.equal(keys, ""), "", pc.binary_join_element_wise(splits, keys, " "))

    def aggregator(self, engine: Engine) -> Aggregator:
        return CountdownAggregator()


@dataclass(frozen=True)
class NegativesAggregate(Aggregate):
    """The items drawn for each positive row, from the counts of items in `items`."""

    rule: Negatives
    items: tuple[ByteRange, ...]
    # What to give for each drawn item: its `token`, or another column of `items`.
    gives: str = "token"
    # A row's other items, such as a ready-made history: all that shares the item's vocabulary.
    listed: tuple[Node, ...] = ()
    # The item as that vocabulary spells it.
    spelling: Node | None = None
    is_stored: ClassVar[bool] = False

    @property
    def items_per_row(self) -> int:
        return 8 * self.rule.count  # a draw takes about as much memory as eight ids

    def take(self, batch: Batch) -> tuple[Columns, Array]:
        item = _portable(key_of(batch.rows, [self.rule.column]))
        labels = batch.labels.get(batch.plan.recipe.label_name or "", np.ones(len(batch.rows)))
        columns = {"item": item, "row": column_of(batch.rows.row_numbers)}
        for at, node in enumerate(self.listed):
            column = batch.value(node)
            offsets, items = (
                items_of(column) if is_list(column) else (np.arange(len(item) + 1), column)
            )
            columns[f"listed {at}"] = list_column(offsets, as_text(items).cast(pa.string()))
        return columns, labels != 0

    def aggregator(self, engine: Engine) -> Aggregator:
        tables = (each.read(engine.fitted.root) for each in self.items)
        items = pa.concat_tables(tables).sort_by("token").combine_chunks()
        tokens = items["token"].combine_chunks()
        if self.listed and self.spelling and not self.spelling.column:
            tokens = evaluate(engine, self.spelling, {self.spelling.origin: as_text(tokens)})
        return NegativesAggregator(self.rule, items, self.gives, as_text(tokens))


def negatives_aggregates(
    plan: Plan, items: tuple[ByteRange, ...], item_columns: Mapping[str, str]
) -> list[Aggregate]:
    """The aggregates that draw items, and the same items' values of the columns that follow them.

    `item_columns` has what each of those is called in `items`.
    """
    rule = plan.recipe.negatives
    assert rule is not None
    following = plan.columns.following(rule.column, *item_columns)
    spelling, listed = None, list[Node]()
    for step in plan.steps.values():
        given = [node.inputs[0] for node in step.nodes if step.level == 1]
        if own := [n for n in given if n.columns_as() == [rule.column] and not n.type.shape]:
            spelling = spelling or own[0]
            listed += [node for node in given if following.isdisjoint(node.columns_as())]
    gives = {event_names.NEGATIVES: "token"} | {
        event_names.drawn_with(c): at for c, at in item_columns.items()
    }
    return [
        NegativesAggregate(name, rule.by, rule, items, column, tuple(listed), spelling)
        for name, column in gives.items()
    ]


def session_aggregates(recipe: Recipe) -> list[Aggregate]:
    """The aggregate that numbers sessions, if the recipe has any. All others may depend on it."""
    rule = recipe.sessions
    return [SessionAggregate(event_names.SESSION, rule.by, rule.gap)] if rule else []


def look_back_aggregates(plan: Plan) -> tuple[list[Aggregate], list[Aggregate]]:
    """The aggregates that the fit or the row rules need, and those that can wait for the fit."""
    fitted_on = {n for step in plan.steps.values() for node in step.nodes for n in node.lineage}
    early: list[Aggregate] = []
    late: list[Aggregate] = []
    for node in plan.look_backs:
        rule, name = node.look_back, node.aggregate or ""
        if isinstance(rule, Window):
            is_early = node in fitted_on or any(
                node in each.item.lineage for each in plan.look_backs if each.item is not each
            )
            (early if is_early else late).append(
                WindowAggregate(name, rule.by, rule, node.inputs[0])
            )
        elif rule:
            late.append(HistoryAggregate(name, rule.by, rule, node.item))
        if isinstance(rule, History) and rule.at_least:
            count = Window(
                by=rule.by, where=rule.where, delay=rule.delay, over=rule.within, take="count"
            ).model_copy(update={"log": rule.log})
            early.append(WindowAggregate(event_names.length_of(name), rule.by, count))
    return early, late


def stored_aggregates(plan: Plan) -> list[Aggregate]:
    """The aggregates that have a stored past, in the order in which they are computed."""
    early, late = look_back_aggregates(plan)
    return [*session_aggregates(plan.recipe), *early, *late]


def require_no_past_of_drawn_items(plan: Plan, item_columns: Iterable[str] = ()) -> None:
    """Refuse a history or window that a negative row would take from the item that it replaces."""
    if not plan.recipe.negatives:
        return
    following = plan.columns.following(plan.recipe.negatives.column, *item_columns)
    if keys := following & set(plan.keys_over_time):
        raise BadInput(
            f"`negatives` draws other values of {min(keys)} after histories and windows are "
            "computed, so none of those can go by it."
        )


def _bounds(recipe: Recipe, rule: LookBack) -> WindowBounds:
    sees_ties = recipe.time is not None and recipe.time.ties == "input_order" and not rule.log
    return WindowBounds(nanoseconds_in(rule.delay), rule.span, int(sees_ties))


def _passes(batch: Batch, rule: LookBack) -> Array:
    tests = [batch.passes(test) for test in rule.where]
    return np.asarray(np.all([np.ones(len(batch.rows), np.bool_), *tests], axis=0))


def _portable(column: pa.Array) -> pa.Array:
    """A column that holds its own bytes. A view keeps its whole block alive."""
    return column.cast(pa.string()) if column.type == pa.string_view() else column
