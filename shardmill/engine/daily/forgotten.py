"""The keys that have been erased from a dataset. Only their hashes are stored."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import xxhash

from shardmill.core.identity import digest
from shardmill.core.manifest import StoredFile
from shardmill.engine.parquet_files import open_parquet
from shardmill.kernels.buffers import Array, text_of
from shardmill.kernels.fingerprint import fingerprints

FORGOTTEN_FOLDER = "fitted/forgotten/"
# What stands in a reject for text that may hold a forgotten key.
WITHHELD = "withheld, as it may hold a forgotten key"


def forgotten_files(files: Iterable[StoredFile]) -> list[StoredFile]:
    """Those of a dataset's files that list forgotten keys."""
    return [file for file in files if file.name.startswith(FORGOTTEN_FOLDER)]


class Forgotten:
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
        """A mask of the values that are forgotten keys of a column."""
        if not len(self.hashes.get(column, ())):
            return np.zeros(len(text), np.bool_)
        known, hashes = self.hashes[column], fingerprints(text_of(text))
        return np.asarray(known[np.searchsorted(known, hashes) % len(known)] == hashes)

    def holds_part(self, columns: Sequence[str], joined: pa.Array, separator: str) -> Array:
        """A mask of the texts, each some columns' values joined, that have a forgotten key."""
        found = np.zeros(len(joined), np.bool_)
        for name, part in zip(columns, parts_of(joined, len(columns), separator), strict=True):
            found |= self.holds(name, part)
        return found


def parts_of(joined: pa.Array, count: int, separator: str) -> list[pa.Array]:
    """The columns that were joined by a separator to make some texts."""
    if count == 1:
        return [joined]
    import pyarrow.compute as pc

    lists = pc.split_pattern(joined, separator, max_splits=count - 1)
    whole = pc.list_slice(lists, 0, count, return_fixed_size_list=True)
    return [pc.list_element(whole, at).fill_null("") for at in range(count)]
