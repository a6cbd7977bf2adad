"""The pass that turns one shard's rows into features."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from shardmill.core.identity import digest
from shardmill.core.manifest import Receipt
from shardmill.core.store import remove
from shardmill.core.table import Shard
from shardmill.core.work import Work
from shardmill.plugins.formats.base import Features
from shardmill.plugins.formats.shard_files import shard_files
from shardmill.plugins.kernels.buffers import Array, take
from shardmill.plugins.recipe import profile
from shardmill.plugins.recipe.encoding import encode
from shardmill.plugins.recipe.engine import Batch, Engine, Treatment
from shardmill.plugins.recipe.spool import Spool, replay
from shardmill.plugins.recipe.state import Fitted
from shardmill.plugins.table.rejects import BAD_ROWS, Rejects
from shardmill.plugins.table.rows import Reject
from shardmill.plugins.table.source import map_rows

Prepared = TypeVar("Prepared")


class Pass(NamedTuple):
    """One shard, and all that its features depend on."""

    shard: Shard
    fitted: Fitted
    spool: Spool | None
    treatment: Treatment


def write_shard(work: Work, job: Pass, stems: Mapping[str, str]) -> Receipt:
    """`stems` names the output of each split; without splits, its one key is empty."""
    with shard_files(work, job.fitted.recipe.output.format) as files:
        rows, dropped = transform_shard(
            work,
            job,
            prepare=lambda features, row_numbers: files.encode(features),
            store=lambda split, encoded: files.write(stems[split], encoded, split or None),
        )
    return work.receipt(rows, dropped, **files.facts)


def transform_shard(
    work: Work,
    job: Pass,
    prepare: Callable[[Features, Array], Prepared],
    store: Callable[[str, Prepared], None],
) -> tuple[int, Counter[str]]:
    """`prepare` each block's part of each split in parallel, and `store` the results in order."""
    shard, fitted, spool, treatment = job
    names = split_names(fitted, treatment)

    def transform(
        batch: Batch,
    ) -> tuple[list[Prepared], profile.Profile, int, Counter[str], list[Reject]]:
        rows = batch.rows
        features, tallies = encode(batch, fitted, treatment)
        if batch.splits is None:
            parts = [prepare(features, rows.row_numbers)]
        else:
            chosen = (np.flatnonzero(batch.splits == place) for place in range(len(names)))
            parts = [prepare(_taken(features, at), rows.row_numbers[at]) for at in chosen]
        return parts, tallies, len(rows), batch.dropped, batch.rejects

    rejects, dropped, written = Rejects(treatment.max_bad_rows), Counter[str](), 0
    total: profile.Profile = {}
    for parts, tallies, rows, drops, bad_rows in _map_batches(work, job, transform):
        rejects.add(bad_rows)
        for name, part in zip(names, parts, strict=True):
            store(name, part)
        written += rows
        dropped += drops
        profile.add_to(total, tallies)
    if spool:
        remove(spool.uri)
    rejects.save(work, shard.name)
    work.write(profile.PROFILE_FILE, "work", profile.to_json(rows=total))
    return written, dropped + Counter({BAD_ROWS: len(rejects)})


def split_names(fitted: Fitted, treatment: Treatment) -> list[str]:
    split = fitted.recipe.split
    return split.names if split and treatment.samples else [""]


def _map_batches(
    work: Work, job: Pass, function: Callable[[Batch], Prepared]
) -> Iterator[Prepared]:
    shard, fitted, spool, treatment = job
    if spool and spool.serves(fitted.graph):
        return replay(work, shard, spool, fitted, treatment, function)
    engine = work.crew.shared(digest(fitted), lambda: Engine(fitted, work.crew))
    wanted = fitted.graph.wanted(labelled=False, whole=treatment.samples)
    columns = [*wanted.required, *wanted.optional]
    return map_rows(
        work,
        shard,
        fitted.recipe.input,
        columns,
        lambda rows: function(Batch(engine, rows, treatment)),
    )


def _taken(features: Features, rows: Array) -> Features:
    return {name: [take(column, rows) for column in columns] for name, columns in features.items()}
