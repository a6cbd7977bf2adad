"""The ops, sources and formats that can be asked for by name."""

from shardmill.core.registry import Registry

OPS = Registry("op", "shardmill.ops", "shardmill.plugins.ops:OPS")
SOURCES = Registry("source", "shardmill.sources", "shardmill.plugins.sources:SOURCES")
READERS = Registry("input format", "shardmill.readers", "shardmill.plugins.formats:READERS")
WRITERS = Registry("output format", "shardmill.formats", "shardmill.plugins.formats:WRITERS")
