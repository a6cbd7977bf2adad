"""From a table's files to its shards, and from a shard to its rows."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import groupby
from typing import TypeVar

from shardmill.core import store
from shardmill.core.errors import BadInput, nearest_name
from shardmill.core.names import positions, shortened
from shardmill.core.pool import WorkerPool
from shardmill.core.store import FileRef
from shardmill.core.table import Layout, Scan, Shard, TableInput
from shardmill.core.task_context import TaskContext
from shardmill.engine.format import READERS, RawRows, Reader, Wanted
from shardmill.engine.table.rows import Rows
from shardmill.engine.table.values import Notation
from shardmill.plugins.formats.streams import COMPRESSED_SUFFIXES, TextSource

Result = TypeVar("Result")
# Leaves room in a file name for the number and the suffix of a shard.
MAX_STEM_BYTES = 230
_BINARY_FORMATS = {
    b"PAR1": "parquet",
    b"FEA1": "arrow",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow",
}
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*["}]')


def reader_of(format_name: str, options: TableInput) -> Reader:
    reader: Reader = READERS.find(format_name)(options)
    return reader


def describe(file: FileRef, options: TableInput, wanted: Wanted) -> Layout:
    """A file's layout. Its format goes by its content, not by its name."""
    layout = reader_of(options.format or _format_of(file, options), options).describe(file, wanted)
    found = positions([*wanted.required, *wanted.optional], layout.columns)
    for name, places in found.items() if layout.columns else ():
        if len(places) > 1:
            raise BadInput(
                f"{file.uri} has {len(places)} columns named {name!r}. Rename all but one."
            )
        if not places and name in wanted.required:
            advice = nearest_name(name, layout.columns)
            if layout.columns[0] == "column_1":
                advice = "It seems to have no header: name its columns under `input.columns`."
            raise BadInput(
                " ".join([f"{file.uri} has no column {name!r}. {advice}", *layout.notes])
            )
    return layout


def scan(
    file: FileRef, layout: Layout, options: TableInput, rows_per_shard: int, pool: WorkerPool
) -> Scan:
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


def cut_into_shards(
    stem: str, file: FileRef, layout: Layout, found: Scan, rows_per_shard: int, rows_before: int
) -> list[Shard]:
    runs = groupby(found.blocks, lambda block: block.first_row // rows_per_shard)
    groups = [tuple(blocks) for _, blocks in runs]
    return [
        Shard(
            name=numbered(stem, number, len(groups)),
            file=file,
            checksum=found.checksum,
            layout=layout,
            blocks=blocks,
            rows_before=rows_before,
        )
        for number, blocks in enumerate(groups, 1)
    ]


def numbered(stem: str, number: int, count: int) -> str:
    """Padded so that the names of one input's shards sort in their order."""
    return f"{stem}_{number:0{max(2, len(str(count)))}}"


def distinct_stems(uris: Sequence[str], taken: Collection[str] = ()) -> list[str]:
    """Each file's name without its suffixes, after its folder's name where that is needed."""
    used = {stem.casefold() for stem in taken}
    stems = []
    for uri in uris:
        name = store.name(uri)
        name = name.rpartition(".")[0] if name.lower().endswith(COMPRESSED_SUFFIXES) else name
        stem = re.sub(r"(?<=.)\.[A-Za-z]\w*$", "", name).lstrip(".") or "input"
        folder = store.name(store.parent(uri))
        choices = [stem] if folder.startswith(".") else [stem, f"{folder}-{stem}"]
        choices = [shortened(choice, MAX_STEM_BYTES) for choice in choices]
        if all(choice.casefold() in used for choice in choices):
            stem = choices[0]
            choices += [f"{stem}-{number}" for number in range(2, len(used) + 3)]
        stems.append(next(choice for choice in choices if choice.casefold() not in used))
        used.add(stems[-1].casefold())
    return stems


def notation_of(options: TableInput, layout: Layout | None = None) -> Notation:
    decimal = options.decimal or ("," if options.thousands == "." else layout and layout.decimal)
    return Notation(options.trim, options.missing, decimal or ".", options.thousands)


def map_rows(
    task: TaskContext,
    shard: Shard,
    options: TableInput,
    columns: Iterable[str],
    function: Callable[[Rows], Result],
    on_failure: Callable[[], None] = lambda: None,
) -> Iterator[Result]:
    """Apply a function to each block of a shard, on every core. Results come in order.

    Columns that the file lacks are left out. `on_failure` frees calls that wait for each other.
    """
    found = positions(columns, shard.layout.columns)
    places = {name: at[0] for name, at in found.items() if at}
    notation = notation_of(options, shard.layout)

    def apply(read: Callable[[], RawRows]) -> Result:
        try:
            return function(Rows(shard.file.uri, read(), notation, shard.rows_before))
        except BaseException:
            on_failure()
            raise

    reads = reader_of(shard.layout.format, options).read(shard, places)
    for result in task.map(apply, reads):
        yield result
        task.advance(1 / len(shard.blocks))
    store.require_unchanged(shard.file)


def _format_of(file: FileRef, options: TableInput) -> str:
    magic = bytearray(8)
    store.read_into(file.uri, 0, memoryview(magic))
    for start, name in _BINARY_FORMATS.items():
        if magic.startswith(start):
            return name
    return "jsonl" if _JSON.match(TextSource(file, options.encoding).head(4096)) else "delimited"
