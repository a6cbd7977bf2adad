"""The tokens of numbers and booleans in ONNX, by the steps of `tables.stored`."""

from collections.abc import Mapping

import numpy as np

from shardmill.backends.onnx.graph import INTEGER, NUMBER, TEXT, Tensor
from shardmill.backends.onnx.values import as_numbers, parts, truncated, without_zeros
from shardmill.core.table import StoredType
from shardmill.dataset.export.common import LONG_FRACTION, MOST_DECIMALS, MOST_UNITS
from shardmill.tables import stored as rules


def respelt(text: Tensor, stored: StoredType) -> Tensor:
    """Text as the tokens of a stored type. A fraction that cannot be spelt fails the run."""
    if stored not in rules.NUMERIC:
        return replaced(text, rules.WORDS[stored])
    plain = rules.plain_pattern(stored)

    def others() -> Tensor:
        short = without_zeros(text)
        is_float = short.matches(rules.NUMBER) & ~short.matches(plain)
        numbers = as_numbers(short.unless(~is_float, "0"))
        return replaced(
            short.unless(is_float, _fewest_digits(numbers, stored)), rules.WORDS[stored]
        )

    return text.if_any(~text.matches(f"{plain}|") | text.equals("-0"), others)


def replaced(text: Tensor, words: Mapping[str, str]) -> Tensor:
    """Text with some whole words replaced."""
    found = text.looked_up(list(words), np.arange(len(words)))
    return text.unless(found >= 0, found.picks(list(words.values()), TEXT))


def nearest_float32(numbers: Tensor) -> Tensor:
    """Each number as a float32 would hold it. One that is too large for that stays."""
    narrow = numbers.cast("float32").cast(NUMBER)
    return narrow.unless(abs(narrow).equals(np.inf), numbers)


def _fewest_digits(numbers: Tensor, stored: StoredType) -> Tensor:
    def narrowed(values: Tensor) -> Tensor:
        return nearest_float32(values) if stored == "float32" else values

    numbers, scales = narrowed(numbers), 10 ** np.arange(MOST_DECIMALS + 1)
    sizes = abs(numbers)
    is_whole = truncated(sizes).equals(sizes) & (sizes < 2.0**63)
    # Try each count of decimals, and take the first that gives the number back.
    tried = (sizes.upright() * scales).then("Round")
    fits = narrowed(tried / scales).equals(sizes.upright()) & (tried < MOST_UNITS)
    fits = fits.cast(INTEGER)
    is_spelt = is_whole | (fits.at("ReduceSum", [1], keepdims=0) > 0)
    places = (fits.at("CumSum", 1).equals(0)).cast(INTEGER).at("ReduceSum", [1], keepdims=0)
    scale = places.unless(is_whole | ~is_spelt, 0).picks(scales, INTEGER)
    units = (sizes * scale.cast(NUMBER)).then("Round").requiring(is_spelt, LONG_FRACTION)
    units = units.cast(INTEGER)
    # A leading 1 keeps the fraction's leading zeros, and is then split off.
    fraction = parts(numbers.spread(".", TEXT) + (units % scale + scale).cast(TEXT), ".1", 2)[1]
    whole = numbers.spread("", TEXT).unless(numbers < 0, "-") + (units // scale).cast(TEXT)
    return whole.unless(~is_whole, whole + "." + fraction)
