"""A command's result as text for a terminal."""

import re
from typing import Any

from shardmill.errors import readable

MAX_LINE = 100


def printable(text: str) -> str:
    """Escape control characters, so that data cannot steer the terminal."""
    text = readable(text)
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda odd: f"\\u{ord(odd[0]):04x}", text)


def as_text(result: dict[str, Any]) -> str:
    lines = []
    for key, value in result.items():
        name = key.replace("_", " ")
        if value in (None, [], {}):
            continue
        if isinstance(value, list) and isinstance(value[0], dict):
            lines += [f"{name}:", *(f"  {line}" for line in _table(value))]
        elif isinstance(value, list) and isinstance(value[0], str):
            lines += [f"{name}:", *(f"  {_cell(item)}" for item in value)]
        else:
            lines.append(f"{name}: {_cell(value)}")
    return "\n".join(lines)


def _table(rows: list[dict[str, Any]]) -> list[str]:
    """Lay rows out in columns, or if those would be too wide, a line per value."""
    names = list({name: None for row in rows for name in row})
    cells = [names, *([_cell(row.get(name)) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    if sum(widths) + 2 * len(widths) <= MAX_LINE:
        return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in cells]
    return [
        f"{' ' if place else '-'} {name}: {_cell(value)}"
        for row in rows
        for place, (name, value) in enumerate(row.items())
    ]


def _cell(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_cell(item)}" for key, item in value.items())
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "" if value is None else str(value).replace("\n", "\\n").replace("\t", "\\t")
