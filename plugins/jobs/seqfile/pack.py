"""A folder of images for each class, to SequenceFiles with BigDL's keys and values."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Literal

import xxhash

from shardmill.core import store
from shardmill.core.base import Model
from shardmill.core.errors import BadInput
from shardmill.core.manifest import InputFile, Manifest, TaskResult
from shardmill.core.pool import WorkerPool, usable_cores
from shardmill.core.replaced import keep_if_irreplaceable
from shardmill.core.task_context import TaskContext
from shardmill.core.workspace import Workspace
from shardmill.plugins.formats.sequencefile.codecs import CODECS
from shardmill.plugins.formats.sequencefile.damage import MAX_RECORD_BYTES
from shardmill.plugins.formats.sequencefile.header import Header
from shardmill.plugins.formats.sequencefile.writables import TEXT
from shardmill.plugins.formats.sequencefile.writer import write_records
from shardmill.plugins.jobs.seqfile.images import BadImage, decode_to_bgr
from shardmill.plugins.jobs.seqfile.tree import Image, list_tree

# Leaves room for the key, and for the rest of a block, within the reader's default limit.
_MAX_FILE_BYTES = MAX_RECORD_BYTES - (8 << 20)


class Packing(Model):
    """How images are stored in SequenceFiles."""

    values: Literal["bgr", "file"] = "bgr"
    layout: Literal["plain", "record", "block"] = "record"
    codec: str = "zlib"
    skip_bad: bool = False
    rows_per_shard: int
    seed: int = 0


def pack_tree(folder: str, out: str, packing: Packing) -> tuple[Manifest, list[str]]:
    """Pack a folder of classes into `out`. The notes are about what was there before."""
    tree = list_tree(folder, packing.seed)
    # Hadoop reads every file of a folder whose name does not start with `_` or a dot.
    workspace = Workspace(out, prefix="_")
    size = packing.rows_per_shard
    groups = {
        f"images_{number}.seq": tree.images[start : start + size]
        for number, start in enumerate(range(0, len(tree.images), size))
    }
    with workspace.locked(), closing(WorkerPool(usable_cores())) as pool:
        recovered = workspace.recover()
        workspace.require_ours(groups)
        task = TaskContext(out, workspace.task_folder(uuid.uuid4().hex), pool)
        try:
            bad = [
                problem
                for name, images in groups.items()
                for problem in _pack_file(task, name, folder, images, packing)
            ]
            if len(bad) == len(tree.images):
                raise BadInput(f"No rows: every image is damaged. {bad[0]}")
            result = TaskResult(dropped={"bad": len(bad), "not images": len(tree.passed_over)})
            others = [f"{name!r} is not an image in a class's folder." for name in tree.passed_over]
            manifest = Manifest(
                job="seqfile-pack",
                inputs=(InputFile(uri=folder, rows=len(tree.images) + len(others)),),
                rows=len(tree.images) - len(bad),
                dropped=result.dropped,
                files=task.files,
                details={
                    "labels": {name: label for label, name in enumerate(tree.classes, 1)},
                    "skipped": bad + others,
                },
            )
            notes = [recovered, keep_if_irreplaceable(workspace, manifest.inputs)]
            return workspace.publish(manifest), list(filter(None, notes))
        finally:
            workspace.prune(keep=())


def _pack_file(
    task: TaskContext, name: str, root: str, images: Sequence[Image], packing: Packing
) -> list[str]:
    """Write one SequenceFile. Returns what was wrong with each image that was skipped."""
    skipped = []

    def value_of(image: Image) -> bytes | BadImage:
        try:
            return _value(store.join(root, image.name), packing)
        except BadImage as problem:
            return problem

    def records() -> Iterator[tuple[str, bytes]]:
        for image, value in zip(images, task.map(value_of, images), strict=True):
            if isinstance(value, bytes):
                yield f"{image.name}\n{image.label}", value
                continue
            skipped.append(f"{store.join(root, image.name)}: {value}.")
            if not packing.skip_bad:
                raise BadInput(f"{skipped[0]} Remove it, or use --on-bad-row skip.")

    codec = None if packing.layout == "plain" else CODECS[packing.codec]
    # Hadoop draws the marker at random. A digest is as unlikely in the data, and repeats.
    marker = xxhash.xxh3_128_digest(repr(images).encode())
    header = Header(TEXT, TEXT, packing.layout, codec, {}, marker)
    with task.create(name, "shard") as file:
        file.rows = write_records(file, header, records())
    return skipped


def _value(uri: str, packing: Packing) -> bytes:
    try:
        size = store.stat(uri).size
    except FileNotFoundError:
        raise BadImage("the link leads to no file") from None
    if not 0 < size <= _MAX_FILE_BYTES:
        raise BadImage(f"the file has {size:,} bytes, not 1 to {_MAX_FILE_BYTES:,}")
    content = store.read_bytes(uri)
    return decode_to_bgr(content) if packing.values == "bgr" else content
