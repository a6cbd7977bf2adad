"""SQL's values and operators as expressions. Results and nulls are those of DuckDB."""

import math
import re
from collections.abc import Sequence
from enum import Enum
from functools import reduce
from operator import and_, or_
from typing import Any, NamedTuple

from shardmill.expressions.expr import Expr, call, concat, constant, where
from shardmill.expressions.kinds import Kind
from shardmill.expressions.notation import EXACT_IN_FLOAT

TRUE, FALSE = constant(True), constant(False)
TRUE_WORDS, FALSE_WORDS = "(?i:true|t|yes|y|1)", "(?i:false|f|no|n|0)"
ZERO = r" *[-+]?(0+\.?0*|\.0+)([eE][-+]?\d+)? *"


class SqlType(Enum):
    """The type of a part of an expression. Its value is how a message names it."""

    NUMBER = "a number"
    # A number that cannot have a fraction, and so has only one spelling.
    WHOLE = "a whole number"
    TEXT = "text"
    BOOLEAN = "a condition"
    TIME = "a time"
    # An input column, which is read as whatever its place in the expression needs.
    ANY = "a column"
    NULL = "NULL"


class Value(NamedTuple):
    """A value that may be NULL. Where it is, `expr` is NaN, empty or false.

    Text needs the mask because '' is not NULL. Times are seconds since 1970.
    """

    expr: Expr
    is_null: Expr

    @property
    def is_false(self) -> Expr:
        return ~self.expr & ~self.is_null


def number(expr: Expr) -> Value:
    """A number that is NULL where it is NaN."""
    return Value(expr, expr.is_missing())


def null(of_type: SqlType) -> Value:
    """NULL as a value of a type."""
    empty = {SqlType.TEXT: constant(""), SqlType.BOOLEAN: FALSE}
    return Value(empty.get(of_type, constant(math.nan)), TRUE)


def strict(expr: Expr, *arguments: Value) -> Value:
    """A result that is NULL where any of its arguments is."""
    is_null = reduce(or_, (each.is_null for each in arguments))
    if expr.kind is Kind.BOOLEAN:
        return Value(expr & ~is_null, is_null)
    if expr.kind is Kind.TEXT:
        return Value(where(is_null, "", expr), is_null)
    return number(where(is_null, math.nan, expr))


def choose(condition: Expr, if_true: Value, if_false: Value) -> Value:
    """`CASE WHEN condition THEN if_true ELSE if_false END`."""
    chosen = where(condition, if_true.expr, if_false.expr)
    if chosen.kind is Kind.NUMBER:
        return number(chosen)
    return Value(chosen, where(condition, if_true.is_null, if_false.is_null))


def negated(condition: Value) -> Value:
    """`NOT`."""
    return Value(condition.is_false, condition.is_null)


def all_of(conditions: Sequence[Value]) -> Value:
    """`AND`, which one false condition decides, even beside a NULL."""
    is_true = reduce(and_, (each.expr for each in conditions))
    is_false = reduce(or_, (each.is_false for each in conditions))
    return Value(is_true, ~is_true & ~is_false)


def any_of(conditions: Sequence[Value]) -> Value:
    """`OR`, which one true condition decides, even beside a NULL."""
    is_true = reduce(or_, (each.expr for each in conditions))
    return Value(is_true, ~is_true & reduce(or_, (each.is_null for each in conditions)))


def extreme(values: Sequence[Value], *, is_least: bool) -> Value:
    """`least` or `greatest`, which skip NULLs."""

    def better(best: Value, other: Value) -> Value:
        wins = other.expr < best.expr if is_least else other.expr > best.expr
        return choose(best.is_null | (wins & ~other.is_null), other, best)

    return reduce(better, values)


def as_number(condition: Value) -> Value:
    """A condition as 1 or 0."""
    return strict(condition.expr.to_number(), condition)


def as_words(condition: Value) -> Value:
    """A condition as `true` or `false`."""
    return strict(where(condition.expr, "true", "false"), condition)


def joined(texts: Sequence[Value]) -> Expr:
    """Texts one after another, with nothing for a NULL."""
    return concat(*(each.expr for each in texts)) if len(texts) > 1 else texts[0].expr


def rounded(x: Expr, decimals: int = 0) -> Expr:
    """`round`, which takes a half away from zero."""
    scale = 10.0 ** abs(decimals)
    scaled = x if not decimals else x * scale if decimals > 0 else x / scale
    whole = scaled.trunc()
    away = whole + ((scaled - whole) * 2).trunc()
    if decimals <= 0:
        return away * scale if decimals else away
    # 85.05 is stored as 85.0499..., so it is no half, though ten times it rounds to one.
    is_short = abs(scaled - whole).equals(0.5) & (_excess(x, scale, scaled) * x > 0)
    return where(abs(scaled) < EXACT_IN_FLOAT, where(is_short, whole, away) / scale, x)


def _excess(x: Expr, factor: float, product: Expr) -> Expr:
    """How far a rounded product lies above the true one, exactly, by Dekker's method."""

    def halves(whole: Any) -> tuple[Any, Any]:
        spread = whole * (2.0**27 + 1)
        high = spread - (spread - whole)
        return high, whole - high

    (x_high, x_low), (high, low) = halves(x), halves(factor)
    excess: Expr = product - x_high * high - x_low * high
    if low:
        excess = excess - x_high * low - x_low * low
    return excess


def is_exact_whole(x: Expr) -> Expr:
    """Whether a number is missing, or small enough to have kept all its whole digits."""
    return x.is_missing() | (abs(x) < EXACT_IN_FLOAT)


def substring(text: Value, start: Value, count: Value | None) -> Value:
    """`substring`. A negative start counts from the end, and a negative count goes backwards."""
    size, place = text.expr.length(), start.expr.fill(0).trunc()
    first = where(place < 0, size + place, place - 1)
    last = size + 1 if count is None else first + count.expr.fill(0).trunc()
    ends = first, last
    if count is not None:
        ends = where(last < first, last, first), where(last < first, first, last)
    bounded = (where(end > size, size, end.clip(0)) for end in ends)
    return strict(call("slice", text.expr, *bounded), text, start, *filter(None, [count]))


def like_pattern(like: str, escape: str) -> str | None:
    """A `LIKE` pattern in RE2's syntax. None if it ends in its escape character."""
    parts = []
    for found in re.finditer(rf"(?s){re.escape(escape)}.?|." if escape else r"(?s).", like):
        if (part := found[0]) == escape:
            return None
        parts.append({"%": ".*", "_": "."}.get(part) or literal_pattern(part[-1]))
    return f"(?s:{''.join(parts)})"


def literal_pattern(text: str) -> str:
    """A pattern in RE2's syntax for one text."""
    return "".join(c if c.isascii() and c.isalnum() else rf"\x{{{ord(c):x}}}" for c in text)
