"""Which of a vocabulary's ids are in use, so that the others can be given to new tokens."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from shardmill.core.base import require_readable
from shardmill.core.manifest import StoredFile, TaskResult
from shardmill.core.task_context import TaskContext
from shardmill.engine.batch import Batch
from shardmill.engine.engine import Engine
from shardmill.engine.events import keyed_aggregates, state_files
from shardmill.engine.state import Fitted
from shardmill.kernels.buffers import Array, is_list, items_of, values_of
from shardmill.plan.plan import Plan
from shardmill.recipe.vocabulary import VocabularyOp

USED_IDS = "used-ids.arrows"
USED_IDS_VERSION = 1


def reusable_steps(plan: Plan) -> list[str]:
    """The vocabularies whose ids are only written. An id that feeds another op keeps its token."""
    feeding = {part.step for node in plan.nodes if node.item is node for part in node.inputs}
    written = dict.fromkeys(output.node.item.step for output in plan.outputs)
    return [
        name
        for name in written
        if name and name not in feeding and isinstance(plan.steps[name].op, VocabularyOp)
    ]


class UsedIds:
    """By step, a mask of the ids that occur in some rows. Threads may mark ids at once."""

    def __init__(self, masks: dict[str, Array]) -> None:
        self.masks = masks

    @classmethod
    def none_of(cls, fitted: Fitted) -> Self:
        """No id yet, of each vocabulary that can give ids back."""
        spaces = {name: fitted.steps[name].ids for name in reusable_steps(fitted.plan)}
        return cls({name: np.zeros(ids.size, np.bool_) for name, ids in spaces.items() if ids})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        table = pa.ipc.open_stream(content).read_all()
        version = int(table.schema.metadata[b"format_version"])
        require_readable("A record of used ids", version, USED_IDS_VERSION)
        return cls(
            {
                row["step"]: np.unpackbits(np.frombuffer(row["bits"], np.uint8)).view(np.bool_)
                for row in table.to_pylist()
            }
        )

    def to_bytes(self) -> bytes:
        """An Arrow stream with each step's name, and a bit for each of its ids."""
        bits = [np.packbits(mask).tobytes() for mask in self.masks.values()]
        table = pa.table(
            {"step": pa.array(self.masks, pa.string()), "bits": pa.array(bits, pa.large_binary())},
            metadata={"format_version": str(USED_IDS_VERSION)},
        )
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
            writer.write_table(table)
        return bytes(sink.getvalue())

    def mark(self, step: str | None, ids: pa.Array) -> None:
        """Mark a column of ids, or of lists of them."""
        if step in self.masks:
            self.masks[step][values_of(items_of(ids)[1] if is_list(ids) else ids)] = True

    def mark_features(self, batch: Batch, plan: Plan) -> None:
        """Mark the ids that a batch is written with."""
        for output in plan.outputs:
            if output.node.item.step in self.masks:
                self.mark(output.node.item.step, batch.value(output.node))

    def merge(self, later: Self) -> Self:
        """Add the ids of other rows, in place. No mask grows."""
        for step, mask in self.masks.items():
            other = later.masks.get(step, mask)[: len(mask)]
            mask[: len(other)] |= other
        return self


def merged_records(fitted: Fitted, records: Iterable[bytes]) -> UsedIds:
    """The ids that occur in any of some stored records."""
    used = UsedIds.none_of(fitted)
    for content in records:
        used.merge(UsedIds.from_bytes(content))
    return used


def find_used_ids(task: TaskContext, fitted: Fitted, records: Sequence[StoredFile]) -> TaskResult:
    """Gather the ids in the days kept, and those that stored histories will write again."""
    used = merged_records(fitted, map(task.read, records))
    for aggregate in keyed_aggregates.look_back_aggregates(fitted.plan)[1]:
        if (
            isinstance(aggregate, keyed_aggregates.HistoryAggregate)
            and aggregate.node.step in used.masks
        ):
            steps = sorted({node.step for node in aggregate.node.lineage if node.step})
            engine = Engine(fitted, task.pool, steps, joins=False)
            for table in filter(len, state_files.read_key_state(fitted, aggregate.name)):
                used.mark(
                    aggregate.node.step, aggregate.encoded(engine, state_files.values_in(table))
                )
    task.write(USED_IDS, "work", used.to_bytes())
    return TaskResult()
