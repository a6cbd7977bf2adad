"""A dataset's days over time, for the report, the run's page and `--json`."""

from typing import Any

from shardmill.dataset.daily.journal import Journal
from shardmill.report.model import Notes, Section, Table
from shardmill.storage import store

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
    """The findings of accepted days, and a table of all days."""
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
    findings = [each.about(day.input.uri) for day in journal.kept for each in day.findings]
    accepted = [Notes("Accepted days", findings)] if findings else []
    return [*accepted, Table("Days", rows[::-1])]


def _percent(share: float | None) -> float | None:
    return None if share is None else round(100 * share, 3)
