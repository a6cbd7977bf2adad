"""The one token of a number or a boolean, whichever way it is spelt.

A table with types holds values, not text, so `17`, `17.0` and `1.7e1` must be one token. Every
back end takes the same three steps, with the patterns and words of this file:

1. Drop a plus sign, and the zeros that end a fraction.
2. Read a number that is still not plain as a float, and write its fewest digits.
3. Replace the words of `WORDS`.
"""

import math
import re
from collections.abc import Collection, Iterable, Mapping

import numpy as np
import pyarrow as pa

from shardmill.core.table import StoredType
from shardmill.expressions.notation import KEPT, POSITIONAL
from shardmill.expressions.notation import NUMBER as NUMBER
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array
from shardmill.kernels.numbers import (
    ANY_NUMBER,
    CAPITALIZED,
    FLOAT32_CHARACTERS,
    LOWER_CASE,
    SHORT_NUMBER,
    UPPER_CASE,
    mark_other_spellings,
)

PLAIN_NUMBER = r"^-?\d+(\.\d*[1-9])?$"
# The plain numbers that are surely the fewest digits of their float32.
PLAIN_FLOAT32 = rf"^-?(\d+|\d[\d.]{{1,{FLOAT32_CHARACTERS - 2}}}[1-9])$"
NUMERIC: tuple[StoredType, ...] = ("number", "float32")

_TRUE, _FALSE = ("true", "True", "TRUE"), ("false", "False", "FALSE")
_NO_VALUE = dict.fromkeys(("nan", "NaN", "None", "null", "NULL", "<NA>"), "")


def _words(true: str, false: str) -> dict[str, str]:
    return dict.fromkeys(_TRUE, true) | dict.fromkeys(_FALSE, false)


_IN_NUMBERS = _words("1", "0") | _NO_VALUE | {"-0": "0"}
_IN_BOOLEANS = dict.fromkeys(("1", "1.0", "t"), "true") | dict.fromkeys(("0", "0.0", "f"), "false")
WORDS: dict[StoredType, dict[str, str]] = {
    "number": _IN_NUMBERS,
    "float32": _IN_NUMBERS,
    "boolean": _words("true", "false") | _IN_BOOLEANS | _NO_VALUE,
    "true/false": _words("true", "false"),
    "True/False": _words("True", "False"),
    "TRUE/FALSE": _words("TRUE", "FALSE"),
}
# A column of booleans, where it is read as numbers.
BOOLEAN_DIGITS = {
    word: {"true": "1", "false": "0"}.get(token, "") for word, token in WORDS["boolean"].items()
}
_RULES = {"number": ANY_NUMBER, "float32": SHORT_NUMBER}
_RULES |= {"boolean": LOWER_CASE, "true/false": LOWER_CASE}
_RULES |= {"True/False": CAPITALIZED, "TRUE/FALSE": UPPER_CASE}


def stored_type(kind: pa.DataType) -> StoredType | None:
    """The stored type of an Arrow type's values or items. None for text and times."""
    if hasattr(kind, "value_type"):
        return stored_type(kind.value_type)
    if pa.types.is_boolean(kind):
        return "boolean"
    if pa.types.is_float32(kind):
        return "float32"
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    return "number" if is_number else None


def stored_types(types: Mapping[str, pa.DataType]) -> dict[str, StoredType]:
    """A layout's `types`, from the Arrow type of each column."""
    return {name: found for name, kind in types.items() if (found := stored_type(kind))}


def common_type(types: Collection[StoredType | None]) -> StoredType | None:
    """The stored type that holds a column's values from several files. None stands for text."""
    if set(types) == {"float32"}:
        return "float32"
    if any(each in NUMERIC for each in types):
        return "number"
    return "boolean" if "boolean" in types else None


def spelling_rule(stored: StoredType | None) -> int:
    """What `mark_other_spellings` expects of a column's tokens, or 0 for nothing."""
    return _RULES[stored] if stored else 0


def respelt(text: pa.Array, stored: StoredType, *, from_float32: bool = False) -> pa.Array:
    """Text as the tokens of a stored type. Text that is no value of that type stays.

    With `from_float32`, its fractions are known to have the fewest digits of a float32.
    """
    rule = spelling_rule("number" if from_float32 and stored in NUMERIC else stored)
    if not _other_spellings(text, rule).any():
        return text
    import pyarrow.compute as pc

    text = text.cast(pa.large_string())
    if stored in NUMERIC:
        text = pc.replace_substring_regex(text, POSITIONAL, KEPT)
    if not (is_other := _other_spellings(text, rule)).any():
        return text
    others = text.filter(is_other).dictionary_encode()
    tokens = pa.array([token_of(each, stored) for each in others.dictionary.to_pylist()], text.type)
    return pc.replace_with_mask(text, pa.array(is_other), tokens.take(others.indices))


def token_of(text: str, stored: StoredType | None) -> str:
    """One text as a token of a stored type."""
    if stored in NUMERIC and re.fullmatch(NUMBER, text, re.ASCII):
        text = re.sub(POSITIONAL, KEPT, text)
        if not re.fullmatch(plain_pattern(stored), text):
            text = _fewest_digits(float(text), stored) or text
    return WORDS[stored].get(text, text) if stored else text


def plain_pattern(stored: StoredType | None) -> str:
    """The pattern of the numbers that need not be read as floats to be spelt."""
    return PLAIN_FLOAT32 if stored == "float32" else PLAIN_NUMBER


def token_markers(markers: Iterable[str], stored: StoredType | None) -> tuple[str, ...]:
    """The markers of missing values, as tokens of a stored type."""
    return tuple(
        token_of(each, stored) if stored in NUMERIC and re.fullmatch(NUMBER, each) else each
        for each in markers
    )


def number_markers(markers: Iterable[str], stored: StoredType | None) -> list[float]:
    """The numbers that are missing in a column of a stored type, however they are spelt."""
    if stored not in NUMERIC:
        return []
    numbers = np.array([float(each) for each in markers if re.fullmatch(NUMBER, each, re.ASCII)])
    return list((nearest_float32(numbers) if stored == "float32" else numbers).tolist())


def nearest_float32(numbers: Array) -> Array:
    """Each float64 as a float32 would hold it. One that is too large for that stays."""
    with np.errstate(over="ignore"):
        narrow = numbers.astype(np.float32)
    return np.where(np.isinf(narrow), numbers, narrow)


def _other_spellings(text: pa.Array, rule: int) -> Array:
    is_other = np.empty(len(text), np.bool_)
    mark_other_spellings(*buffers.text_of(text), buffers.frozen(np.array([rule])), is_other)
    return is_other


def _fewest_digits(number: float, stored: StoredType | None) -> str | None:
    is_narrow = stored == "float32" and abs(number) <= float(np.finfo(np.float32).max)
    value = np.float32(number) if is_narrow else np.float64(number)
    if not math.isfinite(value):
        return None
    if value.is_integer() and abs(float(value)) < 2.0**63:
        return str(int(value))
    return np.format_float_positional(value, trim="-")
