"""A new day's figures beside those of the days kept, which a user may set limits for."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from shardmill.dataset.daily.journal import DayMetrics, Finding
from shardmill.dataset.daily.recording import unseen_values
from shardmill.engine.profile import FeatureProfile, Profile
from shardmill.engine.state import Fitted
from shardmill.plan.plan import OutputFeature
from shardmill.plugins.ops.date_part import DatePart
from shardmill.recipe.vocabulary import WITHOUT_ID
from shardmill.report.outcome import counted

Check = Literal["unseen", "drift", "label_change"]
# With no limit given, a day is doubtful above these, beyond what chance explains. That of the
# unseen share counts on from the share in the rows that were fitted on.
USUAL_LIMITS: dict[Check, float] = {"unseen": 0.05, "drift": 0.25, "label_change": 0.5}
# In a larger vocabulary, tokens are expected to come and go, and only the missing share can drift.
MOST_STEADY_IDS = 256


class Measure(NamedTuple):
    """One check's figure for one column of one day."""

    check: Check
    column: str
    value: float
    # The highest value that is not doubtful, where no limit is given.
    usual_limit: float
    # The day's figure beside that of the days kept.
    text: str
    # What the days kept have: their unseen share, or their label rate.
    baseline: float | None = None


def measures_of(fitted: Fitted, day: Profile, kept: Profile, fitted_on: Profile) -> list[Measure]:
    """All that is checked of a day. `kept` is empty for the days of a first run."""
    return [
        *_unseen_shares(fitted, day, kept, fitted_on),
        *_drifts(fitted, day, kept),
        *_label_changes(fitted, day, kept),
    ]


def figures_of(fitted: Fitted, day: Profile, measures: list[Measure]) -> DayMetrics:
    """What the journal records of a day."""
    figures: dict[str, object] = {}
    for check in ("unseen", "drift"):
        if own := [each for each in measures if each.check == check]:
            worst = max(own, key=lambda each: each.value)
            figures |= {
                check: round(worst.value, 6),
                f"{check}_in": worst.column if worst.value else None,
            }
    if rates := _label_rates(fitted, day):
        figures["label_rate"] = round(next(iter(rates.values())), 6)
    return DayMetrics.model_validate(figures)


def tokens_without_ids(fitted: Fitted, day: Profile) -> Iterator[Finding]:
    """The vocabularies that had no room for tokens of this day."""
    unseen, named = unseen_values(fitted, day), set[str]()
    for output in fitted.plan.outputs:
        step = output.node.item.step
        if not step or step in named or not unseen.get(output.name):
            continue
        if tokens := fitted.steps[step].facts.get(WITHOUT_ID):
            named.add(step)
            share = unseen[output.name] / max(day[output.name].values, 1)
            text = (
                f"its spare ids have run out, so {counted(tokens, 'new token')} would share the "
                "unseen id. --grow adds more ids"
            )
            yield Finding(check="unseen", column=output.name, value=share, limit=0, text=text)


def _unseen_shares(
    fitted: Fitted, day: Profile, kept: Profile, fitted_on: Profile
) -> Iterator[Measure]:
    def shares(profile: Profile) -> dict[str, float]:
        counts = unseen_values(fitted, profile)
        return {name: count / max(profile[name].values, 1) for name, count in counts.items()}

    before, at_first = shares(kept), shares(fitted_on)
    for name, share in shares(day).items():
        # A feature that is new tonight has been fitted on this very day.
        usual = at_first.get(name, before.get(name, share))
        chance = 2 / math.sqrt(max(day[name].values, 1))
        text = f"{share:.1%} of its values are unseen, against {before.get(name, 0):.1%}"
        limit = usual + USUAL_LIMITS["unseen"] + chance
        yield Measure("unseen", name, share, limit, text, before.get(name))


def _drifts(fitted: Fitted, day: Profile, kept: Profile) -> Iterator[Measure]:
    # Whether a column's values are compared, or only how often it is missing.
    by_value = {label.output_name: True for label in fitted.recipe.labels if label.kind == "number"}
    for output in fitted.plan.outputs:
        if not moves_with_time(fitted, output):
            ids = fitted.ids_of(output.node)
            by_value[output.name] = not ids or ids.unseen is None or ids.size <= MOST_STEADY_IDS
    for name in by_value:
        now, before = day.get(name), kept.get(name)
        if not now or not before or not now.rows or not before.rows:
            continue
        missing_now, missing_before = (each.missing / each.rows for each in (now, before))
        drift = abs(missing_now - missing_before)
        text = f"it is missing in {missing_now:.1%} of the rows, against {missing_before:.1%}"
        if by_value[name] and (moved := now.drift_from(before)) > drift + 0.01:
            drift, text = moved, f"{moved:.1%} of its values lie elsewhere than"
        chance = 3 / math.sqrt(min(now.rows, before.rows))
        yield Measure("drift", name, drift, USUAL_LIMITS["drift"] + chance, text)


def moves_with_time(fitted: Fitted, output: OutputFeature) -> bool:
    """Whether a feature differs from day to day by its nature, as a weekday or a history does."""
    recipe = fitted.recipe
    times = {recipe.time and recipe.time.column, recipe.split and recipe.split.time} - {None}
    return any(
        node.look_back or isinstance(node.op, DatePart) or node.column in times
        for node in output.node.lineage
    )


def _label_changes(fitted: Fitted, day: Profile, kept: Profile) -> Iterator[Measure]:
    before = _label_rates(fitted, kept)
    for name, rate in _label_rates(fitted, day).items():
        if name not in before:
            continue
        # Where the days kept have no positive row, the change is measured as if they had one.
        usual = max(before[name], 1 / kept[name].rows)
        chance = 3 / math.sqrt(usual * min(day[name].rows, kept[name].rows))
        change = abs(rate - before[name]) / usual
        text = f"its rate has changed by {change:.0%}, to {rate:.2%} from {before[name]:.2%}"
        limit = USUAL_LIMITS["label_change"] + chance
        yield Measure("label_change", name, change, limit, text, before[name])


def _label_rates(fitted: Fitted, profile: Profile) -> dict[str, float]:
    names = [label.output_name for label in fitted.recipe.labels if label.kind == "binary"]
    counts = {name: profile.get(name, FeatureProfile()) for name in names}
    is_written = not fitted.recipe.group
    return {n: int(own.bins[1]) / own.rows for n, own in counts.items() if own.rows and is_written}
