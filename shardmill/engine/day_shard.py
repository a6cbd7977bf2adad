"""An input shard, with what its day's place in a dataset means for its rows."""

from typing import Any

from shardmill.core.manifest import StoredFile
from shardmill.core.table import Shard
from shardmill.tables.row_copies import is_copy


class DayShard(Shard):
    """An input shard of a day that has waited for labels, or that was published before."""

    # Only the rows after the one time and up to the other are written. Later ones wait.
    after: int | None = None
    until: int | None = None
    # By name, the side tables that have changed since the day was added, as they were then.
    side_tables: dict[str, StoredFile] = {}
    # What to add to its rows' numbers, so that they follow on from those of the day before. They
    # cannot simply be renumbered when that day is restated, since random draws go by them.
    shift: int = 0

    @property
    def cache_identity(self) -> object:
        return super().cache_identity, self.after, self.until, self.side_tables, self.shift

    @property
    def repeats_rules(self) -> bool:
        """Whether another write has counted the rows that are bad or filtered out."""
        return self.after is not None or is_copy(self)


def as_day_shard(shard: Shard, **fields: Any) -> Shard:
    """A shard with some fields of a `DayShard`. It stays as it is if they have their defaults."""
    if isinstance(shard, DayShard):
        return shard.model_copy(update=fields)
    if all(value == DayShard.model_fields[name].default for name, value in fields.items()):
        return shard
    return DayShard.model_construct(**dict(shard) | fields)


def shift_of(shard: Shard) -> int:
    """What to add to the numbers of a shard's input rows, for their order among all days'."""
    return shard.shift if isinstance(shard, DayShard) else 0


def stem_of(shard: Shard) -> str:
    """What the shards of an input shard's file are named after."""
    return shard.name.rpartition("_")[0]
