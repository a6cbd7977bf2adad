"""Counting each shard, drawing the bags, and writing their rows."""

from typing import NamedTuple

from shardmill.core.manifest import Receipt, StoredFile
from shardmill.core.table import TableInput
from shardmill.core.task_context import TaskContext
from shardmill.dataset.membership import SIDES, Bags, Side
from shardmill.engine.table.totals import bad_rows_in, require_good_rows
from shardmill.options.bag import BagOptions
from shardmill.plugins.jobs.bag import adjacency, counting, draws, pieces, sides
from shardmill.plugins.jobs.bag.adjacency import QueryList
from shardmill.plugins.jobs.bag.draws import Place
from shardmill.plugins.jobs.bag.published import Part, place_of_lines
from shardmill.plugins.jobs.bag.report import bag_notes
from shardmill.tasks.bag_source import Source
from shardmill.tasks.run import Run
from shardmill.tasks.shard_task import shard_task


class Counted(NamedTuple):
    bags: Bags
    places: list[Place]
    receipts: list[Receipt]


@shard_task("count")
def count_shard(
    task: TaskContext, part: Part, table: TableInput, group: str | None, most_bad: int
) -> Receipt:
    return counting.count_shard(task, part, table, group, most_bad)


@shard_task("check")
def check_queries(task: TaskContext, lists: list[QueryList], queries: int) -> Receipt:
    return adjacency.require_adjacent(task, lists, queries)


@shard_task("draw")
def draw_bags(task: TaskContext, bags: Bags, places: list[Place]) -> Receipt:
    return draws.write_membership(task, bags, places)


@shard_task("deal")
def partition_shard(
    task: TaskContext,
    part: Part,
    table: TableInput,
    skipped: StoredFile,
    bags: Bags,
    place: Place,
    bare: bool,
) -> Receipt:
    return pieces.partition_shard(task, part, table, skipped, bags, place, bare)


@shard_task("write")
def join_bag(
    task: TaskContext,
    bag: int,
    dealt: dict[Side, list[StoredFile]],
    like: Part,
    encoding: str,
    bags: Bags,
    places: list[Place],
) -> Receipt:
    return sides.join_bag(task, bag, dealt, like, encoding, bags, places)


def count(run: Run, source: Source, options: BagOptions) -> Counted:
    """Find each shard's place in the random stream."""
    table, group = source.table, source.group
    most_bad = options.skippable(table.max_bad_rows)
    counts = run.all(count_shard.on(p.name, p, table, group, most_bad) for p in source.parts)
    rows = sum(each.rows for each in counts)
    require_good_rows(rows, bad_rows_in(counts), most_bad)
    places, draws_per_bag = draws.places_of(counts)
    indices = [index for each in counts for index in each.facts["indices"]]
    index_base = min(*indices, 1) if indices else None
    bags = Bags(
        **options.model_dump(include={"seed", "fraction", "bags"}),
        rows=rows,
        queries=draws_per_bag if group else None,
        group=group,
        split=source.split,
        index_base=index_base,
        features=None if index_base is None else max(indices) + 1 - index_base,
    )
    return Counted(bags, places, counts)


def require_adjacent(run: Run, source: Source, counted: Counted) -> None:
    if not counted.bags.queries:
        return
    lists = [
        QueryList(
            place=place_of_lines(part),
            ids=receipt.file(adjacency.IDS_FILE),
            hashes=receipt.file(adjacency.HASHES_FILE),
            goes_on=place.goes_on,
        )
        for part, place, receipt in zip(source.parts, counted.places, counted.receipts, strict=True)
        if receipt.rows
    ]
    run.one(check_queries.on("queries", lists, counted.bags.queries))


def draw(run: Run, counted: Counted) -> Receipt:
    drawn = run.one(draw_bags.on("bags", counted.bags, counted.places))
    for note in bag_notes(counted.bags, drawn):
        run.note(note)
    return drawn


def write_sides(run: Run, source: Source, counted: Counted, *, bare: bool) -> list[Receipt]:
    bags, places, counts = counted
    dealt = run.all(
        partition_shard.on(
            part.name, part, source.table, each.file(counting.SKIPPED_FILE), bags, place, bare
        )
        for part, place, each in zip(source.parts, places, counts, strict=True)
    )

    def pieces_of(bag: int) -> dict[Side, list[StoredFile]]:
        return {side: [each.file(pieces.side_name(bag, side)) for each in dealt] for side in SIDES}

    like, encoding = source.parts[0], source.table.encoding
    return run.all(
        join_bag.on(f"bag-{bag}", bag, pieces_of(bag), like, encoding, bags, places)
        for bag in range(bags.bags)
    )
