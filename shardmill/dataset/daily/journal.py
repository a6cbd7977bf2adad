"""A dataset's journal: its numbered publications, and the days that each one added.

A day is one input file. The journal lies in the manifest, and goes on naming the days that have
left the dataset, so that they are not taken for new ones.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from shardmill.core.base import Model, require_readable
from shardmill.core.manifest import MANIFEST, InputFile, Manifest, StoredFile
from shardmill.engine.forgotten import FORGOTTEN
from shardmill.tables.scanning import distinct_stems

JOURNAL = "journal"
JOURNAL_VERSION = 2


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


class Day(Model):
    """One input, and its share of the dataset."""

    input: InputFile
    status: Literal["kept", "expired", "skipped"] = "kept"
    # What its shards are named after.
    stem: str = ""
    rows: int = 0
    dropped: dict[str, int] = {}
    # The shards and rejects that hold no other day's rows.
    files: tuple[str, ...] = ()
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
    days: tuple[Day, ...] = ()
    # The files in which its days are mixed, as by a shuffle, and the rows erased from those.
    shared_files: tuple[str, ...] = ()
    erased_rows: int = 0
    # Earlier shards that it moved to another split.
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
    def files(self) -> list[str]:
        """The names of its shards and rejects that are still in the dataset."""
        own = [name for day in self.kept for name in day.files]
        return [*own, *self.shared_files] if self.kept else []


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
    def rows(self) -> int:
        return sum(day.rows for day in self.kept) - self._erased_from_shared_files

    @property
    def dropped(self) -> dict[str, int]:
        total = Counter({FORGOTTEN: self._erased_from_shared_files})
        for day in self.kept:
            total.update(day.dropped)
        return dict(+total)

    @property
    def rows_read(self) -> int:
        """The rows of all inputs so far, from which a new day's are numbered."""
        return sum(day.input.rows or 0 for day in self.days if day.status != "skipped")

    @property
    def last_hour(self) -> int | None:
        return latest_hour(day.last_hour for day in self.days)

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
        return sum(each.erased_rows for each in self.publications if each.kept)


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
