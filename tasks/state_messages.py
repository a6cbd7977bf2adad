"""Keeping the input's values out of the messages of Prefect's states.

Prefect repeats those messages in its event feed, from which `forget` could delete nothing. The
run's log, which can be deleted, has the whole error.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from shardmill.errors import ShardmillError

QUOTED = r"""(?<!\w)(['"])(?:\\.|(?!\1).)*\1"""
# How a message gives one number in two spellings.
SPELLINGS = r"has (?:both|the key|\S+ where) .{,200}"
_ROW = re.compile(r"(\b(?:line|row|item) \d+(?:, column .*?)?: )(.*)")
_VALUE = re.compile(rf"{QUOTED}|^[-+]?\d\S*(?= (?:is|does) )")


def without_values(message: str) -> str:
    """A message with dots for what it quotes of a row."""
    message = _ROW.sub(lambda match: match[1] + _VALUE.sub("...", match[2]), message)
    return re.sub(SPELLINGS, "spells one number in two ways. The log has them.", message)


class _Withheld(ShardmillError):
    """An error on its way through Prefect, with a message that quotes no value."""

    error: ShardmillError


@contextmanager
def withholding_values() -> Iterator[None]:
    """For the inside of a task."""
    try:
        yield
    except ShardmillError as error:
        if (message := without_values(str(error))) == str(error):
            raise
        withheld = _Withheld(message)
        withheld.error = error
        raise withheld from None


@contextmanager
def restoring_values() -> Iterator[None]:
    """For whoever takes a task's result."""
    try:
        yield
    except _Withheld as withheld:
        raise withheld.error from None
