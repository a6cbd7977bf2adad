"""Reproducible train and out-of-bag sets, by row or by query."""

from shardmill.core.manifest import Manifest
from shardmill.options.bag import BagOptions
from shardmill.stages.bag import count, draw, publish_bags, write_sides
from shardmill.stages.bag_source import split_source
from shardmill.stages.run import Run
from shardmill.tasks.job_flow import job_flow


@job_flow(BagOptions)
def bag(run: Run, options: BagOptions) -> Manifest:
    """Count the rows, find their queries, draw the bags, and write their sides if asked."""
    source = split_source(run, options)
    counted = count(run, source, options)
    drawn = draw(run, counted)
    sides = write_sides(run, source, counted, drawn, options)
    return publish_bags(run, source, counted, drawn, sides)
