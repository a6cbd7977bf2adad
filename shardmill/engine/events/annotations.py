"""What other rows say of each row, on its way back to that row's block."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.table import Block, Shard
from shardmill.engine.aggregators import take_lists
from shardmill.engine.batch import Batch, Engine, RunMode
from shardmill.engine.event_names import ROW
from shardmill.engine.exchange import Partition
from shardmill.kernels.buffers import Array, values_of
from shardmill.recipe.model import Recipe
from shardmill.tables.rows import MAX_ITEMS, Rows


class Annotations(NamedTuple):
    """Some annotations' names, and for each block of a shard the rows that have them."""

    names: list[str]
    blocks: list[Partition]


class AnnotatedShard(Shard):
    """An input shard, with what the exchanges so far have found out about its rows."""

    annotations: tuple[Annotations, ...] = ()

    @property
    def cache_identity(self) -> object:
        return super().cache_identity, self.annotations

    def annotations_of(self, root: str, block: Block, numbers: Array) -> dict[str, pa.Array]:
        """The annotations of a block's rows that have these numbers. A row may have a null."""
        place = [each.first_row for each in self.blocks].index(block.first_row)
        found: dict[str, pa.Array] = {}
        for names, blocks in self.annotations:
            if not (ranges := blocks[place].ranges):
                found |= dict.fromkeys(names, pa.nulls(len(numbers), pa.int64()))
                continue
            table = pa.concat_tables(each.read(root) for each in ranges)
            places = _places_of(numbers, values_of(table[ROW].combine_chunks()))
            is_absent = places < 0
            for name in names:
                column = table[name].combine_chunks()
                found[name] = (
                    column.take(pa.array(places, mask=is_absent))
                    if is_absent.any()
                    else take_lists(column, places)
                )
        return found


def _places_of(numbers: Array, rows: Array) -> Array:
    """Where each number is among the distinct `rows`, or -1."""
    both = np.r_[numbers, rows]
    first, span = both.min(), np.ptp(both) + 1
    if span <= 2 * len(both):  # as it is unless lists were exploded into rows
        places = np.full(span, -1)
        places[rows - first] = np.arange(len(rows))
        return np.asarray(places[numbers - first])
    order = np.argsort(rows, kind="stable")
    places = order[np.minimum(np.searchsorted(rows[order], numbers), len(rows) - 1)]
    return np.where(rows[places] == numbers, places, -1)


def annotated(
    shards: Sequence[Shard], names: list[str], blocks: Sequence[Partition]
) -> list[Shard]:
    """The shards with more annotations. `blocks` has a partition for each block of them all."""
    result: list[Shard] = []
    for shard in shards:
        own, blocks = list(blocks[: len(shard.blocks)]), blocks[len(shard.blocks) :]
        earlier = shard.annotations if isinstance(shard, AnnotatedShard) else ()
        fields: dict[str, Any] = dict(shard) | {"annotations": (*earlier, Annotations(names, own))}
        result.append(AnnotatedShard.model_construct(**fields))
    return result


def block_starts(shards: Sequence[Shard], recipe: Recipe) -> list[int]:
    """The number of the first row that each block of the shards can have."""
    scale = MAX_ITEMS if recipe.explode else 1
    return [
        scale * (shard.rows_before + block.first_row) for shard in shards for block in shard.blocks
    ]


def batch_of(engine: Engine, shard: Shard, rows: Rows, mode: RunMode) -> Batch:
    """The batch of one block of a shard, with the shard's annotations if it has any."""
    if not isinstance(shard, AnnotatedShard):
        return Batch(engine, rows, mode)
    root, block = engine.fitted.root, rows.raw.block
    return Batch(engine, rows, mode, lambda numbers: shard.annotations_of(root, block, numbers))
