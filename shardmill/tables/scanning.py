"""Reading tables in any format: a file's layout and blocks, and a shard's rows."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TypeVar

from shardmill.core.names import positions
from shardmill.core.pool import WorkerPool
from shardmill.core.table import Layout, Scan, Shard, TableInput, require_width
from shardmill.core.task_context import TaskContext
from shardmill.errors import BadInput, nearest_name
from shardmill.storage import store
from shardmill.storage.store import FileRef
from shardmill.tables.file_reader import FileReader, named_by_origin
from shardmill.tables.format import READERS, RawRows, Wanted, shapes_of
from shardmill.tables.row_copies import is_copy, reads_of_copy, require_unchanged_input
from shardmill.tables.rows import Rows
from shardmill.tables.sharding import cut_into_shards
from shardmill.tables.stored import stored_types
from shardmill.tables.values import Notation

Result = TypeVar("Result")
HEAD_BYTES = 4096
FIRST_BLOCK_ROWS = 32_768


def reader_of(format_name: str, options: TableInput) -> FileReader:
    """The reader with a name, ready to read."""
    return FileReader(READERS.find(format_name)(options))


def detect_format(file: FileRef, options: TableInput) -> str:
    """The name of a file's format: the one that was given, or that of the reader that knows it."""
    if options.format:
        return READERS.checked(options.format)
    with named_by_origin(file):
        return _detected_format(file, options)


def _detected_format(file: FileRef, options: TableInput) -> str:
    buffer = bytearray(HEAD_BYTES)
    head = bytes(buffer[: store.read_into(file.uri, 0, memoryview(buffer))])
    readers = {name: READERS.find(name) for name in READERS.names()}
    names: list[str] = []
    for priority in sorted({reader.priority for reader in readers.values()}, reverse=True):
        peers = [name for name, reader in readers.items() if reader.priority == priority]
        if names := [name for name in peers if readers[name].detects(file, head, options)]:
            break
    names = [name for name in names if name in READERS.installed.names] or names
    if len(names) > 1:
        raise BadInput(f"{file.uri} may be {' or '.join(names)}. Choose with --input-format.")
    return names[0]


def describe(file: FileRef, options: TableInput, wanted: Wanted) -> Layout:
    """A file's layout, with its format and shapes. It has each required column exactly once."""
    format_name = detect_format(file, options)
    layout = reader_of(format_name, options).describe(file, wanted)
    layout = layout.model_copy(update={"format": layout.format or format_name})
    require_width(file.shown, len(layout.columns))
    names = [*wanted.required, *wanted.optional]
    if layout.columns:
        require_columns(file, layout, names, wanted.required, wanted.hints)
    if layout.shapes is not None:
        return layout
    types = {}
    if shard := first_shard(file, layout, options, FIRST_BLOCK_ROWS):
        places = _places(names or layout.columns, layout)
        first = next(iter(reader_of(layout.format, options).read(shard, places)))()
        types = {layout.columns[at]: first.columns[name].type for name, at in places.items()}
    return layout.model_copy(update={"shapes": shapes_of(types), "types": stored_types(types)})


def require_columns(
    file: FileRef,
    layout: Layout,
    names: Iterable[str],
    required: Collection[str] = (),
    hints: Collection[tuple[str, str]] = (),
) -> None:
    """Refuse a file that has one of the names twice, or lacks one that is required."""
    for name, places in positions(names, layout.columns).items():
        if len(places) > 1:
            raise BadInput(
                f"{file.shown} has {len(places)} columns named {name!r}. Rename all but one."
            )
        if not places and name in required:
            advice = nearest_name(name, layout.columns)
            if layout.is_positional:
                advice = "It seems to have no header: name its columns under `input.columns`."
            notes = [*(hint for column, hint in hints if column == name), *layout.notes]
            raise BadInput(" ".join([f"{file.shown} has no column {name!r}. {advice}", *notes]))


def first_shard(file: FileRef, layout: Layout, options: TableInput, rows: int) -> Shard | None:
    """A shard of a file's first rows, if it has any."""
    found = reader_of(layout.format, options).scan_start(file, layout, rows)
    return next(iter(cut_into_shards("sample", file, layout, found, rows, 0)), None)


def scan(
    file: FileRef, layout: Layout, options: TableInput, rows_per_shard: int, pool: WorkerPool
) -> Scan:
    """Count a file's rows, and cut it into blocks."""
    found = reader_of(layout.format, options).scan(file, layout, rows_per_shard, pool)
    store.require_unchanged(file)
    return found


def checksum_of_start(
    file: FileRef, size: int, layout: Layout, options: TableInput, pool: WorkerPool
) -> str | None:
    """The checksum that a text file had when it was `size` bytes long, if it has only grown."""
    start = file.model_copy(update={"size": min(size, file.size)})
    try:
        return reader_of(layout.format, options).scan(start, layout, 1 << 60, pool).checksum
    except BadInput:  # the cut lies inside a quote, so that was never the whole file
        return None


def notation_of(options: TableInput, layout: Layout | None = None) -> Notation:
    """How a file writes its values: as the options say, or else as its layout shows."""
    detected = layout.decimal if layout else "."
    decimal = options.decimal or ("," if options.thousands == "." else detected)
    return Notation(options.trim, options.missing, decimal, options.thousands)


def map_rows(
    task: TaskContext,
    shard: Shard,
    options: TableInput,
    columns: Iterable[str],
    function: Callable[[Rows], Result],
) -> Iterator[Result]:
    """Apply a function to each block of a shard, on every core. Results come in order."""
    notation = notation_of(options, shard.layout)

    def apply(read: Callable[[], RawRows]) -> Result:
        return function(Rows(shard.file.shown, read(), notation, shard.rows_before))

    reads = reader_of(shard.layout.format, options).read(shard, _places(columns, shard.layout))
    for result in task.map(apply, reads):
        yield result
        task.advance(1 / len(shard.blocks))
    require_unchanged_input(shard)


def reads_of(
    shard: Shard, options: TableInput, columns: Iterable[str]
) -> Iterator[Callable[[], RawRows]]:
    """The call that reads each block for a recipe. Columns that the file lacks are left out."""
    if is_copy(shard):
        return reads_of_copy(shard)
    return reader_of(shard.layout.format, options).read_views(shard, _places(columns, shard.layout))


def _places(names: Iterable[str], layout: Layout) -> dict[str, int]:
    return {name: at[0] for name, at in positions(names, layout.columns).items() if at}
