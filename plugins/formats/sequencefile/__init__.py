"""Hadoop SequenceFiles, version 6, without a JVM."""

from shardmill.plugins.formats.sequencefile.library import (
    read_labelled_records,
    read_sequence_file,
    write_sequence_file,
)

__all__ = ["read_labelled_records", "read_sequence_file", "write_sequence_file"]
