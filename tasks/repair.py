"""Writing an appended dataset's damaged shards again, from the inputs that still exist."""

import math
from collections.abc import Sequence
from dataclasses import replace

from shardmill.core import store
from shardmill.core.contents import Contents
from shardmill.core.errors import BadInput
from shardmill.core.manifest import Manifest, StoredFile, verify
from shardmill.core.store import FileRef
from shardmill.core.table import Shard
from shardmill.engine.recipe.model import looks_across_rows
from shardmill.engine.table.source import cut_into_shards
from shardmill.plugins.jobs.ctr.additions import additions_of
from shardmill.tasks.recipe_plan import RunSetup
from shardmill.tasks.run import Run
from shardmill.tasks.split import scan_tables
from shardmill.tasks.write import write


def repair(run: Run, files: Sequence[FileRef], setup: RunSetup, published: Manifest) -> Manifest:
    """The published dataset, made whole. It is refused if a damaged shard's input is gone."""
    if not (damaged := _damaged(run, published)):
        return published
    # A shard's histories came from the past as it was that night, which is no longer stored.
    can_rewrite = not looks_across_rows(setup.recipe)
    rewritten = _rewrite(run, files, setup, published, damaged) if can_rewrite else {}
    restored = {
        old: new for old in damaged if (new := rewritten.get(old.name)) and new.rows == old.rows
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

    return [f for f in published.files if f.role in ("shard", "rejects") and is_damaged(f)]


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
    inputs, first_file, first_row = iter(published.inputs), 0, 0
    for number, addition in enumerate(additions_of(published)):
        own_inputs = [next(inputs) for _ in addition.stems]
        before = published.shards[:first_file]
        own_files = published.shards[first_file : first_file + addition.files]
        rejects = tuple(f"rejects/{stem}_" for stem in addition.stems)
        names = [f.name for f in damaged if f in own_files or f.name.startswith(rejects)]
        size = addition.rows_per_shard or setup.rows_per_shard
        scanned = (
            scan_tables(
                run,
                files,
                setup.recipe.input,
                setup.wanted,
                math.gcd(size, setup.rows_per_block) if setup.recipe.explode else size,
            )
            if names
            else []
        )
        by_input = {each.input: each for each in scanned}
        offered = Contents(by_input)
        shards: dict[int, Shard] = {}
        count = 0
        for stem, file in zip(addition.stems, own_inputs, strict=True):
            # A split's shards are not named after their inputs, so any input may have made them.
            is_needed = setup.recipe.split or setup.recipe.shuffle or any(stem in n for n in names)
            if is_needed and (found := offered.find(file)):
                start = first_row if setup.numbers_rows else 0
                own = by_input[found]
                cut = cut_into_shards(stem, own.source, own.layout, own.scan, size, start)
                shards |= enumerate(cut, count)
            count += math.ceil((file.rows or 0) / size)
            first_row += file.rows or 0
        first_file += addition.files
        mode = replace(setup.mode, in_fit=setup.mode.samples and number == 0)
        is_shuffled = setup.recipe.shuffle and mode.samples
        if shards and (len(shards) == count or not is_shuffled):
            chosen, places = list(shards.values()), list(shards)
            results = write(
                run, chosen, setup.earlier, mode, size, before, places=places, count=count
            )
            rewritten |= {file.name: file for result in results for file in result.files}
    return rewritten
