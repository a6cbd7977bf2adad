"""Writing an appended dataset's damaged shards again, from the inputs that still exist."""

import math
from collections.abc import Sequence
from dataclasses import replace

from shardmill.core.contents import ContentIndex
from shardmill.core.manifest import Manifest, StoredFile, verify
from shardmill.core.table import Shard
from shardmill.dataset.daily.journal import Day
from shardmill.dataset.daily.new_features import ABSENT, without_features
from shardmill.dataset.daily.records import RECORDS_FOLDER
from shardmill.engine.state import Fitted
from shardmill.errors import BadInput
from shardmill.plan.plan import Plan
from shardmill.recipe.model import looks_across_rows
from shardmill.stages.ctr.setup import RunSetup
from shardmill.stages.ctr.write import write
from shardmill.stages.run import Run
from shardmill.stages.split import scan_tables
from shardmill.storage import store
from shardmill.storage.store import FileRef
from shardmill.tables.scanning import cut_into_shards


def repair(run: Run, files: Sequence[FileRef], setup: RunSetup, published: Manifest) -> Manifest:
    """The published dataset, made whole. It is refused if a damaged shard's input is gone."""
    if not (damaged := _damaged(run, published)):
        return published
    if lost := [file for file in damaged if file.name.startswith(RECORDS_FOLDER)]:
        published, damaged = _without_records(run, published, lost), damaged[len(lost) :]
    # A shard's histories came from the past as it was that night, which is no longer stored.
    can_rewrite = not looks_across_rows(setup.recipe)
    rewritten = _rewrite(run, files, setup, published, damaged) if can_rewrite else {}
    restored = {
        old: new.model_copy(update={"split": old.split})
        for old in damaged
        if (new := rewritten.get(old.name)) and new.rows == old.rows
        # Other bytes may come from a side table as it is today, which the old rows must not see.
        if new.checksum == old.checksum or not setup.recipe.join
    }
    for old, new in restored.items():
        differs = " Its rows now use today's fitted state." if new.checksum != old.checksum else ""
        run.remark(f"{old.name} was missing or damaged, and was written again.{differs}")
    if restored:
        mended = tuple(restored.get(file, file) for file in published.files)
        published = run.workspace.publish(published.model_copy(update={"files": mended}))
    for file in damaged:
        if file not in restored:
            raise BadInput(
                f"{file.uri(run.workspace.root)} is missing or damaged, and these inputs and "
                "options do not give its rows. Restore it or its input, or run without append to "
                "start over."
            )
    return published


def _damaged(run: Run, published: Manifest) -> list[StoredFile]:
    """Old shards are not read every night: only their sizes, and what `verify` has found."""
    root, suspects = run.workspace.root, set(run.workspace.suspects())

    def is_damaged(file: StoredFile) -> bool:
        if file in suspects:
            return verify(file, root) is not None
        return not store.exists(file.uri(root)) or store.stat(file.uri(root)).size != file.bytes

    records = [file for file in published.files if file.name.startswith(RECORDS_FOLDER)]
    rows = [file for file in published.files if file.role in ("shard", "rejects")]
    return list(filter(is_damaged, [*records, *rows]))


def _without_records(run: Run, published: Manifest, lost: list[StoredFile]) -> Manifest:
    """Records of days only inform checks and the reuse of ids, so a run can do without one."""
    for file in lost:
        run.note(
            f"{file.name} is missing or damaged. Until its days expire, checks may leave them out, "
            "and no id may be reused."
        )
        store.remove(file.uri(run.workspace.root))
    files = tuple(file for file in published.files if file not in lost)
    return run.workspace.publish(published.model_copy(update={"files": files}))


def _rewrite(
    run: Run,
    files: Sequence[FileRef],
    setup: RunSetup,
    published: Manifest,
    damaged: list[StoredFile],
) -> dict[str, StoredFile]:
    """Repeat the write of each run that made a damaged file, as far as its inputs exist."""
    assert setup.earlier is not None
    rewritten: dict[str, StoredFile] = {}
    first_row, names = 0, {file.name for file in damaged}
    for number, publication in enumerate(setup.journal.publications):
        days = [day for day in publication.days if day.status != "skipped"]
        if names & set(publication.files):
            absent = published.details.get(ABSENT, {})
            lacking = {feature for name in publication.files for feature in absent.get(name, ())}
            fitted = _as_it_was(setup.earlier, lacking)
            size = publication.rows_per_shard or setup.rows_per_shard
            mode = replace(
                setup.mode,
                in_fit=setup.mode.samples and number == 0,
                last_hour=publication.last_hour,
            )
            is_shared = bool(names & set(publication.shared_files))
            needed = [day for day in publication.kept if is_shared or names & set(day.files)]
            own_setup = replace(setup, plan=fitted.plan, mode=mode)
            shards, count = _shards_of(run, files, own_setup, days, needed, size, first_row)
            is_shuffled = setup.recipe.shuffle and mode.samples
            if shards and (len(shards) == count or not is_shuffled):
                results = write(
                    run,
                    list(shards.values()),
                    fitted,
                    mode,
                    size,
                    numbered_after=publication.numbered_after,
                    places=list(shards),
                    count=count,
                )
                rewritten |= {file.name: file for result in results for file in result.files}
        first_row += sum(day.input.rows or 0 for day in days)
    return rewritten


def _as_it_was(fitted: Fitted, lacking: set[str]) -> Fitted:
    """The state without the features that were added later."""
    plan = Plan(without_features(fitted.recipe, lacking), fitted.plan.schema)
    return replace(fitted, plan=plan, steps={name: fitted.steps[name] for name in plan.steps})


def _shards_of(
    run: Run,
    files: Sequence[FileRef],
    setup: RunSetup,
    days: list[Day],
    needed: list[Day],
    size: int,
    first_row: int,
) -> tuple[dict[int, Shard], int]:
    """The input shards of the `needed` days, by their places among all that one run had."""
    block_rows = math.gcd(size, setup.rows_per_block) if setup.recipe.explode else size
    scanned = scan_tables(run, files, setup.recipe.input, setup.wanted, block_rows)
    by_input = {each.input: each for each in scanned}
    offered, stems = ContentIndex(by_input), {day.stem for day in needed}
    shards: dict[int, Shard] = {}
    count = 0
    for day in days:
        if day.stem in stems and (found := offered.find(day.input)):
            start, own = first_row if setup.numbers_rows else 0, by_input[found]
            cut = cut_into_shards(day.stem, own.source, own.layout, own.scan, size, start)
            shards |= enumerate(cut, count)
        count += math.ceil((day.input.rows or 0) / size)
        first_row += day.input.rows or 0
    return shards, count
