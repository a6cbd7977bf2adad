"""What every format's reader gains: columns that lie outside the file, and the file's own name."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from shardmill.core.contents import marked
from shardmill.core.names import positions
from shardmill.core.pool import WorkerPool
from shardmill.core.table import Layout, Scan, Shard
from shardmill.errors import BadInput
from shardmill.kernels.buffers import column_of
from shardmill.storage import store
from shardmill.storage.store import FileRef
from shardmill.tables.format import JoiningReader, RawRows, Reader, ViewReader, Wanted
from shardmill.tables.joined import JoinedShard, concatenated

_Read = Callable[[Shard, Mapping[str, int]], Iterator[Callable[[], RawRows]]]


class FileReader(ViewReader):
    """A format's reader, which adds a file's constant columns and calls a copy by its origin."""

    def __init__(self, reader: Reader) -> None:
        self.options, self.settings, self._reader = reader.options, reader.settings, reader

    def describe(self, file: FileRef, wanted: Wanted) -> Layout:
        constants = dict(file.constants)
        with named_by_origin(file):
            layout = self._reader.describe(file, _without(wanted, constants))
            if any(name in layout.columns for name in constants):  # the file's own column wins
                constants = {n: value for n, value in constants.items() if n not in layout.columns}
                layout = self._reader.describe(file, _without(wanted, constants))
        notes = tuple(note.replace(file.uri, file.shown) for note in layout.notes)
        guesses = tuple(guess.replace(file.uri, file.shown) for guess in layout.guesses)
        layout = layout.model_copy(update={"notes": notes, "guesses": guesses})
        if not constants or not layout.columns:
            return layout
        unknown = {name: "unknown" for name, value in constants.items() if value is None}
        shapes = None if layout.shapes is None else {**layout.shapes, **unknown}
        columns = (*layout.columns, *constants)
        return layout.model_copy(
            update={"columns": columns, "constants": constants, "shapes": shapes}
        )

    def scan(self, file: FileRef, layout: Layout, rows_per_shard: int, pool: WorkerPool) -> Scan:
        with named_by_origin(file):
            found = self._reader.scan(file, _as_stored(layout), rows_per_shard, pool)
        return found.model_copy(update={"checksum": marked(found.checksum, file)})

    def scan_start(self, file: FileRef, layout: Layout, rows: int) -> Scan:
        with named_by_origin(file):
            return self._reader.scan_start(file, _as_stored(layout), rows)

    def read(self, shard: Shard, columns: Mapping[str, int]) -> Iterator[Callable[[], RawRows]]:
        return self._read(self._reader.read, shard, columns)

    def read_views(
        self, shard: Shard, columns: Mapping[str, int]
    ) -> Iterator[Callable[[], RawRows]]:
        if isinstance(shard, JoinedShard):
            return iter([partial(self._read_joined, shard, columns)])
        constants = filter(None, shard.layout.constants.values())
        if isinstance(self._reader, ViewReader) and all(c == c.strip(" ") for c in constants):
            return self._read(self._reader.read_views, shard, columns)
        return self.read(shard, columns)

    def _read_joined(self, shard: JoinedShard, columns: Mapping[str, int]) -> RawRows:
        if isinstance(self._reader, JoiningReader):
            raw = replace(next(self.read(shard, columns))(), lines=None)
            owners = np.arange(len(shard.parts)).repeat(np.diff(shard.ends, prepend=0))
            for name, key in shard.layout.stored_names(columns).items():
                if key in shard.layout.constants:
                    values = pa.array([part.layout.constants[key] for part in shard.parts])
                    raw.columns[name] = values.take(column_of(owners))
        else:
            raw = concatenated(shard, [next(self.read(part, columns))() for part in shard.parts])
        for part in shard.parts:
            store.require_unchanged(part.file)
        return raw

    def _read(
        self, reads_of: _Read, shard: Shard, columns: Mapping[str, int]
    ) -> Iterator[Callable[[], RawRows]]:
        layout = _as_stored(shard.layout)
        stored = {name: at for name, at in columns.items() if at < len(layout.columns)}
        if columns and not stored:  # some column must still say which rows are bad
            stored = {layout.columns[0]: 0}
        with named_by_origin(shard.file):
            for read in reads_of(shard.model_copy(update={"layout": layout}), stored):
                yield partial(_completed, shard, columns, read)


def _completed(shard: Shard, columns: Mapping[str, int], read: Callable[[], RawRows]) -> RawRows:
    with named_by_origin(shard.file):
        raw = read()
    if constants := shard.layout.constants:
        raw.columns = {
            name: pa.repeat(constants[key], raw.block.rows)
            if key in constants
            else raw.columns[name]
            for name, key in shard.layout.stored_names(columns).items()
        }
    return raw


def _as_stored(layout: Layout) -> Layout:
    """The layout as the format's reader gave it."""
    columns = layout.columns[: len(layout.columns) - len(layout.constants)]
    return layout.model_copy(update={"columns": columns, "constants": {}})


def _without(wanted: Wanted, constants: Mapping[str, object]) -> Wanted:
    if not constants:
        return wanted

    def others(names: list[str]) -> list[str]:
        return [name for name, at in positions(names, constants).items() if not at]

    return wanted._replace(
        required=others([*wanted.required]),
        optional=others([*wanted.optional]),
        numeric=others([*wanted.numeric]),
    )


@contextmanager
def named_by_origin(file: FileRef) -> Iterator[None]:
    """Make the messages about a copy name what it is a copy of."""
    try:
        yield
    except BadInput as error:
        if not file.origin:
            raise
        raise BadInput(str(error).replace(file.uri, file.origin)) from None
