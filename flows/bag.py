"""Reproducible train and out-of-bag sets, by row or by query."""

from shardmill.core.manifest import Manifest
from shardmill.options.bag import BagOptions
from shardmill.plugins.jobs.bag.report import bag_sections
from shardmill.stages.bag import count, draw, write_sides
from shardmill.stages.bag_source import split_source
from shardmill.stages.publish import publish
from shardmill.stages.run import Run
from shardmill.tasks.job_flow import job_flow


@job_flow(BagOptions)
def bag(run: Run, options: BagOptions) -> Manifest:
    """Count the rows, find their queries, draw the bags, and write their sides if asked."""
    source = split_source(run, options)
    counted = count(run, source, options)
    drawn = draw(run, counted)
    details = counted.bags.model_dump(exclude={"format_version", "rows"}, exclude_none=True)
    sides = []
    if options.write_files:
        sides = write_sides(run, source, counted, drawn, bare=options.strip_qid)
        details |= source.written_as()
    return publish(
        run,
        inputs=source.inputs,
        rows=counted.bags.rows,
        results=[*counted.results, drawn, *sides],
        dropped=source.dropped,
        contained=source.contained,
        details=details,
        sections=bag_sections(counted.bags, drawn),
    )
