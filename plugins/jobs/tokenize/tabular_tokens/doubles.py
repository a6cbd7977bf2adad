"""64-bit floats as whole numbers in the same order, and back without any loss.

The bits of a positive float count all the floats below it. Most of those are far smaller than any
value in a table, so the count starts at a `floor`, which leaves a range that nine digits can hold.
"""

import math

import numpy as np
from numpy.typing import NDArray

from shardmill.plugins.jobs.tokenize.tabular_tokens.digits import Integers
from shardmill.plugins.jobs.tokenize.tabular_tokens.sample import Floats

# Each power of two has 2**52 floats. With both signs, these come to less than 100**9.
POWERS_OF_TWO = 100
TOO_SMALL = "is not 0, but 30 orders of magnitude below the largest value of the fit"


def floor_for(magnitude: float) -> int:
    """The bits of the largest float that is too small to be coded beside this one."""
    least = math.ldexp(1, math.frexp(magnitude)[1] - 1 - POWERS_OF_TWO)
    return max(int(np.float64(least).view(np.int64)) - 1, 0)


def ranks_of(values: Floats, floor: int) -> tuple[Integers, NDArray[np.bool_]]:
    """Finite values as whole numbers, and which of them are too small to have one."""
    above = np.abs(values).view(np.int64) - floor
    ranks = np.where(values < 0, -1, 1) * np.maximum(above, 0)
    return ranks, (above <= 0) & (values != 0)


def values_of(ranks: Integers, floor: int) -> Floats:
    """The inverse of `ranks_of`."""
    sizes = (np.abs(ranks) + floor).view(np.float64)
    return np.where(ranks == 0, 0.0, np.copysign(sizes, ranks))
