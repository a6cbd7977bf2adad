"""libffm text: `label field:index:value ...`.

As a table it has `label`, and two lists for each field N: `field_N` has a row's indices, and
`field_N_value` their values.
"""

import codecs
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
import pyarrow as pa

from shardmill.core.names import positions
from shardmill.core.table import MAX_QUOTED_CHARACTERS, Block, Layout, Shard, TableInput
from shardmill.kernels import buffers
from shardmill.plugins.formats.dialect import dialect_of_words
from shardmill.plugins.formats.lines import LineReader
from shardmill.plugins.formats.streams import Chunk, TextSource
from shardmill.storage.store import FileRef
from shardmill.tables.format import RawRows, Wanted, require_all_rows

FORMAT = "libffm"
LABEL, VALUE_SUFFIX = "label", "_value"
SAMPLE_BYTES = 1 << 16
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_ITEM = rf"\d{{1,9}}:\d+:{_NUMBER}"
_ROW = rf"\s*{_NUMBER}(?:\s+{_ITEM})*\s*"
_COLUMN = re.compile(rf"field_(0|[1-9]\d{{0,8}})({VALUE_SUFFIX})?")
_CLOCK_TIMES = re.compile(rb"\s*\S+(\s+\d\d?:[0-5]\d:[0-5]\d(\.\d+)?)*\s*")


class LibffmReader(LineReader):
    """The reader of libffm, the format of field-aware factorization machines."""

    priority = -2

    @classmethod
    def detects(cls, file: FileRef, head: bytes, options: TableInput) -> bool:
        if options.delimiter or options.columns or options.header is not None:
            return False
        text = TextSource(file, options.encoding).head(SAMPLE_BYTES).removeprefix(codecs.BOM_UTF8)
        lines = [line for line in text.splitlines()[:200] if line.strip()]
        rows = [line for line in lines if re.fullmatch(_ROW.encode(), line)]
        # A table of counts and clock times looks the same.
        return 2 * len(rows) > len(lines) and not all(map(_CLOCK_TIMES.fullmatch, rows))

    def describe(self, file: FileRef, wanted: Wanted) -> Layout:
        source = TextSource(file, self.options.encoding)
        head = source.head(SAMPLE_BYTES)
        names = [*wanted.required, *wanted.optional]
        fields: set[int] = set()
        # A rare field may first appear on the last line.
        for text in source.whole_lines():
            fields |= set(map(int, set(re.findall(rb"[ \t](\d{1,9}):", text))))
            if names and all(positions(names, _columns_of(fields)).values()):
                break
        columns = _columns_of(fields)
        absent = [name for name in names if _COLUMN.fullmatch(name) and name not in columns]
        dialect = dialect_of_words(head).model_copy(update={"width": len(columns)})
        return Layout(
            columns=(*columns, *absent),
            dialect=dialect.model_dump(),
            notes=tuple(
                f"No row of {file.uri} has {name}."
                for name in absent
                if not name.endswith(VALUE_SUFFIX)
            ),
            shapes=dict.fromkeys([*columns[1:], *absent], "list"),
        )

    def read(self, shard: Shard, columns: Mapping[str, int]) -> Iterator[Callable[[], RawRows]]:
        for block, chunk in self.chunks(shard):
            yield partial(_parse, shard, shard.layout.stored_names(columns), block, chunk)


def _columns_of(fields: set[int]) -> list[str]:
    return [LABEL, *(f"field_{n}{suffix}" for n in sorted(fields) for suffix in ("", VALUE_SUFFIX))]


def _parse(
    shard: Shard, stored: Mapping[str, str], block: Block, read: Callable[[], Chunk]
) -> RawRows:
    import pyarrow.compute as pc

    data, size = read()
    text = data[:size].tobytes().decode(errors="backslashreplace")
    lines = pa.array(text.split(shard.layout.dialect["newline"]), pa.string())
    lines = pc.ascii_trim(lines, " \t\r\n")
    places = np.flatnonzero(buffers.values_of(pc.binary_length(lines)))
    lines = lines.take(places)
    require_all_rows(shard.file.uri, block, len(lines))

    is_good = pc.match_substring_regex(lines, f"^{_ROW}$")
    bad_rows = np.flatnonzero(~np.asarray(is_good)).tolist()
    # A form feed at either end counts as a space, and would give an empty word.
    good_lines = pc.ascii_trim_whitespace(pc.if_else(is_good, lines, "0"))
    offsets, words = buffers.items_of(pc.ascii_split_whitespace(good_lines))
    items = np.delete(np.arange(len(words)), offsets[:-1])
    rows = np.arange(len(lines)).repeat(np.diff(offsets) - 1)
    parts = pc.split_pattern(words.take(items), ":")
    fields = pc.list_element(parts, 0).cast(pa.int64()).to_numpy()

    def column(name: str) -> pa.Array:
        if not (match := _COLUMN.fullmatch(name)):
            return words.take(offsets[:-1])
        chosen = np.flatnonzero(fields == int(match[1]))
        starts = np.searchsorted(rows[chosen], np.arange(len(lines) + 1))
        return buffers.list_column(
            starts, pc.list_element(parts.take(chosen), 2 if match[2] else 1)
        )

    return RawRows(
        block,
        {name: column(each) for name, each in stored.items()},
        lines=places + block.first_line,
        faults={row: _fault_in(lines[row].as_py()) for row in bad_rows},
        source_text=lambda row: str(lines[row].as_py()),
        is_trimmed=True,
    )


def _fault_in(line: str) -> str:
    label, *items = line.split() or [line]
    strays = [item for item in items if not re.fullmatch(_ITEM, item, re.ASCII)]
    word = strays[0] if strays and re.fullmatch(_NUMBER, label) else label
    return f"{word[:MAX_QUOTED_CHARACTERS]!r} does not fit `label field:index:value ...`. Mend it"
