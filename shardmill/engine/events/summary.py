"""What a report shows of the work across rows."""

from dataclasses import dataclass, field

from shardmill.engine.side_table import KEY_SEPARATOR
from shardmill.report.model import Bars, Section, Table

MOST_BARS = 51


@dataclass
class EventSummary:
    """Findings about one run's keys."""

    # The rows that each round of `core` dropped.
    core_rounds: list[int] = field(default_factory=list)
    # By the key's columns, the keys with the most rows.
    heaviest: dict[str, list[tuple[str, int]]] = field(default_factory=dict)
    # By history, how many rows have each length.
    lengths: dict[str, list[int]] = field(default_factory=dict)

    def sections(self) -> list[Section]:
        """The report's tables and charts, of which there may be none."""
        sections: list[Section] = []
        if self.core_rounds:
            rounds = [
                {"round": at, "rows dropped": rows} for at, rows in enumerate(self.core_rounds, 1)
            ]
            sections.append(Table("Dropped by core", rounds))
        if self.heaviest:
            keys = [
                {"by": by, "key": key.replace(KEY_SEPARATOR, ", "), "rows": rows}
                for by, pairs in self.heaviest.items()
                for key, rows in pairs
            ]
            sections.append(Table("Heaviest keys", keys))
        for name, counts in self.lengths.items():
            starts = range(0, len(counts), -(-len(counts) // MOST_BARS) or 1)
            rows = [sum(counts[start : start + starts.step]) for start in starts]
            sections.append(
                Bars(f"{name.removeprefix('history.')}: rows by length", list(starts), rows)
            )
        return sections
