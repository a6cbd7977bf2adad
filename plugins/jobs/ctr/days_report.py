"""A dataset's days over time, for the report, the run's page and `--json`."""

from typing import Any

from shardmill.dataset.daily.journal import Journal
from shardmill.report.model import Bars, Notes, Section, Table
from shardmill.storage import store

PLOTTED_DAYS = 90
_SHARES = {"label_rate": "label rate %", "unseen": "unseen %", "drift": "drift %"}


def days_of(journal: Journal) -> list[dict[str, Any]]:
    """Each day's figures, oldest first."""
    return [
        {
            "input": day.input.uri,
            "publication": publication.number,
            "status": day.status,
            "rows": day.rows,
            **day.figures.model_dump(),
            "vocabulary": publication.tokens,
            "findings": [finding.about(day.input.uri) for finding in day.findings],
        }
        for publication in journal.publications
        for day in publication.days
    ]


def sections_of_days(journal: Journal) -> list[Section]:
    """The findings of accepted days, a table of all days, and a plot of each figure."""
    rows = [
        {
            "day": store.name(day["input"]),
            **{name: day[name] for name in ("publication", "status", "rows")},
            **{title: _percent(day[name]) for name, title in _SHARES.items()},
            "vocabulary": day["vocabulary"],
            "most unseen": day["unseen_in"],
            "most drift": day["drift_in"],
        }
        for day in days_of(journal)
    ]
    plotted = [row for row in rows if row["status"] != "skipped"][-PLOTTED_DAYS:]
    names = [row["day"] for row in plotted]
    plots = [
        Bars(f"Days: {title}", names, [row[title] or 0 for row in plotted], is_histogram=True)
        for title in ("rows", *_SHARES.values(), "vocabulary")
        if len(plotted) > 1 and any(row[title] is not None for row in plotted)
    ]
    findings = [each.about(day.input.uri) for day in journal.kept for each in day.findings]
    accepted = [Notes("Accepted days", findings)] if findings else []
    return [*accepted, Table("Days", rows[::-1]), *plots]


def _percent(share: float | None) -> float | None:
    return None if share is None else round(100 * share, 3)
