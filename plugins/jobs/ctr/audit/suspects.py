"""The tests of one feature by itself. Each gives its reason as a message, or None."""

import math

import numpy as np

from shardmill.engine.profile import FeatureProfile
from shardmill.kernels.buffers import Array
from shardmill.plugins.jobs.ctr.audit.columns import MISSING, Column
from shardmill.plugins.jobs.ctr.audit.scoring import Classes
from shardmill.report.numbers import number_text, percent_text

# A leak scores at least the first, and the second even two standard errors lower.
LEAK_AUC, SURE_AUC = 0.94, 0.9
FEWEST_OF_A_CLASS = 10
# A value that only the rarer class has is a leak too, if so much of that class has it.
TELLING_SHARE, MOST_OUTCOMES, CHANCE = 0.2, 12, 1e-12
MOSTLY_MISSING = 0.9
UNIQUE_SHARE, FEWEST_ROWS = 0.98, 30
# An outlier lies so many times further out than the middle 98% of the values are wide.
OUTLIER_FACTOR = 1000


def leak(column: Column, auc: float, classes: Classes, label: str) -> str | None:
    """Whether a feature gives the label away."""
    is_rare = classes.is_rare
    if (rare := int(np.count_nonzero(is_rare))) < FEWEST_OF_A_CLASS:
        return None
    advice = "If it is not known at the time of a prediction, leave it out."
    if auc >= LEAK_AUC and auc - 2 * math.sqrt(auc * (1 - auc) / rare) >= SURE_AUC:
        return f"predicts {label} almost perfectly by itself, with an AUC of {auc:.3f}. {advice}"
    if column.owners is not None:
        return None
    of_rare = np.bincount(column.codes[is_rare], minlength=column.size)
    groups = [(rare - of_rare[MISSING], column.present, "it has a value")]
    groups.append((of_rare[MISSING], column.counts[MISSING], "it is missing"))
    if column.size <= MOST_OUTCOMES:
        pairs = zip(of_rare[1:], column.counts[1:], strict=True)
        groups += [(own, rows, "it has one of its values") for own, rows in pairs]
    for own, rows, when in groups:
        if own == rows >= TELLING_SHARE * rare and (rare / len(is_rare)) ** rows < CHANCE:
            return (
                f"gives {label} away: all {rows:,} sampled rows in which {when} are of the rarer "
                f"class. {advice}"
            )
    return None


def row_id(column: Column, sampled_share: float) -> str | None:
    """Whether a feature names the row: unique tokens, or whole numbers that count along."""
    rows = column.present
    if not column.is_plain or rows < max(FEWEST_ROWS, 0.9 * len(column.codes)):
        return None
    # A small share of many users looks unique too. It must be large enough to show repeats.
    allowed = (1 - UNIQUE_SHARE) * rows * sampled_share
    if rows - column.distinct > allowed or rows * sampled_share < FEWEST_ROWS:
        return None
    if (numbers := column.numbers) is not None:
        rises = np.count_nonzero(np.diff(column.codes) > 0) >= UNIQUE_SHARE * (rows - 1)
        is_dense = numbers[-1] - numbers[0] < 2 * rows / sampled_share
        if (numbers != np.floor(numbers)).any() or not (rises or is_dense):
            return None
    return (
        "has a value of its own in nearly every row, so a model can only learn the rows by heart. "
        "Leave it out."
    )


def outlier(column: Column, low: float, high: float) -> str | None:
    """Whether a feature's lowest or highest number, of all rows, lies far from the others."""
    if column.numbers is None or column.values != "numbers":
        return None
    numbers, counts = column.numbers, column.counts[1:]
    usual = _middle(numbers, counts)
    if usual and usual[0] == usual[1]:  # nearly all are one value, so the rest show the scale
        usual = _middle(numbers, np.where(numbers == usual[0], 0, counts))
    if not usual or usual[0] == usual[1]:
        return None
    distance, far = max((high - usual[1], high), (usual[0] - low, low))
    if distance <= OUTLIER_FACTOR * (usual[1] - usual[0]):
        return None
    return (
        f"reaches {far:.3g}, while nearly all its values lie from {number_text(usual[0])} to "
        f"{number_text(usual[1])}. If that stands for no value, list it under `missing`. "
        "Otherwise `clip` it, or use quantile buckets."
    )


def mostly_missing(tally: FeatureProfile) -> str | None:
    """Whether few of the dataset's rows have a value."""
    if not tally.rows or (share := tally.missing / tally.rows) < MOSTLY_MISSING:
        return None
    return f"is missing in {percent_text(share)} of the rows. Check its source, or leave it out."


def constant(column: Column, tally: FeatureProfile, varies: bool) -> str | None:
    """Whether all rows have one value. The profile knows the rows that the sample lacks."""
    if not column.is_plain or column.distinct != 1 or len(column.codes) < 2 or varies:
        return None
    if tally.missing or np.count_nonzero(tally.bins) > 1:
        return None
    return "has the same value in every row, so it tells a model nothing. Leave it out."


def _middle(numbers: Array, counts: Array) -> tuple[float, float] | None:
    """The range of the values without the outer 1% at each end, and at least one."""
    if (rows := int(counts.sum())) < FEWEST_ROWS:
        return None
    cut = rows // 100 + 1
    low, high = numbers[np.cumsum(counts).searchsorted([cut, rows - 1 - cut], "right")]
    return float(low), float(high)
