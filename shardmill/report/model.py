"""The sections of a report. All their text may come from users' data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shardmill.errors import readable

MAX_TABLE_ROWS = 1000


@dataclass(frozen=True)
class Table:
    """A table. `total` is how many rows there are, if `rows` holds only the first."""

    title: str
    rows: Sequence[dict[str, Any]]
    total: int = 0

    @property
    def shown_rows(self) -> list[dict[str, Any]]:
        return [
            {
                readable(name): readable(cell) if isinstance(cell, str) else cell
                for name, cell in row.items()
            }
            for row in self.rows[:MAX_TABLE_ROWS]
        ]

    @property
    def heading(self) -> str:
        shown, total = min(len(self.rows), MAX_TABLE_ROWS), max(len(self.rows), self.total)
        return f"{self.title} (the first {shown:,} of {total:,})" if shown < total else self.title


@dataclass(frozen=True)
class Bars:
    """A bar chart."""

    title: str
    labels: Sequence[object]
    values: Sequence[float]
    # Whether the labels are the lower edges of adjacent ranges, rather than names.
    is_histogram: bool = False


@dataclass(frozen=True)
class Pictures:
    """Pictures, each a caption and a PNG or JPEG file's bytes."""

    title: str
    pictures: Sequence[tuple[str, bytes]]


@dataclass(frozen=True)
class Notes:
    """Lines of plain text."""

    title: str
    lines: Sequence[str]


Section = Table | Bars | Pictures | Notes
