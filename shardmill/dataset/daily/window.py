"""A rolling window: which of a dataset's days it keeps."""

from typing import Any, NamedTuple

from shardmill.dataset.daily.journal import Day, Journal, Publication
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
        """The days that are kept, and lie outside the window."""
        days = [day for day in journal.kept if day.input.rows]
        if self.hours is None:
            return days[: -(self.inputs or 0)]
        outside: list[Day] = []
        hour = last_hour = journal.last_hour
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

        def expire(publication: Publication) -> dict[str, Any]:
            staying = [
                day for day in publication.kept if day.stem not in leaving and day.input.rows
            ]
            if staying and publication.shared_files:
                return {}
            gone = {"status": "expired", "files": ()}
            days = tuple(
                day.model_copy(update=gone)
                if day.status == "kept" and (day.stem in leaving or not staying)
                else day
                for day in publication.days
            )
            return {"days": days} if staying else {"days": days, "shared_files": ()}

        return journal.changing(expire)
