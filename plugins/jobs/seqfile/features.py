"""A batch of records as the features of a shard: as they are, or in the ImageNet layout."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.kernels.buffers import Array
from shardmill.plugins.formats.sequencefile.labels import read_labels, read_names
from shardmill.plugins.formats.sequencefile.reader import RawRecords
from shardmill.plugins.jobs.seqfile.images import BadImage, ImageFormat, encode_bgr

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
_SYNSET = re.compile(r"n[0-9]{8}(?![0-9])|")
# Above this, float32 may have rounded a label to its neighbour.
_HIGHEST_CLASS = 1 << 24


class Records(NamedTuple):
    """The good records of a batch and their labels, and why each other one is bad, by its index."""

    table: pa.RecordBatch
    labels: Array
    bad: dict[int, str]


def plain_records(batch: RawRecords) -> Records:
    """Each record as its bytes, label and name."""
    labels = read_labels(batch)
    bad = {index: damage.problem for index, damage in labels.bad.items()}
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


def imagenet_records(batch: RawRecords, image_format: ImageFormat, quality: int) -> Records:
    """Each record's raw image, encoded and in the ImageNet layout."""
    plain = plain_records(batch)
    bad = dict(plain.bad)
    indices = (index for index in range(len(batch)) if index not in plain.bad)
    rows = []
    for index, record in zip(indices, plain.table.to_pylist(), strict=True):
        label, name = record["label"], record["name"]
        if not (label.is_integer() and abs(label) < _HIGHEST_CLASS):
            bad[index] = f"the label {label:g} is not a class: a whole number below 2^24"
            continue
        try:
            encoded, width, height = encode_bgr(record["bytes"], image_format, quality)
        except BadImage as problem:
            bad[index] = str(problem)
            continue
        synset = _SYNSET.findall(name)[0]
        row = encoded, image_format.upper(), height, width, 3, "RGB", int(label), synset, name
        rows.append(dict(zip(IMAGENET.names, row, strict=True)))
    table = pa.RecordBatch.from_pylist(rows, IMAGENET)
    return Records(table, table["image/class/label"].to_numpy().astype(np.float32), bad)
