"""Hadoop SequenceFiles, cut at their sync markers, to training shards."""

from shardmill.core.manifest import Manifest
from shardmill.options.seqfile import SeqfileOptions
from shardmill.plugins.jobs.seqfile.ranges import cut_into_ranges
from shardmill.tasks.job_flow import job_flow
from shardmill.tasks.run import Run
from shardmill.tasks.seqfile import (
    conversion_of,
    distinct_files,
    publish_records,
    sequence_files,
    write_range,
)


@job_flow(SeqfileOptions)
def seqfile(run: Run, options: SeqfileOptions) -> Manifest:
    """Check the files, convert each byte range to a shard, and publish."""
    conversion = conversion_of(options)
    files = distinct_files(run, sequence_files(run, options), options.on_bad_row == "skip")
    ranges = cut_into_ranges(list(files), options.bytes_per_shard)
    run.require_space(sum(file.size for file in files))
    written = run.all(write_range.on(part.name, part, conversion) for part in ranges)
    return publish_records(run, files, ranges, written, conversion)
