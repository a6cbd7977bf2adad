"""One publication, loaded for serving: which back end computes which feature of a request."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from shardmill.backends import request as backend
from shardmill.core.manifest import require_intact
from shardmill.core.pool import WorkerPool
from shardmill.core.table import Block
from shardmill.engine import event_names
from shardmill.engine.batch import Batch
from shardmill.engine.engine import Engine
from shardmill.engine.forgotten import forgotten_files
from shardmill.engine.profile import FeatureProfile
from shardmill.engine.run_mode import RunMode
from shardmill.engine.side_table import SideTable, indexed, side_table_name
from shardmill.engine.state import Fitted
from shardmill.engine.write.encoding import finished
from shardmill.errors import BadInput, FastPathMiss, nearest_name
from shardmill.expressions.expr import Expr
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array
from shardmill.plan.plan import Node, OutputFeature, Plan
from shardmill.recipe.model import looks_across_rows
from shardmill.recipe.op import FittedOp, is_built_in, lowered
from shardmill.recipe.time_rules import Group
from shardmill.serving.booleans import with_boolean_words
from shardmill.serving.events.observed import MAIN, ObservedEvents
from shardmill.serving.events.reader import AS_EVENTS
from shardmill.serving.events.store import EventStore, Header
from shardmill.serving.mapped import Indexes
from shardmill.serving.program import Program, can_stack
from shardmill.serving.reading import serving_notation
from shardmill.serving.request import Request
from shardmill.serving.state_store import StateStore
from shardmill.tables.format import RawRows
from shardmill.tables.numpy_arrays import array_of
from shardmill.tables.rows import Reject, Rows

EVERY_ROW = RunMode(filters=False, samples=False, in_fit=False)
# How many sets of context columns keep their compiled routes.
MOST_ROUTES = 64


class Refused(Exception):
    """Some values of a request are bad. Each reject comes with the part that holds it."""

    def __init__(self, rejects: list[tuple[Request, Reject]]) -> None:
        self.rejects = rejects


@dataclass
class _Needs:
    """What it takes to compute some nodes for a request."""

    plan: Plan
    columns: dict[str, None] = field(default_factory=dict)
    joins: set[int] = field(default_factory=set)
    aggregates: set[str] = field(default_factory=set)
    uses_time: bool = False

    def add_node(self, node: Node) -> None:
        for each in node.lineage:
            if each.column:
                self.add_column(each.column)
            elif each.look_back:
                self._add_aggregate(each.aggregate or "", each.look_back.by)
                for inner in each.inputs[0].lineage:
                    # Only under `group` is the request itself one of the events.
                    if inner.aggregate or isinstance(each.look_back, Group):
                        self.add_node(inner)
                    elif (sessions := self.plan.recipe.sessions) and inner.column == sessions.name:
                        self.add_column(sessions.name)

    def add_column(self, name: str) -> None:
        recipe = self.plan.recipe
        if recipe.sessions and name == recipe.sessions.name:
            if event_names.SESSION not in self.aggregates:
                self._add_aggregate(event_names.SESSION, recipe.sessions.by)
            return
        for column in self.plan.request_columns[name].lineage:
            if column.join is not None:
                self.joins.add(column.join)
                self.uses_time |= bool(recipe.join[column.join].as_of)
            elif column.place is None:
                self.columns[column.name] = None

    def _add_aggregate(self, aggregate: str, keys: Iterable[str]) -> None:
        self.aggregates.add(aggregate)
        self.uses_time = True
        for key in keys:
            self.add_column(key)


class _Share(NamedTuple):
    """The features that the batch engine computes in one go, for the context or for all rows."""

    outputs: list[OutputFeature]
    needs: _Needs
    engine: Engine
    is_context: bool


class _Route(NamedTuple):
    """How requests are served whose context has certain columns."""

    context: frozenset[str]
    row_columns: list[str]
    program: Program | None
    # What the program leaves to the batch engine, and the same for when it cannot be used.
    rest: list[_Share]
    everything: list[_Share]
    at_once: list[_Share]


class LoadedPlan:
    """Fitted state, ready for requests. Any number of threads may share it."""

    def __init__(
        self,
        fitted: Fitted,
        features: Sequence[str] | None = None,
        store: tuple[EventStore, Header] | None = None,
    ) -> None:
        """With `features`, only those are computed, and only their columns are read.

        `store` has the observed events, and comes with what it should know of the publication.
        """
        self.fitted = fitted = with_boolean_words(fitted)
        plan = fitted.plan
        self.indexes = Indexes(fitted.root)
        self.features = plan.served_features if features is None else _chosen(plan, features)
        self._outputs = [output for outputs in self.features.values() for output in outputs]
        self.columns, needs = plan.served_columns, self._needs(self._outputs)
        if features is not None:
            self.columns = [name for name in self.columns if name in needs.columns]
        self.has_only_lists = plan.schema.shapes.keys() >= set(self.columns)
        self._notation = serving_notation(plan)
        # A request with no time is one for now.
        self._times = plan.sources_of([plan.recipe.time.column] if plan.recipe.time else [])
        self._steps: dict[str, Expr] = {}
        self._engine = self._load_engine()
        self._state_store = self.observed = None
        if looks_across_rows(fitted.recipe):
            require_intact(forgotten_files(fitted.files.values()), fitted.root)
            self._engine.forgotten  # noqa: B018  (read now: a later publication replaces its files)
            if store:
                self.observed = ObservedEvents(store[0], self._engines_by_log(), store[1])
            self._state_store = StateStore(self._engine, self.indexes, self.observed)
        self._plain = self._compile(frozenset())
        self._routes: dict[tuple[object, ...], _Route] = {}

    def encode(
        self, rows: Request, context: Request | None, events: Request | None
    ) -> dict[str, Array]:
        """The features of a request. Raises `Refused` if it has bad values."""
        route = self._plain if context is None else self._route(rows, context)
        rows.measure(route.row_columns)
        if events is not None and not self._state_store:
            raise BadInput("The recipe has no history, window or session that `events` could feed.")
        arrays, shares = {}, route.everything
        if route.program and rows.count:
            try:
                arrays, shares = route.program(rows, context), route.rest
            except FastPathMiss as miss:
                if miss.args:  # a few columns are quicker to explain than all
                    self._batch(self._with_joins(()), miss.args, rows, context, route.context)
        if self.observed is not None and any(share.needs.aggregates for share in shares):
            self.observed.catch_up()
        if shares and rows.count == 1 and not arrays:  # for one row, the context is no saving
            shares = route.at_once
        if shares:
            recent = None if events is None else self._events(events)
            for share in shares:
                arrays |= self._computed(share, rows, context, route, recent)
        return {
            name: arrays[name] if name in arrays else _packed([arrays[o.name] for o in outputs])
            for name, outputs in self.features.items()
        }

    def columns_in(self, part: Request, context: Request | None, *, are_events: bool) -> list[str]:
        """The columns that are read from one part of a request."""
        if are_events:
            return self.fitted.plan.event_columns
        names = [name for name in (*self.columns, *self._times) if part.has(name)]
        return [n for n in names if part is context or not (context and context.has(n))]

    def _load_engine(self) -> Engine:
        """The batch engine, on mapped tables."""
        fitted = self.fitted
        engine = Engine(fitted, WorkerPool(), steps=[], joins=False)
        for name, step in fitted.plan.steps.items():
            self._steps[name] = self._indexed(name, step.op)
            engine.compute_step_with(name, backend.compiled([self._steps[name]]))
        engine.side_tables = {at: self._side_table(at) for at in range(len(fitted.recipe.join))}
        return engine

    def _engines_by_log(self) -> dict[str, Engine]:
        """For each log that a history or window sees, the engine that reads its events."""
        engines = {MAIN: self._engine}
        for log in filter(None, {node.log for node in self.fitted.plan.look_backs}):
            fitted = with_boolean_words(self.fitted.of_log(log))
            engines[log] = Engine(fitted, WorkerPool(), steps=[], joins=False)
            engines[log].forgotten = self._engine.forgotten
        return engines

    def _indexed(self, name: str, op: FittedOp) -> Expr:
        """A step's expression. Its table is read only if its index has yet to be derived."""
        fitted, table = self.fitted, self.fitted.steps[name].table
        files = [fitted.files[table]] if table else []
        if not is_built_in(op):  # whose code may change, which no index's name could follow
            require_intact(files, fitted.root)
            return backend.indexed(lowered(op, fitted.state(name)), lambda key, make: make())
        expr = lowered(op, fitted.lazy_state(name))
        return backend.indexed(expr, lambda key, make: self.indexes.get(files, [op, key], make))

    def _side_table(self, number: int) -> SideTable:
        join, file = self.fitted.recipe.join[number], self.fitted.files[side_table_name(number)]
        kind = "join", bool(join.as_of)
        arrays = self.indexes.get([file], kind, lambda: indexed(join, self.fitted.table(file.name)))
        return SideTable(join, arrays)

    def _route(self, rows: Request, context: Request) -> _Route:
        keys = tuple(context.keys)
        if not (route := self._routes.get(keys)):
            if len(self._routes) >= MOST_ROUTES:
                self._routes.clear()
            given = frozenset(name for name in (*self.columns, *self._times) if context.has(name))
            route = self._routes[keys] = self._compile(given)
        first = rows.records[0] if rows.records else rows.keys
        if not route.context.isdisjoint(first):
            twice = min(route.context.intersection(first))
            raise BadInput(f"Both the context and the rows have the column {twice!r}. Keep one.")
        return route

    def _compile(self, context: frozenset[str]) -> _Route:
        plan = self.fitted.plan
        stacked = [output for output in self._outputs if can_stack(plan, output)]
        covered = {output.name for output in stacked}
        packs = {
            name: outputs
            for name, outputs in self.features.items()
            if len(outputs) > 1 and all(output.name in covered for output in outputs)
        }
        return _Route(
            context,
            [name for name in self.columns if name not in context],
            Program(self.fitted, self._steps, stacked, packs, context) if stacked else None,
            self._shares([o for o in self._outputs if o.name not in covered], context),
            self._shares(self._outputs, context),
            self._shares(self._outputs, frozenset()),
        )

    def _shares(self, outputs: list[OutputFeature], context: frozenset[str]) -> list[_Share]:
        """Part the features that need only the context from the others."""
        by_part: dict[bool, list[OutputFeature]] = {}
        for output in outputs:
            is_context = bool(context) and context.issuperset(self._needs([output]).columns)
            by_part.setdefault(is_context, []).append(output)
        shares = []
        for is_context, own in by_part.items():
            needs = self._needs(own)
            shares.append(_Share(own, needs, self._with_joins(needs.joins), is_context))
        return shares

    def _needs(self, outputs: list[OutputFeature]) -> _Needs:
        needs = _Needs(self.fitted.plan)
        for output in outputs:
            needs.add_node(output.node)
        return needs

    def _with_joins(self, numbers: Iterable[int]) -> Engine:
        engine = copy.copy(self._engine)
        engine.side_tables = {at: self._engine.side_tables[at] for at in numbers}
        return engine

    def _computed(
        self,
        share: _Share,
        rows: Request,
        context: Request | None,
        route: _Route,
        events: Batch | None,
    ) -> dict[str, Array]:
        """A share of the features, by the batch engine."""
        times = [name for name in self._times if name in route.context or rows.has(name)]
        times = times if share.needs.uses_time else []
        # Rows with times of their own each see another past of the context's keys.
        is_once = share.is_context and route.context.issuperset(times)
        part = context if context and is_once else rows
        columns = [*share.needs.columns, *times]
        batch = self._batch(share.engine, columns, part, context, route.context)
        if self._state_store and share.needs.aggregates:
            self._state_store.annotate(batch, events, share.needs.aggregates)
        arrays = {}
        for output in share.outputs:
            column = finished(batch.value(output.node), output, self.fitted, FeatureProfile(0))
            array = array_of(column)
            arrays[output.name] = array.repeat(rows.count, axis=0) if is_once else array
        batch.require_no_late_refusal()
        return arrays

    def _events(self, events: Request) -> Batch:
        columns = self.fitted.plan.event_columns
        events.measure(columns)
        return self._batch(self._engine, columns, events, None, frozenset(), AS_EVENTS)

    def _batch(
        self,
        engine: Engine,
        wanted: Sequence[str],
        part: Request,
        context: Request | None,
        in_context: frozenset[str],
        mode: RunMode = EVERY_ROW,
    ) -> Batch:
        """Some columns of a part, with those of the context repeated for each of its rows."""
        count, columns = part.count, {}
        for name in wanted:
            if context and name in in_context:
                columns[name] = buffers.take(context.arrow(name), np.zeros(count, np.int64))
            else:
                columns[name] = part.arrow(name)
        raw = RawRows(Block(0, count, 0, count, 0), columns, source_text=lambda row: "")
        batch = Batch(engine, Rows(part.source, raw, self._notation), mode)
        plan, rejects = self.fitted.plan, []
        for reject in batch.rejects:
            if context and in_context.issuperset(plan.served_sources(reject.column or "")):
                rejects.append((context, reject._replace(file=context.source, line=1)))
            else:
                rejects.append((part, reject))
        if rejects:
            raise Refused(list(dict.fromkeys(rejects)))
        return batch


def _chosen(plan: Plan, names: Sequence[str]) -> dict[str, list[OutputFeature]]:
    """Some of a request's features and packs, or single features out of a pack."""
    known = plan.served_features
    known = {each.name: [each] for outputs in known.values() for each in outputs} | known
    if not names:
        raise BadInput("`features` is empty. Name some, or leave it out for all.")
    for name in names:
        if name not in known:
            raise BadInput(f"A request has no feature {name!r}. {nearest_name(str(name), known)}")
    return {name: known[name] for name in names}


def _packed(arrays: list[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.column_stack(arrays)
