"""The tokens of numbers and booleans in TensorFlow, by the steps of `tables.stored`."""

import math
from collections.abc import Mapping
from typing import Any

from shardmill.backends.keras import values
from shardmill.backends.keras.values import (
    as_numbers,
    nearest_float32,
    number,
    ranks_of,
    requiring,
    tf,
    without_zeros,
)
from shardmill.core.table import StoredType
from shardmill.dataset.export.common import LONG_FRACTION, MOST_DECIMALS, MOST_UNITS
from shardmill.tables import stored as rules


def without_markers(numbers: Any, markers: list[float]) -> Any:
    """Numbers with NaN for those that stand for a missing value."""
    for marker in markers if numbers.dtype == tf.float64 else ():
        is_marker = ranks_of(numbers) == ranks_of(number(marker))
        numbers = tf.where(is_marker, number(math.nan), numbers)
    return numbers


def respelt(text: Any, stored: StoredType) -> Any:
    """Text as the tokens of a stored type, by the steps of `tables.stored`."""
    if stored not in rules.NUMERIC:
        return replaced(text, rules.WORDS[stored])
    plain = rules.plain_pattern(stored)

    def others() -> Any:
        short = without_zeros(text)
        is_number = tf.strings.regex_full_match(short, rules.NUMBER)
        is_float = is_number & ~tf.strings.regex_full_match(short, plain)
        spelt = _fewest_digits(as_numbers(tf.where(is_float, short, "0")), stored)
        return replaced(tf.where(is_float, spelt, short), rules.WORDS[stored])

    is_token = tf.strings.regex_full_match(text, f"{plain}|") & (text != "-0")
    return tf.cond(tf.reduce_all(is_token), lambda: text, others)


def replaced(text: Any, words: Mapping[str, str]) -> Any:
    """Text with some whole words replaced."""
    is_word = text[:, None] == tf.constant(list(words))
    found = tf.gather(list(words.values()), tf.argmax(is_word, axis=1))
    return tf.where(tf.reduce_any(is_word, axis=1), found, text)


def _fewest_digits(numbers: Any, stored: StoredType) -> Any:
    narrowed = nearest_float32 if stored == "float32" else tf.identity
    numbers = narrowed(numbers)
    sizes, is_whole = tf.abs(numbers), values.is_whole(numbers)
    scales = tf.constant([10**places for places in range(MOST_DECIMALS + 1)], tf.int64)
    # Try each count of decimals, and take the first that gives the number back.
    tried = tf.round(sizes[:, None] * tf.cast(scales, tf.float64))
    back = narrowed(tf.raw_ops.DivNoNan(x=tried, y=tf.cast(scales, tf.float64)))
    fits = (ranks_of(back) == ranks_of(sizes)[:, None]) & (tried < number(MOST_UNITS))
    sizes = requiring(sizes, is_whole | tf.reduce_any(fits, axis=1), LONG_FRACTION)
    scale = tf.gather(scales, tf.argmax(fits | is_whole[:, None], axis=1))
    units = tf.cast(tf.round(sizes * tf.cast(scale, tf.float64)), tf.int64)
    # A leading 1 keeps the fraction's leading zeros.
    fraction = tf.strings.substr(tf.strings.as_string(units % scale + scale), 1, MOST_DECIMALS)
    whole = tf.where(numbers < 0, "-", "") + tf.strings.as_string(units // scale)
    return tf.where(is_whole, whole, whole + "." + fraction)
