"""A seeded sample of a Hugging Face dataset, as out-of-distribution text for speech training."""

from shardmill.core import store
from shardmill.core.manifest import Manifest, StoredFile
from shardmill.options.ood_text import OodTextOptions
from shardmill.plugins.jobs.ood_text.sample import next_window
from shardmill.tasks.job_flow import job_flow
from shardmill.tasks.ood_text import (
    count_kept,
    draw_rows,
    fetch_texts,
    pin_dataset,
    plan_rules,
    publish_lines,
    write_lines,
)
from shardmill.tasks.run import Run


@job_flow(OodTextOptions)
def ood_text(run: Run, options: OodTextOptions) -> Manifest:
    """Draw rows until enough lines pass the rules, write those, and publish."""
    rules, limit = plan_rules(run, options), options.limit
    shards = pin_dataset(run, options, rules)
    total = sum(shard.rows for shard in shards)

    # One round, or with filters as many as it takes to reach the limit.
    parts: list[StoredFile] = []
    stop = lines = 0
    while window := next_window(stop, lines, limit=limit, total=total, rules=rules):
        start, stop = window.start, window.stop
        (rows,) = run.one(draw_rows.on(f"{start}-{stop}", start, stop, total, options.seed)).files
        fetched = run.all(fetch_texts.on(shard.name, shard, rows, start, rules) for shard in shards)
        parts += (result.file("texts") for result in fetched)
        lines = run.one(count_kept.on(f"0-{stop}", parts, rules)).rows

    name = store.name(options.out)
    written = run.one(write_lines.on(name, name, parts, rules, limit, options.speaker))
    return publish_lines(run, options, shards, written)
