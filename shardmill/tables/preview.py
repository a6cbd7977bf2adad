"""A few rows as plain JSON values, short enough to show."""

import math
from typing import Any

from shardmill.tables.format import Features

PREVIEW_ROWS = 3
MAX_ITEMS = 64
MAX_CHARACTERS = 200


def preview(features: Features, rows: int = PREVIEW_ROWS) -> list[dict[str, Any]]:
    """The first rows, each as its values by feature."""
    by_name = {}
    for name, columns in features.items():
        parts = zip(*(column.slice(0, rows).to_pylist() for column in columns), strict=True)
        by_name[name] = [_shown(_flat(row) if len(row) > 1 else row[0]) for row in parts]
    return [dict(zip(by_name, row, strict=True)) for row in zip(*by_name.values(), strict=True)]


def _flat(values: tuple[Any, ...]) -> list[Any]:
    return [item for value in values for item in (value if isinstance(value, list) else [value])]


def _shown(value: Any) -> Any:
    if isinstance(value, list):
        shown = list(map(_shown, value[:MAX_ITEMS]))
        return [*shown, "..."] if len(value) > MAX_ITEMS else shown
    if isinstance(value, bytes):
        return f"<{len(value):,} bytes>"
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else str(value)
    if isinstance(value, str) and len(value) > MAX_CHARACTERS:
        return value[:MAX_CHARACTERS] + "..."
    return value
