"""A dataset's journal: its numbered publications, and the days that each one added.

A day is one input file. The journal lies in the manifest, and goes on naming the days that have
left the dataset, so that they are not taken for new ones.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from shardmill.core.base import Model, require_readable
from shardmill.core.identity import digest
from shardmill.core.manifest import MANIFEST, InputFile, Manifest, StoredFile
from shardmill.dataset.daily.spans import Spans
from shardmill.engine.events.attribution import Credits
from shardmill.engine.forgotten import FORGOTTEN
from shardmill.recipe.hours import HOUR
from shardmill.tables.sharding import distinct_stems

JOURNAL = "journal"
# Version 3 brought second logs, rows that wait for labels, and what corrections need of each day.
JOURNAL_VERSION = 3


class DayMetrics(Model):
    """A day's label rate, and its highest unseen share and drift with the columns that had them."""

    label_rate: float | None = None
    unseen: float | None = None
    unseen_in: str | None = None
    drift: float | None = None
    drift_in: str | None = None


class Finding(Model):
    """A figure of one day that is past its limit."""

    check: str
    column: str = ""
    value: Annotated[float, AfterValidator(lambda value: round(value, 6))]
    limit: Annotated[float, AfterValidator(lambda value: round(value, 6))]
    # What is wrong, as the rest of a sentence that begins with the input and the column.
    text: str

    def about(self, uri: str) -> str:
        """The finding as a message."""
        return f"{uri}{f', column {self.column}' if self.column else ''}: {self.text}."

    def is_like(self, other: "Finding") -> bool:
        """Whether another is of the same check and column."""
        return (self.check, self.column) == (other.check, other.column)


class RowsDigest(Model):
    """The count and checksum of an input's rows, less those of forgotten keys."""

    rows: int = 0
    checksum: int = 0

    def merge(self, later: "RowsDigest") -> "RowsDigest":
        checksum = (self.checksum + later.checksum) % 2**63
        return RowsDigest(rows=self.rows + later.rows, checksum=checksum)


class Part(Model):
    """The rows of one day that one publication added. Rows that wait for labels make several."""

    # What the day's shards are named after.
    stem: str = ""
    # An input that was skipped, replaced by another or undone by a rollback stays out.
    status: Literal["kept", "expired", "skipped", "replaced", "undone"] = "kept"
    rows: int = 0
    dropped: dict[str, int] = {}
    # The shards and rejects that hold no other day's rows.
    files: tuple[str, ...] = ()
    # It has the day's rows after the one time and up to the other.
    after: int | None = None
    until: int | None = None

    @property
    def is_left_out(self) -> bool:
        """Whether its rows count for nothing, not even as the past of others."""
        return self.status not in ("kept", "expired")


class Day(Part):
    """One input, and the first part of its rows."""

    input: InputFile
    # The second log that it belongs to. Its `rows` are then its events, which are never written.
    log: str | None = None
    # The number of its first row, on which random draws depend.
    first_row: int | None = None
    # Where that is not its publication's, since it was restated.
    rows_per_shard: int | None = None
    # When its events were, and where it waits for labels, how many there are.
    spans: Spans | None = None
    events: int | None = None
    # For each join whose table has changed since, the last publication that had it as it was.
    side_tables: dict[int, int] = {}
    # The copies of its rows, which late rows and waiting labels need in place of the input.
    copies: tuple[str, ...] = ()
    # In a second log: what became of its events, by label.
    credits: dict[str, Credits] = {}
    # The hours since 1970 of its earliest and latest rows, if the recipe has a `time`.
    first_hour: int | None = None
    last_hour: int | None = None
    figures: DayMetrics = DayMetrics()
    # What would have held it back, had it not been accepted.
    findings: tuple[Finding, ...] = ()
    # See `row_sample`. Empty for a day that was added without append, or under version 1.
    row_sample: str = ""
    # Once keys are forgotten: what its input holds if their rows are taken out of it.
    scrubbed: RowsDigest | None = None


class Publication(Model):
    """What one run published. A run that only expires or erases rows adds no day."""

    number: int
    # None before version 3.
    cause: Literal["full run", "append", "correction", "rollback", "forget"] | None = None
    days: tuple[Day, ...] = ()
    log_days: tuple[Day, ...] = ()
    # The rows of earlier days whose labels it found complete.
    matured: tuple[Part, ...] = ()
    # The inputs that it restated, the features that it added, and how many shards that changed.
    restated: tuple[str, ...] = ()
    new_features: tuple[str, ...] = ()
    rewritten_shards: int = 0
    rolled_back_to: int | None = None
    # The files in which its days are mixed, as by a shuffle, and the rows erased from those.
    shared_files: tuple[str, ...] = ()
    erased_rows: int = 0
    # Earlier shards that it moved to another split, or gave the rows of a restated day.
    moved_files: tuple[str, ...] = ()
    embedding_sizes: dict[str, int] = {}
    # By feature, how many of its ids had been given out. None if that was not recorded.
    id_counts: dict[str, int] | None = None
    # The tokens in all vocabularies.
    tokens: int | None = None
    # The features that gave some row an unseen id.
    with_unseen: tuple[str, ...] = ()
    # What it takes to write its shards again.
    rows_per_shard: int | None = None
    numbered_after: int = 0
    last_hour: int | None = None

    @property
    def kept(self) -> list[Day]:
        return [day for day in self.days if day.status == "kept"]

    @property
    def parts(self) -> list[Part]:
        """Its parts that are still in the dataset, in the order of their days."""
        return [part for part in (*self.matured, *self.days) if part.status == "kept"]

    @property
    def files(self) -> list[str]:
        """The names of its shards and rejects that are still in the dataset."""
        own = [name for part in (*self.parts, *self.log_days) for name in part.files]
        return [*own, *self.shared_files] if self.parts else own


class Journal(Model):
    """The publications since the dataset was fitted, oldest first."""

    format_version: int = JOURNAL_VERSION
    publications: tuple[Publication, ...] = ()
    # The highest number in the name of any shard so far.
    numbered: int = 0
    # The features that the days' samples of rows are made of. Those added later are not.
    sampled_features: tuple[str, ...] | None = None
    # The input columns that the days' `scrubbed` digests are made of.
    digested_columns: tuple[str, ...] = ()
    # By log, with "" for the main one: the columns of later features, which old inputs may lack.
    later_columns: dict[str, tuple[str, ...]] = {}
    # The dataset or file whose fitted state was taken over.
    adopted: str | None = None
    # See `origin`. It is written down before a day of the fit is restated.
    fit_digest: str | None = None
    # Rows up to this time count as mature, since the logs were said to be complete.
    final_until: int | None = None
    # Whether some rows' histories, windows or labels still count the events of forgotten keys.
    is_stale: bool = False
    # How many publications stay readable, where that was chosen.
    kept_publications: int | None = None

    @property
    def number(self) -> int:
        """The number of the latest publication."""
        return self.publications[-1].number if self.publications else 0

    @property
    def ids_known_from(self) -> int:
        """The first publication since which every change of an id is on record."""
        known = (each.number for each in self.publications if each.id_counts is not None)
        return next(known, self.number)

    @property
    def days(self) -> list[Day]:
        return [day for each in self.publications for day in each.days]

    @property
    def kept(self) -> list[Day]:
        return [day for day in self.days if day.status == "kept"]

    @property
    def origin(self) -> str:
        """A digest that two publications share only if their ids come from one fit."""
        first = self.publications[0]
        inputs = [day.input.checksum for day in first.days if not day.is_left_out]
        return self.fit_digest or digest([first.number, inputs])

    @property
    def counted(self) -> list[Day]:
        """The days whose events count: the main log's, expired or not, then the second logs'."""
        of_logs = (day for each in self.publications for day in each.log_days)
        return [day for day in (*self.days, *of_logs) if not day.is_left_out]

    @property
    def parts(self) -> list[Part]:
        return [part for each in self.publications for part in each.parts]

    @property
    def last_parts(self) -> dict[str, Part]:
        """By stem, each day's latest part. Any rows after it wait for their labels."""
        parts = (part for each in self.publications for part in (*each.days, *each.matured))
        return {part.stem: part for part in parts if not part.is_left_out}

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts) - self._erased_from_shared_files

    @property
    def dropped(self) -> dict[str, int]:
        total = Counter({FORGOTTEN: self._erased_from_shared_files})
        for part in self.parts:
            total.update(part.dropped)
        return dict(+total)

    @property
    def rows_read(self) -> int:
        """The number from which a new day's rows are numbered."""
        days = (day for day in self.days if not day.is_left_out)
        return max(((day.first_row or 0) + (day.input.rows or 0) for day in days), default=0)

    @property
    def last_hour(self) -> int | None:
        return latest_hour(day.last_hour for day in self.days if not day.is_left_out)

    @property
    def last_published_hour(self) -> int | None:
        """The hour of the latest rows that wait for no label."""
        hour, untils = self.last_hour, [p.until for p in self.last_parts.values() if p.until]
        return min(hour, max(untils) // HOUR) if untils and hour is not None else hour

    def of_log(self, name: str | None) -> "Journal":
        """The journal with a second log's days in place of the main log's. None is the main log."""
        if name is None:
            return self
        return self.changing(
            lambda each: {
                "days": tuple(d for d in each.log_days if d.log == name),
                "log_days": (),
                "matured": (),
            }
        )

    def updating(self, update: Callable[[Publication, Any], dict[str, Any] | None]) -> "Journal":
        """The journal with new values for some fields of some days and parts, of any log."""

        def changed(each: Publication, part: Part) -> Part:
            fields = None if part.is_left_out else update(each, part)
            return part.model_copy(update=fields) if fields else part

        return self.changing(
            lambda each: {
                name: tuple(changed(each, part) for part in getattr(each, name))
                for name in ("days", "log_days", "matured")
            }
        )

    def updating_days(self, fields: Mapping[str, dict[str, Any]]) -> "Journal":
        """The journal with new values for the days that have some stems."""
        if not fields:
            return self
        return self.updating(lambda _, day: fields.get(day.stem) if isinstance(day, Day) else None)

    def updating_last(self, **fields: Any) -> "Journal":
        """The journal with new values for its last publication."""
        last = self.publications[-1].model_copy(update=fields)
        return self.model_copy(update={"publications": (*self.publications[:-1], last)})

    def adding(self, publication: Publication) -> "Journal":
        """The journal with one more publication."""
        return self.model_copy(update={"publications": (*self.publications, publication)})

    def changing(self, change: Callable[[Publication], dict[str, Any]]) -> "Journal":
        """The journal with new values for some fields of each publication."""
        changed = tuple(each.model_copy(update=change(each)) for each in self.publications)
        return self.model_copy(update={"publications": changed})

    def to_details(self) -> dict[str, Any]:
        """The journal as the manifest holds it."""
        content = self.model_dump(mode="json", exclude_defaults=True, exclude={"format_version"})
        return {JOURNAL: {"format_version": JOURNAL_VERSION, **content}}

    @property
    def _erased_from_shared_files(self) -> int:
        return sum(each.erased_rows for each in self.publications if each.parts)


def latest_hour(hours: Iterable[int | None]) -> int | None:
    """The latest of some hours, as far as they are known."""
    return max((hour for hour in hours if hour is not None), default=None)


def highest_number(shards: Iterable[StoredFile]) -> int:
    """The highest number in the names of some shards, such as 7 in `train_07.parquet`."""
    numbers = (re.match(r"[^_]*_(\d+)", file.name) for file in shards)
    return max((int(number[1]) if number else 1 for number in numbers), default=0)


def journal_of(manifest: Manifest) -> Journal:
    """A dataset's journal. For one written before there were any, it is worked out."""
    if stored := manifest.details.get(JOURNAL):
        require_readable(f"The journal in {MANIFEST}", stored["format_version"], JOURNAL_VERSION)
        return Journal.model_validate(stored)
    stems = distinct_stems([file.uri for file in manifest.inputs])
    additions = manifest.details.get("additions") or [
        {"stems": stems, "files": len(manifest.shards)}
    ]
    recipe = manifest.details.get("recipe", {})
    are_named_by_input = not (recipe.get("split") or recipe.get("shuffle"))
    rejects = [file for file in manifest.files if file.role == "rejects"]
    inputs, first, journal = iter(manifest.inputs), 0, Journal()
    for number, addition in enumerate(additions, 1):
        days = [Day(input=next(inputs), stem=stem) for stem in addition["stems"]]
        shards = manifest.shards[first : first + addition["files"]]
        own_rejects = [file for file in rejects if _stem_of(file) in addition["stems"]]
        days, shared = _shared_out(days, [*shards, *own_rejects], are_named_by_input)
        if number == len(additions) and days:
            # Only the totals are known, so what no day accounts for goes with the last.
            rest = manifest.rows - journal.rows - sum(day.rows for day in days)
            totals = {"rows": days[-1].rows + rest, "dropped": manifest.dropped}
            days[-1] = days[-1].model_copy(update=totals)
        publication = Publication(
            number=number,
            days=tuple(days),
            shared_files=shared,
            rows_per_shard=addition.get("rows_per_shard"),
            numbered_after=highest_number(manifest.shards[:first]),
        )
        journal, first = journal.adding(publication), first + addition["files"]
    return journal.model_copy(update={"numbered": highest_number(manifest.shards)})


_SHARD_NAME = re.compile(r"(?:rejects/)?((.*)_\d+)\.")


def _stem_of(file: StoredFile) -> str | None:
    match = _SHARD_NAME.match(file.name)
    return match[2] if match else None


def _shared_out(
    days: list[Day], files: Sequence[StoredFile], are_named_by_input: bool
) -> tuple[list[Day], tuple[str, ...]]:
    """The days with the files that are named after them, or else the files that they share."""
    by_stem: dict[str | None, list[StoredFile]] = {day.stem: [] for day in days}
    if not are_named_by_input or any(_stem_of(file) not in by_stem for file in files):
        last = [day.model_copy(update={"rows": _rows_in(files)}) for day in days[-1:]]
        return [*days[:-1], *last], tuple(file.name for file in files)
    for file in files:
        by_stem[_stem_of(file)].append(file)
    shares = (
        {"files": tuple(file.name for file in own), "rows": _rows_in(own)}
        for own in by_stem.values()
    )
    return [day.model_copy(update=share) for day, share in zip(days, shares, strict=True)], ()


def _rows_in(files: Sequence[StoredFile]) -> int:
    """The rows of some shards, each of which may have several files."""
    rows = {}
    for file in files:
        match = _SHARD_NAME.match(file.name)
        if file.role == "shard":
            rows[match[1] if match else file.name.partition(".")[0]] = file.rows or 0
    return sum(rows.values())


def days_of_all_logs(publications: Iterable[Publication]) -> list[Day]:
    """The days of the main log and the second ones, those that are left out too."""
    return [day for each in publications for day in (*each.days, *each.log_days)]
