"""Decimals, money and times as whole numbers of their column's unit."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.plugins.jobs.tokenize.tabular_tokens.amounts import Mark, parse_amount
from shardmill.plugins.jobs.tokenize.tabular_tokens.coders import (
    INT64,
    MICROSECONDS_IN,
    MISSING,
    Unit,
)
from shardmill.plugins.jobs.tokenize.tabular_tokens.digits import Integers

if TYPE_CHECKING:
    import pyarrow as pa

Mask = NDArray[np.bool_]
# How R, spreadsheets and databases write no value. Among labels, these are labels.
NO_NUMBER = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "\\N")


class Units(NamedTuple):
    """Values as whole units. One that is finer than the unit, or past int64, is `unreadable`."""

    values: Integers
    missing: Mask
    unreadable: Mask


def is_missing(text: str) -> bool:
    """Whether a cell's text stands for no value."""
    return text.strip().casefold() in ("", MISSING, "nat") or text.strip() in NO_NUMBER


def amounts_in_units(texts: Sequence[str], places: int, symbol: str, mark: Mark) -> Units:
    """Count amounts in their last decimal place. One in another currency is unreadable."""
    values, is_read = np.zeros(len(texts), np.int64), np.zeros(len(texts), np.bool_)
    for at, text in enumerate(texts):
        if (amount := parse_amount(text, mark)) and amount.symbol in ("", symbol):
            units = amount.in_units(places)
            if units is not None and units in INT64:
                values[at], is_read[at] = units, True
    missing = np.array(list(map(is_missing, texts)), np.bool_)
    return Units(values, missing, ~is_read & ~missing)


def times_in_units(texts: "pa.Array", time_format: str, unit: Unit) -> Units:
    """Count times in a unit, from 1970."""
    from shardmill.kernels.times import seconds_of

    seconds = seconds_of(texts, time_format)
    is_time, missing = np.isfinite(seconds), np.isnan(seconds)
    words = np.flatnonzero(np.isinf(seconds))
    missing[words] = [is_missing(texts[at].as_py()) for at in words]
    microseconds = np.rint(np.where(is_time, seconds, 0) * 1e6).astype(np.int64)
    values, rest = np.divmod(microseconds, MICROSECONDS_IN[unit])
    return Units(values, missing, (~is_time & ~missing) | (rest != 0))
