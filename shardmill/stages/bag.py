"""Counting each shard, drawing the bags, and writing their rows."""

from itertools import accumulate
from typing import Any, NamedTuple

from shardmill.core.grouping import packed
from shardmill.core.manifest import Manifest, StoredFile, TaskResult
from shardmill.dataset.membership import SIDES, VERSION, Bags, Side
from shardmill.engine.exchange import gather
from shardmill.engine.key_runs import continuing
from shardmill.options.bag import BagOptions
from shardmill.plugins.jobs.bag import counting, draws, partitioning, queries, sides
from shardmill.plugins.jobs.bag.counting import CountResult
from shardmill.plugins.jobs.bag.draws import DrawResult, SamplingUnits
from shardmill.plugins.jobs.bag.partitioning import side_name
from shardmill.plugins.jobs.bag.published import DatasetShard, InputShard
from shardmill.plugins.jobs.bag.queries import ShardRepeats
from shardmill.plugins.jobs.bag.report import bag_notes, bag_sections
from shardmill.stages.bag_source import Source
from shardmill.stages.publish import publish
from shardmill.stages.run import Run
from shardmill.stages.task import shard_task
from shardmill.tables.totals import bad_rows_in, require_good_rows

count_shard = shard_task("count")(counting.count_shard)
find_repeats = shard_task("match")(queries.find_repeats)
draw_bags = shard_task("draw")(draws.write_membership)
partition_shard = shard_task("partition")(partitioning.partition_shard)
join_bag = shard_task("write")(sides.join_bag)


class Counted(NamedTuple):
    """The bags to draw, what they are drawn over, and each input shard's counts."""

    bags: Bags
    units: SamplingUnits
    results: list[CountResult]


def count(run: Run, source: Source, options: BagOptions) -> Counted:
    """Count the rows, and find their queries and classes."""
    table, keys = source.table, counting.Keys(source.group, options.stratify)
    most_bad = options.skippable(table.max_bad_rows)
    partitions = queries.partition_count(sum(p.rows for p in source.parts)) if keys.group else 1
    counts = run.all(
        count_shard.on(part.name, part, table, keys, most_bad, partitions).reading(_bytes(part))
        for part in source.parts
    )
    require_good_rows(sum(each.rows for each in counts), bad_rows_in(counts), most_bad)
    units = SamplingUnits(
        _match_queries(run, [each.entries for each in counts if each.entries]),
        [each.runs.sizes for each in counts if each.runs],
        [each.file(counting.CLASSES_FILE) for each in counts if keys.stratify and each.rows],
    )
    return Counted(_describe(source, options, counts, units), units, counts)


def _match_queries(run: Run, shards: list[queries.ShardEntries]) -> list[ShardRepeats]:
    """Find the queries that lie in more than one input shard."""
    if not shards:
        return []
    *starts, _ = accumulate((shard.count for shard in shards), initial=0)
    partitions = list(zip(*(gather([shard.sent]) for shard in shards), strict=True))
    groups = packed(partitions, lambda shares: sum(s.rows for s in shares), queries.IDS_IN_MEMORY)
    found = run.all(
        find_repeats.on(f"queries {number}" if len(groups) > 1 else "queries", group, starts)
        for number, group in enumerate(groups, 1)
    )
    return [
        ShardRepeats(shard.count, shard.of_runs, repeats)
        for shard, repeats in zip(shards, gather([each.sent for each in found]), strict=True)
    ]


def _describe(
    source: Source, options: BagOptions, counts: list[CountResult], units: SamplingUnits
) -> Bags:
    query_count = sum(shard.entries - shard.repeats.rows for shard in units.queries)
    runs = sum(each.runs.count for each in counts if each.runs)
    runs -= sum(continuing(each.runs for each in counts))
    indices = [index for each in counts for index in each.indices]
    index_base = min(*indices, 1) if indices else None
    newer: dict[str, Any] = {
        "stratify": options.stratify,
        "replace": options.replace or None,
        "folds": options.folds,
        "runs": runs if runs > query_count else None,
    }
    return Bags(
        format_version=VERSION if any(newer.values()) else 1,
        seed=options.seed,
        fraction=1 - 1 / options.folds if options.folds else options.fraction,
        bags=options.bag_count,
        rows=sum(each.rows for each in counts),
        queries=query_count if source.group else None,
        group=source.group,
        split=source.split,
        index_base=index_base,
        features=None if index_base is None else max(indices) + 1 - index_base,
        **newer,
    )


def draw(run: Run, counted: Counted) -> DrawResult:
    """Draw every bag's membership."""
    drawn = run.one(draw_bags.on("bags", counted.bags, counted.units))
    for note in bag_notes(counted.bags, drawn):
        run.note(note)
    return drawn


def write_sides(
    run: Run, source: Source, counted: Counted, drawn: DrawResult, options: BagOptions
) -> list[TaskResult]:
    """Write the rows of both sides of every bag, if that was asked for."""
    if not options.write_files:
        return []
    bags, _, counts = counted
    memberships = [drawn.membership(bags, bag) for bag in range(bags.bags)]
    *starts, _ = accumulate((each.rows for each in counts), initial=0)
    partitions = run.all(
        partition_shard.on(
            part.name,
            part,
            source.table,
            each.file(counting.SKIPPED_FILE),
            memberships,
            at,
            options.strip_qid,
        ).reading(_bytes(part))
        for part, at, each in zip(source.parts, starts, counts, strict=True)
    )

    def files_of(bag: int) -> dict[Side, list[StoredFile]]:
        return {side: [each.file(side_name(bag, side)) for each in partitions] for side in SIDES}

    like, encoding = source.parts[0], source.table.encoding
    sizes = drawn.file(draws.QUERY_SIZES_FILE) if bags.has_adjacent_queries else None
    return run.all(
        join_bag.on(f"bag-{bag}", bag, files_of(bag), like, encoding, bags, membership, sizes)
        for bag, membership in enumerate(memberships)
    )


def publish_bags(
    run: Run, source: Source, counted: Counted, drawn: DrawResult, sides: list[TaskResult]
) -> Manifest:
    """Publish the memberships, and any sides that were written."""
    details = counted.bags.model_dump(exclude={"format_version", "rows"}, exclude_none=True)
    return publish(
        run,
        inputs=source.inputs,
        rows=counted.bags.rows,
        results=[*counted.results, drawn, *sides],
        dropped=source.dropped,
        contained=source.contained,
        details=details | (source.written_as() if sides else {}),
        sections=bag_sections(counted.bags, drawn),
    )


def _bytes(part: InputShard) -> int:
    return sum(f.bytes for f in part.files) if isinstance(part, DatasetShard) else part.file.size
