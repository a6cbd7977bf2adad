"""The keys that a user asks to have forgotten, and whether some text mentions one."""

import re
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.core.errors import BadInput
from shardmill.core.store import FileRef
from shardmill.core.table import Block, Layout, TableInput
from shardmill.core.task_context import TaskContext
from shardmill.engine.daily.forgotten import Forgotten
from shardmill.engine.format import RawRows, Wanted
from shardmill.engine.recipe.plan import Plan
from shardmill.engine.recipe.preparing import derive
from shardmill.engine.recipe.side_table import key_of
from shardmill.engine.table import source
from shardmill.engine.table.rows import Rows
from shardmill.engine.table.values import PLAIN, as_text
from shardmill.kernels.buffers import Array, text_of
from shardmill.kernels.fingerprint import fingerprints

# Distinct texts, none of them empty.
Keys: TypeAlias = pa.Array
MAX_KEYS = 10_000_000
_WORD = re.compile(r"[^\W_]+")
_ONE_LIST = "Give one key on each line, or a table with a column named {}."


def read_keys(task: TaskContext, file: FileRef, column: str, encoding: str) -> Keys:
    """The distinct keys in a table's column of that name, or in a list without a header."""
    reading, layout = _described(file, column, encoding)
    found = source.scan(file, layout, reading, MAX_KEYS, task.pool)
    if found.rows > MAX_KEYS:
        raise BadInput(f"{file.uri} has over {MAX_KEYS:,} keys. Forget them in several runs.")
    parts = [pa.array([], pa.string())]
    for shard in source.cut_into_shards("keys", file, layout, found, MAX_KEYS, 0):
        for rows in source.map_rows(task, shard, reading, [column], lambda rows: rows):
            parts.append(key_of(rows, [column]).cast(pa.string()))
            if rejects := rows.checked()[1]:
                raise BadInput(f"{rejects[0]} {_ONE_LIST.format(column)}")
    keys = pc.unique(pa.concat_arrays(parts).fill_null(""))
    if pc.any(pc.match_substring(keys, "\t")).as_py():
        raise BadInput(f"{file.uri} has several columns. {_ONE_LIST.format(column)}")
    if not len(keys := keys.filter(pc.not_equal(keys, ""))):
        raise BadInput(f"{file.uri} has no keys. {_ONE_LIST.format(column)}")
    return keys


def _described(file: FileRef, column: str, encoding: str) -> tuple[TableInput, Layout]:
    table = TableInput(encoding=encoding)
    try:
        return table, source.describe(file, table, Wanted([column]))
    except BadInput:
        if source.detect_format(file, table) != "delimited":
            raise
    listing = TableInput(
        format="delimited", header=False, columns=(column,), delimiter=",", encoding=encoding
    )
    try:
        return listing, source.describe(file, listing, Wanted([column]))
    except BadInput as error:
        raise BadInput(f"{error} {_ONE_LIST.format(column)}") from None


def keys_to_erase(
    keys: Keys, column: str, plan: Plan, earlier: Forgotten
) -> tuple[Keys, "Mentions"]:
    """The keys as a dataset spells them, less those it has forgotten, and a test for any form."""
    derived = _as_derived(keys, column, plan)
    mentions = Mentions(pa.concat_arrays([keys, derived]))
    return derived.filter(~earlier.holds(column, derived)), mentions


def _as_derived(keys: Keys, column: str, plan: Plan) -> Keys:
    """Keys as the recipe rewrites their column. One that is in that form already stays."""
    block = Block(0, len(keys), 0, len(keys), 0)
    rows = Rows("The keys", RawRows(block, {column: keys}), PLAIN)
    rows.read_as(plan.schema, is_request=True)
    for rule in plan.recipe.derive:
        if rule.column == rule.result == column:
            derive(rows, rule)
    derived = as_text(rows.text(column)).cast(pa.string())
    return pc.unique(pc.if_else(pc.equal(derived, ""), keys, derived))


class Mentions:
    """A test of free text for some keys. It errs toward yes, and holds only hashes."""

    def __init__(self, keys: Keys) -> None:
        # However a key is quoted or escaped, its longest word is still there.
        longest = [max(_words(key), key=len, default="") for key in keys.to_pylist()]
        self._hashes = np.unique(_hashed(longest))

    @property
    def cache_identity(self) -> object:
        return self._hashes.tobytes().hex()

    def found_in(self, text: str) -> bool:
        """Whether a text may hold one of the keys."""
        hashes = _hashed(["", *_words(text)])
        places = np.searchsorted(self._hashes, hashes) % len(self._hashes)
        return bool((self._hashes[places] == hashes).any())


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _hashed(words: list[str]) -> Array:
    return fingerprints(text_of(pa.array(words, pa.string())))
