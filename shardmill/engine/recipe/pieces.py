"""Tables laid end to end in one work file, so that a task fetches its own with one ranged read."""

from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa

from shardmill.core import store
from shardmill.core.manifest import StoredFile
from shardmill.core.task_context import TaskContext


class Piece(NamedTuple):
    file: StoredFile
    offset: int
    size: int

    def read(self, root: str) -> pa.Table:
        content = pa.allocate_buffer(self.size)
        store.read_into(self.file.uri(root), self.offset, memoryview(content))
        return pa.ipc.open_stream(content).read_all()


def write_pieces(task: TaskContext, name: str, tables: Iterable[pa.Table]) -> list[tuple[int, int]]:
    """The offset and size of each table."""
    places = []
    with task.create(name, "work") as file:
        for table in tables:
            start = file.tell()
            with pa.ipc.new_stream(file, table.schema) as stream:
                stream.write_table(table)
            places.append((start, file.tell() - start))
            task.pool.check()
    return places
