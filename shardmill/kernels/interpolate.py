"""`numpy.interp` to the last bit, with a search that has no branch to mispredict."""

import numpy as np

from shardmill.kernels.buffers import Array
from shardmill.kernels.compiler import kernel


def interpolate(x: Array, knots: Array, levels: Array) -> Array:
    """Interpolate finite values linearly, between knots that ascend."""
    with np.errstate(all="ignore"):
        slopes = np.append(np.diff(levels) / np.diff(knots), 0.0)
    padded = np.full(1 << len(knots).bit_length(), np.inf)
    padded[: len(knots)] = knots
    out = np.array(x, np.float64)
    _in_place(out, padded, np.array(levels), slopes)
    return out


@kernel
def _in_place(values: Array, knots: Array, levels: Array, slopes: Array) -> None:
    last = np.uint64(len(levels) - 1)
    found = np.empty(64, np.uint64)
    # The searches of a block advance together, so that none waits for its own last step.
    for start in range(0, len(values), len(found)):
        block = values[start : start + len(found)]
        found[:] = 0
        step = np.uint64(len(knots) // 2)
        while step:
            for row in range(len(block)):
                found[row] += step * np.uint64(knots[found[row] + step] <= block[row])
            step >>= np.uint64(1)
        for row in range(len(block)):
            at = min(found[row], last)
            past = block[row] - knots[at]
            block[row] = slopes[at] * past + levels[at] if past > 0 else levels[at]
