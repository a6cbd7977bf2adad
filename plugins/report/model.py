"""The sections of a report. All their text may come from users' data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

MAX_TABLE_ROWS = 1000


@dataclass(frozen=True)
class Table:
    title: str
    rows: Sequence[dict[str, Any]]

    @property
    def shown_rows(self) -> list[dict[str, Any]]:
        return list(self.rows[:MAX_TABLE_ROWS])

    @property
    def heading(self) -> str:
        is_cut = len(self.rows) > MAX_TABLE_ROWS
        return self.title + f" (the first {MAX_TABLE_ROWS:,} of {len(self.rows):,})" * is_cut


@dataclass(frozen=True)
class Bars:
    title: str
    labels: Sequence[object]
    values: Sequence[float]


@dataclass(frozen=True)
class Pictures:
    """Each a caption and a PNG or JPEG file's bytes."""

    title: str
    pictures: Sequence[tuple[str, bytes]]


@dataclass(frozen=True)
class Notes:
    title: str
    lines: Sequence[str]


Section = Table | Bars | Pictures | Notes
