"""Parquet whose images and labels Hugging Face `datasets` opens as Image and ClassLabel."""

import json
from collections.abc import Sequence

import pyarrow as pa

from shardmill.plugins.formats.parquet import Parquet
from shardmill.tables.format import Features


class ImageParquet(Parquet):
    """A writer that stores `image` as `datasets` does, and declares features in the footer."""

    def __init__(self, classes: Sequence[str]) -> None:
        declared: dict[str, object] = {"image": {"_type": "Image"}}
        if classes:
            declared["label"] = {"_type": "ClassLabel", "names": list(classes)}
        self._metadata = {"huggingface": json.dumps({"info": {"features": declared}})}

    def encode(self, features: Features) -> pa.RecordBatch:
        columns = {name: column for name, (column,) in features.items()}
        image = [columns["image"], columns["name"]]
        columns["image"] = pa.StructArray.from_arrays(image, ["bytes", "path"])
        return pa.record_batch(columns, metadata=self._metadata)
