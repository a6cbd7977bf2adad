"""Knuth's subtractive generator, as .NET runs it: x[n] = x[n - 55] - x[n - 34] mod 2**31 - 1."""

import numpy as np
from numpy.typing import NDArray

from shardmill.kernels.compiler import kernel

MODULUS = 2**31 - 1
LAG = 55
TAP = 21
_BLOCK = 4096


@kernel
def draw_below(window: NDArray[np.int32], threshold: int, below: NDArray[np.bool_]) -> None:
    """Test the draws from `window` onwards. It holds the next 55 draws, before and after."""
    draws = np.empty(LAG + _BLOCK, np.int32)
    for i in range(LAG):
        draws[i] = window[i]
    for start in range(0, len(below), _BLOCK):
        block = below[start : start + _BLOCK]
        for i in range(len(block)):
            block[i] = draws[i] < threshold
            difference = np.int32(draws[i] - draws[i + TAP])
            draws[i + LAG] = difference + ((difference >> 31) & MODULUS)
        for i in range(LAG):
            draws[i] = draws[len(block) + i]
    for i in range(LAG):
        window[i] = draws[i]


@kernel
def multiply(left: NDArray[np.int64], right: NDArray[np.int64]) -> NDArray[np.int64]:
    """The product of two polynomials, reduced by the generator's rule t**55 = 1 - t**21."""
    product = np.zeros(2 * LAG - 1, np.int64)
    for i in range(LAG):
        for j in range(LAG):
            product[i + j] = (product[i + j] + left[i] * right[j]) % MODULUS
    for high in range(2 * LAG - 2, LAG - 1, -1):
        low = high - LAG
        product[low] = (product[low] + product[high]) % MODULUS
        product[low + TAP] = (product[low + TAP] - product[high]) % MODULUS
    return product[:LAG]
