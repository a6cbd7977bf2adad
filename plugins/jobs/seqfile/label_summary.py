"""What the report shows of a shard: how often each label occurs, and a few thumbnails."""

import base64
from functools import lru_cache
from typing import Self

import numpy as np

from shardmill.core.base import Model
from shardmill.plugins.jobs.seqfile.features import Records
from shardmill.plugins.jobs.seqfile.images import thumbnail

# ImageNet-21k fits. Labels that take more values are measurements, not classes.
MAX_LABELS = 25_000
THUMBNAILS = 6


class LabelSummary(Model):
    """The records of each label, or None past `MAX_LABELS`."""

    counts: dict[str, int] | None = {}

    @classmethod
    def of(cls, records: Records) -> Self:
        """Count one batch's labels."""
        labels, counts = np.unique(records.labels, return_counts=True)
        if len(labels) > MAX_LABELS:
            return cls(counts=None)
        return cls(counts=dict(zip(map(label_text, labels.tolist()), counts.tolist(), strict=True)))

    def merge(self, later: Self) -> Self:
        """Add the counts of later records, in place."""
        if self.counts is None or later.counts is None:
            return type(self)(counts=None)
        for label, count in later.counts.items():
            self.counts[label] = self.counts.get(label, 0) + count
        return self if len(self.counts) <= MAX_LABELS else type(self)(counts=None)


def thumbnails_of(records: Records, most: int) -> list[tuple[str, str]]:
    """The label and Base64 thumbnail of each image among the first records."""
    labels = records.labels[:most].tolist()
    pictures = map(thumbnail, records.table.column(0)[: len(labels)].to_pylist())
    pairs = zip(labels, pictures, strict=True)
    return [(label_text(label), base64.b64encode(each).decode()) for label, each in pairs if each]


@lru_cache(maxsize=MAX_LABELS)
def label_text(label: float) -> str:
    """The shortest text that gives the same float32."""
    return str(np.float32(label + 0.0)).removesuffix(".0")
