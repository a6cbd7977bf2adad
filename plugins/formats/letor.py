"""LETOR and SVMlight text: `label qid:N index:value ... # comment`, where `qid` is optional.

As a table it has the label, the query, and the range of each row's feature indices. A block's
comment lines count among its rows until it is read.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.table import MAX_QUOTED_CHARACTERS, Block, Layout, Shard
from shardmill.errors import BadInput
from shardmill.kernels import buffers, letor
from shardmill.kernels.buffers import Array
from shardmill.kernels.spans import joined_spans
from shardmill.plugins.formats.dialect import Dialect, dialect_of_words
from shardmill.plugins.formats.lines import LineReader, terminated
from shardmill.plugins.formats.streams import Chunk, TextSource
from shardmill.storage.store import FileRef
from shardmill.tables.format import RawRows, Wanted
from shardmill.tables.numerals import NUMBER_LIST

FORMAT = "letor"
LABEL, QUERY, LOWEST_INDEX, HIGHEST_INDEX = "label", "qid", "lowest_index", "highest_index"
_SAMPLE_BYTES = 1 << 20
_WITH_QUERY = re.compile(rb"\s*[-+.\d][^\s:]*\s+qid:", re.IGNORECASE)
_PAIRS = re.compile(rb"\s*%b(\s+\d+:[^\s:]+)+\s*" % NUMBER_LIST)
_TABLE_NAME = re.compile(r"\.[ct]sv(\.\w+)?$", re.IGNORECASE)


class Lines(NamedTuple):
    """A block's text, and for each row the facts that `kernels.letor` names."""

    data: Array
    facts: Array

    def text(self, start: int, end: int) -> pa.Array:
        """The text between two places of every row."""
        starts, ends = self.facts[:, start], self.facts[:, end]
        offsets = np.r_[0, np.cumsum(ends - starts)]
        return buffers.string_column(offsets, joined_spans(self.data, starts, ends))

    def between(self, row: int, start: int) -> str:
        """The text from one of a row's places to its end."""
        span = self.data[self.facts[row, start] : self.facts[row, letor.END]]
        return span.tobytes().decode(errors="backslashreplace").rstrip("\r\n")

    def spans(self, *, bare: bool) -> tuple[Array, Array]:
        """Each row's bytes. `bare` leaves out the query and the comment, as LightGBM needs."""
        start, label, query, _, after_query, after_features, end = self.facts.T[: letor.LINE]
        if not bare:
            return start, end
        return np.c_[label, after_query, end - 1], np.c_[query, after_features, end]


class LetorReader(LineReader):
    """The reader of LETOR and SVMlight. It gives no features, so only `bag` asks `is_letor`."""

    def describe(self, file: FileRef, wanted: Wanted) -> Layout:
        head, dialect, rows = _sample(TextSource(file, self.options.encoding))
        if b"\0" in head[:64]:
            raise BadInput(f"{file.uri} is not UTF-8 text. Set `encoding`, such as to utf-16.")
        query = [QUERY] if any(map(_WITH_QUERY.match, rows)) or not rows else []
        columns = (LABEL, *query, LOWEST_INDEX, HIGHEST_INDEX)
        return Layout(format=FORMAT, columns=columns, dialect=dialect.model_dump(), shapes={})

    def read(self, shard: Shard, columns: Mapping[str, int]) -> Iterator[Callable[[], RawRows]]:
        for block, chunk in self.chunks(shard):
            yield partial(_as_table, shard.layout, shard.layout.stored_names(columns), block, chunk)


def is_letor(file: FileRef, encoding: str) -> bool:
    """Whether a file's first lines are LETOR or SVMlight."""
    head, _, rows = _sample(TextSource(file, encoding))
    # A table of counts and clock times looks like SVMlight.
    is_sparse = 2 * sum(bool(_PAIRS.fullmatch(row)) for row in rows) > len(rows)
    is_sparse &= not _TABLE_NAME.search(file.uri)
    # Parquet and Arrow may hold such lines as values.
    return b"\0" not in head[:1024] and (is_sparse or any(map(_WITH_QUERY.match, rows)))


def split_block(layout: Layout, block: Block, read: Callable[[], Chunk]) -> Lines:
    """Read a block, and find the parts of each of its rows."""
    newline = layout.dialect["newline"]
    data, size = terminated(read(), newline)
    facts = np.empty((block.rows, letor.FACTS), np.int64)
    return Lines(data, facts[: letor.split_lines(data, size, ord(newline), facts)])


def with_indices(row: bytes, lowest: int, highest: int) -> bytes:
    """The same row, with a zero spelt out at either index if the row has no value there."""
    pairs = list(re.finditer(rb"\s(\d+):", words := row.partition(b"#")[0].rstrip()))
    present = {int(pair[1]) for pair in pairs}
    first = pairs[0].start() if pairs else len(words)
    before = b"" if lowest in present or lowest == highest else b" %d:0" % lowest
    after = b"" if highest in present else b" %d:0" % highest
    return words[:first] + before + words[first:] + after + row[len(words) :]


def _sample(source: TextSource) -> tuple[bytes, Dialect, list[bytes]]:
    head = source.head(_SAMPLE_BYTES)
    dialect = dialect_of_words(head)
    lines = head[dialect.start :].splitlines()
    return head, dialect, [row for line in lines if (row := line.partition(b"#")[0]).strip()][:200]


def _as_table(
    layout: Layout, stored: Mapping[str, str], block: Block, read: Callable[[], Chunk]
) -> RawRows:
    lines = split_block(layout, block, read)
    facts = lines.facts
    has_query = facts[:, letor.QUERY_END] > facts[:, letor.QUERY_START]
    is_odd = has_query != (QUERY in layout.columns)
    faults = dict.fromkeys(
        np.flatnonzero(is_odd).tolist(), "some lines have a qid and some do not. Give all one"
    )
    for row in np.flatnonzero(facts[:, letor.FAULT] >= 0).tolist():
        word = lines.between(row, letor.FAULT)[:MAX_QUOTED_CHARACTERS].split(" ")[0]
        faults[row] = (
            f"{word!r} does not fit `label qid:N index:value ...`. "
            "Mend the line, or start it with # to leave it out"
        )
    # Ids stay text, so that those too long for a float or an int64 stay apart.
    makers: dict[str, Callable[[], pa.Array]] = {
        LABEL: lambda: lines.text(letor.LABEL, letor.QUERY_START),
        QUERY: lambda: lines.text(letor.ID_START, letor.QUERY_END),
        LOWEST_INDEX: lambda: buffers.column_of(facts[:, letor.LOWEST]),
        HIGHEST_INDEX: lambda: buffers.column_of(facts[:, letor.HIGHEST]),
    }
    return RawRows(
        block._replace(rows=len(facts)),
        {name: makers[column]() for name, column in stored.items()},
        lines=facts[:, letor.LINE] + block.first_line,
        faults=faults,
        source_text=lambda row: lines.between(row, letor.START),
        is_trimmed=True,
    )
