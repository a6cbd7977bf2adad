"""What is to be erased from one dataset, in terms of ids and hashes."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.core.errors import BadInput
from shardmill.core.manifest import Manifest
from shardmill.engine.daily.forgotten import Forgotten, parts_of
from shardmill.engine.daily.journal import Journal
from shardmill.engine.daily.new_features import ABSENT
from shardmill.engine.forgetting.uses import TextUse, Uses
from shardmill.engine.recipe.plan import OutputFeature
from shardmill.engine.recipe.state import Fitted
from shardmill.engine.report.outcome import counted
from shardmill.engine.vocabulary import SINCE
from shardmill.kernels.buffers import Array


@dataclass(frozen=True)
class Erasure:
    """What to do to a shard. Ids are as they are written."""

    # A row goes if this feature has one of these ids.
    feature: str
    ids: list[int]
    # By history, the ids that must leave it, and the unseen id that takes their place.
    replaced: dict[str, tuple[list[int], int]]

    @property
    def cache_identity(self) -> object:
        return vars(self)


def holding(table: pa.Table, use: TextUse, forgotten: Forgotten) -> Array:
    """A mask of a table's rows whose text has a forgotten key."""
    joined = table[use.field].combine_chunks().cast(pa.large_string())
    found = np.zeros(len(table), np.bool_)
    for name, part in zip(
        use.columns, parts_of(joined, len(use.columns), use.separator), strict=True
    ):
        if name not in forgotten.hashes and name.endswith("#"):  # a key and its session's number
            name, part = name[:-1], pc.replace_substring_regex(part, r"#\d+$", "")
        found |= forgotten.holds(name, part)
    return found


class Erasures:
    """The erasure of some keys from each of a dataset's shards."""

    def __init__(
        self, fitted: Fitted, journal: Journal, uses: Uses, keys: pa.Array, column: str
    ) -> None:
        self._fitted, self._uses, self._column = fitted, uses, column
        self._forgotten = Forgotten.of(column, keys)
        own = self._tokens_of(uses.feature)
        # The keys that have an id.
        self.known = len(own)
        self._ids = self._written(uses.feature, own["id"].to_numpy())
        self._replaced = {
            history.name: (
                self._written(history, self._tokens_of(history)["id"].to_numpy()),
                self._unseen_ids(history)[0],
            )
            for history in uses.histories
        }
        # From this publication on every key had its id. Before it, one may have been unseen.
        since = pc.max(own[SINCE]).as_py() if SINCE in own.column_names and len(own) else 0
        since = since if self.known == len(keys) else journal.number + 1
        self._doubtful = {
            name
            for each in journal.publications
            if each.number < since and uses.feature.name in each.with_unseen
            for name in each.files
        }

    def require_exact(self, manifest: Manifest, *, also_unseen: bool) -> None:
        """Refuse if some rows of the keys could not be told from others."""
        name, absent = self._uses.feature.name, manifest.details.get(ABSENT, {})
        if lacking := [file for file, features in absent.items() if name in features]:
            raise BadInput(
                f"{lacking[0]} is older than the feature {name}, so the keys' rows cannot be found "
                "in it. Nothing was changed. Let those days expire, or write the dataset anew."
            )
        doubtful = [file for file in manifest.shards if file.name in self._doubtful]
        if doubtful and not also_unseen:
            raise BadInput(
                f"Some of the keys had no id of their own when {counted(len(doubtful), 'shard')} "
                f"were written, in which other values of {self._column} got the unseen id. Their "
                "rows cannot be told apart. Nothing was changed. With --also-unseen, every row "
                "with that id is erased from those shards too."
            )

    def of(self, file_name: str) -> Erasure:
        """The erasure for the shard that has this file."""
        feature = self._uses.feature
        unseen = self._unseen_ids(feature) if file_name in self._doubtful else []
        return Erasure(feature.name, self._ids + unseen, self._replaced)

    def _tokens_of(self, output: OutputFeature) -> pa.Table:
        step = output.node.item.step or ""
        table = self._fitted.table(self._fitted.steps[step].table or "")
        return table.filter(holding(table, self._uses.steps[step], self._forgotten))

    def _unseen_ids(self, output: OutputFeature) -> list[int]:
        space = self._fitted.ids_of(output.node)
        assert space is not None
        return self._written(output, (space.unseen or 0) + np.arange(max(space.unseen_buckets, 1)))

    def _written(self, output: OutputFeature, ids: Array) -> list[int]:
        return list(self._fitted.slots[output.name].placed(ids).tolist())
