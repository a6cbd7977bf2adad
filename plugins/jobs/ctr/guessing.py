"""What a sample of a column's text suggests that it is."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.names import folded
from shardmill.engine.table.values import Notation, as_numbers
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
_GROUPED = re.compile(r"[-+]?\d{1,3}([,.'\s])\d{3}(\1\d{3})*([.,]\d+)?")


class Guess(NamedTuple):
    """`ops` is empty for a column that is best left out."""

    ops: list[Any]
    reason: str
    missing: frozenset[str] = frozenset()
    thousands: str | None = None
    time_format: str | None = None
    is_list: bool = False


def guess(name: str, values: Sequence[Any], notation: Notation) -> Guess:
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
    if not is_named_id and (numeric := _as_number(tokens, counts, notation)):
        return numeric._replace(missing=markers)
    if len(tokens) > 100 and len(tokens) > 0.98 * counts.total():
        return Guess([], "nearly every row has a value of its own")
    for separator in "|;":
        if sum(counts[token] for token in tokens if separator in token) > 0.1 * counts.total():
            return Guess([{"split": separator}, "categorify"], "several values a row", is_list=True)
    op = (
        {"categorify": {"order": "frequency", "min_count": 2}}
        if len(tokens) > 100
        else "categorify"
    )
    return Guess([op], f"{len(tokens):,} distinct, such as {counts.most_common(1)[0][0][:30]!r}")


def _as_number(tokens: list[str], counts: Counter[str], notation: Notation) -> Guess | None:
    # Leading zeros and very long runs of digits mark codes, which arithmetic would spoil.
    if any(re.fullmatch(r"0\d+|\d{16,}", token) for token in tokens):
        return None
    ops, text = [{"bucketize": {"quantiles": 32}}], pa.array(tokens)
    numbers = as_numbers(text, notation)[0]
    strays = [token for token, value in zip(tokens, numbers, strict=True) if np.isinf(value)]
    if not strays:
        if len(tokens) == counts.total() > 100 and np.all(np.diff(numbers) == 1):
            return Guess([], "it numbers the rows")
        if len(tokens) <= FEW_VALUES and np.all(numbers == np.floor(numbers)):
            return None
        return Guess(ops, f"numbers from {numbers.min():.6g} to {numbers.max():.6g}")
    if all(grouped := [_GROUPED.fullmatch(token) for token in strays]):
        # 1,234 alone could also be a fraction. A second group or mark, or 56 beside it, settles it.
        clear = [
            match for match in grouped if match and (match[2] or match[3] or match[1] not in ",.")
        ]
        if clear or len(strays) < len(tokens):
            mark = next(match[1] for match in [*clear, *grouped] if match)
            return Guess(ops, "numbers with a thousands mark", thousands=mark.strip() or " ")
        return Guess(ops, f"numbers, but {strays[0]!r} is ambiguous: set `decimal` or `thousands`")
    if sum(counts[token] for token in strays) <= 0.02 * counts.total() and len(tokens) > FEW_VALUES:
        return Guess(
            ops, f"numbers, but for {strays[0][:30]!r}: list it under `missing`, or mend it"
        )
    return None


def _as_time(name: str, tokens: list[str]) -> Guess | None:
    sample = tokens[:: len(tokens) // 300 + 1]
    formats = []
    if all(token.isdigit() for token in sample):
        if _TIME_NAME.search(name.lower()):
            by_length = {8: ["%Y%m%d", "%y%m%d%H"], 9: ["unix"], 10: ["unix"], 13: ["unix_ms"]}
            formats = by_length.get(len(sample[-1]), [])[:: -1 if "hour" in folded(name) else 1]
    elif all(re.search(r"\d[-/. ]\w+[-/., ]+\d", token) for token in sample):
        formats = ["iso", *TIME_PATTERNS]
    fitting = [each for each in formats if all(np.isfinite(second_of(t, each)) for t in sample)]
    if not fitting:
        return None
    if len(fitting) > 1 and fitting[0] in TIME_PATTERNS:
        choice = f"{fitting[0]} or {fitting[1]}"
        return Guess([], f"it holds dates in {choice}: add a `date_part` op with the right format")
    return Guess(["categorify"], f"times such as {sample[0]!r}", time_format=fitting[0])
