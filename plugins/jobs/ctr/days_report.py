"""A dataset's days over time, for the report, the run's page and `--json`."""

from collections import Counter
from typing import Any

from shardmill.dataset.daily.journal import Journal
from shardmill.engine.events.attribution import DELAY_BINS, Credits
from shardmill.recipe.durations import SECOND, nanoseconds_in
from shardmill.recipe.model import Recipe
from shardmill.report.model import Bars, Notes, Section, Table
from shardmill.storage import store
from shardmill.tables.mergeable import merged
from shardmill.tables.rejects import BAD_ROWS

_SHARES = {"label_rate": "label rate %", "unseen": "unseen %", "drift": "drift %"}


def days_of(journal: Journal) -> list[dict[str, Any]]:
    """Each day's figures, oldest first."""
    later = Counter[str]()
    for part in (part for each in journal.publications for part in each.matured):
        later[part.stem] += part.rows
    return [
        {
            "input": day.input.uri,
            "publication": publication.number,
            "status": day.status,
            "rows": day.rows + later[day.stem],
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
    kept = (day for day in journal.counted if day.status == "kept")
    findings = [each.about(day.input.uri) for day in kept for each in day.findings]
    accepted = [Notes("Accepted days", findings)] if findings else []
    return [*accepted, Table("Days", rows[::-1])]


def labels_of(recipe: Recipe, journal: Journal) -> list[dict[str, Any]]:
    """For each label from a second log: the share of its events that matched no row, and delays."""
    found = []
    for label in recipe.labels_from_logs:
        days = (day for day in journal.counted if day.status == "kept")
        own = merged(
            [
                Credits(),
                *(d.credits[label.output_name] for d in days if label.output_name in d.credits),
            ]
        )
        events, step = (
            own.unmatched + sum(own.delays),
            nanoseconds_in(label.within) / SECOND / DELAY_BINS,
        )
        found.append(
            {
                "label": label.output_name,
                "log": label.log,
                "events": events,
                "unmatched": own.unmatched / events if events else None,
                "delay_step_seconds": step,
                "delays": list(own.delays),
            }
        )
    return found


def sections_of_logs(recipe: Recipe, journal: Journal) -> list[Section]:
    """What became of the second logs' events, and a table of their inputs."""
    if not recipe.logs:
        return []
    labels = labels_of(recipe, journal)
    rows = [
        {
            **{key: each[key] for key in ("label", "log", "events")},
            "matched no row %": _percent(each["unmatched"]),
        }
        for each in labels
    ]
    plots = []
    for each in labels:
        unit, seconds = ("hours", 3600) if each["delay_step_seconds"] >= 360 else ("seconds", 1)
        edges = [round(at * each["delay_step_seconds"] / seconds, 2) for at in range(DELAY_BINS)]
        title = f"{each['label']}: events by their delay in {unit}"
        plots.append(Bars(title, edges, each["delays"], is_histogram=True))
    inputs = [
        {
            "log": day.log,
            "input": store.name(day.input.uri),
            "events": day.rows,
            "bad rows": day.dropped.get(BAD_ROWS, 0),
            "filtered or forgotten": sum(day.dropped.values()) - day.dropped.get(BAD_ROWS, 0),
        }
        for day in journal.counted
        if day.log
    ]
    return [Table("Labels from second logs", rows), *plots, Table("Second logs", inputs[::-1])]


def _percent(share: float | None) -> float | None:
    return None if share is None else round(100 * share, 3)
