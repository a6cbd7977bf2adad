"""Any Arrow column as text or as numbers, the two kinds that ops take.

Text is `string_view`, and empty when missing. Numbers are float64, and NaN when missing. There
are no nulls, so no kernel has to read a bitmap.
"""

from collections.abc import Callable
from decimal import Decimal

import numpy as np
import pyarrow as pa

from shardmill.expressions.notation import EXACT_IN_FLOAT as EXACT_IN_FLOAT
from shardmill.expressions.notation import MAX_MAGNITUDE as MAX_MAGNITUDE
from shardmill.expressions.notation import PLAIN as PLAIN
from shardmill.expressions.notation import Notation as Notation
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array
from shardmill.kernels.numbers import parse_numbers
from shardmill.kernels.token_table import TokenTable
from shardmill.kernels.tokens import format_numbers
from shardmill.kernels.views import can_view, floats_of, viewed
from shardmill.tables.stored import (
    NUMBER,
    nearest_float32,
    number_markers,
    respelt,
    stored_type,
    token_markers,
)


def each_item(column: pa.Array, function: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Apply a function to a column, or to the items of its lists."""
    if not buffers.is_list(column):
        return function(column)
    offsets, items = buffers.items_of(column)
    return buffers.list_column(offsets, function(items))


def is_numeric(column: pa.Array) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))


def as_text(column: pa.Array, notation: Notation = PLAIN) -> pa.Array:
    """A column as text. A whole number loses its fraction, so 3 and 3.0 are one token."""
    if isinstance(column, pa.DictionaryArray):
        words = column.dictionary
        # Polars has its categories as views, from which Arrow cannot take.
        words = words.cast(pa.large_string()) if words.type == pa.string_view() else words
        column = words.take(column.indices)
    own = stored_type(column.type) if notation.plain_values else None
    if stored := notation.stored or own:
        text = as_text(column, Notation(notation.trim, plain_times=notation.plain_times))
        if not (pa.types.is_integer(column.type) and stored == "number"):
            text = respelt(text, stored, from_float32=own == "float32")
        return as_text(text, Notation(False, token_markers(notation.missing, stored)))
    if is_numeric(column):
        column = format_numbers(column)
    elif isinstance(column.type, pa.UuidType):
        column = pa.array([value and str(value) for value in column.to_pylist()], pa.string())
    elif notation.plain_times and pa.types.is_temporal(column.type):
        column = _format_times(column)
    elif can_view(column):
        column = viewed(column, notation.trim)
    elif notation.trim:
        import pyarrow.compute as pc

        column = pc.ascii_trim(column.cast(pa.large_string()), " ")
    if column.type == pa.string_view() and not column.null_count and not notation.missing:
        return column
    text = buffers.text_of(column)
    if notation.missing:
        markers = TokenTable()
        markers.add(buffers.text_of(pa.array(notation.missing)))
        is_present = np.repeat(markers.find(text) < 0, 2)
        return buffers.text_column(text.views * is_present, text.heap)
    return buffers.text_column(*text)


def as_numbers(column: pa.Array, notation: Notation = PLAIN) -> tuple[Array, bool]:
    """A column as floats, infinite where it has no usable number, and whether all are usable."""
    own = stored_type(column.type) if notation.plain_values else None
    if not (stored := notation.stored or own):
        return _written_numbers(column, notation.as_written)
    if stored == "boolean" and own != "boolean":
        return _written_numbers(respelt(as_text(column, notation), "number"), PLAIN)
    if own == "float32" and notation.stored != "float32":  # by its fewest digits, as text has it
        column, notation = as_text(column), PLAIN._replace(missing=notation.missing)
        stored = "number"
    values, are_usable = _written_numbers(column, notation.as_written)
    if stored == "float32" and (column.type != pa.float32() or notation.missing):
        values = nearest_float32(values)
    if markers := number_markers(notation.missing, stored):
        values = np.where(np.isin(values, markers), np.nan, values)
    return values, are_usable


def _written_numbers(column: pa.Array, notation: Notation) -> tuple[Array, bool]:
    if (is_numeric(column) and not notation.missing) or pa.types.is_boolean(column.type):
        is_wide = column.type in (pa.int64(), pa.float64())
        values = floats_of(column if is_wide else column.cast(pa.float64(), safe=False))
        if not pa.types.is_floating(column.type):
            return values, True
    else:
        is_typed = is_numeric(column) or pa.types.is_decimal(column.type)
        notation = notation._replace(decimal=".", thousands=None) if is_typed else notation
        text = as_text(column, notation)
        values = np.empty(len(text))
        if not parse_numbers(buffers.text_of(text).views, ord(notation.decimal), values):
            return values, True
        unusual = np.flatnonzero(np.isinf(values))
        values[unusual] = _parse_unusual(buffers.take(text, unusual), notation)
    too_large = np.abs(values) > MAX_MAGNITUDE
    return (np.where(too_large, np.inf, values), False) if too_large.any() else (values, True)


def as_integers(column: pa.Array, floats: Array, notation: Notation = PLAIN) -> tuple[Array, Array]:
    """A column as exact int64, less any fractions, and a mask of the values too large for that.

    `floats` is what `as_numbers` gave. Where it is not finite, the integer is 0.
    """
    whole = np.trunc(np.where(np.isfinite(floats), floats, 0))
    is_inexact = np.abs(whole) >= EXACT_IN_FLOAT
    values = np.where(is_inexact, 0, whole).astype(np.int64)
    too_large = np.zeros(len(values), np.bool_)
    if not len(places := np.flatnonzero(is_inexact)):
        return values, too_large
    text = as_text(buffers.take(column, places), notation).cast(pa.large_string())
    try:
        values[places] = text.cast(pa.int64()).to_numpy()
    except pa.ArrowInvalid:  # past int64, or written with marks or an exponent
        is_typed = is_numeric(column) or pa.types.is_decimal(column.type)
        plain = _plainly_written(text, PLAIN if is_typed else notation)
        exact = [int(Decimal(number)) for number in plain.to_pylist()]
        too_large[places] = [not -(2**63) <= number < 2**63 for number in exact]
        values[places] = np.where(too_large[places], 0, np.array(exact, object))
    return values, too_large


def as_numerals(column: pa.Array, floats: Array, notation: Notation = PLAIN) -> pa.Array:
    """Numbers as tokens: a run of digits as it is written, and any other in its plainest form."""
    import pyarrow.compute as pc

    written = as_text(column, notation).cast(pa.large_string())
    plainest = as_text(buffers.column_of(floats)).cast(pa.large_string())
    return as_text(pc.if_else(pc.match_substring_regex(written, r"^-?\d+$"), written, plainest))


def _format_times(column: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    if getattr(column.type, "tz", None):
        column = column.cast(pa.timestamp(column.type.unit, "UTC"))
    text = column.cast(pa.large_string())
    return pc.replace_substring_regex(text, r"(?:\.0+|(\.\d*[1-9])0+)(Z?)$", r"\1\2")


def _parse_unusual(text: pa.Array, notation: Notation) -> Array:
    import pyarrow.compute as pc

    text = _plainly_written(text, notation)
    is_number = pc.match_substring_regex(text, f"{NUMBER}|^(?i:nan)$")
    numbers = pc.if_else(is_number, text, None).cast(pa.float64())
    return buffers.values_of(numbers.fill_null(np.inf))


def _plainly_written(text: pa.Array, notation: Notation) -> pa.Array:
    """Numbers with a hyphen for minus, a decimal point and no groups. Other text stays none."""
    import pyarrow.compute as pc

    text = pc.utf8_trim_whitespace(text.cast(pa.large_string()))
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    if notation.grouping:
        number, mark = notation.grouping
        if pc.any(is_grouped := pc.match_substring_regex(text, number)).as_py():
            text = pc.if_else(is_grouped, pc.replace_substring_regex(text, mark, ""), text)
    if notation.decimal != ".":
        text = pc.replace_substring_regex(text, notation.stray_points, r"\1?\2")
        text = pc.replace_substring(text, notation.decimal, ".")
    return text
