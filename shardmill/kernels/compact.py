"""Columns in fewer bytes, and back."""

from shardmill.kernels.buffers import Array
from shardmill.kernels.compiler import kernel


@kernel
def narrow_floats(values: Array, out: Array) -> bool:
    """Whether float32 holds every value exactly."""
    changed = 0
    for row in range(len(values)):
        out[row] = values[row]
        changed += (out[row] != values[row]) & (values[row] == values[row])
    return changed == 0


@kernel
def look_up_codes(table: Array, codes: Array, ids: Array) -> None:
    for row in range(len(codes)):
        ids[row] = table[codes[row]]
