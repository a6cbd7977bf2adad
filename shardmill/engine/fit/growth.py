"""How far each vocabulary may grow in one run."""

from shardmill.core.base import Model
from shardmill.core.manifest import StoredFile
from shardmill.core.task_context import TaskContext
from shardmill.engine.state import Fitted
from shardmill.engine.used_ids import UsedIds, reusable_steps
from shardmill.recipe.vocabulary import IdSupply, VocabularyOp

NO_LIMIT = 1 << 60


class GrowthPolicy(Model):
    """What a run allows vocabularies to do, beyond using their spare ids."""

    publication: int = 0
    first_publication: int = 0
    extends_slots: bool = False
    # The record of the ids that are in use, if the others may go to new tokens.
    used_ids: StoredFile | None = None

    def steps(self, fitted: Fitted) -> list[str]:
        """The steps that could give a new token an id, if need be by growing."""
        reusable = reusable_steps(fitted.plan) if self.used_ids else []
        return [
            name
            for name, spare in fitted.spare_ids().items()
            if spare or name in reusable or self._extra_ids(fitted, name, spare)
        ]

    def supply(self, task: TaskContext, fitted: Fitted, step: str) -> IdSupply:
        """The ids that one step may give out."""
        spare = fitted.spare_ids()[step]
        used = UsedIds.from_bytes(task.read(self.used_ids)).masks if self.used_ids else {}
        extra = self._extra_ids(fitted, step, spare)
        return IdSupply(
            spare=spare,
            extra=extra if self.extends_slots else 0,
            withheld=0 if self.extends_slots else extra,
            in_use=used.get(step),
            padding=fitted.slots[_features_of(fitted, step)[0]].padding,
            publication=self.publication,
            first_publication=self.first_publication,
        )

    def _extra_ids(self, fitted: Fitted, step: str, spare: int) -> int:
        """How many ids a slot can gain. A size that the recipe bounds or pins holds."""
        op, pinned = fitted.plan.steps[step].op, fitted.recipe.output.slot_sizes
        is_pinned = any(name in pinned for name in _features_of(fitted, step))
        if is_pinned or not isinstance(op, VocabularyOp):
            return 0
        tokens: int = fitted.steps[step].facts["tokens"]
        return NO_LIMIT if op.room is None else max(op.room - tokens - spare, 0)


def _features_of(fitted: Fitted, step: str) -> list[str]:
    """The features that have a step's ids, and a slot for them."""
    outputs = (each for each in fitted.plan.outputs if each.name in fitted.slots)
    return [output.name for output in outputs if output.node.item.step == step]
