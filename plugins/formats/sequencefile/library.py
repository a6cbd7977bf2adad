"""The public functions, which work a record at a time."""

import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, get_args

from shardmill.errors import BadInput, nearest_name
from shardmill.plugins.formats.sequencefile import writables
from shardmill.plugins.formats.sequencefile.codecs import CODECS
from shardmill.plugins.formats.sequencefile.damage import MAX_RECORD_BYTES
from shardmill.plugins.formats.sequencefile.header import Compression, Header
from shardmill.plugins.formats.sequencefile.labels import read_labels
from shardmill.plugins.formats.sequencefile.listing import list_files
from shardmill.plugins.formats.sequencefile.reader import RawRecords, read_batches
from shardmill.plugins.formats.sequencefile.writer import write_records
from shardmill.storage import store

Path = str | os.PathLike[str]


def read_sequence_file(
    path: Path, *, max_record_bytes: int = MAX_RECORD_BYTES
) -> Iterator[tuple[Any, Any]]:
    """Read the records of Hadoop SequenceFiles, one at a time.

    Args:
        path: A file, a folder as Hadoop or Spark leaves it, or a pattern. It may be a URL.
        max_record_bytes: The largest record or block, before and after decompression.

    Returns:
        An iterator of (key, value). Text and BytesWritable come as bytes; IntWritable, LongWritable
        and FloatWritable as numbers; NullWritable as None; any other class as its serialised bytes.

    Raises:
        BadInput: At damage, with its byte offset, after the records before it.

    Examples:
        >>> write_sequence_file("counts.seq", [("cat", 3)], value_class="IntWritable")
        1
        >>> list(read_sequence_file("counts.seq"))
        [(b'cat', 3)]
    """
    for batch in _batches([path], max_record_bytes):
        keys = batch.header.key.decode(batch.keys.to_pylist())
        yield from zip(keys, batch.header.value.decode(batch.values.to_pylist()), strict=True)


def read_labelled_records(
    paths: Path | Iterable[Path], *, max_record_bytes: int = MAX_RECORD_BYTES
) -> Iterator[tuple[bytes, float]]:
    r"""Read SequenceFiles whose keys hold labels, as BigDL's do.

    A key is a number, or text that is `LABEL`, or `NAME`, a newline and `LABEL`.

    Args:
        paths: One or more files, folders or patterns. A file without records adds nothing.
        max_record_bytes: The largest record or block, before and after decompression.

    Returns:
        An iterator of (the value's bytes, the label). A label has the precision of float32.

    Raises:
        BadInput: At damage, or at a key without a label.

    Examples:
        >>> write_sequence_file("pets.seq", [("cat.jpg\n1", b"pixels")])
        1
        >>> list(read_labelled_records("pets.seq"))
        [(b'pixels', 1.0)]
    """
    for batch in _batches(
        [paths] if isinstance(paths, str | os.PathLike) else paths, max_record_bytes
    ):
        labels = read_labels(batch)
        good = min(labels.bad, default=len(batch))
        yield from zip(batch.values[:good].to_pylist(), labels.values[:good].tolist(), strict=True)
        if labels.bad:
            raise labels.bad[good].error()


def write_sequence_file(
    path: Path,
    records: Iterable[tuple[Any, Any]],
    *,
    key_class: str = "Text",
    value_class: str = "Text",
    layout: Compression = "record",
    codec: str = "zlib",
    metadata: Mapping[str, str] | None = None,
) -> int:
    r"""Write a SequenceFile, which appears only once it is whole. The defaults are BigDL's.

    Args:
        path: The file to write, or its URL.
        records: The (key, value) pairs.
        key_class: Text, BytesWritable, IntWritable, LongWritable, FloatWritable or NullWritable.
            Or a full Java name, whose items are given as serialised bytes.
        value_class: The same, for values. Spark corrupts Text that is not UTF-8.
        layout: `record` compresses each value, `block` many records at once, and `plain` nothing.
        codec: zlib, gzip, bzip2, snappy, lz4 or zstd.
        metadata: Text to keep in the header.

    Returns:
        The number of records.

    Examples:
        >>> write_sequence_file("a.seq", [("cat.jpg", b"\xff\xd8")], value_class="BytesWritable")
        1
    """
    header = Header(
        key=_writable(key_class),
        value=_writable(value_class),
        layout=_one_of("layout", layout, get_args(Compression)),
        codec=None if layout == "plain" else CODECS[_one_of("codec", codec, CODECS)],
        metadata=metadata or {},
        marker=os.urandom(16),
    )
    uri = store.absolute(path)
    aside = store.join(store.parent(uri), f".{uuid.uuid4().hex}.partial")
    filesystem = store.filesystem(uri)
    filesystem.makedirs(store.parent(uri), exist_ok=True)
    try:
        with filesystem.open(aside, "wb") as file:
            count = write_records(file, header, records)
        store.place(aside, uri)
    finally:
        store.remove(aside)
    return count


def _batches(paths: Iterable[Path], max_record_bytes: int) -> Iterator[RawRecords]:
    for file in list_files(paths).files:
        yield from read_batches(file.uri, max_record_bytes=max_record_bytes)


def _writable(name: str) -> writables.Writable:
    if "." not in name:
        short_names = [known.name for known in writables.KNOWN.values()]
        name = writables.PACKAGE + _one_of("class", name, short_names)
    return writables.writable(name)


def _one_of(what: str, choice: Any, valid: Iterable[str]) -> Any:
    if choice not in valid:
        raise BadInput(f"There is no {what} {choice!r}. {nearest_name(str(choice), valid)}")
    return choice
