"""Numbers that the shards would not hold as the input has them, where a recipe is silent."""

from collections.abc import Iterator

from shardmill.dataset.daily.journal import Finding
from shardmill.engine.profile import FeatureProfile, Profile
from shardmill.engine.state import Fitted
from shardmill.expressions.sql_values import SqlType
from shardmill.plan.plan import OutputFeature
from shardmill.recipe.op import FittedOp, Kind
from shardmill.recipe.time_rules import Window

_VALUE_KEEPING_OPS = ("fill", "clip", "split", "extract")


def values_lost(fitted: Fitted, written: Profile, earlier: Profile) -> Iterator[Finding]:
    """What some rows lose. A loss that the `earlier` rows of the dataset have too is not news."""
    labels = (label for label in fitted.recipe.labels if not label.log)
    exact = [label.output_name for label in labels if label.kind == "number"]
    exact += [output.name for output in fitted.plan.outputs if _keeps_values(output)]
    for name in exact:
        now, before = (each.get(name, FeatureProfile()) for each in (written, earlier))
        if now.rounded and not before.rounded:
            text = (
                f"float32 would change {now.rounded:,} of its whole numbers. Keep them with "
                "`type: int64` or `float64` in the recipe, or accept that with `type: float32`"
            )
            yield Finding(check="type", column=name, value=now.rounded, limit=0, text=text)
    for output in filter(_writes_missing_as_zero, fitted.plan.outputs):
        now, before = (each.get(output.name, FeatureProfile()) for each in (written, earlier))
        missing, zeros = now.missing + before.missing, now.zeros + before.zeros
        if zeros > missing > 0 and not before.zeros > before.missing > 0:
            text = (
                "it has both zeros and missing values, which would be written alike. End its ops "
                "in the recipe with `fill: nan` to keep them apart, or with `fill` and a number"
            )
            yield Finding(check="fill", column=output.name, value=missing, limit=0, text=text)


def _keeps_values(output: OutputFeature) -> bool:
    """Whether a feature has the input's own numbers. Those that are computed may be rounded."""
    rules = (node.look_back for node in output.node.item.lineage)
    aggregates = any(isinstance(r, Window) and r.take not in ("min", "max", "last") for r in rules)
    # `coalesce(a, b)` and its like only choose among the input's values.
    computes = any(node.sql_type not in (None, SqlType.ANY) for node in output.node.item.lineage)
    return (
        not aggregates
        and not computes
        and all(step.name in _VALUE_KEEPING_OPS for step in output.feature.ops)
    )


def _writes_missing_as_zero(output: OutputFeature) -> bool:
    """Whether a missing value becomes 0 unasked. After a fitted op, that is the usual imputing."""
    lineage = output.node.lineage
    return (
        output.type.kind in (Kind.NUMBER, Kind.INTEGER)
        and not any(step.name == "fill" for step in output.feature.ops)
        and not any(n.aggregate or n.type.shape or isinstance(n.op, FittedOp) for n in lineage)
        and not output.feature.pad_to
    )
