"""Adding a feature to a published dataset."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.core.pool import WorkerPool
from shardmill.engine.batch import evaluate
from shardmill.engine.engine import Engine
from shardmill.engine.state import Fitted
from shardmill.errors import BadInput
from shardmill.plan.plan import Node, OutputFeature, Plan
from shardmill.recipe.model import Feature, Recipe, needs_labels
from shardmill.tables.types import InputSchema, Kind

# Among a manifest's details: by shard file, the features that it lacks and what stands for each.
# A shard lacks one that the user has chosen not to compute for the days before it.
ABSENT = "absent"


def added_features(recipe: Recipe, published: Recipe) -> list[str] | None:
    """The names of the features that a recipe adds. None if it drops, changes or reorders any."""
    old, new = (_one_by_one(each) for each in (published, recipe))
    if [(name, new[name]) for name in new if name in old] != list(old.items()):
        return None
    added = [name for name in new if name not in old]
    for name in added:
        if new[name].pack:
            raise BadInput(f"The new feature {name} cannot join a pack. Leave out its `pack`.")
    return added


def needs_earlier_rows(recipe: Recipe, name: str) -> bool:
    """Whether a feature would be wrong if it knew only the days to come."""
    feature = _one_by_one(recipe)[name]
    return bool(feature.history or feature.window or any(needs_labels(s.op) for s in feature.ops))


def has_same_rules(recipe: Recipe, published: Recipe) -> bool:
    """Whether a recipe keeps a published one's rules. It may add what new features are made of."""
    # How files are read, where they lie and how late they may be can change from day to day.
    place: Any = {"path", "input", "member", "snapshot", "query", "split"}
    free: Any = dict.fromkeys(("input", "order", "features"), True)
    free |= {"join": {"__all__": place}, "logs": {"__all__": place}, "time": {"lateness"}}
    if _without_additions(recipe, published).model_dump(exclude=free) != published.model_dump(
        exclude=free
    ):
        return False
    made = {rule.result for rule in recipe.derive[len(published.derive) :]}
    made.update(name for join in recipe.join[len(published.join) :] for name in join.columns)
    old = Plan(published)
    return made.isdisjoint([*old.wanted(labelled=True).required, *old.columns.made])


def without_features(recipe: Recipe, names: Collection[str], published: Recipe) -> Recipe:
    """The recipe as it was before some features were added, with what they are made of."""
    if not names:
        return recipe
    features = tuple(each for name, each in _one_by_one(recipe).items() if name not in names)
    return _without_additions(recipe, published).model_copy(update={"features": features})


def _without_additions(recipe: Recipe, published: Recipe) -> Recipe:
    update: dict[str, Any] = {
        "derive": recipe.derive[: len(published.derive)],
        "join": recipe.join[: len(published.join)],
        "logs": {name: log for name, log in recipe.logs.items() if name in published.logs},
    }
    return recipe.model_copy(update=update)


def with_new_features(fitted: Fitted, plan: Plan) -> Fitted:
    """The state under a plan that has more features, of which the steps are yet to be fitted."""
    old = fitted.plan
    plan = Plan(plan.recipe, _with_new_columns(old, plan.schema))
    nodes = {output.name: output.node.cache_identity for output in plan.outputs}
    for output in old.outputs:
        if nodes[output.name] != output.node.cache_identity:
            raise BadInput(f"A new feature would change {output.name}. Give it another name.")
    slots = {o.node.item.step: fitted.slots.get(o.name) for o in old.outputs if o.node.item.step}
    for output in plan.outputs:
        slot = slots.get(output.node.item.step or "")
        if slot and slot.padding is None and output.feature.pad_to:
            raise BadInput(
                f"The new feature {output.name} shares a vocabulary that has no id for padding. "
                "Leave out its `pad_to`, or run without append to start over."
            )
    return replace(fitted, plan=plan)


def _with_new_columns(old: Plan, new: InputSchema) -> InputSchema:
    """A plan's schema, with what another says of the columns and logs that it does not read."""
    known, wanted = {node.column for node in old.nodes}, old.wanted(labelled=True)
    read = {*wanted.required, *wanted.optional}
    shapes = {name: shape for name, shape in new.shapes.items() if name not in known}
    types = {name: stored for name, stored in new.types.items() if name not in read}
    logs = {
        name: _with_new_columns(old.logs[name], own) if name in old.logs else own
        for name, own in (new.logs or {}).items()
    }
    update: dict[str, Any] = {
        "shapes": old.schema.shapes | shapes,
        "logs": (old.schema.logs or {}) | logs or None,
    }
    return old.schema.model_copy(
        update=update | ({"types": old.schema.types | types} if old.schema.plain_values else {})
    )


def missing_values(fitted: Fitted, names: Collection[str]) -> dict[str, Any]:
    """What each of some features is written as for a row that lacks its input."""
    outputs = [output for output in fitted.plan.outputs if output.name in names]
    steps = {node.step for output in outputs for node in output.node.lineage if node.step}
    engine = Engine(fitted, WorkerPool(), sorted(steps), joins=False)
    return {output.name: _missing_value(engine, output) for output in outputs}


def _missing_value(engine: Engine, output: OutputFeature) -> Any:
    slot = engine.fitted.slots.get(output.name)
    if any(node.type.shape for node in output.node.lineage):
        return slot.placed_id(slot.padding or 0) if slot else 0
    sources = {
        node: _missing(node) for node in output.node.lineage if node.column or node.aggregate
    }
    value = evaluate(engine, output.node, sources)[0].as_py()
    if slot:
        return slot.placed_id(value)
    if output.feature.type == "int64":
        return int(value) if value and value == value else 0
    if output.keeps_nan and (value is None or value != value):
        return "nan"  # as text, since JSON has no such number
    return value if isinstance(value, str) else float(np.nan_to_num(value or 0))


def _missing(node: Node) -> pa.Array:
    if node.type.kind is Kind.INTEGER:
        return pa.nulls(1, pa.int64())
    return pa.array([np.nan]) if node.type.kind is Kind.NUMBER else pa.array([""], pa.string_view())


def _one_by_one(recipe: Recipe) -> dict[str, Feature]:
    """Each feature by its name, as if it had an entry of its own in the recipe."""
    return {
        name: feature.model_copy(update={"names": (name,), "columns": feature.columns[at : at + 1]})
        for feature in recipe.features
        for at, name in enumerate(feature.output_names)
    }
