"""What a column's name and a sample of its text suggest that it is."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import filterfalse
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.names import bare, declared_type, folded
from shardmill.kernels.buffers import Array
from shardmill.kernels.times import TIME_PATTERNS, seconds_of
from shardmill.plugins.jobs.ctr.guessing_lists import Lists, lists_in
from shardmill.plugins.jobs.ctr.guessing_names import (
    AMOUNT_NAME,
    MISSING_MARKERS,
    MISSING_NUMBERS,
    are_few,
    names_an_id,
    words_of,
)
from shardmill.plugins.jobs.ctr.guessing_times import time_formats
from shardmill.plugins.jobs.ctr.sampling import holds_lists
from shardmill.tables.evidence import LONG_NUMBER, TypeEvidence, numbers_in
from shardmill.tables.numerals import DECORATED, GROUPED, WHOLE_NUMBER
from shardmill.tables.values import Notation, as_text

FEW_VALUES = 12
MANY_VALUES = 100
# Whole numbers up to this may as well be ages, hours or percentages as ids.
SMALL_AMOUNT = 200
PROSE_WORDS = 4
BUCKETS = [{"bucketize": {"quantiles": 32}}]
_ROW_NAMES = ("id", "index", "unnamed:0", "indexlevel0")
_WITH_UNIT = re.compile(r"(?P<sign>([$€£¥] ?)?)-?\d[\d,.]*(?P<unit>( ?[%$€£¥]| [A-Za-z]{1,3})?)")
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
    # For lists, the most items that one has.
    most_items: int = 0
    # Whether it also gets a feature of buckets, since its ids may be amounts.
    has_buckets_too: bool = False
    # Whether it also gets features of its tokens' label rates and counts.
    has_rates_too: bool = False

    @property
    def holds_tokens(self) -> bool:
        """Whether each row has one token of its own column, which gets an id."""
        is_plain = not self.is_list and not self.time_format
        return bool(self.ops and is_plain and "categorify" in self.ops[-1])


EMPTY = Guess(None, "it has no values", "is left out, since it has no values")
UNKNOWN = Guess(["categorify"], "categories, for want of any value in the first rows")


def guess(
    name: str, values: Sequence[Any], notation: Notation, id_ranges: Sequence[float] = ()
) -> Guess:
    """The likeliest encoding of a column, from its name and a sample of its text.

    `id_ranges` has the largest item of each list of ids in the same table.
    """
    declared, words = declared_type(name), words_of(name)
    if holds_lists(values):
        items = list(dict.fromkeys(item for value in values for item in value or () if item))
        found = _as_lists(words, declared, Lists([], "", items), notation)
        return found._replace(most_items=max(len(value or ()) for value in values))
    counts = Counter(filter(None, values))
    markers = frozenset(value for value in counts if value.lower() in MISSING_NUMBERS)
    tokens = [value for value in counts if value not in markers]
    if not tokens:  # `none` and `unknown` may still tell rows apart
        return _as_tokens(counts, is_id=False) if len(counts) > 1 else EMPTY
    if folded(bare(name)) in _ROW_NAMES and len(tokens) > 0.9 * counts.total():
        return Guess(None, "it names the row")
    present = list(filterfalse({"", None, *markers}.__contains__, values))
    present_counts = Counter({token: counts[token] for token in tokens}) if markers else counts
    is_id = declared == "token" or (not declared and names_an_id(words))
    if declared in (None, "float") and not is_id:
        typed = _as_time(words, present) or _as_number(
            words, declared, present, notation, id_ranges
        )
        if typed:
            return typed._replace(missing=markers)
    if markers and not all(map(str.isdigit, tokens)):
        markers = frozenset(value for value in markers if value.lower() in MISSING_MARKERS)
    if declared not in ("token", "float"):
        is_declared = declared is not None
        if lists := lists_in(present_counts, is_declared=is_declared):
            separator = next(op["split"] for op in lists.ops if "split" in op)
            most_items = 1 + max(value.count(separator) for value in counts)
            found = _as_lists(words, declared, lists, notation)
            return found._replace(missing=markers, most_items=most_items)
    return _as_tokens(present_counts, is_id=is_id)._replace(missing=markers)


def _categorify(tokens: Collection[str]) -> list[Any]:
    """The ops that give each token an id."""
    last = {"categorify": {"order": "frequency"}} if len(tokens) > MANY_VALUES else "categorify"
    # pandas writes 17 as 17.0 in any file in which the column has a gap.
    whole = sum(map(bool, map(WHOLE_NUMBER.fullmatch, tokens)))
    return ["whole_number", last] if 2 * whole >= len(tokens) else [last]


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
    reason = f"{distinct:,} distinct, such as {counts.most_common(1)[0][0][:30]!r}"
    return Guess(_categorify(counts), f"{'ids' if is_id else 'categories'}: {reason}")


def _as_lists(words: str, declared: str | None, lists: Lists, notation: Notation) -> Guess:
    if not lists.items:
        return EMPTY
    form = f", {lists.form}" if lists.form else ""
    # Items that an op has cut out are read with a decimal point.
    notation = Notation() if lists.ops else notation
    text = as_text(pa.array(lists.items))
    evidence = TypeEvidence.of(text, numbers_in(text, notation))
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
        [*lists.ops, *_categorify(lists.items)],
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
    evidence = TypeEvidence.of(text, numbers)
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
    is_named_amount = bool(AMOUNT_NAME.search(words))
    if not are_few(len(strays), len(values)):
        is_mostly_numbers = len(numbers) > len(strays) and (is_amount or distinct > FEW_VALUES)
        has_units = is_named_amount and all(map(DECORATED.fullmatch, strays))
        if found := _with_one_unit(values, is_named_amount=is_named_amount):
            return found
        if declared or is_mostly_numbers or has_units:
            return _as_spoilt(values, strays[0])
        return None
    # Any strays are then bad rows, which the run names.
    amounts = Guess(BUCKETS, f"numbers from {evidence.low:.6g} to {evidence.high:.6g}")
    if is_amount or is_named_amount:
        return amounts
    if distinct <= FEW_VALUES:
        return None
    return _as_whole_numbers(amounts, numbers, ids, has_strays=bool(strays))


def _with_one_unit(values: list[str], *, is_named_amount: bool) -> Guess | None:
    """Amounts that all have the same currency or unit, as $4.50 or 3 kg have."""
    if not (first := _WITH_UNIT.fullmatch(values[0])) or not (first["sign"] or first["unit"]):
        return None
    sign, unit = first["sign"], first["unit"]
    if not all(value.startswith(sign) and value.endswith(unit) for value in values):
        return None
    text = as_text(pa.array([value.removeprefix(sign).removesuffix(unit) for value in values]))
    evidence = TypeEvidence.of(text, numbers_in(text, Notation()))
    if evidence.words or not (is_named_amount or sign or evidence.has_fraction):
        return None
    # A later value with another unit keeps that, and so is refused.
    pattern = f"^(?:{_literal(sign)})?(.*?)(?:{_literal(unit)})?$"
    return Guess([{"extract": pattern}, *BUCKETS], f"numbers in {(sign + unit).strip()}")


def _literal(text: str) -> str:
    return text.replace("$", r"\$")


def _as_spoilt(values: list[str], stray: str) -> Guess:
    doubt = (
        f"looks numeric, but is read as categories because of {stray[:30]!r}. "
        "Mend that, or list it under `missing`"
    )
    return Guess(_categorify(set(values)), "categories that look like numbers", doubt)


def _as_grouped(values: list[str], *, has_plain_numbers: bool) -> Guess:
    matches = [match for value in values if (match := GROUPED.fullmatch(value))]
    # 1,234 alone could also be a fraction. A second group or mark, or 56 beside it, settles it.
    clear = [m for m in matches if m["more"] or m["fraction"] or m["mark"] not in ",."]
    if clear or has_plain_numbers:
        mark = (clear or matches)[0]["mark"]
        return Guess(BUCKETS, "numbers with a thousands mark", thousands=mark.strip() or " ")
    reason = f"{values[0]!r} is ambiguous"
    return Guess(None, reason, f"is left out, since {reason}. Set `decimal` or `thousands`")


def _as_whole_numbers(
    amounts: Guess, numbers: Array, ids: Sequence[float], *, has_strays: bool
) -> Guess:
    """Whole numbers that their name does not explain. Only their spread can hint at ids."""
    steps, tokens = np.diff(numbers), [f"{number:.0f}" for number in np.unique(numbers)]
    if len(numbers) > MANY_VALUES and np.all(steps == 1):
        return Guess(None, "it numbers the rows")
    low, median, high = np.quantile(numbers, [0, 0.5, 1])
    if low < -1:
        return amounts
    # Counts and prices crowd near zero, and have a long tail. Ids fill their range.
    has_tail = 2 * low <= median < high / 6
    comes_in_runs = np.all(steps >= 0) and 2 * len(tokens) <= len(numbers)
    is_like_items = any(largest / 2 <= high <= 2 * largest for largest in ids)
    may_be_amounts = (has_tail or high <= SMALL_AMOUNT) and not (comes_in_runs or is_like_items)
    reason = f"{len(tokens):,} distinct whole numbers"
    if may_be_amounts and not has_strays:
        return Guess(
            _categorify(tokens), f"ids or amounts, so both: {reason}", has_buckets_too=True
        )
    doubt = "is taken for ids. If it holds amounts, use `bucketize`"
    return Guess(_categorify(tokens), f"ids: {reason}", doubt)


def _as_time(words: str, values: list[str]) -> Guess | None:
    if not (formats := time_formats(words, values)):
        return None
    if len(patterns := [each for each in formats if each in TIME_PATTERNS]) > 1:
        reason = f"it holds dates in {patterns[0]} or {patterns[1]}"
        return Guess(None, reason, f"is left out, since {reason}. Give `date_part` the right one")
    seconds = seconds_of(as_text(pa.array(values)), formats[0])
    example = values[int(np.isfinite(seconds).argmax())]
    has_clock = (seconds[np.isfinite(seconds)] % 86_400).any() or re.search(r"\d:\d", example)
    is_unnamed = words.startswith("column ") and formats[0] == "unix"
    return Guess(
        ["categorify"],
        f"times such as {example!r}",
        "is taken for Unix times. If it holds ids, use `categorify`" if is_unnamed else None,
        time_format=formats[0],
        time_parts=("weekday", "hour") if has_clock or "%H" in formats[0] else ("weekday",),
    )
