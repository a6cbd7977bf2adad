"""Cutting a file of self-contained rows into blocks, wherever its batches happen to end."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from shardmill.core.blocks import BLOCK_BYTES, BlockRecorder
from shardmill.core.output_file import OutputFile
from shardmill.kernels.buffers import Array


@contextmanager
def in_blocks(
    file: OutputFile, row_ends: Callable[[Array], Array]
) -> Iterator[Callable[[Any], None]]:
    """The function that stores a batch. A block ends with the row that fills it."""
    file.blocks = blocks = BlockRecorder()
    open_rows = 0

    def store_batch(content: Any) -> None:
        nonlocal open_rows
        data = np.frombuffer(content, np.uint8)
        ends, start, first_row = row_ends(data), 0, 0
        while (last := int(ends.searchsorted(start + BLOCK_BYTES - blocks.size))) < len(ends):
            file.write(data[start : ends[last]])
            blocks.end(open_rows + last + 1 - first_row)
            start, first_row, open_rows = ends[last], last + 1, 0
        file.write(data[start:])
        open_rows += len(ends) - first_row

    yield store_batch
    blocks.end(open_rows)
