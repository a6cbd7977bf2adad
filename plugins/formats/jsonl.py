"""JSON Lines: one object per line."""

import codecs
import json
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.core.errors import BadInput
from shardmill.core.names import positions
from shardmill.core.store import FileRef
from shardmill.core.table import Block, Layout, Shard
from shardmill.engine.format import RawRows, Wanted
from shardmill.plugins.formats.lines import Dialect, LineReader, require_all_rows
from shardmill.plugins.formats.streams import Chunk, TextSource

SAMPLE_BYTES = 1 << 20
# Numbers keep their spelling, so that a 20-digit id is not rounded on its way to a token.
_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda word: None if word == "NaN" else word
)


class JsonLinesReader(LineReader):
    def describe(self, file: FileRef, wanted: Wanted) -> Layout:
        head = TextSource(file, self.options.encoding).head(SAMPLE_BYTES)
        start = len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8)
        lines = [line for line in head[start:].split(b"\n") if line.strip()]
        records = [record for record in map(_record, lines[:2000]) if isinstance(record, dict)]
        if (
            lines
            and not records
            and (len(lines) > 1 or len(head) < SAMPLE_BYTES or head[start] != 123)
        ):
            raise BadInput(
                f"{file.uri} is not JSON Lines: {_record(lines[0])}. Write one object on each "
                "line, as `jq -c '.[]'` does for an array."
            )
        columns = list({key: None for record in records for key in record})
        if len(head) == SAMPLE_BYTES or len(lines) > len(records):
            # A key that is left out when it has no value may first appear further down.
            found = positions(wanted.required, columns)
            if 2 * sum(map(bool, found.values())) > len(found) or not records:
                columns += [name for name, at in found.items() if not at]
        dialect = Dialect(delimiter=" ", start=start, width=len(columns))
        return Layout(format="jsonl", columns=tuple(columns), dialect=dialect.model_dump())

    def read(self, shard: Shard, columns: Mapping[str, int]) -> Iterator[Callable[[], RawRows]]:
        keys = {name: shard.layout.columns[at] for name, at in columns.items()}
        for block, chunk in self.chunks(shard):
            yield partial(_parse, shard.file.uri, keys, block, chunk)


def _record(line: bytes) -> dict[str, Any] | str:
    """The object on a line, or why there is none."""
    try:
        record = _DECODER.decode(line.decode())
    except (ValueError, RecursionError) as error:
        return f"the line is not valid JSON ({error})"
    return record if isinstance(record, dict) else "the line is not a JSON object"


def _parse(uri: str, keys: Mapping[str, str], block: Block, read: Callable[[], Chunk]) -> RawRows:
    data, size = read()
    numbered = enumerate(data[:size].tobytes().split(b"\n"), block.first_line)
    lines = [(number, line) for number, line in numbered if line.strip(b" \t\r")]
    require_all_rows(uri, block, len(lines))
    parsed = [_record(line) for _, line in lines]
    faults = {row: record for row, record in enumerate(parsed) if isinstance(record, str)}
    records = [record if isinstance(record, dict) else {} for record in parsed]
    return RawRows(
        block,
        {
            name: _column(key, [record.get(key) for record in records], faults)
            for name, key in keys.items()
        },
        lines=np.array([number for number, _ in lines]),
        faults=faults,
        source_text=lambda row: lines[row][1].decode(errors="backslashreplace").rstrip("\r"),
    )


def _column(key: str, values: list[Any], faults: dict[int, str]) -> pa.Array:
    is_list = any(isinstance(value, list) for value in values)
    kind = pa.list_(pa.string()) if is_list else pa.string()
    if is_list:
        values = [value if isinstance(value, list | None) else [value] for value in values]
    try:
        return pa.array(values, kind)
    except (pa.ArrowException, UnicodeError):  # true, false, an object, or half a surrogate pair
        for row, value in enumerate(values):
            try:
                values[row] = list(map(_text, value or ())) if is_list else _text(value)
            except ValueError:
                values[row] = None
                faults.setdefault(row, f"{key} is not text, a number or a flat list of them")
        return pa.array(values, kind)


def _text(value: Any) -> bytes | None:
    if isinstance(value, dict | list):
        raise ValueError(value)
    if isinstance(value, bool):
        return b"true" if value else b"false"
    return None if value is None else str(value).encode()
