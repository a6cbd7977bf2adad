"""Knowing an input by its content, whatever its path or compression."""

from collections.abc import Iterable
from urllib.parse import parse_qsl, urlencode

from shardmill.core.manifest import InputFile
from shardmill.core.partitions import partition_of
from shardmill.storage import store
from shardmill.storage.store import FileRef

# A text table's checksum is that of its rows, then this mark and a digest of its header, if any.
HEADER_MARK = "+"
# Then comes this mark, if equal bytes elsewhere would be other rows, and what tells them apart.
PLACE_MARK = "@"
# Beside its partition, a place names a table's id and its data file. No folder has such a key.
TABLE_KEY, FILE_KEY = "_table", "_file"


def marked(checksum: str, file: FileRef) -> str:
    """A file's checksum, with its place in a partitioned folder or a table."""
    place = {name: value for name, value in file.constants if value is not None}
    if file.table:
        place |= {TABLE_KEY: file.table.id, FILE_KEY: store.name(file.shown)}
    return f"{checksum}{PLACE_MARK}{urlencode(place)}" if place else checksum


def place_of(file: InputFile) -> dict[str, str]:
    """What `marked` added to an input's checksum."""
    return dict(parse_qsl((file.checksum or "").partition(PLACE_MARK)[2], keep_blank_values=True))


class ContentIndex:
    """A set of inputs, in which to look for another with the same content."""

    def __init__(self, files: Iterable[InputFile] = ()) -> None:
        self._by_rows: dict[str, list[InputFile]] = {}
        self._by_path: dict[tuple[str, int | None, int | None], InputFile] = {}
        for file in files:
            self.add(file)

    def add(self, file: InputFile) -> None:
        self._by_path[file.uri, file.bytes, file.rows] = file
        if file.checksum:
            self._by_rows.setdefault(_content(file).partition(HEADER_MARK)[0], []).append(file)

    def find(self, file: InputFile) -> InputFile | None:
        """The first input with this one's content. Without a checksum, path and size decide."""
        if not file.checksum:
            return self._by_path.get((file.uri, file.bytes, file.rows))
        rows, _, header = _content(file).partition(HEADER_MARK)
        for other in self._by_rows.get(rows, ()):
            # The first release's manifests have no digest of the header.
            is_equal = not header or _content(other) in (rows, _content(file))
            if is_equal and not _lie_apart(file, other):
                return other
        return None


def _content(file: InputFile) -> str:
    return (file.checksum or "").partition(PLACE_MARK)[0]


def _lie_apart(first: InputFile, second: InputFile) -> bool:
    """Whether two inputs differ in a partition column that either of them was read with."""
    keys = {*place_of(first), *place_of(second)}
    one, other = (partition_of(file.uri) | place_of(file) for file in (first, second))
    return any(one[key] != other[key] for key in keys if key in one and key in other)
