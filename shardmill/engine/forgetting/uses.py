"""Where a plan puts a column's values, and whether they can all be taken out again."""

from typing import NamedTuple, NoReturn

from shardmill.core.errors import BadInput, nearest_name
from shardmill.engine.events.names import KEY
from shardmill.engine.events.tracks import HistoryTrack, look_back_tracks, session_tracks
from shardmill.engine.recipe.batch import CROSS_SEPARATOR
from shardmill.engine.recipe.model import Recipe
from shardmill.engine.recipe.plan import Node, OutputFeature, Plan
from shardmill.engine.recipe.side_table import KEY_SEPARATOR, side_table_name
from shardmill.engine.recipe.state import Fitted
from shardmill.engine.types import Kind
from shardmill.engine.vocabulary import VocabularyOp


class TextUse(NamedTuple):
    """A table's column of text that is made of some columns' values, joined."""

    field: str
    columns: tuple[str, ...]
    separator: str = KEY_SEPARATOR


class Uses(NamedTuple):
    """All that a dataset holds of one column."""

    # The feature by whose ids a key's rows are known.
    feature: OutputFeature
    # The histories in which other keys' rows have its values.
    histories: list[OutputFeature]
    # By step, by side table and by track: the text that may hold its values.
    steps: dict[str, TextUse]
    side_tables: dict[str, TextUse]
    tracks: dict[str, list[TextUse]]


def uses_of(fitted: Fitted, column: str) -> Uses:
    """Follow a column through a plan. It is refused if its keys cannot be erased exactly."""
    plan = fitted.plan
    _require_own_column(plan, column)
    feature = _key_feature(plan, column)
    steps = {}
    for name, step in plan.steps.items():
        operands = [node.inputs[0] for node in step.nodes]
        if fitted.steps[name].table and any(_holds(node, plan.recipe, column) for node in operands):
            steps[name] = _use_of_step(fitted, name, operands, column)
    histories = [
        output
        for output in plan.outputs
        if output.node.look_back and output.node.item is not output.node
        if not _stand_for(output.node.look_back.by, plan.recipe, column)
        if _holds(output.node.item, plan.recipe, column)
    ]
    for output in histories:
        item = output.node.item
        if item.step not in steps or not isinstance(item.op, VocabularyOp):
            _refuse(column, f"the history {output.name} holds it without a vocabulary")
    side_tables = {
        side_table_name(index): TextUse(KEY_SEPARATOR.join(join.keys), tuple(join.keys))
        for index, join in enumerate(plan.recipe.join)
        if column in join.keys
    }
    return Uses(feature, histories, steps, side_tables, _uses_in_pasts(plan, column))


def _require_own_column(plan: Plan, column: str) -> None:
    recipe = plan.recipe
    known = sorted({node.column for node in plan.nodes if node.column} | {*plan.keys_over_time})
    if column not in known:
        raise BadInput(
            f"No feature is made from a column {column!r}. {nearest_name(column, known)}"
        )
    for rule in recipe.derive:
        if rule.result == column != rule.column:
            _refuse(column, f"it is derived from {rule.column}, which would stay in the rejects")
        if rule.column == column != rule.result:
            _refuse(column, f"the recipe derives {rule.result} from it")
    if not plan.sources_of([column]):
        _refuse(column, "it is not one of the input's own columns")


def _key_feature(plan: Plan, column: str) -> OutputFeature:
    features = [
        output
        for output in plan.outputs
        if isinstance(output.node.op, VocabularyOp) and not output.node.type.shape
        if output.node.inputs[0].column == column
    ]
    if not features:
        _refuse(
            column,
            "no feature gives each of its values an id of its own. That takes one value a row, "
            "and `categorify` as the only op. Hashed ids and buckets are shared",
        )
    return features[0]


def _use_of_step(fitted: Fitted, name: str, operands: list[Node], column: str) -> TextUse:
    step, recipe = fitted.plan.steps[name], fitted.recipe
    uses = {_use_of(node, "token", recipe) for node in operands}
    if len(uses) > 1:
        _refuse(column, f"other columns share its table {name}, and may hold the same keys")
    if not (use := uses.pop()) or not step.op.statistic() or step.op.takes is not Kind.TEXT:
        _refuse(column, f"the table of {name} holds its values in another form")
    return use


def _use_of(node: Node, field: str, recipe: Recipe) -> TextUse | None:
    """How a node's text is made of the input's values. None if an op has changed them."""
    if node.column:
        return TextUse(field, _spelt_out((node.column,), recipe))
    names = tuple(part.column or "" for part in node.inputs)
    if node.op or node.look_back or not all(names) or _spelt_out(names, recipe) != names:
        return None
    return TextUse(field, names, CROSS_SEPARATOR)


def _uses_in_pasts(plan: Plan, column: str) -> dict[str, list[TextUse]]:
    early, late = look_back_tracks(plan)
    tracks = {}
    for track in (*session_tracks(plan.recipe), *early, *late):
        uses = [TextUse(KEY, _spelt_out(track.by, plan.recipe))]
        if isinstance(track, HistoryTrack):
            for at, node in enumerate(track.sources):
                uses.append(TextUse(str(at), _spelt_out((node.column or "",), plan.recipe)))
        if uses := [use for use in uses if {column, column + "#"} & set(use.columns)]:
            tracks[track.name] = uses
    return tracks


def _spelt_out(columns: tuple[str, ...], recipe: Recipe) -> tuple[str, ...]:
    """Columns, with a session as those that its text is made of. The last of them ends in #."""
    rule, names = recipe.sessions, []
    for name in columns:
        is_session = rule and name == rule.name
        names += [*rule.by[:-1], rule.by[-1] + "#"] if rule and is_session else [name]
    return tuple(names)


def _stand_for(columns: tuple[str, ...], recipe: Recipe, column: str) -> bool:
    """Whether the text of some columns has a column's value in it."""
    return bool({column, column + "#"} & set(_spelt_out(columns, recipe)))


def _holds(node: Node, recipe: Recipe, column: str) -> bool:
    """Whether a node's values are made from a column's."""
    return _stand_for(tuple(each.column for each in node.lineage if each.column), recipe, column)


def _refuse(column: str, why: str) -> NoReturn:
    raise BadInput(
        f"Keys of {column} cannot be erased exactly: {why}. Nothing was changed. Take their rows "
        "out of the inputs, and run `ctr` into a new folder."
    )
