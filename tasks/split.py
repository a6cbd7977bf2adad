"""Planning shards: runs of a table's rows, which are never copied."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from shardmill.core import store
from shardmill.core.errors import BadInput
from shardmill.core.manifest import InputFile, Receipt
from shardmill.core.store import FileRef
from shardmill.core.table import Layout, Scan, Shard, TableInput
from shardmill.core.work import Work
from shardmill.plugins.formats.base import Wanted
from shardmill.plugins.table import source
from shardmill.tasks.run import Run
from shardmill.tasks.shard_task import shard_task

MAX_SHARDS = 100_000


class Tables(NamedTuple):
    shards: list[Shard]
    inputs: list[InputFile]
    # Lines that are not rows, such as blank ones, by reason.
    dropped: dict[str, int]

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)


@shard_task("split")
def scan_table(
    work: Work, file: FileRef, options: TableInput, wanted: Wanted, rows_per_shard: int
) -> Receipt:
    layout = source.describe(file, options, wanted)
    scan = source.scan(file, layout, options, rows_per_shard, work.crew)
    return work.receipt(scan.rows, layout=layout.model_dump(), scan=scan.model_dump())


def split_tables(
    run: Run,
    files: Sequence[FileRef],
    options: TableInput,
    wanted: Wanted,
    rows_per_shard: int,
    *,
    published: Sequence[InputFile] = (),
    number_rows: bool = True,
) -> Tables:
    """Shards of the files that are not among those `published`, which must not have changed.

    Without `number_rows`, a shard does not know the rows of other files, so it outlives them.
    """
    receipts = run.all(
        scan_table.on(store.name(file.uri), file, options, wanted, rows_per_shard) for file in files
    )
    known = {file.uri: file for file in published}
    new = [file.uri for file in files if file.uri not in known]
    stems = dict(zip([*known, *new], source.distinct_stems([*known, *new]), strict=True))
    tables, dropped = Tables([], [], {}), Counter[str]()
    rows_before = sum(file.rows or 0 for file in published)
    for file, receipt in zip(files, receipts, strict=True):
        layout, scan = Layout(**receipt.facts["layout"]), Scan(**receipt.facts["scan"])
        if file.uri in known:
            _require_same(known[file.uri], scan)
            continue
        for note in layout.notes:
            run.note(note)
        first_row = rows_before if number_rows else 0
        stem = stems[file.uri]
        tables.shards.extend(
            source.cut_into_shards(stem, file, layout, scan, rows_per_shard, first_row)
        )
        tables.inputs.append(
            InputFile(uri=file.uri, bytes=file.size, rows=scan.rows, checksum=scan.checksum)
        )
        dropped += scan.dropped
        rows_before += scan.rows
    if not rows_before:
        more = f" or the {len(files) - 1} other files" if len(files) > 1 else ""
        raise BadInput(f"No rows in {files[0].uri}{more}.")
    if len(tables.shards) > MAX_SHARDS:
        raise BadInput(f"That makes over {MAX_SHARDS:,} shards. Raise the rows per shard.")
    return tables._replace(dropped=dict(dropped))


def _require_same(published: InputFile, scan: Scan) -> None:
    if published.checksum != scan.checksum:
        raise BadInput(
            f"{published.uri} has changed since its rows were published, and appending never "
            "rewrites shards. Put new rows in a new file, or run without append to start over."
        )
