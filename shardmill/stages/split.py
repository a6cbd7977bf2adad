"""Planning shards: runs of a table's rows, which are never copied."""

import threading
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from typing import NamedTuple

from shardmill.core.contents import ContentIndex
from shardmill.core.grouping import SMALL_FILE_BYTES
from shardmill.core.manifest import InputFile, TaskResult
from shardmill.core.table import Layout, Scan, Shard, TableInput, require_few_shards
from shardmill.core.task_context import TaskContext
from shardmill.errors import BadInput
from shardmill.stages import early_scans
from shardmill.stages.inputs import first_of_each
from shardmill.stages.run import Run
from shardmill.stages.task import shard_task
from shardmill.storage import store
from shardmill.storage.store import FileRef
from shardmill.tables import scanning, sharding
from shardmill.tables.format import Wanted

# A small file's scan is all Python. Two at once would hand the GIL over at each system call.
_python_turn = threading.Lock()


class Tables(NamedTuple):
    """The shards of a run's new inputs."""

    shards: list[Shard]
    inputs: list[InputFile]
    # What each input's shards are named after.
    stems: list[str]
    # Lines that are not rows, such as blank ones, by reason.
    dropped: dict[str, int]
    # The published inputs that one of these begins with, since it has grown.
    contained: list[InputFile]
    # By stem, each input's share of `dropped`.
    dropped_by_stem: dict[str, dict[str, int]]
    # The new inputs that were left out as asked.
    skipped: Sequence[InputFile] = ()

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)


class Scanned(TaskResult):
    """One input file, and how it divides into blocks."""

    source: FileRef
    layout: Layout
    scan: Scan

    @property
    def input(self) -> InputFile:
        file, scan = self.source, self.scan
        return InputFile(uri=file.shown, bytes=file.size, rows=scan.rows, checksum=scan.checksum)


class StartChecksum(TaskResult):
    """The checksum that a file had when it was shorter, if it can have been a whole file."""

    checksum: str | None


@shard_task("split")
def scan_table(
    task: TaskContext, file: FileRef, options: TableInput, wanted: Wanted, rows_per_shard: int
) -> Scanned:
    """Find a file's layout and blocks."""
    early = early_scans.current.get()
    if early and (found := early.take([file, options, wanted, rows_per_shard], task.pool)):
        store.require_unchanged(file)
        layout, scan = found
    else:
        is_small = store.is_local(file.uri) and file.size < SMALL_FILE_BYTES
        with _python_turn if is_small else nullcontext():
            layout = scanning.describe(file, options, wanted)
            scan = scanning.scan(file, layout, options, rows_per_shard, task.pool)
    return Scanned(rows=scan.rows, source=file, layout=layout, scan=scan)


@shard_task("split")
def sum_start(
    task: TaskContext, file: FileRef, size: int, layout: Layout, options: TableInput
) -> StartChecksum:
    """Find the checksum of a file's first `size` bytes."""
    return StartChecksum(
        checksum=scanning.checksum_of_start(file, size, layout, options, task.pool)
    )


def scan_tables(
    run: Run, files: Sequence[FileRef], options: TableInput, wanted: Wanted, rows_per_shard: int
) -> list[Scanned]:
    """Run the stage that scans each file."""
    scanned = run.all(
        scan_table.on(store.name(file.shown), file, options, wanted, rows_per_shard)
        for file in files
    )
    if early := early_scans.current.get():
        early.stop()
    return scanned


def split_tables(
    run: Run,
    files: Sequence[FileRef],
    options: TableInput,
    wanted: Wanted,
    rows_per_shard: int,
    *,
    number_rows: bool = True,
    rows_per_block: int | None = None,
) -> Tables:
    """Scan files and cut them into shards, for a dataset that replaces any earlier one."""
    scanned = scan_tables(run, files, options, wanted, rows_per_block or rows_per_shard)
    fresh = set(first_of_each(run, [each.input for each in scanned]))
    scanned = [each for each in scanned if each.input in fresh]
    tables = cut_tables(run, scanned, rows_per_shard, rows_before=0 if number_rows else None)
    if not tables.rows:
        more = f" or the {len(files) - 1} other files" if len(files) > 1 else ""
        raise BadInput(f"No rows in {files[0].shown}{more}.")
    return tables._replace(contained=_grown_inputs(run, scanned, options))


def cut_tables(
    run: Run,
    scanned: Sequence[Scanned],
    rows_per_shard: int,
    *,
    rows_before: int | None,
    taken: Collection[str] = (),
    prefix: str = "",
) -> Tables:
    """Cut scanned files into shards, named after stems that have a `prefix` and are not `taken`.

    Rows are numbered on from `rows_before`. With None, each file's are numbered from 0, so that
    its shards stay cached when other files change.
    """
    uris = [sharding.naming_uri(each.source) for each in scanned]
    taken = [stem.removeprefix(prefix) for stem in taken if stem.startswith(prefix)]
    stems = [prefix + stem for stem in sharding.distinct_stems(uris, taken)]
    shards, dropped = [], Counter[str]()
    for each, stem in zip(scanned, stems, strict=True):
        file, layout, scan = each.source, each.layout, each.scan
        for note in layout.notes:
            run.note(note)
        if not scan.rows and len(scanned) > 1:
            run.note(f"{file.shown} has no rows.")
        shards += sharding.cut_into_shards(
            stem, file, layout, scan, rows_per_shard, rows_before or 0
        )
        dropped += scan.dropped
        if rows_before is not None:
            rows_before += scan.rows
    require_few_shards(len(shards))
    by_stem = {stem: dict(each.scan.dropped) for each, stem in zip(scanned, stems, strict=True)}
    return Tables(shards, [each.input for each in scanned], stems, dict(dropped), [], by_stem)


def _grown_inputs(run: Run, scanned: Sequence[Scanned], options: TableInput) -> list[InputFile]:
    """The published inputs that have only had rows added at their ends."""
    published = run.workspace.published()
    now = {each.source.shown: each for each in scanned}
    shorter = [
        (old, now[old.uri])
        for old in (published.inputs if published else ())
        if old.uri in now and old.rows and old.rows < now[old.uri].scan.rows
    ]
    results = run.all(
        sum_start.on(
            f"{store.name(old.uri)} as it was", new.source, old.bytes or 0, new.layout, options
        )
        for old, new in shorter
    )
    return [
        old
        for (old, _), result in zip(shorter, results, strict=True)
        if ContentIndex([old.model_copy(update={"checksum": result.checksum})]).find(old)
    ]
