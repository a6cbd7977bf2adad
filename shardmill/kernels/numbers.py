"""Numbers from text and text from numbers."""

import numpy as np

from shardmill.kernels.buffers import Array
from shardmill.kernels.compiler import inlined, kernel
from shardmill.kernels.machine import select

U = np.uint64
MINUS, DIGIT_ZERO = b"-0"
LENGTH = U(0xFFFFFFFF)
ZEROS = U(0x3030303030303030)
POWERS_OF_TEN = 10.0 ** np.arange(13)
# Integers from here on have too many digits to lie inside a view.
SHORT_INTEGER = 10**11
POINT = ord(".")
# What a column's tokens are: plain numbers, those of a float32, or true and false in some case.
ANY_NUMBER, SHORT_NUMBER, LOWER_CASE, CAPITALIZED, UPPER_CASE = range(1, 6)
# Six digits and a point, which always come back from a float32 as they were.
FLOAT32_CHARACTERS = 7
# For each case, the views of its two words.
_BOOLEAN_VIEWS = np.frombuffer(
    b"".join(
        len(word).to_bytes(4, "little") + word.ljust(12, b"\0")
        for word in b"true false True False TRUE FALSE".split()
    ),
    np.uint64,
).copy()


@inlined
def _short_byte(first: np.uint64, second: np.uint64, index: int) -> int:
    word = first >> U(32 + 8 * index) if index < 4 else second >> U(8 * (index - 4))
    return np.int64(word & U(0xFF))  # type: ignore[return-value]


@inlined
def _decimal(first: np.uint64, second: np.uint64, length: int, point: int) -> float:
    """Exact for up to 12 characters: both the digits and the power of ten fit a float."""
    negative = _short_byte(first, second, 0) == MINUS
    whole = digits = 0
    decimals = -1
    for index in range(1 if negative else 0, length):
        byte = _short_byte(first, second, index)
        if DIGIT_ZERO <= byte <= DIGIT_ZERO + 9:
            whole = whole * 10 + byte - DIGIT_ZERO
            digits += 1
            decimals += decimals >= 0
        elif byte == point and decimals < 0:
            decimals = 0
        else:
            return np.inf
    if not digits:
        return np.inf
    return (-whole if negative else whole) / POWERS_OF_TEN[max(decimals, 0)]  # type: ignore[no-any-return]


@kernel
def parse_numbers(views: Array, point: int, values: Array) -> int:
    """Parse short plain numbers; empty text gives NaN. The rest, counted, are left infinite."""
    left = 0
    # Whole numbers of up to 8 characters first, with no branch, so that this compiles to SIMD.
    for row in range(len(values)):
        first, second = views[U(2 * row)], views[U(2 * row + 1)]
        length = np.int64(first & LENGTH)
        # Pad with zeros on the left, then add neighbouring digits pairwise.
        word = first >> U(32) | second << U(32)
        negative = (word & U(0xFF)) == MINUS
        digits = (word ^ ZEROS) >> U(8 * negative) << U((64 - 8 * (length - negative)) & 63)
        strays = (digits | digits + U(0x0606060606060606)) & U(0xF0F0F0F0F0F0F0F0)
        digits = digits * U(10) + (digits >> U(8)) & U(0x00FF00FF00FF00FF)
        digits = digits * U(100) + (digits >> U(16)) & U(0x0000FFFF0000FFFF)
        whole = (digits & LENGTH) * U(10_000) + (digits >> U(32))
        # Few CPUs turn 64-bit integers into floats in SIMD, but any can subtract 2**52 from this.
        amount = U(whole | U(1075 << 52)).view(np.float64) - 2.0**52
        is_plain = (length <= 8) & (strays == 0)
        value = select(is_plain, select(negative, 0.0 - amount, amount), np.inf)
        values[row] = select(length == 0, np.nan, value)
        left += (length != 0) & ~is_plain
    for row in range(len(values) if left else 0):
        first, second = views[U(2 * row)], views[U(2 * row + 1)]
        if values[row] == np.inf and first & LENGTH <= 12:
            values[row] = _decimal(first, second, np.int64(first & LENGTH), point)  # type: ignore[arg-type]
            left -= values[row] != np.inf
    return left


@kernel
def format_integers(values: Array, views: Array) -> bool:
    """Write whole numbers as views, and NaN as empty. False if any is fractional or too long."""
    for row in range(len(values)):
        value = values[row]
        low = high = length = U(0)
        if value == value:
            if abs(value) >= SHORT_INTEGER or value != np.int64(value):
                return False
            rest = U(abs(np.int64(value)))
            while rest or not length:
                high = high << U(8) | low >> U(56)
                low = low << U(8) | U(DIGIT_ZERO) + rest % U(10)
                rest //= U(10)
                length += U(1)
            if value < 0:
                high = high << U(8) | low >> U(56)
                low = low << U(8) | U(MINUS)
                length += U(1)
        views[2 * row] = length | low << U(32)
        views[2 * row + 1] = low >> U(32) | high << U(32)
    return True


@inlined
def _is_plain_number(first: np.uint64, second: np.uint64, heap: Array, rule: int) -> bool:
    length, start = np.int64(first & LENGTH), np.int64(second >> U(32))
    signs = points = strays = byte = 0
    for index in range(length):
        byte = int(
            np.int64(heap[start + index]) if length > 12 else _short_byte(first, second, index)
        )
        if byte == MINUS and index == 0:
            signs = 1
        elif byte == POINT and index > signs:
            points += 1
        elif not DIGIT_ZERO <= byte <= DIGIT_ZERO + 9:
            strays += 1
    if points:
        fits = rule == ANY_NUMBER or length - signs <= FLOAT32_CHARACTERS
        return strays == 0 and points == 1 and byte > DIGIT_ZERO and bool(fits)
    return strays == 0 and not (signs and length == 2 and byte == DIGIT_ZERO)


@kernel
def mark_other_spellings(views: Array, heap: Array, rules: Array, is_other: Array) -> int:
    """Mark and count the texts that break their column's rule. The columns lie end to end."""
    rows, count = len(is_other) // len(rules), 0
    for column in range(len(rules)):
        rule = rules[column]
        for row in range(column * rows, (column + 1) * rows):
            first, second = views[2 * row], views[2 * row + 1]
            if rule == 0 or first & LENGTH == 0:
                is_token = True
            elif rule < LOWER_CASE:
                is_token = _is_plain_number(first, second, heap, rule)
            else:
                at = 4 * (rule - LOWER_CASE)
                is_false = first == _BOOLEAN_VIEWS[at + 2] and second == _BOOLEAN_VIEWS[at + 3]
                is_token = is_false or first == _BOOLEAN_VIEWS[at]
            is_other[row] = not is_token
            count += not is_token
    return count


@kernel
def parse_hex(views: Array, heap: Array, modulus: int, ids: Array) -> int:
    """Read hex text modulo a number under 2**32. Empty gives 0, and other text a counted -1."""
    refused = 0
    for row in range(len(ids)):
        first, second = views[2 * row], views[2 * row + 1]
        length = np.int64(first & LENGTH)
        value = strays = U(0)
        for index in range(length):
            if length > 12:
                byte = heap[np.int64(second >> U(32)) + index]
                value %= U(modulus)
            else:
                byte = _short_byte(first, second, index)
            digit = _HEX_DIGITS[U(byte)]
            strays |= digit
            value = value << U(4) | digit
        ids[row] = -1 if strays > 15 else np.int64(value % U(modulus))
        refused += ids[row] < 0
    return refused


_HEX_DIGITS = np.full(256, 16, np.uint64)
_HEX_DIGITS[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]
