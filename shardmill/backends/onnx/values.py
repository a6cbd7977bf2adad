"""Text, numbers and lists in ONNX. Its operators split and join text, but cannot look inside it."""

import math
import sys
from typing import NamedTuple

from shardmill.backends.onnx.graph import INTEGER, NUMBER, TEXT, Graph, Tensor
from shardmill.expressions.notation import (
    EXACT_IN_FLOAT,
    MAX_MAGNITUDE,
    PLAIN,
    POSITIONAL,
    WHOLE_NUMBER,
    Notation,
)
from shardmill.expressions.notation import NUMBER as NUMBER_PATTERN

# Enough for any number that fits int64.
MOST_GROUPS = 7


class Column(NamedTuple):
    """Flat values. For a column of lists they are the items, and `rows` has the row of each."""

    values: Tensor
    rows: Tensor | None = None


def parts(text: Tensor, separator: str, count: int) -> list[Tensor]:
    """Cut text at its first separators into so many parts. Those that it lacks are empty."""
    found = text.then("StringSplit", delimiter=separator, maxsplit=count - 1)
    # The result is only as wide as the text with the most parts.
    padded = found.then("Concat", *[text.spread("", TEXT).upright()] * count, axis=1)
    return [padded.at("Gather", at, axis=1) for at in range(count)]


def trimmed(text: Tensor) -> Tensor:
    # With no separator, StringSplit drops the spaces around its parts.
    return parts(text, "", 1)[0]


def as_numbers(values: Tensor, notation: Notation = PLAIN) -> Tensor:
    """Any values as float64. Text that is no plain number in the notation fails the run."""
    if values.dtype != TEXT:
        return values.cast(NUMBER)
    largest = _largest(values.graph)
    numbers = (~values.matches(notation.usual_number)).choose(
        lambda: _unusual_numbers(values, notation),
        lambda: values.unless(values.is_missing(), "NaN").cast(NUMBER),
        NUMBER,
    )
    return numbers.requiring(~(abs(numbers) > largest), "expected a finite number")


def _unusual_numbers(text: Tensor, notation: Notation) -> Tensor:
    text = trimmed(text)
    digits = parts(text, "\N{MINUS SIGN}", 2)[1]
    text = text.unless(text.matches("\N{MINUS SIGN}.*"), text.spread("-", TEXT) + digits)
    if notation.grouping:
        grouped, is_grouped = text, text.matches(notation.grouping[0])

        def without_marks() -> Tensor:
            joined = grouped
            for mark in notation.group_marks:
                first, *groups = parts(joined, mark, MOST_GROUPS)
                joined = sum(groups, first)
            return grouped.unless(is_grouped, joined)

        text = text.if_any(is_grouped, without_marks)
    if notation.decimal != ".":
        is_stray = text.matches(f".*{notation.stray_points}.*")
        whole, fraction = parts(text, notation.decimal, 2)
        has_mark = text.matches(f".*[{notation.decimal}].*")
        text = text.unless(has_mark, whole + "." + fraction).unless(is_stray, "?")
    text = text.unless(text.is_missing(), "NaN")
    is_number = text.matches(f"{NUMBER_PATTERN}|^(?i:nan)$")
    text = text.requiring(is_number, "expected a number")
    may_be_tiny = text.matches(r".*[eE]-0*[1-9]\d\d+")
    return may_be_tiny.choose(lambda: _tiny(text, may_be_tiny), lambda: text.cast(NUMBER), NUMBER)


def _tiny(text: Tensor, may_be_tiny: Tensor) -> Tensor:
    """Numbers, of which some may be below 1e-308. ONNX Runtime refuses to parse those."""
    before, after = parts(text.unless(~may_be_tiny, "1e0"), "E", 2)
    digits, exponent = parts(before.unless(~after.is_missing(), before + "e" + after), "e", 2)
    raised = exponent.cast(INTEGER) + 300
    scaled = (digits + "e" + raised.unless(raised < -200, -200).cast(TEXT)).cast(NUMBER)
    is_tiny = abs(scaled) < sys.float_info.min * 1e300
    return text.unless(is_tiny, "0").cast(NUMBER).unless(is_tiny, scaled * 1e-300)


def _largest(graph: Graph) -> Tensor:
    """The largest magnitude, once the runtime has shown that it reads fractions.

    ONNX Runtime parses by the process's locale, which a JVM takes from its environment. Where that
    has a decimal comma, every fraction would be lost. The check is done once, on loading.
    """
    reads_points = graph.constant(["0.5"], TEXT).cast(NUMBER).equals(0.5)
    problem = "the locale has no decimal point: set LC_NUMERIC=C"
    return graph.constant(MAX_MAGNITUDE, NUMBER).requiring(reads_points, problem)


def truncated(numbers: Tensor) -> Tensor:
    """Numbers without their fractions."""
    is_small = abs(numbers) < float(EXACT_IN_FLOAT)
    return numbers.unless(is_small, numbers.unless(~is_small, 0).cast(INTEGER).cast(NUMBER))


def floored(numbers: Tensor) -> Tensor:
    """Numbers rounded down. ONNX Runtime has no Floor for float64."""
    whole = truncated(numbers)
    return whole.unless(whole > numbers, whole - 1)


def as_integers(values: Tensor) -> Tensor:
    """Whole numbers, or their digits, as int64. Missing is 0."""
    if values.dtype == INTEGER:
        return values
    if values.dtype == TEXT:
        return values.unless(values.is_missing(), "0").cast(INTEGER)
    numbers = values.unless(values.is_missing(), 0)
    is_whole = truncated(numbers).equals(numbers) & (abs(numbers) < 2.0**63)
    return numbers.requiring(is_whole, "expected a whole number").cast(INTEGER)


def as_text(values: Tensor) -> Tensor:
    """Any values as tokens. A fraction fails the run, since runtimes spell it otherwise."""
    if values.dtype == NUMBER:
        return as_integers(values).cast(TEXT).unless(values.is_missing(), "")
    return values.cast(TEXT)


def as_numerals(values: Tensor, notation: Notation) -> Tensor:
    """Numbers as tokens: a run of digits as it is written, and any other in its plainest form."""
    if values.dtype != TEXT:
        return as_text(values)
    is_digits = values.matches(r"-?\d+")
    return as_text(as_numbers(values.unless(is_digits, ""), notation)).unless(is_digits, values)


def without_zeros(text: Tensor) -> Tensor:
    """Numbers with no exponent, less any plus sign and the zeros that end their fractions."""
    before_plus, after_plus = parts(text, "+", 2)
    whole, fraction = parts(before_plus + after_plus, ".", 2)
    for count in (32, 16, 8, 4, 2, 1):
        # The mark keeps the split at the end.
        shorter = parts(fraction + "$", "0" * count + "$", 2)[0]
        fraction = fraction.unless(fraction.matches(f".*0{{{count}}}"), shorter)
    short = whole.unless(~fraction.is_missing(), whole + "." + fraction)
    return text.unless(text.matches(POSITIONAL), short)


def whole_numbers(text: Tensor) -> Tensor:
    """Whole numbers, less any plus sign and fraction."""
    before_plus, after_plus = parts(parts(parts(text, ".", 2)[0], ",", 2)[0], "+", 2)
    return text.unless(text.matches(WHOLE_NUMBER), before_plus + after_plus)


def missing_value(values: Tensor) -> object:
    return "" if values.dtype == TEXT else math.nan


def items_where(matrix: Tensor, is_item: Tensor, rows: Tensor | None = None) -> Column:
    """Lists of the marked values in each row of a matrix. `rows` says whose each of those is."""
    rows = (rows or matrix.places()).upright().then("Expand", matrix.then("Shape", dtype=INTEGER))
    items, rows = (each.flat().then("Compress", is_item.flat(), axis=0) for each in (matrix, rows))
    return Column(items, rows)


def lengths_of(column: Column, any_input: Tensor) -> Tensor:
    """The length of each row's list."""
    assert column.rows is not None
    zeros, ones = any_input.places() * 0, column.rows.spread(1, INTEGER)
    return zeros.then("ScatterElements", column.rows, ones, reduction="add")


def padded(
    column: Column,
    lengths: Tensor,
    width: int,
    padding: object,
    keep: str = "first",
    pad_at: str = "end",
) -> Tensor:
    """Lists as a matrix of so many columns."""
    graph = lengths.graph
    ends, counts = lengths.at("CumSum", 0), lengths.unless(lengths > width, width)
    starts = ends - (lengths if keep == "first" else counts)
    places = graph.constant([list(range(width))])
    if pad_at == "start":
        places = places + (counts - width).upright()
    is_padding = (places < 0) | (places >= counts.upright())
    values = column.values.then("Concat", [padding], axis=0)
    return values.at("Gather", (places + starts.upright()).unless(is_padding, -1))
