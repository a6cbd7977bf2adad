"""The input shards of any day that a run reads: a new one, or an earlier one's input or copy."""

from collections.abc import Collection, Mapping, Sequence

from shardmill.core.contents import ContentIndex
from shardmill.core.manifest import StoredFile, verify
from shardmill.core.table import Shard
from shardmill.dataset.daily.journal import Day
from shardmill.dataset.daily.reach import LogName
from shardmill.engine.day_shard import stem_of
from shardmill.errors import BadInput
from shardmill.stages.ctr.append import Arrivals, with_later_columns
from shardmill.stages.ctr.scrubbed import files_at, scrubbed_inputs
from shardmill.stages.ctr.setup import RunSetup, block_rows
from shardmill.stages.run import Run
from shardmill.stages.split import scan_tables
from shardmill.tables.row_copies import copied_shard
from shardmill.tables.sharding import cut_into_shards


class InputsGone(BadInput):
    """Some days that a run needs have neither their input nor a copy."""

    def __init__(self, uris: Sequence[str]) -> None:
        more = f", and so are {len(uris) - 1:,} more" if len(uris) > 1 else ""
        super().__init__(f"{uris[0]} is gone or has changed{more}")


class DayShards:
    """The shards of the days that are open, by stem. A run's new inputs are open at once."""

    def __init__(self, run: Run, setup: RunSetup, arrivals: Mapping[LogName, Arrivals]) -> None:
        self._run, self._setup, self._arrivals = run, setup, arrivals
        self._shards: dict[str, list[Shard]] = {}
        # By stem, the lines of an input that are no rows, by reason.
        self.dropped: dict[str, dict[str, int]] = {}
        # The days that are read from their copies.
        self.copied: set[str] = set()
        for tables in (each.tables for each in arrivals.values()):
            self._shards |= {stem: [] for stem in tables.stems}
            self.dropped |= tables.dropped_by_stem
            for shard in tables.shards:
                self._shards[stem_of(shard)].append(shard)

    def __getitem__(self, stem: str) -> list[Shard]:
        return self._shards[stem]

    def __contains__(self, stem: str) -> bool:
        return stem in self._shards

    def open(self, stems: Collection[str], *, copies_serve: bool = True) -> None:
        """Open some published days. Raises `InputsGone` if any of them cannot be read."""
        days = [
            day for day in self._setup.journal.counted if day.stem in stems and day.stem not in self
        ]
        files = (
            {file.name: file for file in self._setup.published.files}
            if days and self._setup.published
            else {}
        )
        for day in days:
            if not day.input.rows:
                self._shards[day.stem], self.dropped[day.stem] = [], dict(day.dropped)
            elif copies_serve and day.copies:
                self._open_copies(day, [files.get(name) for name in day.copies])
        sizes = self._sizes() if days else {}
        rest = [day for day in days if day.stem not in self]
        for log, size in dict.fromkeys((day.log, sizes[day.stem]) for day in rest):
            own = [day for day in rest if (day.log, sizes[day.stem]) == (log, size)]
            self._open_inputs(own, log, size)
        if gone := [day.input.uri for day in rest if day.stem not in self]:
            raise InputsGone(gone)

    def _sizes(self) -> dict[str, int]:
        """The rows per shard with which each day was cut."""
        return {
            day.stem: day.rows_per_shard or each.rows_per_shard or self._setup.rows_per_shard
            for each in self._setup.journal.publications
            for day in (*each.days, *each.log_days)
        }

    def _first_row(self, day: Day) -> int:
        return day.first_row or 0 if self._setup.numbers_rows else 0

    def _open_copies(self, day: Day, copies: Sequence[StoredFile | None]) -> None:
        root = self._run.workspace.root
        intact = [file for file in copies if file and not verify(file, root)]
        if len(intact) == len(copies):
            first = self._first_row(day)
            self._shards[day.stem] = [
                copied_shard(root, file, day.input.uri, first) for file in intact
            ]
            self.copied.add(day.stem)

    def _open_inputs(self, days: Sequence[Day], log: LogName, size: int) -> None:
        run, setup, offered = self._run, self._setup, self._arrivals[log].offered
        reading = setup.plan_of(log).recipe.input
        elsewhere = (day.input for day in days if day.stem not in offered)
        at_path = {file.shown: file for file in files_at(run, elsewhere, reading)}
        found = {day.stem: offered.get(day.stem) or at_path.get(day.input.uri) for day in days}
        files = {stem: with_later_columns(file, setup, log) for stem, file in found.items() if file}
        # A new feature may need smaller blocks, which must still divide a shard.
        rows = next(
            each for each in range(block_rows(setup.recipe, size), 0, -1) if not size % each
        )
        results = scan_tables(run, list(files.values()), reading, setup.wanted_of(log), rows)
        scanned = dict(zip(files, results, strict=True))
        scrubbed = {}
        if setup.earlier and not log:
            scrubbed = scrubbed_inputs(run, results, days, setup.journal, setup.earlier)
        for day in (each for each in days if each.stem in scanned):
            own = scanned[day.stem]
            if (
                ContentIndex([day.input]).find(own.input)
                or scrubbed.get(own.input.uri) == day.input
            ):
                source = own.source, own.layout, own.scan
                self._shards[day.stem] = cut_into_shards(
                    day.stem, *source, size, self._first_row(day)
                )
                self.dropped[day.stem] = own.scan.dropped
