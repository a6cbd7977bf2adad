"""Text and numbers in TensorFlow, read as the batch engine reads them."""

import math
from typing import Any

from shardmill.core.extras import import_extra
from shardmill.expressions.notation import KEPT, MAX_MAGNITUDE, NUMBER, PLAIN, POSITIONAL, Notation

tf = import_extra("tensorflow", "tensorflow")
# The least float32 with all its digits, and the distance between those below it.
LEAST_NORMAL, TINY_STEP = 2.0**-126, 2.0**-149
_SPACES = r"[\s\x{b}\x{85}\p{Z}]+"


def number(value: Any) -> Any:
    return tf.constant(value, tf.float64)


def trimmed(text: Any) -> Any:
    return tf.strings.regex_replace(text, "^ +| +$", "")


def divided(dividend: Any, divisor: Any) -> Any:
    """A quotient. In a graph, the usual operator multiplies by a constant's rounded inverse."""
    quotient = tf.raw_ops.DivNoNan(x=dividend, y=divisor)
    return tf.where(divisor == 0, number(math.nan), quotient)


def requiring(values: Any, is_good: Any, problem: str) -> Any:
    """Some values, once a mask is all true. If it is not, the request fails."""
    with tf.control_dependencies([tf.Assert(tf.reduce_all(is_good), [problem, values])]):
        return tf.identity(values)


def as_numbers(column: Any, notation: Notation = PLAIN) -> Any:
    """Any values as float64. Text that is no number in the notation fails the request."""
    if column.dtype != tf.string:
        return tf.cast(column, tf.float64)
    return tf.cond(
        tf.reduce_all(tf.strings.regex_full_match(column, notation.usual_number)),
        lambda: tf.strings.to_number(tf.where(column == "", "nan", column), tf.float64),
        lambda: _unusual_numbers(column, notation),
    )


def _unusual_numbers(text: Any, notation: Notation) -> Any:
    text = tf.where(text == "", "nan", text)
    text = tf.strings.regex_replace(text, f"^{_SPACES}|{_SPACES}$", "")
    text = tf.strings.regex_replace(text, "\N{MINUS SIGN}", "-")
    if notation.grouping:
        # A mark in any other place stays, and the text is then refused as no number.
        grouped, mark = notation.grouping
        is_grouped = tf.strings.regex_full_match(text, grouped)
        text = tf.where(is_grouped, tf.strings.regex_replace(text, mark, ""), text)
    if notation.decimal != ".":
        text = tf.strings.regex_replace(text, notation.stray_points, r"\1?\2")
        text = tf.strings.regex_replace(text, notation.decimal, ".")
    # TensorFlow itself would also read 0x10 and inf.
    is_number = tf.strings.regex_full_match(text, f"{NUMBER}|(?i:nan)")
    numbers = tf.strings.to_number(requiring(text, is_number, "expected a number"), tf.float64)
    # In a graph, TensorFlow would turn "not greater" into "at most", which NaN is not.
    is_finite = tf.math.is_nan(numbers) | (tf.abs(numbers) <= number(MAX_MAGNITUDE))
    return requiring(numbers, is_finite, "expected a finite number")


def as_text(column: Any) -> Any:
    """Whole numbers as text. A fraction is refused, since TensorFlow spells it otherwise."""
    if column.dtype == tf.string:
        return column
    if column.dtype.is_integer:
        return tf.strings.as_string(column)
    numbers = tf.cast(column, tf.float64)
    is_missing = tf.math.is_nan(numbers)
    numbers = requiring(numbers, is_missing | is_whole(numbers), "a fraction is used as a token")
    return tf.where(is_missing, "", tf.strings.as_string(tf.cast(numbers, tf.int64)))


def as_integers(column: Any) -> Any:
    """Whole numbers, or their digits, as int64. Missing is 0."""
    if column.dtype == tf.int64:
        return column
    text = as_text(column)
    return tf.strings.to_number(tf.where(text == "", "0", text), tf.int64)


def as_numerals(column: Any, notation: Notation) -> Any:
    """Numbers as tokens: a run of digits as it is written, and any other in its plainest form."""
    if column.dtype != tf.string:
        return as_text(column)
    is_digits = tf.strings.regex_full_match(column, r"-?\d+")
    others = as_text(as_numbers(tf.where(is_digits, "", column), notation))
    return tf.where(is_digits, column, others)


def ranks_of(numbers: Any) -> Any:
    """Integers in the order of some floats. TensorFlow compares those below 1e-308 as zero."""
    bits = tf.bitcast(numbers, tf.int64)
    size = tf.bitwise.bitwise_and(bits, tf.constant(2**63 - 1, tf.int64))
    return tf.where(bits < 0, -size, size)


def edges_reached(edges: Any, numbers: Any) -> Any:
    """How many of some ascending edges each number reaches."""
    return tf.searchsorted(ranks_of(number(edges)), ranks_of(numbers), "right", tf.int64)


def clipped(numbers: Any, low: float, high: float) -> Any:
    """Numbers within two bounds. NaN stays."""
    ranks, is_present = ranks_of(numbers), ~tf.math.is_nan(numbers)
    numbers = tf.where(is_present & (ranks < ranks_of(number(low))), number(low), numbers)
    return tf.where(is_present & (ranks > ranks_of(number(high))), number(high), numbers)


def as_float32(numbers: Any) -> Any:
    """Numbers as float32, with those below 1e-38, which a cast would make zero."""
    is_tiny = tf.abs(numbers) < number(LEAST_NORMAL)
    steps = tf.round(tf.abs(tf.where(is_tiny, numbers, number(0))) / number(TINY_STEP))
    signs = tf.where(numbers < 0, -(2**31), 0)
    tiny = tf.bitcast(tf.cast(steps, tf.int32) + signs, tf.float32)
    return tf.where(is_tiny, tiny, tf.cast(numbers, tf.float32))


def nearest_float32(numbers: Any) -> Any:
    """Each number as a float32 would hold it. One that is too large for that stays."""
    narrow = tf.cast(tf.cast(numbers, tf.float32), tf.float64)
    tiny = tf.round(numbers / number(TINY_STEP)) * number(TINY_STEP)
    narrow = tf.where(tf.abs(numbers) < number(LEAST_NORMAL), tiny, narrow)
    return tf.where(tf.math.is_inf(narrow), numbers, narrow)


def without_zeros(text: Any) -> Any:
    """Numbers with no exponent, less any plus sign and the zeros that end their fractions."""
    return tf.strings.regex_replace(text, POSITIONAL, KEPT)


def is_whole(numbers: Any) -> Any:
    """Whether each number is one that int64 holds."""
    return (ranks_of(numbers) == ranks_of(tf.floor(numbers))) & (tf.abs(numbers) < number(2.0**63))
