"""The primitives of expressions. Each back end has a table with an entry for every one."""

from typing import NamedTuple

from shardmill.expressions.kinds import Kind

TEXT, NUMBER, ID, BOOLEAN = Kind.TEXT, Kind.NUMBER, Kind.ID, Kind.BOOLEAN
# Text or numbers, and the same wherever one signature has it.
SAME = None


class Signature(NamedTuple):
    """The kinds that a primitive takes and gives."""

    takes: tuple[Kind | None, ...]
    gives: Kind | None
    # Whether an argument may be one value that stands for all rows, as in NumPy.
    broadcasts: bool = False


PRIMITIVES = {
    # Settings: name. Each back end is given the values of these.
    "column": Signature((), SAME),
    # Settings: value.
    "constant": Signature((), SAME),
    # A constant, once for each row.
    "broadcast": Signature((SAME,), SAME, broadcasts=True),
    #
    # Arithmetic follows IEEE 754, so a missing number gives a missing result.
    "add": Signature((NUMBER, NUMBER), NUMBER, broadcasts=True),
    "subtract": Signature((NUMBER, NUMBER), NUMBER, broadcasts=True),
    "multiply": Signature((NUMBER, NUMBER), NUMBER, broadcasts=True),
    "divide": Signature((NUMBER, NUMBER), NUMBER, broadcasts=True),
    # It has the sign of the dividend.
    "remainder": Signature((NUMBER, NUMBER), NUMBER, broadcasts=True),
    "power": Signature((NUMBER, NUMBER), NUMBER, broadcasts=True),
    "log": Signature((NUMBER,), NUMBER),
    "sqrt": Signature((NUMBER,), NUMBER),
    "abs": Signature((NUMBER,), NUMBER),
    # Settings: mode, which is floor, trunc, half_even or float32.
    "round": Signature((NUMBER,), NUMBER),
    # Settings: low and high, of which one may be None.
    "clip": Signature((NUMBER,), NUMBER),
    # Missing where a number is beyond `MAX_MAGNITUDE`.
    "finite": Signature((NUMBER,), NUMBER),
    # The second argument, which is a rising step function of the first. Settings: above, up_to.
    "steps": Signature((NUMBER, NUMBER), NUMBER),
    #
    # A comparison with a missing number is false. Text is ordered by its code points.
    "less": Signature((SAME, SAME), BOOLEAN, broadcasts=True),
    "equal": Signature((SAME, SAME), BOOLEAN, broadcasts=True),
    "is_missing": Signature((SAME,), BOOLEAN),
    "and": Signature((BOOLEAN, BOOLEAN), BOOLEAN, broadcasts=True),
    "or": Signature((BOOLEAN, BOOLEAN), BOOLEAN, broadcasts=True),
    "not": Signature((BOOLEAN,), BOOLEAN, broadcasts=True),
    "where": Signature((BOOLEAN, SAME, SAME), SAME, broadcasts=True),
    # Settings: value.
    "fill": Signature((SAME,), SAME),
    # The first argument. A row where the second is false is bad. Settings: expected.
    "check": Signature((SAME, BOOLEAN), SAME),
    #
    # An id or a condition as a number.
    "cast": Signature((SAME,), NUMBER),
    # A number as a token.
    "format": Signature((NUMBER,), TEXT),
    # Text that is empty or matches `SHORT_NUMBER`.
    "parse_number": Signature((TEXT,), NUMBER),
    # Seconds since 1970. A row with other text than a time is bad. Settings: format, advice.
    "parse_time": Signature((TEXT,), NUMBER),
    #
    # Any number of arguments. Settings: separator.
    "concat": Signature((TEXT,), TEXT, broadcasts=True),
    "lower": Signature((TEXT,), TEXT),
    # Settings: form, strip_accents.
    "normalize": Signature((TEXT,), TEXT),
    # Settings: pattern, in RE2's syntax, which must match all of the text.
    "matches": Signature((TEXT,), BOOLEAN),
    # Settings: pattern, replacement.
    "replace": Signature((TEXT,), TEXT),
    # A number without a plus sign, or zeros at the end of its fraction. Settings: whole_only, and
    # has_commas, with which a decimal comma becomes a point first.
    "trim_zeros": Signature((TEXT,), TEXT),
    # In code points.
    "length": Signature((TEXT,), NUMBER),
    # From one code point up to another, where 0 <= start <= stop <= length.
    "slice": Signature((TEXT, NUMBER, NUMBER), TEXT),
    #
    # A list. Settings: separator.
    "split": Signature((TEXT,), TEXT),
    # These two take a list first.
    "list_length": Signature((SAME,), NUMBER),
    "list_contains": Signature((SAME, SAME), BOOLEAN),
    #
    # Settings: edges, uniform, missing_as.
    "bucketize": Signature((NUMBER,), ID),
    # Settings: buckets, method.
    "hash": Signature((TEXT,), ID),
    # Settings: tokens, ids, missing, absent, absent_buckets.
    "lookup": Signature((TEXT,), ID),
    # Settings: values, fold_of.
    "gather": Signature((ID,), NUMBER),
    #
    # A plugin's own code. Settings: bind, in_tensorflow, takes_views.
    "opaque": Signature((SAME,), SAME),
}
