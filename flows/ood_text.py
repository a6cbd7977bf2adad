"""A seeded sample of a dataset's texts, as out-of-distribution text for speech training."""

from shardmill.core.manifest import Manifest, StoredFile
from shardmill.options.ood_text import OodTextOptions
from shardmill.plugins.jobs.ood_text.diphones import pool_size
from shardmill.plugins.jobs.ood_text.sample import next_window
from shardmill.stages.ood_source import pin_dataset
from shardmill.stages.ood_text import (
    count_kept,
    draw_rows,
    fetch_texts,
    plan_rules,
    publish_lines,
    write_lines,
)
from shardmill.stages.run import Run
from shardmill.storage import store
from shardmill.tasks.job_flow import job_flow


@job_flow(OodTextOptions)
def ood_text(run: Run, options: OodTextOptions) -> Manifest:
    """Draw rows until enough lines pass the rules, write those, and publish."""
    rules, limit = plan_rules(run, options), options.limit
    source = pin_dataset(run, options, rules)
    shards, total = source.shards, source.rows
    by_diphones = options.pick == "diphones"
    wanted = pool_size(limit) if by_diphones else limit

    # One round, or with filters as many as it takes to reach the limit.
    parts: list[StoredFile] = []
    stop = lines = 0
    while window := next_window(stop, lines, limit=wanted, total=total, rules=rules):
        start, stop = window.start, window.stop
        (rows,) = run.one(draw_rows.on(f"{start}-{stop}", start, stop, total, options.seed)).files
        fetched = run.all(fetch_texts.on(shard.name, shard, rows, start, rules) for shard in shards)
        parts += (result.file("texts") for result in fetched)
        lines = run.one(count_kept.on(f"0-{stop}", parts, rules)).rows

    name = store.name(options.out)
    written = run.one(write_lines.on(name, name, parts, rules, limit, options.speaker, by_diphones))
    return publish_lines(run, options, source, written)
