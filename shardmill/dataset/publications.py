"""What has changed in a dataset since one of its publications: the days added, and the ids."""

from typing import NamedTuple

import numpy as np

from shardmill.core.manifest import Manifest
from shardmill.dataset.daily.journal import Journal, Publication, journal_of
from shardmill.dataset.shards import shards_of
from shardmill.engine.state import Fitted
from shardmill.errors import BadInput
from shardmill.kernels.buffers import Array
from shardmill.recipe.vocabulary import SINCE


class IdChanges(NamedTuple):
    """What a trainer must do to one embedding table: resize it, and reset the reused rows.

    Attributes:
        size: The rows that the table needs now.
        new: The ids that no token had before.
        reused: The ids that have passed to another token.
    """

    size: int
    new: Array
    reused: Array


def rows_by_split(manifest: Manifest) -> dict[str, int]:
    """The rows in each split's shards. Empty for a dataset without splits."""
    splits = sorted({file.split for file in manifest.shards if file.split})
    return {name: sum(shard.rows for shard in shards_of(manifest, name)) for name in splits}


def added_since(manifest: Manifest, since: int) -> Manifest:
    """The dataset with only the shards that later publications added, or moved to their split."""
    journal = journal_of(manifest)
    _publication(journal, since)
    later = [each for each in journal.publications if each.number > since]
    names = {name for each in later for name in (*each.files, *each.moved_files)}
    files = tuple(file for file in manifest.files if file.role != "shard" or file.name in names)
    part = manifest.model_copy(update={"files": files})
    splits = rows_by_split(part)
    rows = sum(splits.values()) or sum(shard.rows for shard in shards_of(part, None))
    return part.model_copy(update={"rows": rows, "details": part.details | {"splits": splits}})


def id_changes(manifest: Manifest, fitted: Fitted, since: int) -> dict[str, IdChanges]:
    """The changes to each embedding table after the publication `since`."""
    journal, counts = journal_of(manifest), fitted.id_counts()
    before = _publication(journal, since).id_counts
    if since == journal.number:
        before = counts
    elif before is None:
        raise BadInput(
            f"Changes of ids are on record from publication {journal.ids_known_from} on."
        )
    sizes = fitted.embedding_sizes()
    later = [each.id_counts or {} for each in journal.publications if each.number > since]
    new: dict[str, list[Array]] = {table: [] for table in sizes}
    reused: dict[str, list[Array]] = {table: [] for table in sizes}
    for output in fitted.plan.outputs:
        if not (slot := fitted.slots.get(output.name)):
            continue
        table = "all" if fitted.recipe.output.shared_ids else output.name
        # A feature that a rollback took away has been fitted anew since.
        count = before.get(output.name, 0) if all(output.name in each for each in later) else 0
        fresh = np.arange(count, counts[output.name])
        new[table].append(slot.placed(fresh[fresh != slot.padding] if count else fresh))
        given = ids_given_after(fitted, output.node.item.step, since)
        reused[table].append(slot.placed(given[given < count]))
    changes = {}
    for table, size in sizes.items():
        fresh, again = (np.unique(np.concatenate(part[table])) for part in (new, reused))
        changes[table] = IdChanges(size, fresh, again)
    return changes


def ids_given_after(fitted: Fitted, step: str | None, since: int) -> Array:
    """A step's own ids that went to their tokens after some publication."""
    name = fitted.steps[step].table if step else None
    if not name or SINCE not in (table := fitted.table(name)).column_names:
        return np.zeros(0, np.int64)
    return np.asarray(table["id"].to_numpy()[table[SINCE].to_numpy() > since])


def _publication(journal: Journal, number: int) -> Publication:
    first = journal.publications[0].number
    if number > journal.number:
        raise BadInput(f"There is no publication {number} yet. The latest is {journal.number}.")
    if not (found := [each for each in journal.publications if each.number == number]):
        raise BadInput(
            f"The dataset was fitted in publication {first}, and its ids and shards have nothing "
            f"to do with those of {number}. Leave out `since={number}`, and train afresh."
        )
    return found[0]
