"""What a column's name and a sample of its text suggest that it is."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.names import bare, declared_type, folded
from shardmill.engine.table.evidence import LONG_NUMBER, Evidence, numbers_in
from shardmill.engine.table.numerals import DECORATED, GROUPED
from shardmill.engine.table.values import Notation, as_text
from shardmill.kernels.buffers import Array
from shardmill.kernels.times import TIME_PATTERNS, second_of, seconds_of
from shardmill.plugins.jobs.ctr.guessing_lists import Lists, lists_in

MISSING_MARKERS = {"n/a", "nan", "null", "?", "#n/a", "\\n", "<na>"}
# These mean missing among numbers and times. Among words, NA may be Namibia.
MISSING_NUMBERS = MISSING_MARKERS | {"na", "none", "nat", ".", "-", "--", "\u2013", "\u2014"}
FEW_VALUES = 12
MANY_VALUES = 100
# Whole numbers up to this are likelier to be ages, hours or percentages than ids.
SMALL_AMOUNT = 200
PROSE_WORDS = 4
# The years 1995 to 2033.
USUAL_UNIX_TIMES = 8e8, 2e9
BUCKETS = [{"bucketize": {"quantiles": 32}}]
_ROW_NAMES = ("id", "index", "unnamed:0", "indexlevel0")
# These match a name's words, in lower case with spaces between them.
_ID_NAME = re.compile(
    r"(\b(id|key|code|zip|type|level|sku|uid|[a-z]id)|(user|item|movie|session|seg|group|cate|shop)id"
    r"|\b(user|item|movie|product|brand|customer|session|category|cate|campaign|shop|store|seller"
    r"|merchant|advertiser|author|artist|book|song|video|ad|biz))s?( \d+)?$|^c \d+$"
)
_AMOUNT_NAME = re.compile(
    r"\b(age|price|cost|amount|count|cnt|num|n|total|sum|mean|avg|score|rating|duration|length|size"
    r"|weight|height|width|income|salary|revenue|quantity|qty|pages|views|clicks|years?|days|hours"
    r"|minutes|seconds|ms|timeframe|distance|balance|bid|rank|position|per)\b|^i \d+$"
)
_TIME_NAME = re.compile(r"time|date|hour|\b(ts|at|day|dt)$")
_MARKED_ITEM = re.compile(r".+-[01]")


class Guess(NamedTuple):
    """How to encode a column, and why. `ops` is None for one that is best left out."""

    ops: list[Any] | None
    reason: str
    # What the user should check, if the guess may well be wrong.
    doubt: str | None = None
    missing: frozenset[str] = frozenset()
    thousands: str | None = None
    time_format: str | None = None
    time_parts: tuple[str, ...] = ()
    is_list: bool = False
    # For a list of whole numbers, the largest.
    largest_item: float = 0


_EMPTY = Guess(None, "it has no values", "is left out, since it has no values in the first rows")


def guess(
    name: str, values: Sequence[Any], notation: Notation, id_ranges: Sequence[float] = ()
) -> Guess:
    """The likeliest encoding of a column, from its name and a sample of its text.

    `id_ranges` has the largest item of each list of ids in the same table.
    """
    declared, words = declared_type(name), _words_of(name)
    if any(isinstance(value, list) for value in values):
        items = list(dict.fromkeys(item for value in values for item in value or () if item))
        return _as_lists(words, declared, Lists([], "", items), notation)
    counts = Counter(value for value in values if value)
    markers = frozenset(value for value in counts if value.lower() in MISSING_NUMBERS)
    tokens = [value for value in counts if value not in markers]
    if not tokens:
        return _EMPTY
    if folded(bare(name)) in _ROW_NAMES and len(tokens) > 0.9 * counts.total():
        return Guess(None, "it names the row")
    present = [value for value in values if value and value not in markers]
    is_id = declared == "token" or (not declared and _names_an_id(words))
    if declared in (None, "float") and not is_id:
        found = _as_time(words, tokens) or _as_number(words, declared, present, notation, id_ranges)
        if found:
            return found._replace(missing=found.missing | markers)
    if not all(token.isdigit() for token in tokens):
        markers = frozenset(value for value in markers if value.lower() in MISSING_MARKERS)
    if declared not in ("token", "float"):
        is_declared = declared is not None
        if lists := lists_in(Counter(present), is_declared=is_declared):
            return _as_lists(words, declared, lists, notation)._replace(missing=markers)
    return _as_tokens(Counter(present), is_id=is_id)._replace(missing=markers)


def _words_of(name: str) -> str:
    """Such as "user id" for `userId:token`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[^\W\d])(?=\d)|[\W_]+", " ", bare(name))
    return " ".join(spaced.lower().split())


def _names_an_id(words: str) -> bool:
    # `user_age` and `num_items` are amounts, but `price_id` is not.
    is_amount = _AMOUNT_NAME.search(words) and not re.search(
        r"\b(id|key|code|type|level)s?$", words
    )
    return bool(_ID_NAME.search(words)) and not is_amount


def _categorify(distinct: int) -> Any:
    return {"categorify": {"order": "frequency"}} if distinct > MANY_VALUES else "categorify"


def _as_tokens(counts: Counter[str], *, is_id: bool) -> Guess:
    distinct, rows = len(counts), counts.total()
    if not is_id:
        if 2 * sum(token.startswith(("{", "[{", "[[")) for token in counts) > distinct:
            return Guess(None, "it holds JSON as text")
        long = sum(len(token.split()) > PROSE_WORDS for token in counts)
        if 2 * long > distinct > max(0.9 * rows, 1):
            return Guess(None, "it is prose")
        if distinct > max(MANY_VALUES, 0.98 * rows):
            return Guess(None, "nearly every row has a value of its own")
    # pandas writes ids so if some are missing.
    is_spelt_as_floats = all(re.fullmatch(r"-?\d+(\.0)?", token) for token in counts) and any(
        token.endswith(".0") for token in counts
    )
    ops = ["whole_number"] if is_spelt_as_floats else []
    reason = f"{distinct:,} distinct, such as {counts.most_common(1)[0][0][:30]!r}"
    return Guess([*ops, _categorify(distinct)], f"{'ids' if is_id else 'categories'}: {reason}")


def _as_lists(words: str, declared: str | None, lists: Lists, notation: Notation) -> Guess:
    if not lists.items:
        return _EMPTY
    form = f", {lists.form}" if lists.form else ""
    # Items that an op has cut out are read with a decimal point.
    notation = Notation() if lists.ops else notation
    text = as_text(pa.array(lists.items))
    evidence = Evidence.of(text, numbers_in(text, notation))
    is_amount = evidence.has_fraction or declared == "float_seq" or re.search(r"\bvalues?$", words)
    if is_amount and not evidence.words and declared != "token_seq":
        ops = [*lists.ops, {"fill": 0}] if lists.ops else []
        return Guess(ops, f"lists of numbers{form}", is_list=True)
    doubt = None
    if {item[-1] for item in lists.items} == {"0", "1"} and all(
        map(_MARKED_ITEM.fullmatch, lists.items)
    ):
        doubt = "has items that end in -0 or -1. If those are labels, see `explode` and `derive`"
    return Guess(
        [*lists.ops, _categorify(len(lists.items))],
        f"lists{form}: {len(lists.items):,} distinct items, such as {lists.items[0][:30]!r}",
        doubt,
        is_list=True,
        largest_item=0 if evidence.words else evidence.high,
    )


def _as_number(
    words: str, declared: str | None, values: list[str], notation: Notation, ids: Sequence[float]
) -> Guess | None:
    text = as_text(pa.array(values))
    numbers = numbers_in(text, notation)
    evidence = Evidence.of(text, numbers)
    is_long = evidence.magnitude >= LONG_NUMBER and not evidence.largest_with_exponent
    if (evidence.has_leading_zero or is_long) and not evidence.has_fraction and not declared:
        return None  # a code, which arithmetic would spoil
    strays = [values[row] for row in np.flatnonzero(np.isinf(numbers))]
    if strays and all(map(GROUPED.fullmatch, strays)):
        return _as_grouped(strays, has_plain_numbers=evidence.numbers > 0)
    numbers = numbers[np.isfinite(numbers)]
    distinct = len(np.unique(numbers))
    is_written_as_amount = evidence.largest_with_exponent or any(
        map(GROUPED.fullmatch, values[:100])
    )
    is_amount = declared or evidence.has_fraction or is_written_as_amount
    if len(strays) > max(0.02 * len(values), 1) or len(strays) >= len(numbers):
        is_mostly_numbers = len(numbers) > len(strays) and (is_amount or distinct > FEW_VALUES)
        has_units = _AMOUNT_NAME.search(words) and all(map(DECORATED.fullmatch, strays))
        if declared or is_mostly_numbers or has_units:
            return _as_spoilt(values, strays[0])
        return None
    if distinct <= FEW_VALUES and not is_amount and not _AMOUNT_NAME.search(words):
        return None
    if any(character.isdigit() for stray in strays for character in stray):
        return _as_spoilt(values, strays[0])
    found = Guess(BUCKETS, f"numbers from {evidence.low:.6g} to {evidence.high:.6g}")
    if not is_amount and not _AMOUNT_NAME.search(words):
        found = _as_whole_numbers(found, numbers, distinct, ids)
    if not strays or found.ops is None:
        return found
    listed = ", ".join(repr(stray[:30]) for stray in sorted(set(strays))[:5])
    doubt = f"holds numbers, but for {listed}, which is taken to mean missing"
    return found._replace(doubt=doubt, missing=frozenset(strays))


def _as_spoilt(values: list[str], stray: str) -> Guess:
    doubt = (
        f"looks numeric, but is read as categories because of {stray[:30]!r}. "
        "Mend that, or list it under `missing`"
    )
    return Guess([_categorify(len(set(values)))], "categories that look like numbers", doubt)


def _as_grouped(values: list[str], *, has_plain_numbers: bool) -> Guess:
    matches = [match for value in values if (match := GROUPED.fullmatch(value))]
    # 1,234 alone could also be a fraction. A second group or mark, or 56 beside it, settles it.
    clear = [m for m in matches if m["more"] or m["fraction"] or m["mark"] not in ",."]
    if clear or has_plain_numbers:
        mark = (clear or matches)[0]["mark"]
        return Guess(BUCKETS, "numbers with a thousands mark", thousands=mark.strip() or " ")
    reason = f"{values[0]!r} is ambiguous"
    return Guess(None, reason, f"is left out, since {reason}. Set `decimal` or `thousands`")


def _as_whole_numbers(amounts: Guess, numbers: Array, distinct: int, ids: Sequence[float]) -> Guess:
    """Whole numbers that their name does not explain. Only their spread can hint at ids."""
    steps = np.diff(numbers)
    if len(numbers) > MANY_VALUES and np.all(steps == 1):
        return Guess(None, "it numbers the rows")
    low, median, high = np.quantile(numbers, [0, 0.5, 1])
    # Counts and prices crowd near zero, and have a long tail. Ids fill their range.
    has_tail = 2 * low <= median < high / 6
    comes_in_runs = np.all(steps >= 0) and 2 * distinct <= len(numbers)
    is_like_items = any(largest / 2 <= high <= 2 * largest for largest in ids)
    is_amount = has_tail or high <= SMALL_AMOUNT
    if low < -1 or (is_amount and not comes_in_runs and not is_like_items):
        doubt = "is taken for amounts. If it holds ids, use `categorify`"
        return amounts._replace(doubt=doubt if low >= -1 else None)
    doubt = "is taken for ids. If it holds amounts, use `bucketize`"
    return Guess([_categorify(distinct)], f"ids: {distinct:,} distinct whole numbers", doubt)


def _as_time(words: str, tokens: list[str]) -> Guess | None:
    sample = tokens[:: len(tokens) // 300 + 1]
    formats, doubt = [], None
    if all(re.fullmatch(r"\d{8,13}(\.\d+)?", token) for token in sample):
        earliest, latest = USUAL_UNIX_TIMES
        if _TIME_NAME.search(words):
            by_length = {8: ["%Y%m%d", "%y%m%d%H"], 9: ["unix"], 10: ["unix"], 13: ["unix_ms"]}
            formats = by_length.get(len(sample[-1].partition(".")[0]), [])
            if "hour" in words:
                formats.reverse()
        elif words.startswith("column ") and all(earliest < float(t) < latest for t in sample):
            formats, doubt = ["unix"], "is taken for Unix times. If it holds ids, use `categorify`"
    elif all(re.search(r"\d[-/. ]\w+[-/., ]+\d", token) for token in sample):
        formats = [*TIME_PATTERNS, "iso"]
    fitting = [each for each in formats if all(np.isfinite(second_of(t, each)) for t in sample)]
    seconds = {each: seconds_of(as_text(pa.array(tokens)), each) for each in fitting}
    if not (complete := [each for each in fitting if np.isfinite(seconds[each]).all()]):
        if not fitting:
            return None
        stray = tokens[int(np.isinf(seconds[fitting[0]]).argmax())]
        reason = f"it holds times, but also {stray[:30]!r}"
        return Guess(None, reason, f"is left out, since {reason}. Mend that, or set `missing`")
    if len(patterns := [each for each in complete if each in TIME_PATTERNS]) > 1:
        reason = f"it holds dates in {patterns[0]} or {patterns[1]}"
        return Guess(None, reason, f"is left out, since {reason}. Give `date_part` the right one")
    has_clock = (seconds[complete[0]] % 86_400).any() or re.search(r"\d:\d", sample[0])
    return Guess(
        ["categorify"],
        f"times such as {sample[0]!r}",
        doubt,
        time_format=complete[0],
        time_parts=("weekday", "hour") if has_clock or "%H" in complete[0] else ("weekday",),
    )
