"""A folder of images for each class, to SequenceFiles with BigDL's keys and values."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import xxhash

from shardmill.core.base import Model
from shardmill.core.manifest import TaskResult
from shardmill.core.task_context import TaskContext
from shardmill.errors import BadInput
from shardmill.plugins.formats.sequencefile.codecs import CODECS
from shardmill.plugins.formats.sequencefile.damage import MAX_RECORD_BYTES
from shardmill.plugins.formats.sequencefile.header import Compression, Header
from shardmill.plugins.formats.sequencefile.writables import PACKAGE, TEXT, writable
from shardmill.plugins.formats.sequencefile.writer import write_records
from shardmill.plugins.jobs.seqfile.images import BadImage, Resize, decode_to_bgr, resized_file
from shardmill.plugins.jobs.seqfile.tree import Image, ImageFolder
from shardmill.storage import store
from shardmill.tables.rejects import BAD_ROWS

# Leaves room for the key, and for the rest of a block, within the reader's default limit.
_MAX_FILE_BYTES = MAX_RECORD_BYTES - (8 << 20)


class PackSettings(Model):
    """How images are stored in SequenceFiles."""

    values: Literal["bgr", "file"]
    value_class: str
    resize: Resize | None
    quality: int
    layout: Compression
    codec: str
    skip_bad: bool


class ImageGroup(NamedTuple):
    """The images of one output file, by their paths below `folder`."""

    name: str
    split: str | None
    folder: str
    images: Sequence[Image]


class PackResult(TaskResult):
    """One SequenceFile, and what was wrong with each image that was skipped."""

    skipped: list[str]


def groups_of(root: str, tree: ImageFolder, rows_per_shard: int) -> Iterator[ImageGroup]:
    """Cut each split's images into files."""
    for split, images in tree.images.items():
        folder = store.join(root, split) if split else root
        for number, start in enumerate(range(0, len(images), rows_per_shard)):
            name = f"{split}/images_{number}.seq" if split else f"images_{number}.seq"
            yield ImageGroup(name, split, folder, images[start : start + rows_per_shard])


def version_of(group: ImageGroup) -> str:
    """A digest that changes whenever one of the images may have."""
    digest = xxhash.xxh3_128()
    for image in group.images:
        try:
            file = store.stat(store.join(group.folder, image.name))
        except FileNotFoundError:
            digest.update(b"missing\n")
        else:
            digest.update(f"{file.size} {file.fingerprint}\n".encode())
    return digest.hexdigest()


def pack_group(
    task: TaskContext, group: ImageGroup, version: str, settings: PackSettings
) -> PackResult:
    """Write one SequenceFile, from the images as they were at `version`."""
    skipped, images = [], group.images

    def value_of(image: Image) -> bytes | BadImage:
        try:
            return _value(store.join(group.folder, image.name), settings)
        except BadImage as problem:
            return problem

    def records() -> Iterator[tuple[str, bytes]]:
        for image, value in zip(images, task.map(value_of, images), strict=True):
            task.advance(1 / len(images))
            if isinstance(value, bytes):
                yield f"{image.name}\n{image.label}", value
                continue
            skipped.append(f"{store.join(group.folder, image.name)}: {value}.")
            if not settings.skip_bad:
                raise BadInput(f"{skipped[0]} Remove it, or use --on-bad-row skip.")

    codec = None if settings.layout == "plain" else CODECS[settings.codec]
    # Hadoop draws the marker at random. A digest is as unlikely in the data, and repeats.
    marker = xxhash.xxh3_128_digest(repr(list(images)).encode())
    value_class = writable(PACKAGE + settings.value_class)
    header = Header(TEXT, value_class, settings.layout, codec, {}, marker)
    with task.create(group.name, "shard", group.split) as file:
        file.rows = rows = write_records(file, header, records())
    if store.is_local(group.folder) and version_of(group) != version:
        raise BadInput(f"{group.folder} changed while it was read. Run again once it is complete.")
    return PackResult(rows=rows, dropped={BAD_ROWS: len(skipped)}, skipped=skipped)


def _value(uri: str, settings: PackSettings) -> bytes:
    try:
        size = store.stat(uri).size
    except FileNotFoundError:
        raise BadImage("the link leads to no file") from None
    if not 0 < size <= _MAX_FILE_BYTES:
        raise BadImage(f"the file has {size:,} bytes, not 1 to {_MAX_FILE_BYTES:,}")
    content = store.read_bytes(uri)
    if settings.values == "bgr":
        return decode_to_bgr(content, settings.resize)
    return resized_file(content, settings.resize, settings.quality) if settings.resize else content
