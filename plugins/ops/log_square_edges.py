"""Where `log_square` steps up, for runtimes whose logarithm may differ in its last bit."""

from functools import cache

import numpy as np

from shardmill.dataset.exporting import least_reaching
from shardmill.kernels.buffers import Array
from shardmill.plugins.ops.arithmetic import log_square

# The edges cover every count that 64 bits can hold. Past it, the runtime's logarithm decides.
COVERED = 2.0**64


@cache
def log_square_edges() -> Array:
    """The least numbers above 2 that give 1, 2, 3 and so on."""
    highest = log_square(np.array([COVERED]))[0]
    return least_reaching(log_square, np.arange(1, highest + 1), above=2)
