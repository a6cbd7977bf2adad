"""How far a held-out split lies from the train split."""

import math

import numpy as np

from shardmill.kernels.buffers import Array
from shardmill.plugins.jobs.ctr.audit.columns import MISSING, Column

# As for a new day: the share of values that would have to move, beyond what chance explains.
DRIFT_LIMIT = 0.25
MOST_GROUPS = 12
# How many times higher or lower the odds of the label may be, and by how many standard errors.
ODDS_FACTOR, STANDARD_ERRORS = 1.5, 4.5
FEWEST_ROWS = 30


def drift_of(column: Column, weights: Array, is_train: Array, is_other: Array) -> float | None:
    """The total variation distance between two splits' values, if it is past the limit."""
    groups = column.grouped(MOST_GROUPS)
    if column.numbers is None and column.size > MOST_GROUPS:
        of_code = np.ones(column.size, np.int64)
        of_code[np.argsort(-column.counts, kind="stable")[:MOST_GROUPS]] += (
            np.arange(MOST_GROUPS) + 1
        )
        of_code[MISSING] = 0
        groups = of_code[column.codes]
    train, other = (
        np.bincount(groups, column.for_each_value(weights * each)) for each in (is_train, is_other)
    )
    drift = float(np.abs(train / train.sum() - other / other.sum()).sum() / 2)
    rows = min(_effective_rows(weights[each]) for each in (is_train, is_other))
    return drift if drift > DRIFT_LIMIT + 2 / math.sqrt(rows) else None


def has_label_shift(is_positive: Array, weights: Array, is_train: Array, is_other: Array) -> bool:
    """Whether two splits differ clearly in their share of positive rows."""
    log_odds, variance = [], 0.0
    for own in (is_train, is_other):
        sides = [weights[own & each] for each in (is_positive, ~is_positive)]
        ones, zeros = (each.sum() + weights.min() / 2 for each in sides)
        log_odds.append(math.log(ones / zeros))
        variance += sum(1 / (len(each) + 0.5) for each in sides)
    shift = abs(log_odds[0] - log_odds[1])
    return shift > max(math.log(ODDS_FACTOR), STANDARD_ERRORS * math.sqrt(variance))


def _effective_rows(weights: Array) -> float:
    return float(weights.sum() ** 2 / (weights**2).sum())
