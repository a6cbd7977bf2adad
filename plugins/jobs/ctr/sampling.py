"""The first rows of a table's files as text, from which a recipe is proposed."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.names import positions
from shardmill.core.pool import WorkerPool
from shardmill.core.table import Layout, Shard, TableInput
from shardmill.core.task_context import TaskContext
from shardmill.errors import BadInput
from shardmill.kernels.buffers import Array
from shardmill.plugins.formats.jsonl import NOT_FLAT
from shardmill.storage.store import FileRef
from shardmill.tables import scanning
from shardmill.tables.format import Wanted
from shardmill.tables.rows import Reject, Rows

SAMPLE_ROWS = 50_000
SAMPLE_CELLS = 2_000_000
# Of more files, this many are sampled at even steps. Each gives at least so many rows.
MAX_FILES, FEWEST_ROWS = 1000, 50
# Of inputs up to this size, one column may be read whole.
WHOLE_BYTES, WHOLE_ROWS = 512 << 20, 20_000_000


class Sample(NamedTuple):
    """The good rows at the start of each file, by column, and all that is not among them."""

    # The first file that has rows, whose columns count.
    file: FileRef
    layout: Layout
    rows: int
    columns: dict[str, list[Any]]
    # The columns that hold neither text, numbers nor flat lists of them.
    unreadable: list[str]
    rejects: list[Reject]
    # Whether these are all the rows that there are.
    is_whole: bool = False
    # The columns that the first file lacks, each with a file that has it.
    later_columns: Mapping[str, str] = MappingProxyType({})


def holds_lists(values: Sequence[Any]) -> bool:
    """Whether a sampled column has lists. Any other has text alone."""
    return list in map(type, values)


def sample_of(
    files: Sequence[FileRef],
    options: TableInput,
    known_names: Sequence[str] = (),
) -> Sample:
    """A sample of all files. `known_names` are columns that the user named, and show the header."""
    count = min(len(files), MAX_FILES)
    chosen = [files[at * (len(files) - 1) // max(count - 1, 1)] for at in range(count)]
    total: Sample | None = None
    for file in chosen:
        layout = _layout_of(file, options, known_names)
        names = [name for name in layout.columns if name]
        scanning.require_columns(file, layout, names)
        rows = max(min(SAMPLE_ROWS, SAMPLE_CELLS // max(len(names), 1)) // count, FEWEST_ROWS)
        if names and (shard := scanning.first_shard(file, layout, options, rows)):
            sample = _read(shard, options, names, [])
            sample = sample._replace(is_whole=shard.rows < rows and count == len(files))
            total = _joined(total, sample) if total else sample
    if not total or not total.rows:
        raise BadInput(
            str(total.rejects[0]) if total and total.rejects else f"No rows in {files[0].shown}."
        )
    return total


def first_values(
    file: FileRef, layout: Layout, options: TableInput, rows: int
) -> dict[str, list[Any]]:
    """The first rows of a file whose layout is known, by column."""
    names = list(dict.fromkeys(filter(None, layout.columns)))
    shard = scanning.first_shard(file, layout, options, rows)
    return _read(shard, options, names, []).columns if shard else {}


def whole_column(
    files: Sequence[FileRef], options: TableInput, name: str, read: Callable[[pa.Array], Array]
) -> Array | None:
    """What `read` makes of a column's text in all rows. None if the inputs are too large."""
    if len(files) > MAX_FILES or sum(file.size for file in files) > WHOLE_BYTES:
        return None
    parts: list[Array] = []
    left, task = WHOLE_ROWS, TaskContext("", "", WorkerPool())
    for file in files:
        layout = _layout_of(file, options, [name])
        if not positions([name], layout.columns)[name]:
            continue
        if shard := scanning.first_shard(file, layout, options, left):
            if (left := left - shard.rows) <= 0:
                return None
            parts += scanning.map_rows(task, shard, options, [name], lambda r: read(r.text(name)))
    return np.concatenate(parts) if parts else None


def _layout_of(file: FileRef, options: TableInput, known_names: Sequence[str]) -> Layout:
    """A file's layout with all its columns. Only if that lacks the known names do they guide it."""
    with suppress(BadInput):
        layout = scanning.describe(file, options, Wanted())
        if all(positions(known_names, layout.columns).values()):
            return layout
    return scanning.describe(file, options, Wanted(optional=tuple(known_names)))


def _joined(total: Sample, later: Sample) -> Sample:
    """The sample with a later file's rows, whose numbers get the first file's decimal mark."""
    own = list(later.columns)
    mark, usual_mark = later.layout.decimal, total.layout.decimal
    fraction = re.compile(rf"[-+]?\d*{re.escape(mark)}\d+")

    def respelt(value: Any) -> Any:
        is_fraction = isinstance(value, str) and fraction.fullmatch(value)
        return value.replace(mark, usual_mark) if is_fraction else value

    for name, at in positions(total.columns, own).items():
        values = later.columns[own[at[0]]] if at else [""] * later.rows
        total.columns[name] += values if mark == usual_mark else map(respelt, values)
    unknown = [name for name, at in positions(own, total.layout.columns).items() if not at]
    more = {} if later.layout.is_positional else dict.fromkeys(unknown, later.file.shown)
    return total._replace(
        rows=total.rows + later.rows,
        rejects=total.rejects + later.rejects,
        is_whole=total.is_whole and later.is_whole,
        later_columns={**more, **total.later_columns},
    )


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

    blocks = list(
        scanning.map_rows(TaskContext("", "", WorkerPool()), shard, options, names, texts)
    )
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
    rows = sum(count for _, _, count in blocks)
    columns = {name: [value for block, _, _ in blocks for value in block[name]] for name in names}
    return Sample(shard.file, shard.layout, rows, columns, unreadable, rejects)
