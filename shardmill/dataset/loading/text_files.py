"""Outputs that are lines of text: the sample of `ood-text`, and a bag's side in LETOR."""

import io
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.core.manifest import StoredFile, require_intact
from shardmill.dataset.loading.order import Blocks
from shardmill.dataset.loading.sources import Source
from shardmill.storage import store
from shardmill.tables.schema import Schema, arrow_schema

_BATCH_LINES = 4096
_SAMPLE: Schema = [{"name": name, "type": "string", "shape": []} for name in ("text", "speaker")]
_LETOR: Schema = [
    {"name": "label", "type": "float64", "shape": []},
    {"name": "qid", "type": "string", "shape": []},
    {"name": "indices", "type": "int64", "shape": [None]},
    {"name": "values", "type": "float64", "shape": [None]},
]
_LETOR_LINE = r"(?i)^\s*(?P<label>[^\s#]+)(?:\s+qid:(?P<qid>[^\s#]+))?(?P<pairs>[^#]*)"


class Lines(Source):
    """A file with a row on each line. It has no index, so it is one block."""

    def __init__(
        self,
        root: str,
        file: StoredFile,
        schema: Schema,
        parse: Callable[[pa.Array], list[pa.Array]],
    ) -> None:
        self._root, self._file, self._parse = root, file, parse
        self.schema, self.identity, rows = schema, file.checksum, file.rows or 0
        self.blocks = Blocks(
            np.array([rows]), np.array([1 + file.bytes // (rows or 1)]), np.array([0])
        )

    def read(self, block: int) -> Iterator[pa.RecordBatch]:
        uri, schema = self._file.uri(self._root), arrow_schema(self.schema)
        require_intact([self._file], self._root)
        with io.TextIOWrapper(store.open_read(uri), "utf-8", "replace") as text:
            while lines := [line.removesuffix("\n") for line in islice(text, _BATCH_LINES)]:
                yield pa.record_batch(self._parse(pa.array(lines)), schema.names).cast(schema)


def sampled_texts(root: str, file: StoredFile) -> Lines:
    """The `text|speaker` lines of `ood-text`."""

    def parse(lines: pa.Array) -> list[pa.Array]:
        fields = pc.split_pattern(lines, "|")
        return [pc.list_element(fields, at) for at in range(len(_SAMPLE))]

    return Lines(root, file, _SAMPLE, parse)


def letor_rows(root: str, file: StoredFile) -> Lines:
    """Lines of `label qid:N index:value ...`, with each row's features as two lists."""

    def parse(lines: pa.Array) -> list[pa.Array]:
        label, query, pairs = pc.extract_regex(lines, _LETOR_LINE).flatten()
        offsets = np.r_[0, np.cumsum(pc.count_substring(pairs, ":"))].astype(np.int32)
        words = pc.ascii_split_whitespace(pairs).flatten()
        halves = pc.split_pattern(words.filter(pc.not_equal(words, "")), ":")
        lists = [pa.ListArray.from_arrays(offsets, pc.list_element(halves, at)) for at in (0, 1)]
        return [label, query, *lists]

    return Lines(root, file, _LETOR, parse)
