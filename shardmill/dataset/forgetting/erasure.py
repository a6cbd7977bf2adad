"""What is to be erased from one dataset: ids from its shards, and rows from its tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from shardmill.core.manifest import Manifest, StoredFile
from shardmill.dataset.daily.journal import Journal
from shardmill.dataset.daily.new_features import ABSENT
from shardmill.dataset.forgetting.key_matcher import LIKELY, NO, KeyMatcher
from shardmill.dataset.forgetting.keys import Keys
from shardmill.dataset.forgetting.uses import KeyUses, Spelling, Value, refuse, values_in
from shardmill.dataset.publications import ids_given_after
from shardmill.engine.events.state_files import key_state_files
from shardmill.engine.forgotten import ForgottenKeys
from shardmill.engine.side_table import side_table_name
from shardmill.engine.state import Fitted
from shardmill.errors import BadInput
from shardmill.kernels.buffers import Array
from shardmill.plan.plan import OutputFeature
from shardmill.recipe.vocabulary import SINCE, VocabularyOp
from shardmill.report.outcome import counted
from shardmill.tables.parquet_files import read_table

TOKEN = "token"


class Ids(NamedTuple):
    """Some ids of one feature as they are written, and where a shard has that feature."""

    column: str
    # In a pack, the feature's first place and the one after its last.
    places: tuple[int, int] | None
    ids: list[int]


@dataclass(frozen=True)
class Erasure:
    """What to do to a shard."""

    # A row goes if it has any of these.
    rows: list[Ids]
    # The ids that must leave some features, and the unseen id that takes their place.
    replaced: list[tuple[Ids, int]]

    @property
    def cache_identity(self) -> object:
        return vars(self)


@dataclass(frozen=True)
class TableRows:
    """The numbers of some rows of a table."""

    numbers: Array

    @property
    def cache_identity(self) -> object:
        return xxhash.xxh3_128_hexdigest(self.numbers.data)


class Erasures:
    """The erasure of some keys from each of a dataset's shards and tables."""

    def __init__(
        self,
        fitted: Fitted,
        journal: Journal,
        uses: KeyUses,
        keys: Mapping[str, Keys],
        earlier: ForgottenKeys,
    ) -> None:
        self._fitted, self._uses = fitted, uses
        keys = {column: self._as_fitted(column, own, earlier) for column, own in keys.items()}
        self.forgotten = ForgottenKeys({})
        for column, own in keys.items():
            self.forgotten = self.forgotten.merge(ForgottenKeys.of(column, own))
        self._require_same_keys_where_shared()
        # By key column: the ids of its keys, and the shards in which one may have been unseen.
        self._ids: dict[str, Array] = {}
        self._doubtful: dict[str, set[str]] = {}
        others, new, known = {}, [], []
        for column, feature in uses.features.items():
            table = self._vocabulary(feature.node.step or "")
            tokens = table[TOKEN].combine_chunks()
            is_key = self.forgotten.holds(column, tokens)
            found, others[column] = table.filter(is_key), tokens.filter(~is_key)
            self._ids[column] = found["id"].to_numpy()
            new.append(keys[column].filter(~earlier.holds(column, keys[column])))
            known.append(found[TOKEN].combine_chunks().cast(pa.string()))
            # From this publication on every key had its id. Before it, one may have been unseen.
            since = pc.max(found[SINCE]).as_py() or 0 if SINCE in found.column_names else 0
            since = since if len(found) >= len(new[-1]) else journal.number + 1
            self._doubtful[column] = {
                name
                for each in journal.publications
                if each.number < since and feature.name in each.with_unseen
                for name in each.files
            }
        # How many keys had not been forgotten before, and how many have an id.
        self.new, self.known = (len(pc.unique(pa.concat_arrays(each))) for each in (new, known))
        self._matcher = KeyMatcher(fitted, uses.keys, self.forgotten, keys, others)
        self._spared: dict[str, Array] = {}
        self._tokens: dict[str, tuple[Array, Array]] = {}

    def require_exact(self, manifest: Manifest, *, also_unseen: bool) -> None:
        """Refuse if some rows of the keys could not be told from others."""
        absent = manifest.details.get(ABSENT, {})
        for column, feature in self._uses.features.items():
            if lacking := [file for file, features in absent.items() if feature.name in features]:
                raise BadInput(
                    f"{lacking[0]} is older than the feature {feature.name}, so the keys' rows "
                    "cannot be found in it. Nothing was changed. Let those days expire, or write "
                    "the dataset anew."
                )
            doubtful = [file for file in manifest.shards if file.name in self._doubtful[column]]
            if doubtful and not also_unseen:
                raise BadInput(
                    "Some of the keys had no id of their own when "
                    f"{counted(len(doubtful), 'shard')} were written, in which other values of "
                    f"{column} got the unseen id. Their rows cannot be told apart. Nothing was "
                    "changed. With --also-unseen, every row with that id is erased from those "
                    "shards too."
                )
        for index, join in enumerate(self._fitted.recipe.join):
            for value in values_in(spelling := self._uses.keys.of_join(index)):
                is_derived = not value.is_joined and not self._uses.keys.name_of(value.column)
                if is_derived and (self._matcher.side_table(index)[1] == LIKELY).any():
                    refuse(
                        self._uses.keys.behind(spelling),
                        f"{join.path} is joined on {value.column.name}, which is derived from "
                        "it, so later keys may need the same rows of that table",
                    )

    def rows_of(self, file_name: str) -> list[Ids]:
        """The ids by which the keys' rows are known, in the shard that has this file."""
        found = []
        for column, feature in self._uses.features.items():
            ids = self._ids[column]
            if file_name in self._doubtful[column]:
                ids = np.r_[ids, _unseen_ids(self._fitted, feature)]
            found.append(written_ids(self._fitted, feature, ids))
        return found

    def in_doubt(self) -> dict[str, Ids]:
        """By feature, the ids of tokens that must stay if the row of another key has them."""
        found = {}
        for output in self._fitted.plan.outputs:
            node, step = output.node.item, output.node.item.step or ""
            has_ids = step in self._uses.steps and isinstance(node.op, VocabularyOp)
            if has_ids and output not in self._uses.histories:
                ids, verdicts = self._erased_tokens(step)
                if (verdicts == LIKELY).any():
                    found[output.name] = written_ids(self._fitted, output, ids[verdicts == LIKELY])
        return found

    def spare(self, used: Mapping[str, set[int]]) -> None:
        """Keep the tokens of `in_doubt` that other keys' rows have, given by feature."""
        for output in self._fitted.plan.outputs:
            if not used.get(output.name):
                continue
            table = self._vocabulary(step := output.node.item.step or "")
            ids = table["id"].to_numpy()
            is_used = np.isin(self._fitted.slots[output.name].placed(ids), [*used[output.name]])
            self._spared[step] = is_used | self._spared.get(step, False)
            for spelling in self._uses.steps[step]:
                if isinstance(spelling, Value):
                    self._matcher.spare(spelling, table[TOKEN].combine_chunks().filter(is_used))
        self._tokens.clear()

    def replaced(self) -> list[tuple[Ids, int]]:
        """The ids that must leave each history, and the unseen id that takes their place."""
        return [
            (
                written_ids(self._fitted, each, self._erased_tokens(each.node.item.step or "")[0]),
                written_ids(self._fitted, each, _unseen_ids(self._fitted, each)).ids[0],
            )
            for each in self._uses.histories
        ]

    def tables(self) -> dict[str, TableRows]:
        """The rows that go from each vocabulary, side table and stored past that has any."""
        fitted, found = self._fitted, dict[str, Array]()
        for step in self._uses.steps:
            found[fitted.steps[step].table or ""] = self._of_step(step, self._vocabulary(step))
        for index in range(len(fitted.recipe.join)):
            if self._uses.keys.of_join(index):
                found[side_table_name(index)] = self._matcher.side_table(index)[1]
        for aggregate, fields in self._uses.aggregates.items():
            for file in (each for each in key_state_files(fitted.files, aggregate) if each.rows):
                found[file.name] = self._verdicts(fitted.table(file.name), [*fields.items()])
        return {name: TableRows(np.flatnonzero(own)) for name, own in found.items() if own.any()}

    def in_side_version(self, index: int, file: StoredFile) -> TableRows:
        """The rows that go from an earlier version of a side table."""
        if not (spelling := self._uses.keys.of_join(index)):
            return TableRows(np.zeros(0, np.int64))
        keys = read_table(file.uri(self._fitted.root))[0]
        return TableRows(np.flatnonzero(self._matcher.verdicts(spelling, keys)))

    def _as_fitted(self, column: str, keys: Keys, earlier: ForgottenKeys) -> Keys:
        """The keys, with 17 for 17.0 or the reverse where the dataset knows only that spelling."""
        tokens = self._vocabulary(self._uses.features[column].node.step or "")[TOKEN]
        short = pc.replace_substring_regex(keys, r"^(-?\d+)\.0$", r"\1")
        long = pc.replace_substring_regex(keys, r"^(-?\d+)$", r"\1.0")
        other = pc.if_else(pc.equal(short, keys), long, short)

        def is_known(texts: pa.Array) -> pa.Array:
            return pc.or_(pc.is_in(texts.cast(tokens.type), tokens), earlier.holds(column, texts))

        return pc.unique(pc.if_else(pc.and_not(is_known(other), is_known(keys)), other, keys))

    def _require_same_keys_where_shared(self) -> None:
        for name, spellings in self._uses.steps.items():
            values = [each for each in spellings if isinstance(each, Value)]
            columns = sorted({self._uses.keys.name_of(each.column) or "" for each in values} - {""})
            if len({self.forgotten.hashes[column].tobytes() for column in columns}) > 1:
                raise BadInput(
                    f"{' and '.join(columns)} share the table {name}, so a key must leave all of "
                    "them. Nothing was changed. Give one list, with a key on each line."
                )

    def _vocabulary(self, step: str) -> pa.Table:
        name = self._fitted.steps[step].table or ""
        if TOKEN not in (table := self._fitted.table(name)).column_names:
            refuse(self._uses.features, f"{name} has no column {TOKEN!r} to find them in")
        return table

    def _verdicts(self, table: pa.Table, fields: list[tuple[str, Spelling]]) -> Array:
        found = [self._matcher.verdicts(spelling, table[field]) for field, spelling in fields]
        return np.asarray(np.max(found, axis=0))

    def _of_step(self, step: str, table: pa.Table) -> Array:
        """The verdict on each of a step's tokens."""
        spellings = self._uses.steps[step]
        each = np.array([self._matcher.verdicts(own, table[TOKEN]) for own in spellings])
        # In a shared table, a token that one column cannot explain may be another's.
        found = np.where(each.max(axis=0) == LIKELY, each.min(axis=0), each.max(axis=0))
        if not all(
            self._uses.keys.of_node(n.inputs[0]) for n in self._fitted.plan.steps[step].all_nodes
        ):
            # Columns that no key decides share it, and any token may be theirs.
            values = [value for own in spellings for value in values_in(own)]
            found *= self._matcher.are_joined_on_keys(values, table[TOKEN].combine_chunks())
        return np.where(self._spared.get(step, False), NO, found)

    def _erased_tokens(self, step: str) -> tuple[Array, Array]:
        """The ids of the tokens that go from a vocabulary, and the verdict on each."""
        if step not in self._tokens:
            verdicts = self._of_step(step, table := self._vocabulary(step))
            self._tokens[step] = table["id"].to_numpy()[verdicts > NO], verdicts[verdicts > NO]
        return self._tokens[step]


def reused_ids(then: Fitted, today: Fitted, since: int) -> dict[str, tuple[Ids, int]]:
    """By feature, the ids that have passed to other tokens since, and its unseen id."""
    found, counts = {}, then.id_counts()
    for output in (each for each in today.plan.outputs if each.name in counts):
        given = ids_given_after(today, output.node.item.step, since)
        if len(given := given[given < counts[output.name]]):
            unseen = written_ids(today, output, _unseen_ids(today, output)).ids[0]
            found[output.name] = written_ids(today, output, given), unseen
    return found


def _unseen_ids(fitted: Fitted, output: OutputFeature) -> Array:
    space = fitted.ids_of(output.node)
    assert space is not None
    return (space.unseen or 0) + np.arange(max(space.unseen_buckets, 1))


def written_ids(fitted: Fitted, output: OutputFeature, ids: Array) -> Ids:
    """Some of a feature's own ids, as a shard has them."""
    written = fitted.slots[output.name].placed(ids.astype(np.int64)).tolist()
    if not (pack := output.feature.pack):
        return Ids(output.name, None, written)
    members = [each for each in fitted.plan.outputs if each.feature.pack == pack]
    widths = [each.type.shape if isinstance(each.type.shape, int) else 1 for each in members]
    at = members.index(output)
    return Ids(pack, (sum(widths[:at]), sum(widths[: at + 1])), written)
