"""Hadoop SequenceFiles, cut at their sync markers, to training shards."""

from shardmill.core.manifest import Manifest
from shardmill.options.seqfile import SeqfileOptions
from shardmill.stages.run import Run
from shardmill.stages.seqfile import convert, publish_records, split_source
from shardmill.tasks.job_flow import job_flow


@job_flow(SeqfileOptions)
def seqfile(run: Run, options: SeqfileOptions) -> Manifest:
    """Check the files, convert each byte range to a shard, and publish."""
    source = split_source(run, options)
    written, conversion = convert(run, source, options)
    return publish_records(run, source, written, conversion)
