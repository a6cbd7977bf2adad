"""The first rows of a table as text, from which a recipe is proposed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from shardmill.core.errors import BadInput
from shardmill.core.pool import WorkerPool
from shardmill.core.store import FileRef
from shardmill.core.table import Layout, Shard, TableInput
from shardmill.core.task_context import TaskContext
from shardmill.engine.format import Wanted
from shardmill.engine.table import source
from shardmill.engine.table.rows import Reject, Rows
from shardmill.plugins.formats.jsonl import NOT_FLAT

SAMPLE_ROWS = 50_000
SAMPLE_CELLS = 2_000_000


class Sample(NamedTuple):
    """The good rows at the start of a file, by column, and all that is not among them."""

    file: FileRef
    layout: Layout
    rows: int
    columns: dict[str, list[Any]]
    # The columns that hold neither text, numbers nor flat lists of them.
    unreadable: list[str]
    rejects: list[Reject]


def sample_of(files: Sequence[FileRef], options: TableInput) -> Sample:
    """A sample of the first file that has rows."""
    for file in files:
        layout = source.describe(file, options, Wanted())
        names = [name for name in layout.columns if name]
        source.require_columns(file, layout, names)
        rows = min(SAMPLE_ROWS, SAMPLE_CELLS // max(len(names), 1))
        if names and (shard := source.first_shard(file, layout, options, rows)):
            return _read(shard, options, names, [])
    raise BadInput(f"No rows in {files[0].shown}.")


def _read(shard: Shard, options: TableInput, names: list[str], unreadable: list[str]) -> Sample:
    def texts(block: Rows) -> tuple[dict[str, list[Any]], list[Reject], int]:
        is_good, rejects = block.checked()
        if is_good is not None:
            block.keep(is_good)
        columns = {}
        for name in names:
            try:
                columns[name] = block.text(name).to_pylist()
            except (BadInput, UnicodeError):  # such as a map, or an image's bytes
                continue
        return columns, rejects, len(block)

    blocks = list(source.map_rows(TaskContext("", "", WorkerPool()), shard, options, names, texts))
    rejects = [reject for _, some, _ in blocks for reject in some]
    causes = {reject.cause for reject in rejects}
    readable = [
        name
        for name in names
        if f"{name} {NOT_FLAT}" not in causes and all(name in block for block, _, _ in blocks)
    ]
    if len(readable) < len(names):  # their rows are good without them
        others = [name for name in names if name not in readable]
        return _read(shard, options, readable, unreadable + others)
    if not (rows := sum(count for _, _, count in blocks)):
        raise BadInput(str(rejects[0]) if rejects else f"No rows in {shard.file.shown}.")
    columns = {name: [value for block, _, _ in blocks for value in block[name]] for name in names}
    return Sample(shard.file, shard.layout, rows, columns, unreadable, rejects)
