"""Numbers such as -12.50, a column at a time. `parse_amount` reads any other spelling, slowly."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array
from shardmill.plugins.jobs.tokenize.encode import Mask, distinct
from shardmill.plugins.jobs.tokenize.tabular_tokens.amounts import MAX_PLACES, Mark
from shardmill.plugins.jobs.tokenize.tabular_tokens.format_counts import FormatCounts
from shardmill.plugins.jobs.tokenize.tabular_tokens.units import Units, amounts_in_units, is_missing
from shardmill.tables.numerals import PLAIN_DECIMAL

# Below this, a float's error is under a quarter of the last decimal place.
_EXACT_UNITS = 1e15


class _Plain(NamedTuple):
    """Which values are digits with at most a sign and a mark, and their decimals."""

    mask: Mask
    places: Array


def count_decimals(text: pa.Array, include_mask: Mask, mark: Mark) -> FormatCounts:
    """Count the masked rows that read as decimals with one mark."""
    plain = _plain(text, mark)
    places = plain.places[plain.mask & include_mask]
    formats = FormatCounts(fits={mark: len(places)}, precision={mark: int(places.max(initial=0))})
    found, rows = distinct(_only(text, include_mask & ~plain.mask))
    pairs = zip(found.to_pylist(), np.bincount(rows, minlength=len(found)).tolist(), strict=True)
    others = {value: count for value, count in pairs if not is_missing(value)}
    return formats.merge(FormatCounts.of_amounts(list(others), list(others.values()), [mark]))


def column_in_units(text: pa.Array, places: int, symbol: str, mark: Mark) -> Units:
    """What `amounts_in_units` gives, for a whole column."""
    plain = _plain(text, mark)
    is_quick = plain.mask & (plain.places <= min(places, MAX_PLACES))
    spelt = _only(text, is_quick).cast(pa.large_string())
    pointed = spelt if mark == "." else pc.replace_substring(spelt, mark, ".")
    scaled = np.zeros(len(text))
    scaled[is_quick] = np.asarray(pointed.cast(pa.float64())) * 10.0**places
    is_quick &= np.abs(scaled) < _EXACT_UNITS
    values = np.rint(np.where(is_quick, scaled, 0)).astype(np.int64)
    units = Units(values, np.zeros(len(text), np.bool_), np.zeros(len(text), np.bool_))
    if not is_quick.all():
        found, rows = distinct(_only(text, ~is_quick))
        rest = amounts_in_units(found.to_pylist(), places, symbol, mark)
        for whole, part in zip(units, rest, strict=True):
            whole[~is_quick] = part[rows]
    return units


def _plain(text: pa.Array, mark: Mark) -> _Plain:
    text = text.cast(pa.large_string()).fill_null("")
    matches = pc.match_substring_regex(text, f"^{PLAIN_DECIMAL[mark]}$")
    at, length = np.asarray(pc.find_substring(text, mark)), np.asarray(pc.binary_length(text))
    return _Plain(np.asarray(matches), np.where(at < 0, 0, length - at - 1))


def _only(text: pa.Array, mask: Mask) -> pa.Array:
    return text if mask.all() else buffers.take(text, np.flatnonzero(mask))
