"""Bad input that code written for NeMo catches under another built-in class."""

from shardmill.errors import BadInput


class UnknownKey(BadInput, KeyError):
    """A label, id or kind of column that the coder does not have."""

    __str__ = BadInput.__str__  # KeyError would put the message in quotes


class BadArguments(BadInput, TypeError):
    """A column's `args` do not suit its kind."""
