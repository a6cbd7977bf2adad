"""Hadoop SequenceFiles, cut at their sync markers, to training shards."""

from shardmill.core.manifest import Manifest
from shardmill.options.seqfile import SeqfileOptions
from shardmill.stages.run import Run
from shardmill.stages.seqfile import check_source, convert, publish_records
from shardmill.tasks.job_flow import job_flow


@job_flow(SeqfileOptions)
def seqfile(run: Run, options: SeqfileOptions) -> Manifest:
    """Check the files, convert each byte range to a shard, and publish."""
    source = check_source(run, options)
    ranges = source.ranges(options.bytes_per_shard)
    run.require_space(sum(file.size for file in source.inputs))
    written, conversion = convert(run, source, ranges, options)
    return publish_records(run, source, ranges, written, conversion)
