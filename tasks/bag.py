"""Counting each shard, drawing the bags, and writing their rows."""

from typing import NamedTuple

from shardmill.core.grouping import packed
from shardmill.core.manifest import StoredFile, TaskResult
from shardmill.dataset.membership import SIDES, Bags, Side
from shardmill.engine.exchange import gather
from shardmill.engine.table.totals import bad_rows_in, require_good_rows
from shardmill.options.bag import BagOptions
from shardmill.plugins.jobs.bag import adjacency, counting, dealing, draws, sides
from shardmill.plugins.jobs.bag.adjacency import ShardQueries
from shardmill.plugins.jobs.bag.draws import StreamPlace
from shardmill.plugins.jobs.bag.published import DatasetShard, Part, place_of_lines
from shardmill.plugins.jobs.bag.report import bag_notes
from shardmill.tasks.bag_source import Source
from shardmill.tasks.run import Run
from shardmill.tasks.shard_task import shard_task

count_shard = shard_task("count")(counting.count_shard)
check_queries = shard_task("check")(adjacency.require_adjacent)
draw_bags = shard_task("draw")(draws.write_membership)
deal_shard = shard_task("deal")(dealing.deal_shard)
join_bag = shard_task("write")(sides.join_bag)


class Counted(NamedTuple):
    """The bags to draw, with each input shard's place in the random stream and its counts."""

    bags: Bags
    places: list[StreamPlace]
    results: list[counting.CountResult]


def count(run: Run, source: Source, options: BagOptions) -> Counted:
    """Find each shard's place in the random stream."""
    table, group = source.table, source.group
    most_bad = options.skippable(table.max_bad_rows)
    partitions = adjacency.partition_count(sum(part.rows for part in source.parts)) if group else 1
    counts = run.all(
        count_shard.on(part.name, part, table, group, most_bad, partitions).reading(_bytes(part))
        for part in source.parts
    )
    rows = sum(each.rows for each in counts)
    require_good_rows(rows, bad_rows_in(counts), most_bad)
    places, draws_per_bag = draws.places_of(counts)
    indices = [index for each in counts for index in each.indices]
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
    """Refuse a query whose rows are not adjacent."""
    by_partition: dict[int, list[ShardQueries]] = {}
    for part, place, result in zip(source.parts, counted.places, counted.results, strict=True):
        if result.queries:
            for number, own in enumerate(gather([result.queries])):
                if own.rows:
                    queries = ShardQueries(place_of_lines(part), own, place.continues)
                    by_partition.setdefault(number, []).append(queries)

    def size(shards: list[ShardQueries]) -> int:
        return sum(shard.queries.rows for shard in shards)

    groups = packed(by_partition.values(), size, adjacency.HASHES_IN_MEMORY)
    run.all(
        check_queries.on(f"queries {number}" if len(groups) > 1 else "queries", group)
        for number, group in enumerate(groups, 1)
    )


def draw(run: Run, counted: Counted) -> draws.DrawResult:
    """Draw every bag's membership."""
    drawn = run.one(draw_bags.on("bags", counted.bags, counted.places))
    for note in bag_notes(counted.bags, drawn):
        run.note(note)
    return drawn


def write_sides(run: Run, source: Source, counted: Counted, *, bare: bool) -> list[TaskResult]:
    """Write the rows of both sides of every bag."""
    bags, places, counts = counted
    dealt = run.all(
        deal_shard.on(
            part.name, part, source.table, each.file(counting.SKIPPED_FILE), bags, place, bare
        ).reading(_bytes(part))
        for part, place, each in zip(source.parts, places, counts, strict=True)
    )

    def files_of(bag: int) -> dict[Side, list[StoredFile]]:
        return {side: [each.file(dealing.side_name(bag, side)) for each in dealt] for side in SIDES}

    like, encoding = source.parts[0], source.table.encoding
    return run.all(
        join_bag.on(f"bag-{bag}", bag, files_of(bag), like, encoding, bags, places)
        for bag in range(bags.bags)
    )


def _bytes(part: Part) -> int:
    return sum(f.bytes for f in part.files) if isinstance(part, DatasetShard) else part.file.size
