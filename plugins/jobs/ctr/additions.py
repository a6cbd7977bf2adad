"""What each run added to a dataset, and how its shards are named."""

import re
from collections.abc import Sequence

from shardmill.core.base import Model
from shardmill.core.manifest import Manifest, StoredFile
from shardmill.engine.table.source import distinct_stems, numbered


class Addition(Model):
    """One run's share of the manifest's inputs and shard files, which follow the earlier runs'."""

    # What each input's shards are named after.
    stems: tuple[str, ...]
    files: int
    # None in a dataset from before this was recorded.
    rows_per_shard: int | None = None


def additions_of(manifest: Manifest) -> list[Addition]:
    """What each run added to a published dataset, in order."""
    if "additions" in manifest.details:
        return [Addition(**each) for each in manifest.details["additions"]]
    stems = distinct_stems([file.uri for file in manifest.inputs])
    return [Addition(stems=tuple(stems), files=len(manifest.shards))]


class SplitNames:
    """Names the shards of a split or a shuffle, numbered on from those that are published."""

    def __init__(self, published: Sequence[StoredFile], whole_files: bool) -> None:
        numbers = (re.match(r"[^_]*_(\d+)", file.name) for file in published)
        self._before = max((int(number[1]) if number else 1 for number in numbers), default=0)
        self._whole_files = whole_files

    def stem(self, split: str, index: int, count: int) -> str:
        """The stem of the output shard at `index` among the `count` that one run adds."""
        if self._whole_files and self._before + count == 1:
            return split or "train"
        return numbered(split or "train", self._before + index + 1, self._before + count)
