"""The contract suites for plugins. Each raises `AssertionError` at the first broken promise."""

from shardmill.testing.formats import check_reader, check_writer
from shardmill.testing.ops import check_op

__all__ = ["check_op", "check_reader", "check_writer"]
