"""What the report shows of a shard: how often each label occurs, and a few thumbnails."""

import base64
from collections import Counter
from typing import Any

import numpy as np

from shardmill.plugins.jobs.seqfile.features import Records
from shardmill.plugins.jobs.seqfile.images import thumbnail

# ImageNet-21k fits. Labels that take more values are measurements, not classes.
MAX_LABELS = 25_000
THUMBNAILS = 6


class Tally:
    def __init__(self) -> None:
        self._counts: Counter[float] | None = Counter()
        self._thumbnails: list[tuple[str, str]] = []
        self._tried = 0

    def add(self, records: Records) -> None:
        if self._counts is not None:
            labels, counts = np.unique(records.labels, return_counts=True)
            self._counts.update(dict(zip(labels.tolist(), counts.tolist(), strict=True)))
            if len(self._counts) > MAX_LABELS:
                self._counts = None
        values = records.table.column(0)[: THUMBNAILS - self._tried].to_pylist()
        self._tried += len(values)
        for value, label in zip(values, records.labels.tolist(), strict=False):
            if picture := thumbnail(value):
                self._thumbnails.append((label_text(label), base64.b64encode(picture).decode()))

    @property
    def facts(self) -> dict[str, Any]:
        counts = self._counts and {label_text(label): n for label, n in self._counts.items()}
        return {"labels": counts, "thumbnails": [list(pair) for pair in self._thumbnails]}


def label_text(label: float) -> str:
    """The shortest text that gives the same float32."""
    return str(np.float32(label + 0.0)).removesuffix(".0")
