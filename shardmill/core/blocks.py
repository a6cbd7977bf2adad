"""A stored file's block index: byte ranges of whole rows that can be read and checked alone.

The manifest holds it as base64 of one 16-byte record for each range, in the order of the file.
The ranges tile the file, so a header or footer is a range with no rows.
"""

import base64
from collections import deque
from typing import TYPE_CHECKING, Any

import xxhash

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Small enough that a shuffle buffer holds dozens, and large enough for one request to a store.
BLOCK_BYTES = 1 << 20
# `variable_bytes` is what the rows' text and the items of their varying lists take in memory.
RECORD = [("rows", "<u4"), ("bytes", "<u4"), ("variable_bytes", "<u4"), ("checksum", "<u4")]


def block_checksum(checksum: xxhash.xxh3_64) -> int:
    """The part of a block's XXH3-64 that the index holds."""
    return checksum.intdigest() & 0xFFFFFFFF


def parse_blocks(text: str) -> "NDArray[Any]":
    """An index as an array of `RECORD`. Raises ValueError if it is none."""
    import numpy as np

    return np.frombuffer(base64.b64decode(text, validate=True), RECORD)


class BlockRecorder:
    """Builds the index of a file while that is written."""

    def __init__(self) -> None:
        # The bytes so far of the block that has not ended yet.
        self.size = 0
        self._checksum = xxhash.xxh3_64()
        self._records: list[tuple[int, int, int, int]] = []
        self._row_sizes: deque[NDArray[Any]] = deque()

    def add(self, content: Any) -> None:
        """Take in the next bytes of the file."""
        self._checksum.update(content)
        self.size += memoryview(content).nbytes

    def expect(self, variable_bytes: "NDArray[Any]") -> None:
        """Note the variable bytes of each row to come. Without this, rows have none."""
        self._row_sizes.append(variable_bytes)

    def end(self, rows: int) -> None:
        """End a block of so many rows at the last byte added."""
        variable_bytes, left = 0, rows
        while left and self._row_sizes:
            sizes = self._row_sizes.popleft()
            variable_bytes += int(sizes[:left].sum())
            if left < len(sizes):
                self._row_sizes.appendleft(sizes[left:])
            left -= min(left, len(sizes))
        if rows or self.size:
            self._records.append((rows, self.size, variable_bytes, block_checksum(self._checksum)))
        self.size = 0
        self._checksum.reset()

    def text(self) -> str | None:
        """The index of the blocks that have ended, or None if one is too large for a record."""
        numbers = [number for record in self._records for number in record]
        if not numbers or max(numbers) >= 1 << 32:
            return None
        return base64.b64encode(b"".join(n.to_bytes(4, "little") for n in numbers)).decode()
