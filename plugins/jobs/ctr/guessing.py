"""What a sample of a column's text suggests that it is."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.names import folded
from shardmill.engine.table.evidence import LONG_NUMBER, Evidence, numbers_in
from shardmill.engine.table.numerals import GROUPED
from shardmill.engine.table.values import Notation, as_text
from shardmill.kernels.times import second_of

MISSING_MARKERS = {"na", "n/a", "nan", "null", "none", "?", "-", "#n/a", "\\n", "."}
TIME_PATTERNS = [
    f"{day}{clock}"
    for day in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y")
    for clock in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
]
FEW_VALUES = 12
_ID_NAME = re.compile(
    r"(?i)(^|[_\W]|user|item|movie|(?-i:[a-z](?=I)))(id|key|code|zip|type)s?$|^C\d+$"
)
_TIME_NAME = re.compile(r"time|date|hour|(^|_)ts$|_at$")


class Guess(NamedTuple):
    """How to encode a column, and why. `ops` is empty for one that is best left out."""

    ops: list[Any]
    reason: str
    missing: frozenset[str] = frozenset()
    thousands: str | None = None
    time_format: str | None = None
    is_list: bool = False


def guess(name: str, values: Sequence[Any], notation: Notation) -> Guess:
    """The likeliest encoding of a column, from its name and a sample of its text."""
    if any(isinstance(value, list) for value in values):
        return Guess(["categorify"], "lists", is_list=True)
    counts = Counter(value for value in values if value)
    markers = frozenset(value for value in counts if value.lower() in MISSING_MARKERS)
    tokens = [value for value in counts if value not in markers]
    if not tokens:
        return Guess([], "it has no values")
    if folded(name) in ("id", "index", "unnamed:0", "indexlevel0"):
        return Guess([], "it names the row")
    is_named_id = bool(_ID_NAME.search(name.strip()))
    if time := _as_time(name, tokens):
        return time._replace(missing=markers)
    present = [value for value in values if value and value not in markers]
    if not is_named_id and (numeric := _as_number(present, len(tokens), notation)):
        return numeric._replace(missing=markers)
    if len(tokens) > 100 and len(tokens) > 0.98 * counts.total():
        return Guess([], "nearly every row has a value of its own")
    for separator in "|;":
        if sum(counts[token] for token in tokens if separator in token) > 0.1 * counts.total():
            return Guess([{"split": separator}, "categorify"], "several values a row", is_list=True)
    by_frequency = {"categorify": {"order": "frequency", "min_count": 2}}
    op = by_frequency if len(tokens) > 100 else "categorify"
    return Guess([op], f"{len(tokens):,} distinct, such as {counts.most_common(1)[0][0][:30]!r}")


def _as_number(values: list[str], distinct: int, notation: Notation) -> Guess | None:
    text = as_text(pa.array(values))
    numbers = numbers_in(text, notation)
    evidence = Evidence.of(text, numbers)
    is_long = evidence.magnitude >= LONG_NUMBER and not evidence.largest_with_exponent
    if (evidence.has_leading_zero or is_long) and not evidence.has_fraction:
        return None  # a code, which arithmetic would spoil
    ops = [{"bucketize": {"quantiles": 32}}]
    if not evidence.words:
        if len(values) > 100 and np.all(np.diff(numbers) == 1):
            return Guess([], "it numbers the rows")
        if distinct <= FEW_VALUES and not evidence.has_fraction:
            return None
        return Guess(ops, f"numbers from {evidence.low:.6g} to {evidence.high:.6g}")
    word, words = evidence.first_word, np.flatnonzero(np.isinf(numbers))
    grouped = [match for row in words if (match := GROUPED.fullmatch(values[row]))]
    if len(grouped) == evidence.words:
        # 1,234 alone could also be a fraction. A second group or mark, or 56 beside it, settles it.
        clear = [m for m in grouped if m["more"] or m["fraction"] or m["mark"] not in ",."]
        if clear or evidence.numbers:
            mark = (clear or grouped)[0]["mark"]
            return Guess(ops, "numbers with a thousands mark", thousands=mark.strip() or " ")
        return Guess(ops, f"numbers, but {word!r} is ambiguous: set `decimal` or `thousands`")
    if evidence.words <= 0.02 * len(values) and distinct > FEW_VALUES:
        return Guess(ops, f"numbers, but for {word[:30]!r}: list it under `missing`, or mend it")
    return None


def _as_time(name: str, tokens: list[str]) -> Guess | None:
    sample = tokens[:: len(tokens) // 300 + 1]
    formats = []
    if all(token.isdigit() for token in sample):
        if _TIME_NAME.search(name.lower()):
            by_length = {8: ["%Y%m%d", "%y%m%d%H"], 9: ["unix"], 10: ["unix"], 13: ["unix_ms"]}
            formats = by_length.get(len(sample[-1]), [])
            if "hour" in folded(name):
                formats.reverse()
    elif all(re.search(r"\d[-/. ]\w+[-/., ]+\d", token) for token in sample):
        formats = ["iso", *TIME_PATTERNS]
    fitting = [each for each in formats if all(np.isfinite(second_of(t, each)) for t in sample)]
    if not fitting:
        return None
    if len(fitting) > 1 and fitting[0] in TIME_PATTERNS:
        choice = f"{fitting[0]} or {fitting[1]}"
        return Guess([], f"it holds dates in {choice}: add a `date_part` op with the right format")
    return Guess(["categorify"], f"times such as {sample[0]!r}", time_format=fitting[0])
