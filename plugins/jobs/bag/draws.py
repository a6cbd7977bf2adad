"""Drawing every bag, and writing which rows are in it."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from shardmill.core.manifest import StoredFile, TaskResult
from shardmill.core.task_context import TaskContext
from shardmill.dataset.membership import DESCRIPTION_FILE, Bags, counts_name, membership_name
from shardmill.engine.key_runs import read_sizes
from shardmill.kernels.buffers import Array
from shardmill.plugins.jobs.bag.bagging.sampler import Sampler, strata_of_queries
from shardmill.plugins.jobs.bag.counting import COUNT_TYPE, read_classes
from shardmill.plugins.jobs.bag.queries import ShardRepeats, queries_of_runs

QUERY_SIZES_FILE = "query-sizes"
_STEP_ROWS = 1 << 22


class SamplingUnits(NamedTuple):
    """The work files that say which rows are drawn together, and of which class they are."""

    queries: list[ShardRepeats]
    run_sizes: list[StoredFile]
    classes: list[StoredFile]


class DrawResult(TaskResult):
    """The distinct training rows and queries of each bag, and the sizes of any strata."""

    train_rows: list[int]
    train_queries: list[int]
    strata: int = 0
    strata_of_one: int = 0

    def membership(self, bags: Bags, bag: int) -> StoredFile:
        """The file that says how often each row is in a bag."""
        return self.file(counts_name(bag) if bags.replace else membership_name(bag))


class _Runs(NamedTuple):
    """An input shard's runs of rows with one query."""

    queries: Array
    sizes: Array


def write_membership(task: TaskContext, bags: Bags, units: SamplingUnits) -> DrawResult:
    """Write each bag's membership, and the description of all bags."""
    runs = [
        _Runs(queries, _narrowed(read_sizes(task, sizes)))
        for queries, sizes in zip(
            queries_of_runs(task, units.queries), units.run_sizes, strict=True
        )
    ]
    strata = read_classes(task, units.classes) if units.classes else None
    if runs and strata is not None:
        query_of_row = np.concatenate([shard.queries.repeat(shard.sizes) for shard in runs])
        strata = strata_of_queries(strata, query_of_row)
    sampler = Sampler(
        bags.queries or bags.rows,
        bags.fraction,
        bags.seed,
        replace=bool(bags.replace),
        folds=bags.folds,
        strata=strata,
    )

    def write(bag: int) -> tuple[int, int]:
        if not runs:
            return _write_bag(task, bags, bag, _counts_of_rows(sampler, bag, bags.rows)), 0
        counts = sampler.counts(bag)
        by_shard = (counts[shard.queries].repeat(shard.sizes) for shard in runs)
        return _write_bag(task, bags, bag, by_shard), int(np.count_nonzero(counts))

    rows, queries = zip(*task.map(write, range(bags.bags)), strict=True)
    if bags.has_adjacent_queries:
        sizes = np.zeros(bags.queries or 0, COUNT_TYPE)
        for shard in runs:
            sizes[shard.queries] += shard.sizes
        task.write(QUERY_SIZES_FILE, "work", sizes.tobytes())
    task.write(DESCRIPTION_FILE, "state", bags.to_json())
    members = np.zeros(0) if strata is None else np.bincount(strata)
    return DrawResult(
        train_rows=list(rows),
        train_queries=list(queries),
        strata=int(np.count_nonzero(members)),
        strata_of_one=int(np.count_nonzero(members == 1)),
    )


def _counts_of_rows(sampler: Sampler, bag: int, rows: int) -> Iterator[Array]:
    if not sampler.is_independent:
        yield sampler.counts(bag)
        return
    for start in range(0, rows, _STEP_ROWS):
        yield sampler.counts_between(bag, start, min(start + _STEP_ROWS, rows))


def _write_bag(task: TaskContext, bags: Bags, bag: int, chunks: Iterator[Array]) -> int:
    """Write one bag from the counts of its rows, and give how many rows are in it."""
    rows, waiting = 0, np.empty(0, np.uint8)
    with ExitStack() as stack:
        bits = stack.enter_context(task.create(membership_name(bag), "shard"))
        bits.rows = bags.rows
        if bags.replace:
            repeats = stack.enter_context(task.create(counts_name(bag), "state"))
        for counts in chunks:
            task.pool.check()
            rows += int(np.count_nonzero(counts))
            if bags.replace:
                repeats.write(counts)
            joined = np.concatenate([waiting, counts])
            whole, waiting = np.split(joined, [len(joined) // 8 * 8])
            bits.write(np.packbits(whole, bitorder="little"))
        bits.write(np.packbits(waiting, bitorder="little"))
    task.advance(1 / bags.bags)
    return rows


def _narrowed(numbers: Array) -> Array:
    # Signed, since NumPy does not repeat by unsigned 64-bit numbers.
    return numbers.astype(np.min_scalar_type(-int(numbers.max()) - 1))
