"""Knowing an input by its content, whatever its path or compression."""

from collections.abc import Iterable

from shardmill.core.manifest import InputFile

# A text table's checksum is that of its rows, then this mark and a digest of its header, if any.
HEADER_MARK = "+"


class Contents:
    """A set of inputs, in which to look for another with the same content."""

    def __init__(self, files: Iterable[InputFile] = ()) -> None:
        self._by_rows: dict[str, list[InputFile]] = {}
        self._by_path: dict[tuple[str, int | None, int | None], InputFile] = {}
        for file in files:
            self.add(file)

    def add(self, file: InputFile) -> None:
        self._by_path[file.uri, file.bytes, file.rows] = file
        if file.checksum:
            self._by_rows.setdefault(file.checksum.partition(HEADER_MARK)[0], []).append(file)

    def find(self, file: InputFile) -> InputFile | None:
        """The first input with this one's content. Without a checksum, path and size decide."""
        if not file.checksum:
            return self._by_path.get((file.uri, file.bytes, file.rows))
        rows, _, header = file.checksum.partition(HEADER_MARK)
        for other in self._by_rows.get(rows, ()):
            # The first release's manifests have no digest of the header.
            if not header or other.checksum in (rows, file.checksum):
                return other
        return None
