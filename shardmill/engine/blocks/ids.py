"""The ids that a merge leaves in the block store, for the codes of each task's shards."""

from collections.abc import Mapping

from shardmill.core.identity import digest
from shardmill.engine.blocks.store import BlockStore
from shardmill.kernels.buffers import column_of
from shardmill.plan.plan import Plan
from shardmill.tables.coded import Dictionary


def ids_name(step: str) -> str:
    """The name in the block store of the ids that a step gives to codes."""
    return f"ids-{digest(step)}"


def give_ids(
    store: BlockStore, plan: Plan, shards: str, dictionaries: Mapping[str, Dictionary]
) -> set[str]:
    """Tell some shards' dictionaries the ids that the merge has found. Gives those steps."""
    given = set()
    for step in plan.steps.values():
        if dictionaries and (read := (store.open(ids_name(step.name)) or {}).get(shards)):
            given.add(step.name)
            for node, ids in zip(step.nodes, read().arrays.values(), strict=True):
                dictionary = dictionaries[node.origin.column or ""]
                dictionary.cached(node.cache_identity, lambda: column_of(ids))  # noqa: B023
    return given
