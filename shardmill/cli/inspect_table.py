"""`shardmill inspect` for an input table: its format, its columns and its first rows, as read."""

from typing import Any

from shardmill.core.inputs import find_inputs
from shardmill.core.table import TableInput
from shardmill.errors import BadInput, readable
from shardmill.storage import store
from shardmill.tables import scanning
from shardmill.tables.format import Wanted
from shardmill.tables.preview import preview


def describe(uri: str, rows: int) -> dict[str, Any]:
    options = TableInput()
    if not (files := find_inputs([uri]).files):
        raise BadInput(f"{uri} holds no table. For a shard, inspect its folder.")
    layout = scanning.describe(files[0], options, Wanted())
    if any(readable(name) != name for name in layout.columns):
        raise BadInput(
            f"{uri} is neither UTF-8 text nor in a format that shardmill reads. "
            "For a shard, inspect its folder."
        )
    first_rows = []
    if rows and (shard := scanning.first_shard(files[0], layout, options, rows)):
        places = {name: at for at, name in enumerate(layout.columns)}
        raw = next(iter(scanning.reader_of(layout.format, options).read(shard, places)))()
        values = preview({name: [column] for name, column in raw.columns.items()}, rows)
        first_rows = [
            {"bad row": raw.faults[at]} if at in raw.faults else _as_json(row)
            for at, row in enumerate(values)
        ]
    return {
        "file": uri,
        "bytes": store.stat(uri).size,
        "format": layout.format,
        "columns": list(layout.columns),
        "first_rows": first_rows,
        "notes": [*layout.notes, *layout.guesses] or None,
    }


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _as_json(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_json, value))
    return value if isinstance(value, int | float | None) else str(value)
