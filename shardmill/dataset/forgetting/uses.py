"""Where a plan puts the values of some key columns, and whether they can all be taken out again."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, NoReturn, TypeAlias

import pyarrow as pa

from shardmill.core.names import positions
from shardmill.engine.event_names import KEY
from shardmill.engine.events.keyed_aggregates import (
    HistoryAggregate,
    WindowAggregate,
    stored_aggregates,
)
from shardmill.engine.forgotten import is_same_column
from shardmill.engine.side_table import KEY_SEPARATOR
from shardmill.engine.state import Fitted
from shardmill.engine.windows import VALUE
from shardmill.errors import BadInput, nearest_name
from shardmill.expressions.sql_values import SqlType
from shardmill.plan.lineage import Column
from shardmill.plan.plan import CROSS_SEPARATOR, Node, OutputFeature, Plan
from shardmill.recipe.model import Derive
from shardmill.recipe.time_rules import Window
from shardmill.recipe.vocabulary import VocabularyOp, gives_table_ids
from shardmill.tables.types import Kind


class Value(NamedTuple):
    """Text that is a column's value, or what a node's ops make of that."""

    column: Column
    node: Node | None = None

    @property
    def is_joined(self) -> bool:
        return self.column.source.join is not None


class Parts(NamedTuple):
    """Text that is several values, joined. None stands for one that no key decides."""

    parts: tuple["Spelling | None", ...]
    separator: str


class Session(NamedTuple):
    """Text that is a key, then # and a number."""

    key: "Spelling"


# How some stored text is made of values that a key decides.
Spelling: TypeAlias = Value | Parts | Session


def values_in(spelling: Spelling | None) -> Iterator[Value]:
    """The values that some text is made of."""
    if isinstance(spelling, Value):
        yield spelling
    elif spelling:
        for part in spelling.parts if isinstance(spelling, Parts) else [spelling.key]:
            yield from values_in(part)


class KeyColumns:
    """The columns that hold keys, and the spelling of any text that a plan makes from them."""

    def __init__(self, plan: Plan, names: Iterable[str]) -> None:
        self.plan = plan
        self.columns = {name: plan.columns[name] for name in names}

    @property
    def are_rewritten(self) -> bool:
        """Whether `derive` changes more of a key than its letter case."""
        stages = (s for key in self.columns.values() for s in self.plan.columns.derivations_of(key))
        rules = (stage.rule for stage in stages if isinstance(stage.rule, Derive))
        return any(rule.expr or any(step.name != "lower" for step in rule.ops) for rule in rules)

    def name_of(self, column: Column) -> str | None:
        """The key column that a column is, however the recipe spells it."""
        for name, key in sorted(self.columns.items(), key=lambda pair: pair[1] != column):
            are_inputs = not key.parents and not column.parents
            if key == column or (are_inputs and is_same_column(name, column.name)):
                return name
        return None

    def behind(self, spelling: Spelling | None) -> set[str]:
        """The key columns that decide some text."""
        return {name for value in values_in(spelling) for name in self._behind(value.column)}

    def of_columns(self, names: Sequence[str]) -> Spelling | None:
        """The spelling of a key of one column or several."""
        return _joined([self._of_name(name) for name in names], KEY_SEPARATOR)

    def of_join(self, index: int) -> Spelling | None:
        """The spelling of a side table's keys."""
        keys = self.plan.columns.join_keys[index]
        return _joined([self._of_column(key) for key in keys], KEY_SEPARATOR)

    def of_node(self, node: Node) -> Spelling | None:
        """The spelling of a node's values."""
        if isinstance(node.look_back, Window) and node.look_back.take == "last":
            held = self.of_node(node.inputs[0])
            is_figure = node.type.kind is Kind.NUMBER and all(v.is_joined for v in values_in(held))
            if not is_figure and (others := self.behind(held) - set(node.look_back.by)):
                refuse(others, "a window with `take: last` puts them in other keys' rows")
        if node.look_back or node.label:
            return None
        if node.sql and len({part.column or part for part in node.inputs}) > 1:
            self._require_no_trace(node, [self.of_node(part) for part in node.inputs])
            return None
        if not node.column and not node.op and not node.sql:
            return _joined([self.of_node(part) for part in node.inputs], CROSS_SEPARATOR)
        given = self._of_name(node.column) if node.column else self.of_node(node.inputs[0])
        if not given or (node.column and node.type.kind is Kind.TEXT):
            return given
        if node.type.kind is Kind.ID and all(each.is_joined for each in values_in(given)):
            return None
        if not isinstance(given, Value):
            refuse(self.behind(given), "an op changes a cross or a session that holds them")
        return Value(given.column, node)

    def require_known_form(self, spelling: Spelling | None) -> None:
        """Refuse text from a key column as it was before `derive` rewrote it."""

        def check(column: Column) -> None:
            if self.name_of(column):
                return
            if not column.parents and (names := self._behind(column)):
                refuse(names, f"the recipe reads {column.name} both before and after `derive`")
            for parent in column.parents:
                check(parent)

        for value in values_in(spelling):
            check(value.column)

    def _of_name(self, name: str) -> Spelling | None:
        rule = self.plan.recipe.sessions
        if not rule or name != rule.name:
            return self._of_column(self.plan.columns[name])
        keys = [self._of_column(self.plan.columns[each]) for each in rule.by]
        return Session(key) if (key := _joined(keys, KEY_SEPARATOR)) else None

    def _of_column(self, column: Column) -> Value | None:
        if not self._behind(column):
            return None
        for stage in reversed(self.plan.columns.derivations_of(column)):
            if len(stage.reads) > 1:
                parts = [self._of_column(each) for each in stage.reads.values()]
                self._require_no_trace(self.plan.derivations[stage.place], parts)
                return None
        return Value(column)

    def _require_no_trace(self, node: Node, parts: Sequence[Spelling | None]) -> None:
        """Refuse an expression of several columns, unless its values cannot give a key away."""
        held = _joined(parts, "")
        is_condition = node.sql_type is SqlType.BOOLEAN
        is_figure = node.type.kind is Kind.NUMBER and all(v.is_joined for v in values_in(held))
        if held and not is_condition and not is_figure:
            sql = next(each.sql for each in node.lineage if each.sql)
            refuse(self.behind(held), f"`{sql}` mixes them with other columns")

    def _behind(self, column: Column) -> set[str]:
        inputs = [each.name for each in column.lineage if not each.parents]
        return {name for name in self.columns if any(is_same_column(name, n) for n in inputs)}


class KeyUses(NamedTuple):
    """All that a dataset holds of some key columns."""

    keys: KeyColumns
    # By key column, the feature by whose ids a key's rows are known.
    features: dict[str, OutputFeature]
    # The histories in which other keys' rows have values that a key decides.
    histories: list[OutputFeature]
    # By step, the spellings of its tokens, and by aggregate, those of its state's columns.
    steps: dict[str, list[Spelling]]
    aggregates: dict[str, dict[str, Spelling]]


def uses_of(fitted: Fitted, columns: Sequence[str]) -> KeyUses:
    """Follow columns through a plan. They are refused if their keys cannot be erased exactly."""
    plan = fitted.plan
    features = dict(_key_feature(plan, column) for column in columns)
    keys = KeyColumns(plan, features)
    steps = {name: _uses_in_step(keys, name) for name in plan.steps if fitted.steps[name].table}
    steps = {name: spellings for name, spellings in steps.items() if spellings}
    histories = [each for each in plan.outputs if _shows_others(keys, each, steps)]
    aggregates = _uses_in_key_states(keys)
    for node in plan.look_backs:
        keys.of_node(node)
    for own in (*steps.values(), *(each.values() for each in aggregates.values())):
        for spelling in own:
            keys.require_known_form(spelling)
    for index in range(len(plan.recipe.join)):
        keys.require_known_form(keys.of_join(index))
    return KeyUses(keys, features, histories, steps, aggregates)


def reaches_other_keys(plan: Plan, columns: Iterable[str]) -> bool:
    """Whether the rows of some keys can count in a history, window or label of another key."""
    keys = [node.look_back.by for node in plan.look_backs if node.look_back]
    keys += [label.columns for label in plan.recipe.labels_from_logs]
    sessions = plan.recipe.sessions
    keys += [sessions.by] if sessions else []
    by = [{*own, *(sessions.by if sessions and sessions.name in own else ())} for own in keys]
    return any(column not in own for own in by for column in columns)


def name_in(plan: Plan, column: str) -> str:
    """A column's name as a recipe spells it."""
    return _key_feature(plan, column)[0]


def _key_feature(plan: Plan, column: str) -> tuple[str, OutputFeature]:
    """The recipe's name for a column, and the feature that gives each of its values an id."""
    known = sorted({node.column for node in plan.nodes if node.column} | {*plan.keys_over_time})
    if not (alike := [name for name in known if is_same_column(name, column)]):
        raise BadInput(
            f"No feature is made from a column {column!r}. {nearest_name(column, known)}"
        )
    features = {
        name: output
        for output in reversed(plan.outputs)
        if gives_table_ids(output.node.op) and not output.node.type.shape
        if (name := output.node.inputs[0].column or "") in alike
    }
    if not features:
        refuse(
            [column],
            "no feature gives each of its values an id of its own. That takes one value a row, "
            "and `categorify` as the only op. Hashed ids and buckets are shared",
        )
    name = [*features][(positions([column], features)[column] or [0])[0]]
    if not plan.sources_of([name]):
        refuse([column], "it is not one of the input's own columns")
    if len(plan.columns[name].sources) > 1:
        refuse([column], "it is computed from several columns, which would stay in the rejects")
    if not is_same_column(source := plan.columns[name].source.name, name):
        refuse([column], f"it is derived from {source}, which would stay in the rejects")
    return name, features[name]


def _uses_in_step(keys: KeyColumns, name: str) -> list[Spelling]:
    step = keys.plan.steps[name]
    found = [keys.of_node(node.inputs[0]) for node in step.all_nodes]
    if not (spellings := list(dict.fromkeys(each for each in found if each))):
        return []
    columns = {column for each in spellings for column in keys.behind(each)}
    is_joined = all(value.is_joined for each in spellings for value in values_in(each))
    if step.op.takes is not Kind.TEXT or not step.op.statistic():
        if is_joined:  # figures over many rows, or a vocabulary that the user wrote
            return []
        refuse(columns, f"the table of {name} holds its values in another form")
    if None in found and not is_joined:
        others = sorted({node.origin.column or "" for node in step.all_nodes} - columns)
        flags = "".join(f" --column {other}" for other in others)
        raise BadInput(
            f"Keys of {', '.join(sorted(columns))} cannot be erased exactly: other columns share "
            f"its table {name}, and may hold the same keys. Nothing was changed. To erase the "
            f"keys from those too, add{flags}."
        )
    return spellings


def _shows_others(
    keys: KeyColumns, output: OutputFeature, steps: dict[str, list[Spelling]]
) -> bool:
    """Whether a history has ids that a key decides in the rows of other keys."""
    item, rule = output.node.item, output.node.look_back
    if not rule or item is output.node:
        return False
    held = keys.of_columns([node.column for node in item.lineage if node.column])
    own = {keys.name_of(value.column) for value in values_in(keys.of_columns(rule.by))}
    if keys.behind(held) <= own:
        return False
    if item.step in steps and isinstance(item.op, VocabularyOp):
        return True
    if item.type.kind is Kind.TEXT or not all(value.is_joined for value in values_in(held)):
        refuse(keys.behind(held), f"the history {output.name} holds it without a vocabulary")
    return False


def _uses_in_key_states(keys: KeyColumns) -> dict[str, dict[str, Spelling]]:
    aggregates = {}
    for aggregate in stored_aggregates(keys.plan):
        found = {KEY: keys.of_columns(aggregate.by)}
        for at, node in enumerate(
            aggregate.sources if isinstance(aggregate, HistoryAggregate) else ()
        ):
            spelling = keys.of_node(node)
            is_joined = all(value.is_joined for value in values_in(spelling))
            found[str(at)] = None if is_joined and node.type.kind is Kind.NUMBER else spelling
        if (
            isinstance(aggregate, WindowAggregate)
            and aggregate.node
            and aggregate.types().get(VALUE) == pa.string()
        ):
            found[VALUE] = keys.of_node(aggregate.node)
        if uses := {field: spelling for field, spelling in found.items() if spelling}:
            aggregates[aggregate.name] = uses
    return aggregates


def _joined(parts: Sequence[Spelling | None], separator: str) -> Spelling | None:
    if not any(parts):
        return None
    return parts[0] if len(parts) == 1 else Parts(tuple(parts), separator)


def refuse(columns: Iterable[str], why: str) -> NoReturn:
    """Refuse to erase keys from some columns, and name the way out."""
    raise BadInput(
        f"Keys of {', '.join(sorted(columns))} cannot be erased exactly: {why}. Nothing was "
        "changed. Take their rows out of the inputs, and run `ctr` into a new folder."
    )
