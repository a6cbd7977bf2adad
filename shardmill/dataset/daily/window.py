"""A rolling window: which of a dataset's days it keeps."""

from typing import Any, NamedTuple

from shardmill.dataset.daily.journal import Day, Journal, Part, Publication
from shardmill.dataset.daily.spans import between
from shardmill.engine.clock import LATEST
from shardmill.recipe.hours import hours_in, period_of


class RollingWindow(NamedTuple):
    """The last so many inputs, or else those with rows in the last so many hours."""

    inputs: int | None = None
    hours: int | None = None

    @classmethod
    def parse(cls, keep: str) -> "RollingWindow":
        """Read `30` or `30d`."""
        return cls(inputs=int(keep)) if keep.isdecimal() else cls(hours=hours_in(keep))

    def leaving(self, journal: Journal) -> list[Day]:
        """The days that are kept, and lie outside the window. Rows that wait do not count."""
        last = journal.last_parts
        days = [day for day in journal.kept if day.input.rows]
        days = [
            day
            for day in days
            if not between(day.spans or (), last[day.stem].until or LATEST, None)
        ]
        if self.hours is None:
            return days[: -(self.inputs or 0)]
        outside: list[Day] = []
        hour = last_hour = journal.last_published_hour
        for day in reversed(days):
            # A day whose times are not on record is taken to be as old as the one after it.
            hour = hour if day.last_hour is None else day.last_hour
            if hour is not None and last_hour is not None and self.is_beyond(hour, last_hour):
                outside.insert(0, day)
        return outside

    def is_beyond(self, hour: int, last_hour: int) -> bool:
        """Whether an hour is too old for a window of time that ends with `last_hour`."""
        if self.hours is None:
            return False
        period = period_of(self.hours)
        return last_hour // period - hour // period >= self.hours // period

    def applied_to(self, journal: Journal) -> Journal:
        """The journal with the days outside expired. Days that share files go together."""
        leaving = {day.stem for day in self.leaving(journal)}
        leaving |= {day.stem for day in journal.days if day.status == "expired"}
        gone = leaving | {day.stem for day in journal.kept if not day.input.rows}

        def expire(publication: Publication) -> dict[str, Any]:
            staying = [part for part in publication.parts if part.stem not in gone]
            if publication.shared_files and any(p.rows or p.until is None for p in staying):
                return {}

            def after(part: Part) -> Part:
                goes = part.status == "kept" and (part.stem in leaving or not staying)
                return part.model_copy(update={"status": "expired", "files": ()}) if goes else part

            parts = {
                name: tuple(map(after, getattr(publication, name))) for name in ("days", "matured")
            }
            return parts | {"shared_files": (), "erased_rows": 0}

        journal = journal.changing(expire)
        # A second log has no shards, but its rejects go with the rows of their time.
        first = min((day.first_hour or 0 for day in journal.kept if day.input.rows), default=0)
        old = (day for day in journal.counted if day.log and (day.last_hour or first) < first)
        return journal.updating_days({day.stem: {"status": "expired", "files": ()} for day in old})
