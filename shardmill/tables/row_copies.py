"""A dataset's own copy of an input shard: the good rows, as they were read, with their places.

The file has a compressed Arrow stream for each block, a footer in JSON, and the footer's size.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import pyarrow as pa

from shardmill.core.base import Model, require_readable
from shardmill.core.manifest import StoredFile
from shardmill.core.table import Block, Layout, Shard
from shardmill.core.task_context import TaskContext
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, column_of, values_of
from shardmill.storage import store
from shardmill.tables.format import RawRows

COPY_VERSION = 1
# The `format` of a copy's layout. No plugin can have this name.
COPY = "a copy of rows"
_SIZE_BYTES = 8


class _Footer(Model):
    format_version: int = COPY_VERSION
    name: str
    layout: Layout
    # The input's blocks, but with their starts and ends in this file.
    blocks: tuple[Block, ...]


def encoded_rows(raw: RawRows, places: Array) -> pa.Buffer:
    """Some rows of a block, as `write_copy` takes them."""
    columns = [buffers.take(column, places) for column in raw.columns.values()]
    # Views would bring along the text of the whole block, with its other rows and columns.
    views = [name for name, each in raw.columns.items() if each.type == pa.string_view()]
    columns = [c.cast(pa.string()) if c.type == pa.string_view() else c for c in columns]
    columns = [c.dictionary_decode() if pa.types.is_dictionary(c.type) else c for c in columns]
    original = places if raw.places is None else raw.places[places]
    facts = {"facts": json.dumps([raw.is_trimmed, views])}
    batch = pa.record_batch([column_of(original), *columns], ["", *raw.columns], metadata=facts)
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema, options=options) as out:
        out.write_batch(batch)
    return sink.getvalue()


def write_copy(task: TaskContext, name: str, shard: Shard, parts: Iterable[pa.Buffer]) -> None:
    """Write the copy of a shard, from a part for each of its blocks."""
    blocks = []
    with task.create(name, "state") as file:
        for block, part in zip(shard.blocks, parts, strict=True):
            blocks.append(block._replace(start=file.tell(), end=file.tell() + part.size))
            file.write(part)
        layout = Layout(format=COPY, columns=(), decimal=shard.layout.decimal)
        footer = _Footer(name=shard.name, layout=layout, blocks=tuple(blocks)).model_dump_json()
        file.write(content := footer.encode())
        file.write(len(content).to_bytes(_SIZE_BYTES, "little"))


def copied_shard(root: str, file: StoredFile, origin: str, rows_before: int) -> Shard:
    """The input shard that a copy stands for. `origin` is the input's address."""
    uri, end = file.uri(root), file.bytes - _SIZE_BYTES
    size = int.from_bytes(_read(uri, end, file.bytes), "little")
    document = json.loads(bytes(_read(uri, end - size, end)))
    require_readable(uri, document.get("format_version"), COPY_VERSION)
    footer = _Footer.model_validate(document)
    return Shard(
        name=footer.name,
        file=store.stat(uri).model_copy(update={"origin": origin}),
        checksum=file.checksum,
        layout=footer.layout,
        blocks=footer.blocks,
        rows_before=rows_before,
    )


def is_copy(shard: Shard) -> bool:
    """Whether a shard is read from a copy."""
    return shard.layout.format == COPY


def reads_of_copy(shard: Shard) -> Iterator[Callable[[], RawRows]]:
    """The call that reads each block of a copy."""
    return (partial(_read_block, shard.file.uri, block) for block in shard.blocks)


def _read_block(uri: str, block: Block) -> RawRows:
    options = pa.ipc.IpcReadOptions(use_threads=False)
    batch = pa.ipc.open_stream(
        _read(uri, block.start, block.end), options=options
    ).read_next_batch()
    is_trimmed, views = json.loads(batch.schema.metadata[b"facts"])
    columns = {
        name: buffers.text_column(*buffers.text_of(own))
        if name in views and not own.null_count
        else own
        for name, own in zip(batch.schema.names[1:], batch.columns[1:], strict=True)
    }
    return RawRows(
        block._replace(rows=len(batch)),
        columns,
        source_text=lambda row: "",
        is_trimmed=is_trimmed,
        places=values_of(batch[0]),
    )


def _read(uri: str, start: int, end: int) -> pa.Buffer:
    content = pa.allocate_buffer(end - start)
    store.read_into(uri, start, memoryview(content))
    return content


def require_unchanged_input(shard: Shard) -> None:
    """Refuse a shard whose file changed while it was read.

    A copy is our own and has been verified. Its change time moves with each link to it.
    """
    if not is_copy(shard):
        store.require_unchanged(shard.file)
