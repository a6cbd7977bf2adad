"""The sections of a report. All their text may come from users' data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from shardmill.errors import readable
from shardmill.report.audit import AuditFinding, FeatureAudit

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


class SplitSummary(NamedTuple):
    """A split's rows, and its mean label as text."""

    name: str
    rows: int
    label: str


@dataclass(frozen=True)
class Overview:
    """What the page of a recipe's dataset opens with."""

    name: str
    splits: Sequence[SplitSummary]
    # The heading of the splits' mean labels, if there is a label.
    label: str | None
    findings: Sequence[AuditFinding]
    # Which rows were audited, as a sentence. Empty if none were.
    audited: str
    # Python that loads it, in which `{location}` stands for its folder.
    code: str


class FeatureRow(NamedTuple):
    """One feature. `figures` are by the names in `Features.terms`."""

    name: str
    # What it is made from, and how.
    about: str
    figures: dict[str, float | None]
    audit: FeatureAudit | None
    findings: Sequence[AuditFinding]


@dataclass(frozen=True)
class Features:
    """The table of features, and a few of their rows before and after encoding."""

    rows: Sequence[FeatureRow]
    # The name of each figure, with what it means.
    terms: dict[str, str]
    # What the charts show.
    about_values: str
    is_rate: bool
    mean_label: float | None
    examples: dict[str, list[tuple[str, str]]]


class TrendPoint(NamedTuple):
    """One day's figure, what it was compared with, and the limits on either side."""

    name: str
    value: float | None
    baseline: float | None = None
    low: float | None = None
    high: float | None = None
    mark: Literal["held", "accepted", "skipped"] | None = None


@dataclass(frozen=True)
class Trend:
    """One figure from day to day."""

    title: str
    about: str
    points: Sequence[TrendPoint]


Section = Table | Bars | Pictures | Notes | Overview | Features | Trend
