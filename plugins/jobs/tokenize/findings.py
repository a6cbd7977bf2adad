"""What encoding did to a column's values, for the report."""

from collections import Counter
from typing import Self

from pydantic import Field

from shardmill.core.base import Model


class ColumnFindings(Model):
    """How many values had each finding, where it first occurred, and the worst round trip."""

    counts: dict[str, int] = Field(default_factory=dict)
    first: dict[str, str] = Field(default_factory=dict)
    worst_error: float = 0
    worst_at: str | None = None

    def merge(self, later: Self) -> Self:
        """Add the findings of later rows."""
        worse = later if later.worst_error > self.worst_error else self
        counts = dict(sorted((Counter(self.counts) + Counter(later.counts)).items()))
        first = dict(sorted((later.first | self.first).items()))
        return worse.model_copy(update={"counts": counts, "first": first})
