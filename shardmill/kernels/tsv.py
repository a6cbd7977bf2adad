"""Numbers as tab-separated text, written backwards from the end of a buffer."""

from typing import Any

import numpy as np

from shardmill.kernels.buffers import Array
from shardmill.kernels.compiler import inlined, kernel
from shardmill.kernels.machine import float_bits, store_word, trailing_zeros

U = np.uint64
TAB, NEWLINE, MINUS, POINT, EXPONENT = b"\t\n-.e"
MAX_CELL_BYTES = 24
ZEROS = U(0x3030303030303030)
EIGHT_DIGITS = U(10**8)
POWER_BASE = 64
POWERS = 10.0 ** np.arange(-POWER_BASE, POWER_BASE)
_QUADS = np.array([int.from_bytes(b"%04d" % n, "little") for n in range(10_000)], np.uint32)


@inlined
def _eight_digits(value: Any) -> Any:
    high = value // U(10_000)
    return U(_QUADS[high]) | U(_QUADS[value - high * U(10_000)]) << U(32)


@inlined
def _put_integer(out: Array, end: int, value: Any) -> Any:
    rest = U(abs(value))
    while rest >= EIGHT_DIGITS:
        end -= 8
        store_word(out, end, _eight_digits(rest % EIGHT_DIGITS))
        rest //= EIGHT_DIGITS
    digits = _eight_digits(rest)
    store_word(out, end - 8, digits)
    start = end - 8 + (trailing_zeros(digits ^ ZEROS | U(1 << 56)) >> 3)
    out[U(start - 1)] = MINUS
    return start - (value < 0)


@inlined
def _put_float(out: Array, end: int, value: float) -> Any:
    """Nine significant digits, which bring any float32 back exactly."""
    if value == 0:
        return _put_integer(out, end, 0)
    size = abs(np.float64(value))
    exponent = ((float_bits(size) >> 52) - 1023) * 1233 >> 12
    exponent += size >= POWERS[U(POWER_BASE + exponent + 1)]
    exponent -= size < POWERS[U(POWER_BASE + exponent)]
    digits = U(size * POWERS[U(POWER_BASE + 8 - exponent)] + 0.5)
    if exponent:
        end = _put_integer(out, end, exponent) - 1
        out[U(end)] = EXPONENT
    store_word(out, end - 8, _eight_digits(digits % EIGHT_DIGITS))
    out[U(end - 9)] = POINT
    start = _put_integer(out, end - 9, np.int64(digits // EIGHT_DIGITS))
    out[U(start - 1)] = MINUS
    return start - (value < 0)


@kernel
def format_rows(is_float: Array, integers: Array, floats: Array, out: Array) -> int:
    """Write rows whose cells come, in order, from two matrices with a row per column."""
    at = len(out)
    for row in range(integers.shape[1] - 1, -1, -1):
        integer, real, separator = len(integers), len(floats), NEWLINE
        for cell in range(len(is_float) - 1, -1, -1):
            out[U(at - 1)], separator = separator, TAB
            if is_float[U(cell)]:
                real -= 1
                at = _put_float(out, at - 1, floats[U(real), U(row)])
            else:
                integer -= 1
                at = _put_integer(out, at - 1, integers[U(integer), U(row)])
    return at
