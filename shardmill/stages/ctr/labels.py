"""The stages that credit a second log's events to rows, and so give them their labels."""

import math
from collections.abc import Mapping, Sequence

from shardmill.core.table import Shard
from shardmill.engine import event_names
from shardmill.engine.events import attribution
from shardmill.engine.events.annotations import annotated, block_starts
from shardmill.engine.events.attribution import CreditResult, Credits, CreditSpec
from shardmill.engine.exchange import Partition, gather
from shardmill.engine.run_mode import RunMode
from shardmill.engine.state import Fitted
from shardmill.stages.ctr.vocabulary import task_shards
from shardmill.stages.run import Run
from shardmill.stages.task import shard_task
from shardmill.tables.mergeable import merged_by_name

send_orders = shard_task("send")(attribution.send_orders)
make_filter = shard_task("keys")(attribution.make_filter)
send_rows = shard_task("send")(attribution.send_rows)
credit_partition = shard_task("label")(attribution.credit_partition)


def with_labels(
    run: Run,
    fitted: Fitted,
    mode: RunMode,
    shards: Sequence[Shard],
    logs: Mapping[str, Sequence[Shard]],
) -> tuple[list[Shard], dict[str, dict[str, Credits]]]:
    """The shards with their labels, and what became of the logs' events, by day and label."""
    labels, credits = fitted.recipe.labels_from_logs, dict[str, dict[str, Credits]]()
    labelled = list(shards)
    for log, on in dict.fromkeys((label.log or "", label.columns) for label in labels):
        own = [label for label in labels if (label.log, label.columns) == (log, on)]
        partitions = math.ceil(
            sum(shard.rows for shard in logs[log]) / attribution.PARTITION_ORDERS
        )
        results = _credit(run, CreditSpec(fitted, mode, own, partitions), shards, logs[log])
        for name in (label.output_name for label in own):
            files = [result.annotations[name] for result in results]
            labelled = annotated(labelled, [event_names.credited(name)], files)
        for stem, found in (pair for result in results for pair in result.credits.items()):
            credits[stem] = merged_by_name([credits.get(stem, {}), found])
    return labelled, credits


def _credit(
    run: Run, spec: CreditSpec, shards: Sequence[Shard], orders: Sequence[Shard]
) -> list[CreditResult]:
    if not orders:
        return []
    name = spec.labels[0].output_name
    sent = run.all(send_orders.on([s.name for s in own], own, spec) for own in task_shards(orders))
    by_key = gather([result.scattered for result in sent])
    keys = run.one(make_filter.on(name, by_key)).file(attribution.FILTER)
    sent = run.all(
        send_rows.on([s.name for s in own], own, spec, keys) for own in task_shards(shards)
    )
    rows = (
        gather([result.scattered for result in sent]) if sent else [Partition([], 0)] * len(by_key)
    )
    starts = block_starts(shards, spec.fitted.recipe)
    calls = (
        credit_partition.on(f"{name} {at}", spec.labels, own, others, starts)
        for at, (own, others) in enumerate(zip(by_key, rows, strict=True), 1)
        if own.rows
    )
    return run.all(calls, single_threaded=True)
