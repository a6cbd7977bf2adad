"""A file that a task writes."""

import io
from typing import Any

from shardmill.core.blocks import BlockRecorder
from shardmill.core.manifest import checksum_of, checksum_text, new_checksum
from shardmill.storage import in_memory


class OutputFile(io.BufferedWriter):
    """Sums its bytes on their way out. Set `rows` before it closes."""

    def __init__(self, path: str, stays_cached: bool = True) -> None:
        if in_memory.holds(path):
            super().__init__(in_memory.NewFile(path))
        else:
            super().__init__(io.FileIO(path, "w") if stays_cached else uncached_file(path))
        self.rows: int | None = None
        # Set by the writer of a format that has blocks.
        self.blocks: BlockRecorder | None = None
        self._path = path
        self._checksum = new_checksum()
        self._rewritten = False

    def write(self, content: Any, /) -> int:
        self._checksum.update(content)
        if self.blocks:
            self.blocks.add(content)
        return super().write(content)

    def seek(self, offset: int, whence: int = 0, /) -> int:
        self._rewritten = True
        return super().seek(offset, whence)

    def close(self) -> None:
        """Finish the file. A write that failed in the background is raised here at the latest."""
        super().close()

    def checksum(self) -> str:
        return checksum_of(self._path) if self._rewritten else checksum_text(self._checksum)


def uncached_file(path: str) -> io.FileIO:
    """A new file that is not read again soon."""
    from shardmill.storage.direct_io import DirectFile  # which imports NumPy

    return DirectFile(path)
