"""Arrow columns as one NumPy array each, which is how `batches` and `transform` give them."""

import numpy as np
import pyarrow as pa

from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array


def array_of(column: pa.Array) -> Array:
    """Lists of one length make a matrix; text and other lists make an array of objects."""
    if isinstance(column, pa.FixedSizeListArray):
        return array_of(column.flatten()).reshape(len(column), column.type.list_size)
    return np.array(buffers.values_of(column))
