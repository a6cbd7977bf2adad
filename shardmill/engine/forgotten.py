"""The keys that have been erased from a dataset. Only their hashes are stored."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import xxhash

from shardmill.core.identity import digest
from shardmill.core.manifest import StoredFile
from shardmill.core.names import bare, folded
from shardmill.kernels.buffers import Array, text_of
from shardmill.kernels.fingerprint import fingerprints
from shardmill.tables.parquet_files import open_parquet

# Why a row is dropped whose key `forget` has erased.
FORGOTTEN = "forgotten"
FORGOTTEN_FOLDER = "fitted/forgotten/"
# What stands in a reject for text that may hold a forgotten key.
WITHHELD = "withheld, as it may hold a forgotten key"


def forgotten_files(files: Iterable[StoredFile]) -> list[StoredFile]:
    """Those of a dataset's files that list forgotten keys."""
    return [file for file in files if file.name.startswith(FORGOTTEN_FOLDER)]


class ForgottenKeys:
    """By column, the sorted 64-bit hashes of its forgotten keys."""

    def __init__(self, hashes: Mapping[str, Array]) -> None:
        self.hashes = dict(hashes)

    @classmethod
    def of(cls, column: str, keys: pa.Array) -> Self:
        """Some keys of one column."""
        return cls({column: np.unique(fingerprints(text_of(keys)))})

    @classmethod
    def load(cls, root: str, files: Iterable[StoredFile]) -> Self:
        """The keys that a dataset's files list."""
        found = cls({})
        for file in forgotten_files(files):
            table = open_parquet(file.uri(root)).read(use_threads=False)
            pairs = zip(table["column"].to_pylist(), table["hashes"], strict=True)
            found = found.merge(cls({name: own.values.to_numpy() for name, own in pairs}))
        return found

    @property
    def cache_identity(self) -> str:
        return digest(
            {name: xxhash.xxh3_128_hexdigest(own.data) for name, own in self.hashes.items()}
        )

    def as_table(self) -> pa.Table:
        lists = pa.array(list(self.hashes.values()), pa.list_(pa.uint64()))
        return pa.table({"column": list(self.hashes), "hashes": lists})

    def merge(self, later: Self) -> Self:
        """These keys and some more."""
        both = self.hashes.keys() & later.hashes.keys()
        joined = {name: np.union1d(self.hashes[name], later.hashes[name]) for name in both}
        return type(self)(dict(sorted((self.hashes | later.hashes | joined).items())))

    def holds(self, column: str, text: pa.Array) -> Array:
        """A mask of the values that are forgotten keys of a column, however its name is spelt."""
        found = np.zeros(len(text), np.bool_)
        for name, known in self.hashes.items():
            if len(known) and len(text) and is_same_column(name, column):
                hashes = fingerprints(text_of(text))
                found |= known[np.searchsorted(known, hashes) % len(known)] == hashes
        return found

    def holds_part(self, columns: Sequence[str], joined: pa.Array, separator: str) -> Array:
        """A mask of the texts, each some columns' values joined, that may have a forgotten key."""
        found = np.zeros(len(joined), np.bool_)
        rows, parts = possible_parts(joined, len(columns), separator)
        for name, part in zip(columns, parts, strict=True):
            found[rows[self.holds(name, part)]] = True
        return found

    def columns_among(self, names: Collection[str]) -> list[str]:
        """Those of some columns that have forgotten keys. An exact name wins over a near one."""
        found = []
        for own in self.hashes:
            found += [own] if own in names else [n for n in names if is_same_column(n, own)]
        return found


def is_same_column(first: str, second: str) -> bool:
    """Whether a reader may take two names for one column."""
    return folded(bare(first)) == folded(bare(second))


def possible_parts(joined: pa.Array, count: int, separator: str) -> tuple[Array, list[pa.Array]]:
    """Every way to read some texts as `count` values with a separator between them.

    Gives the text's row for each reading, and a column for each value. A text has several
    readings if one of its values holds the separator.
    """
    if count == 1:
        return np.arange(len(joined)), [joined]
    import pyarrow.compute as pc

    lists = pc.split_pattern(joined, separator)
    is_plain = pc.equal(pc.list_value_length(lists), count)
    for size in range(1, len(separator)):
        if separator.endswith(separator[:size]):  # two may overlap, as in _X_X_
            is_plain = pc.and_not(
                is_plain, pc.match_substring(joined, separator + separator[size:])
            )
    is_plain = is_plain.fill_null(False).to_numpy(zero_copy_only=False)
    odd = np.flatnonzero(~is_plain)
    readings = [
        (row, reading)
        for row, text in zip(odd, joined.take(odd).to_pylist(), strict=True)
        for reading in _readings(text or "", count, separator)
    ]
    lists = lists.filter(is_plain)
    parts = [
        pa.concat_arrays(
            [pc.list_element(lists, at), pa.array([own[at] for _, own in readings], joined.type)]
        )
        for at in range(count)
    ]
    return np.r_[np.flatnonzero(is_plain), np.array([r for r, _ in readings], np.int64)], parts


def _readings(text: str, count: int, separator: str) -> Iterator[tuple[str, ...]]:
    if count == 1:
        yield (text,)
        return
    at = -1
    while (at := text.find(separator, at + 1)) >= 0:
        for rest in _readings(text[at + len(separator) :], count - 1, separator):
            yield (text[:at], *rest)
