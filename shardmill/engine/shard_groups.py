"""Small shards of one file that are fitted as one, and then written each by its own task.

Every fit task lists its tokens, which the merge hashes again. So a hundred small ones cost far more
than a few large ones, and they gain no cache: a change to a file makes all its shards run again.
"""

import threading
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, TypeVar, cast

from shardmill.core.grouping import FEW_FILES, packed
from shardmill.core.table import Shard

Value = TypeVar("Value")
# Under the default size of a shard, so that a fit takes no more memory than it usually does.
GROUP_ROWS = 4_000_000


class ShardGroup:
    """Consecutive shards of one file, and what their writes share within one process."""

    # In a cache key, the same as having none.
    cache_identity = None

    def __init__(self, shards: Sequence[Shard]) -> None:
        self.shards = shards
        name = f"{shards[0].name} to {shards[-1].name}"
        blocks = tuple(block for shard in shards for block in shard.blocks)
        # All of them as one shard, which is how the block store knows them.
        self.whole = shards[0].model_copy(update={"name": name, "blocks": blocks})
        self._lock = threading.Lock()
        self._unwritten = {shard.name for shard in shards}
        self._shared: Any = None

    def shared(self, load: Callable[[], Value]) -> Value:
        """What the first of the shards' tasks has loaded."""
        with self._lock:
            self._shared = self._shared or load()
            return cast(Value, self._shared)

    def release(self, shard: Shard) -> bool:
        """Note that a shard has been read for the last time. Gives whether all have."""
        with self._lock:
            self._unwritten.discard(shard.name)
            self._shared = self._shared if self._unwritten else None
            return not self._unwritten


def groups_among(tasks: Sequence[Sequence[Shard]]) -> dict[str, ShardGroup]:
    """By a shard's name, its group if it has one. `tasks` has the shards of each write."""
    alone = [shards[0] for shards in tasks if len(shards) == 1]
    files = groupby(alone if len(alone) > FEW_FILES else (), lambda shard: shard.file.uri)
    runs = (run for _, own in files for run in packed(own, lambda shard: shard.rows, GROUP_ROWS))
    groups = (ShardGroup(run) for run in runs if len(run) > 1)
    return {shard.name: group for group in groups for shard in group.shards}
