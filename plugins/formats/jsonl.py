"""JSON Lines: one object per line."""

import codecs
import json
import re
from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.core.names import positions
from shardmill.core.table import Block, Layout, Shape, Shard, TableInput, require_width
from shardmill.errors import BadInput, FastPathMiss
from shardmill.kernels.json_values import LINE_FEED, find_lines
from shardmill.plugins.formats.dialect import Dialect, newline_of
from shardmill.plugins.formats.json_columns import columns_of
from shardmill.plugins.formats.json_paths import ABSENT_VALUE, column_names, value_at
from shardmill.plugins.formats.lines import LineReader, terminated
from shardmill.plugins.formats.streams import Chunk, TextSource
from shardmill.storage.store import FileRef
from shardmill.tables.format import RawRows, Wanted, require_all_rows

SAMPLE_BYTES = 1 << 20
SAMPLE_LINES = 2000
# A pattern with more keys than this is slower than one that matches any key.
MAX_SOUGHT_KEYS = 200
NOT_FLAT = "is not text, a number or a flat list of them"
_START = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*["}]')
# Numbers keep their spelling, so that a 20-digit id is not rounded on its way to a token.
_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda word: None if word == "NaN" else word
)
# The most that a key is known to hold, and how a value begins that would show more.
ABSENT, NULL, SCALAR, LIST = range(4)
_SHOWS_MORE = {ABSENT: "", NULL: r"[^n\s]", SCALAR: r"\["}
_HELD = {type(None): NULL, list: LIST}
_SHAPES: dict[int, Shape] = {ABSENT: "unknown", NULL: "unknown", LIST: "list"}


class JsonLinesReader(LineReader):
    """The reader of JSON Lines. A key that holds a list in any row holds one in every row."""

    priority = -1

    @classmethod
    def detects(cls, file: FileRef, head: bytes, options: TableInput) -> bool:
        return bool(_START.match(TextSource(file, options.encoding).head(len(head) + 4096)))

    def describe(self, file: FileRef, wanted: Wanted) -> Layout:
        source = TextSource(file, self.options.encoding)
        head = source.head(SAMPLE_BYTES)
        text = head.removeprefix(codecs.BOM_UTF8)
        lines = [line for line in text.split(b"\n") if line.strip()]
        records = [each for each in map(_record, lines[:SAMPLE_LINES]) if isinstance(each, dict)]
        is_one_long_row = len(lines) == 1 and len(head) == SAMPLE_BYTES and text.startswith(b"{")
        if lines and not records and newline_of(head) == "\r":
            raise BadInput(
                f"{file.uri} ends its lines with CR alone, which JSON Lines does not allow. "
                "Save it with LF or CRLF."
            )
        if lines and not records and not is_one_long_row:
            raise BadInput(
                f"{file.uri} is not JSON Lines: {_record(lines[0])}. Write one object on each "
                "line, as `jq -c '.[]'` does for an array."
            )
        columns = column_names(records)
        require_width(file.uri, len(columns))
        found = positions([*wanted.required, *wanted.optional], columns)
        keys = [columns[at[0]] if at else name for name, at in found.items()] or columns
        holds = dict.fromkeys(keys, ABSENT)
        for record in records:
            _learn(record, holds)
        if is_partial := len(head) == SAMPLE_BYTES or len(lines) > len(records):
            for piece in source.whole_lines() if found else [text]:
                _search(piece, holds)
        columns += [key for key in keys if key not in columns and holds[key] != ABSENT]
        # Some writers leave out null keys, so a long file may lack one that is not misspelt.
        absent = [name for name in wanted.required if holds.get(name) == ABSENT]
        others = [name for name in columns if name not in holds]
        is_misspelt = any(get_close_matches(name, others) for name in absent)
        if is_misspelt or not is_partial or 2 * len(absent) >= len(wanted.required):
            absent = []
        columns += absent
        dialect = Dialect(delimiter=" ", start=len(head) - len(text), width=len(columns))
        return Layout(
            columns=tuple(columns),
            dialect=dialect.model_dump(),
            notes=tuple(f"No row of {file.uri} has the key {name!r}." for name in absent),
            shapes={key: _SHAPES[holds[key]] for key in columns if holds.get(key) in _SHAPES},
        )

    def read(self, shard: Shard, columns: Mapping[str, int]) -> Iterator[Callable[[], RawRows]]:
        for block, chunk in self.chunks(shard):
            yield partial(_parse, shard, shard.layout.stored_names(columns), block, chunk)


def _record(line: bytes) -> dict[str, Any] | str:
    """The object on a line, or why there is none."""
    try:
        record = _DECODER.decode(line.decode())
    except (ValueError, RecursionError) as error:
        return f"the line is not valid JSON ({error})"
    return record if isinstance(record, dict) else "the line is not a JSON object"


def _learn(record: dict[str, Any] | str, holds: dict[str, int]) -> bool:
    """Raise what each key is known to hold by one record. False if it shows nothing new."""
    if isinstance(record, str):
        return False
    values = {key: record[key] for key in record if key in holds}
    if any(isinstance(value, dict | list) for value in record.values()):
        values |= {key: value_at(record, key) for key in holds if "." in key}
    held = {key: _HELD.get(type(v), SCALAR) for key, v in values.items() if v is not ABSENT_VALUE}
    news = {key: kind for key, kind in held.items() if kind > holds[key]}
    holds.update(news)
    return bool(news)


def _pattern_of(key: str) -> str:
    """The end of a key, after the last character that may be written as an escape."""
    if "." in key:  # any of the keys on the way may hold the list
        return f"(?:{'|'.join(map(_plain_end, key.split('.')))})"
    return f'"{key}' if _plain_end(key) == key else _plain_end(key)


def _plain_end(key: str) -> str:
    return re.split(r"[^A-Za-z0-9_ -]", key)[-1]


def _search(text: bytes, holds: dict[str, int]) -> None:
    """Learn what each key holds in a text. Only lines that may show something new are parsed."""
    import pyarrow.compute as pc

    if b"[" not in text and min(holds.values(), default=LIST) >= SCALAR:
        return
    lines = pc.split_pattern(pa.array([text], pa.large_binary()), b"\n").flatten()
    spelt = {key: _pattern_of(key) if len(holds) <= MAX_SOUGHT_KEYS else "" for key in holds}
    while signs := {rf'{spelt[k]}"\s*:\s*{_SHOWS_MORE[v]}' for k, v in holds.items() if v < LIST}:
        lines = lines.filter(pc.match_substring_regex(lines, "|".join(signs)))
        if not any(_learn(_record(line.as_py()), holds) for line in lines):
            return


def _parse(
    shard: Shard, keys: Mapping[str, str], block: Block, read: Callable[[], Chunk]
) -> RawRows:
    data, size = terminated(read(), "\n")
    spans, lines = np.empty((block.rows, 2), np.int32), np.empty(block.rows, np.int64)
    require_all_rows(shard.file.uri, block, find_lines(data, size, spans, lines))

    def line_of(row: int) -> bytes:
        start, end = spans[row]
        while start and data[start - 1] != LINE_FEED:  # the span leaves out its indent
            start -= 1
        return data[start:end].tobytes()

    shapes, faults = shard.layout.shapes or {}, {}
    lists = {key for key in keys.values() if shapes.get(key) == "list"}
    try:
        if data[:size].max() >= 0x80:
            codecs.decode(data[:size].data)
        found = columns_of(data, spans, set(keys.values()), lists)
    except (FastPathMiss, UnicodeDecodeError):
        parsed = [_record(line_of(row)) for row in range(block.rows)]
        faults = {row: record for row, record in enumerate(parsed) if isinstance(record, str)}
        records = [record if isinstance(record, dict) else {} for record in parsed]
        found = {k: _column(k, _values(k, records), k in lists, faults) for k in keys.values()}
    return RawRows(
        block,
        {name: found[key] for name, key in keys.items()},
        lines=lines + block.first_line,
        faults=faults,
        source_text=lambda row: line_of(row).decode(errors="backslashreplace").rstrip("\r"),
    )


def _values(key: str, records: list[dict[str, Any]]) -> list[Any]:
    if "." not in key:
        return [record.get(key) for record in records]
    found = (value_at(record, key) for record in records)
    return [None if value is ABSENT_VALUE else value for value in found]


def _column(key: str, values: list[Any], is_list: bool, faults: dict[int, str]) -> pa.Array:
    kind = pa.list_(pa.string()) if is_list else pa.string()
    if is_list:
        values = [value if isinstance(value, list | None) else [value] for value in values]
    try:
        return pa.array(values, kind)
    except (pa.ArrowException, UnicodeError):  # true, false, an object, or half a surrogate pair
        for row, value in enumerate(values):
            try:
                has_items = is_list and value is not None
                values[row] = list(map(_text, value)) if has_items else _text(value)
            except ValueError:
                values[row] = None
                faults.setdefault(row, f"{key} {NOT_FLAT}")
        return pa.array(values, kind)


def _text(value: Any) -> bytes | None:
    if isinstance(value, dict | list):
        raise ValueError(value)
    if isinstance(value, bool):
        return b"true" if value else b"false"
    return None if value is None else str(value).encode()
