"""A batch of records as the features of a shard: labelled, as typed pairs, or as images."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.kernels.buffers import Array
from shardmill.plugins.formats.sequencefile.labels import read_labels, read_names
from shardmill.plugins.formats.sequencefile.reader import RawRecords
from shardmill.plugins.formats.sequencefile.typed import typed_column
from shardmill.plugins.formats.sequencefile.writables import NULL
from shardmill.plugins.jobs.seqfile.images import BadImage, ImageFormat, as_image_file

# The features that TensorFlow's ImageNet scripts write and its ImageNet models parse.
IMAGENET = pa.schema(
    {
        "image/encoded": pa.binary(),
        "image/format": pa.string(),
        "image/height": pa.int64(),
        "image/width": pa.int64(),
        "image/channels": pa.int64(),
        "image/colorspace": pa.string(),
        "image/class/label": pa.int64(),
        "image/class/synset": pa.string(),
        "image/filename": pa.string(),
    }
)
IMAGE = pa.schema({"image": pa.binary(), "label": pa.int64(), "name": pa.string()})
_SYNSET = re.compile(r"n[0-9]{8}(?![0-9])|")
# Above this, float32 may have rounded a label to its neighbour.
EXACT_LABELS = 1 << 24


class Records(NamedTuple):
    """A batch's good records and their labels, if any, and by index why each other one is bad."""

    table: pa.RecordBatch
    labels: Array
    bad: dict[int, str]


def plain_records(batch: RawRecords) -> Records:
    """Each record as its bytes, label and name."""
    labels = read_labels(batch)
    advice = "if the keys are no labels, use --columns pairs"
    bad = {index: f"{damage.problem}; {advice}" for index, damage in labels.bad.items()}
    is_good = np.isfinite(labels.values)
    for index in np.flatnonzero(~is_good).tolist():
        bad.setdefault(index, f"the label is {labels.values[index]}, not a finite number")
    table = pa.record_batch(
        {
            "bytes": batch.values.cast(pa.binary()),
            "label": labels.values,
            "name": read_names(batch, labels),
        }
    )
    return Records(table.filter(is_good) if bad else table, labels.values[is_good], bad)


def pair_records(batch: RawRecords, binary_text: Collection[str], *, has_booleans: bool) -> Records:
    """Each record as a typed key and value. A NullWritable gives no column."""
    header, columns, bad = batch.header, {}, dict[int, str]()
    sides = {"key": (header.key, batch.keys), "value": (header.value, batch.values)}
    for side, (kind, payloads) in sides.items():
        if kind == NULL:
            continue
        column, problems = typed_column(kind, payloads, as_text=side not in binary_text)
        is_widened = column.type == pa.bool_() and not has_booleans
        columns[side] = column.cast(pa.int64()) if is_widened else column
        bad |= {index: f"the {side} {problem}" for index, problem in problems.items()}
    table = pa.record_batch(columns)
    if bad:
        table = table.filter(~np.isin(np.arange(len(batch)), list(bad)))
    return Records(table, np.empty(0, np.float32), bad)


def imagenet_records(batch: RawRecords, image_format: ImageFormat, quality: int) -> Records:
    """Each record's image, encoded and in the ImageNet layout."""
    bad: dict[int, str] = {}
    rows = []
    for (encoded, width, height), label, name in _images(batch, image_format, quality, 0, bad):
        synset = _SYNSET.findall(name)[0]
        row = encoded, image_format.upper(), height, width, 3, "RGB", label, synset, name
        rows.append(dict(zip(IMAGENET.names, row, strict=True)))
    table = pa.RecordBatch.from_pylist(rows, IMAGENET)
    return Records(table, table["image/class/label"].to_numpy().astype(np.float32), bad)


def image_records(
    batch: RawRecords, image_format: ImageFormat | None, quality: int, class_count: int
) -> Records:
    """Each record as an image file, a label and a name. With classes, labels start from 0."""
    bad: dict[int, str] = {}
    rows = [
        {"image": encoded, "label": label - 1 if class_count else label, "name": name}
        for (encoded, _, _), label, name in _images(batch, image_format, quality, class_count, bad)
    ]
    table = pa.RecordBatch.from_pylist(rows, IMAGE)
    return Records(table, table["label"].to_numpy().astype(np.float32), bad)


def _images(
    batch: RawRecords,
    image_format: ImageFormat | None,
    quality: int,
    class_count: int,
    bad: dict[int, str],
) -> Iterator[tuple[tuple[bytes, int, int], int, str]]:
    """Each good record's image, label and name. The faults of the others are added to `bad`."""
    plain = plain_records(batch)
    bad |= plain.bad
    indices = (index for index in range(len(batch)) if index not in plain.bad)
    for index, record in zip(indices, plain.table.to_pylist(), strict=True):
        label = record["label"]
        if not (label.is_integer() and abs(label) < EXACT_LABELS):
            bad[index] = f"the label {label:g} is not a class: a whole number below 2^24"
        elif class_count and not 1 <= label <= class_count:
            bad[index] = f"the label {label:g} is not one of the classes, 1 to {class_count}"
        else:
            try:
                image = as_image_file(record["bytes"], image_format, quality)
            except BadImage as problem:
                bad[index] = str(problem)
            else:
                yield image, int(label), record["name"]
