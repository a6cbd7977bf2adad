"""Lowering a SQL expression to an `Expr`.

Input columns have no types of their own, since a CSV file has none. So `type_of` first finds what
each part gives, and `value` then reads each column as the parts around it need.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from shardmill.expressions import sql_values as values
from shardmill.expressions.expr import Expr, call, column, constant, where
from shardmill.expressions.kinds import Kind
from shardmill.expressions.notation import EXACT_IN_FLOAT, MAX_MAGNITUDE, SHORT_NUMBER
from shardmill.expressions.sql_syntax import (
    bare,
    class_of,
    name_of,
    number_literal,
    parse,
    text_literal,
)
from shardmill.expressions.sql_types import (
    ANY,
    BOOLEAN,
    NULL,
    NUMBER,
    TEXT,
    TIME,
    WHOLE,
    WHOLE_LIMITS,
    Named,
    Typing,
)
from shardmill.expressions.sql_values import FALSE, TRUE, SqlType, Value, number, strict
from shardmill.kernels.times import second_of

_SECONDS_IN = {"SECOND": 1, "MINUTE": 60, "HOUR": 3600, "DAY": 86_400}
_TIME_ADVICE = ". In an expression, write to_timestamp(x), epoch_ms(x) or strptime(x, pattern)"
MOST_DECIMALS = 15


class Lowered(NamedTuple):
    """An expression, which gives text or numbers, and the type that it has in SQL."""

    expr: Expr
    type: SqlType


def lower_sql(sql: str, resolve: Callable[[str], Named], wanted: SqlType) -> Lowered:
    """Compile an expression. A condition gives 1 or 0, and NULL a missing value.

    Args:
        sql: The expression.
        resolve: Says what a name stands for.
        wanted: What the result is read as if it has no type of its own, as `coalesce(a, b)` has
            none. For `BOOLEAN`, any other type is a mistake.

    Raises:
        SqlMistake: With the place of a mistake in a name, a type or the syntax.
    """
    tree, lowering = parse(sql), _Lowering(sql, resolve)
    own = lowering.type_of(tree)
    if own is TIME:
        raise lowering.mistake(tree, "a time cannot be the result", "Put it in epoch().")
    read_as = wanted if own in (ANY, NULL) or wanted is BOOLEAN else own
    result = lowering.value(tree, read_as)
    expr = (values.as_number(result) if read_as is BOOLEAN else result).expr
    if not expr.columns:
        raise lowering.mistake(tree, "the result depends on no column")
    return Lowered(expr, own if own is ANY else read_as)


class _Lowering(Typing):
    """One expression on its way to an `Expr`. A method `_Name` lowers sqlglot's class `Name`."""

    def __init__(self, sql: str, resolve: Callable[[str], Named]) -> None:
        super().__init__(sql, resolve)
        self._values: dict[tuple[int, SqlType], Value] = {}
        # The rows for which the part at hand counts. In the others it cannot make a row bad.
        self._counts = TRUE

    def value(self, node: Any, wanted: SqlType) -> Value:
        """A part as a value of a type."""
        wanted = NUMBER if wanted is WHOLE else wanted
        if (key := (id(node), wanted)) not in self._values:
            own = self.type_of(node)
            if own is NULL:
                self._values[key] = values.null(wanted)
            elif own in (ANY, wanted) or (own, wanted) == (WHOLE, NUMBER):
                self._values[key] = getattr(self, f"_{class_of(node)}")(node, wanted)
            elif wanted is TIME and text_literal(node) is not None:
                self._values[key] = self._time_literal(node)
            else:
                advice = "Compare it with something." if wanted is BOOLEAN else "Use CAST."
                if own is TIME:
                    advice = "For the seconds between two times, write date_diff('second', a, b)."
                raise self.mistake(node, f"expected {wanted.value}, found {own.value}", advice)
        return self._values[key]

    # Names and constants

    def _Paren(self, node: Any, wanted: SqlType) -> Value:
        return self.value(node.this, wanted)

    def _Boolean(self, node: Any, wanted: SqlType) -> Value:
        return Value(constant(bool(node.this)), FALSE)

    def _Literal(self, node: Any, wanted: SqlType) -> Value:
        if node.is_string:
            return Value(constant(node.this), FALSE)
        if (value := number_literal(node)) is None or value > MAX_MAGNITUDE:
            raise self.mistake(node, "this number is malformed or too long")
        if node.this.isdigit() and value >= EXACT_IN_FLOAT:
            advice = "Put a long id in quotes, to compare it as text."
            raise self.mistake(node, "whole numbers are exact only below 2^53", advice)
        return number(constant(value))

    def _time_literal(self, node: Any) -> Value:
        if not math.isfinite(seconds := second_of(text_literal(node) or "", "iso")):
            raise self.mistake(node, "expected a time, such as '2026-01-31 10:00:00'")
        return number(constant(seconds))

    def _Column(self, node: Any, wanted: SqlType) -> Value:
        name, named = name_of(node), self._named(node)
        if named.is_list:
            raise self.mistake(node, f"{name} holds lists", "Use len() or list_contains().")
        text, numbers = column(name, Kind.TEXT), column(name, Kind.NUMBER)
        if wanted is NUMBER:
            if named.time_format == "iso":
                advice = "Write epoch(a) or date_diff('second', a, b)."
                raise self.mistake(node, f"{name} holds times, not numbers", advice)
            return number(numbers)
        if wanted is BOOLEAN and (named.type is BOOLEAN or named.stored in ("number", "float32")):
            return strict(~numbers.equals(0), number(numbers))
        tokens = Value(text, text.is_missing())
        if wanted is TIME:
            return self._parsed_time(tokens, named.time_format or "iso")
        return self._parsed_condition(tokens, takes_numbers=True) if wanted is BOOLEAN else tokens

    def _list(self, node: Any, items: Kind) -> Expr:
        if class_of(bare(node)) != "Column" or self._named(node).is_list is False:
            advice = "To make a list of text, use the op `split` under `derive`."
            raise self.mistake(node, "expected a column of lists", advice)
        return column(name_of(bare(node)), items, is_list=True)

    def _list_length(self, node: Any) -> Expr:
        is_numbers = self._named(node).type in (NUMBER, WHOLE, BOOLEAN)
        return self._list(node, Kind.NUMBER if is_numbers else Kind.TEXT).length()

    # Arithmetic

    def _numbers(self, node: Any) -> list[Expr]:
        parts = [node.this, *filter(None, [node.args.get("expression")])]
        if len(parts) < len([*node.iter_expressions()]):
            raise self._unsupported(node)
        return [self.value(each, NUMBER).expr for each in parts]

    def _Add(self, node: Any, wanted: SqlType) -> Value:
        return number(call("add", *self._numbers(node)).finite())

    def _Sub(self, node: Any, wanted: SqlType) -> Value:
        left, right = self._numbers(node)
        if self._are_columns(node.left, node.right):
            left = self._told_apart(left, abs(left - right) < EXACT_IN_FLOAT)
        return number(call("subtract", left, right).finite())

    def _are_columns(self, first: Any, second: Any) -> bool:
        return self.type_of(first) is self.type_of(second) is ANY

    def _told_apart(self, x: Expr, is_close: Expr) -> Expr:
        """A column's numbers, refused where they are too long to be told from a close one."""
        expected = "a number below 2^53, which is exact, or CAST(... AS DOUBLE) to allow rounding"
        is_long = (abs(x) >= EXACT_IN_FLOAT) & (abs(x) <= 2.0**64)
        return self._checked(x, ~(is_long & is_close), expected)

    def _Mul(self, node: Any, wanted: SqlType) -> Value:
        return number(call("multiply", *self._numbers(node)).finite())

    def _Div(self, node: Any, wanted: SqlType) -> Value:
        return number(call("divide", *self._numbers(node)).finite())

    def _Mod(self, node: Any, wanted: SqlType) -> Value:
        dividend, divisor = self._numbers(node)
        expected = "a number below 2^53, whose remainder is exact"
        dividend = self._checked(dividend, values.is_exact_whole(dividend), expected)
        return number(call("remainder", dividend, divisor))

    def _Pow(self, node: Any, wanted: SqlType) -> Value:
        base, exponent = self._numbers(node)
        return number(base**exponent)

    def _Neg(self, node: Any, wanted: SqlType) -> Value:
        [x] = self._numbers(node)
        return number(-x if x.value is None else constant(0 - x.value))

    def _Abs(self, node: Any, wanted: SqlType) -> Value:
        return number(abs(self._numbers(node)[0]))

    def _Floor(self, node: Any, wanted: SqlType) -> Value:
        return number(self._numbers(node)[0].floor())

    def _Ceil(self, node: Any, wanted: SqlType) -> Value:
        return number(-(-self._numbers(node)[0]).floor())

    def _Ln(self, node: Any, wanted: SqlType) -> Value:
        return number(self._numbers(node)[0].log().finite())

    def _Sqrt(self, node: Any, wanted: SqlType) -> Value:
        return number(self._numbers(node)[0].sqrt())

    def _Round(self, node: Any, wanted: SqlType) -> Value:
        given = node.args.get("decimals")
        decimals = number_literal(given) if given else 0
        if decimals not in range(-MOST_DECIMALS, MOST_DECIMALS + 1) or node.args.get("truncate"):
            raise self.mistake(given, f"expected a count of decimals, up to {MOST_DECIMALS}")
        return number(values.rounded(self.value(node.this, NUMBER).expr, int(decimals or 0)))

    # Conditions

    def _And(self, node: Any, wanted: SqlType) -> Value:
        return values.all_of([self.value(each, BOOLEAN) for each in (node.left, node.right)])

    def _Or(self, node: Any, wanted: SqlType) -> Value:
        return values.any_of([self.value(each, BOOLEAN) for each in (node.left, node.right)])

    def _Not(self, node: Any, wanted: SqlType) -> Value:
        return values.negated(self.value(node.this, BOOLEAN))

    def _EQ(self, node: Any, wanted: SqlType) -> Value:
        return self._equal(node.left, node.right)

    def _NEQ(self, node: Any, wanted: SqlType) -> Value:
        return values.negated(self._equal(node.left, node.right))

    def _LT(self, node: Any, wanted: SqlType) -> Value:
        return self._less(node.left, node.right)

    def _GT(self, node: Any, wanted: SqlType) -> Value:
        return self._less(node.right, node.left)

    def _LTE(self, node: Any, wanted: SqlType) -> Value:
        return values.negated(self._less(node.right, node.left))

    def _GTE(self, node: Any, wanted: SqlType) -> Value:
        return values.negated(self._less(node.left, node.right))

    def _NullSafeEQ(self, node: Any, wanted: SqlType) -> Value:
        left, right = self._operands(node.left, node.right, orders=False)
        is_equal = strict(left.expr.equals(right.expr), left, right).expr
        return Value(is_equal | (left.is_null & right.is_null), FALSE)

    def _NullSafeNEQ(self, node: Any, wanted: SqlType) -> Value:
        return values.negated(self._NullSafeEQ(node, wanted))

    def _Is(self, node: Any, wanted: SqlType) -> Value:
        if class_of(node.right) == "Boolean":
            condition = self.value(node.left, BOOLEAN)
            found = condition.expr if node.right.this else condition.is_false
        elif class_of(node.right) != "Null":
            raise self._unsupported(node)
        elif self._named(node.left).is_list:
            found = self._list_length(node.left).equals(0)
        else:
            own = self.type_of(node.left)
            found = self.value(node.left, TEXT if own in (ANY, NULL) else own).is_null
        return Value(~found if node.args.get("negate") else found, FALSE)

    def _Between(self, node: Any, wanted: SqlType) -> Value:
        if node.args.get("symmetric"):
            raise self._unsupported(node)
        outside = self._less(node.this, node.args["low"]), self._less(node.args["high"], node.this)
        return values.negated(values.any_of(outside))

    def _In(self, node: Any, wanted: SqlType) -> Value:
        if lists := node.args.get("field"):
            return self._contains(lists, node.this)
        if not node.expressions:
            raise self.mistake(node, "IN needs some values, or a column of lists")
        texts = [*map(text_literal, node.expressions)]
        types = {self._compared_as(node.this, each, orders=False) for each in node.expressions}
        if None in texts or types != {TEXT}:
            return values.any_of([self._equal(node.this, each) for each in node.expressions])
        tokens = sorted({self._named(node.this).token_of(text or "") for text in texts})
        given = self.value(node.this, TEXT)
        return strict(given.expr.lookup(tuple(tokens)) > -1, given)

    def _ArrayContains(self, node: Any, wanted: SqlType) -> Value:
        return self._contains(node.this, node.expression)

    def _contains(self, lists: Any, item: Any) -> Value:
        if self._named(lists).id_source != self._named(item).id_source:
            advice = "Name a feature with the same `shared` vocabulary, or a list with no ops."
            raise self.mistake(item, "ids can be compared only with ids of their kind", advice)
        items = self._compared_as(lists, item, orders=False)
        items = TEXT if items is TIME and self.type_of(item) is TEXT else items
        if items is TIME:
            raise self.mistake(item, "a list cannot be searched for a time")
        wanted = self._operand(item, lists, items)
        held = self._list(lists, Kind.TEXT if wanted.expr.kind is Kind.TEXT else Kind.NUMBER)
        # An empty list surely lacks even an unknown value.
        is_null = wanted.is_null & (held.length() > 0)
        return Value(call("list_contains", held, wanted.expr), is_null)

    def _equal(self, first: Any, second: Any) -> Value:
        left, right = self._operands(first, second, orders=False)
        return strict(left.expr.equals(right.expr), left, right)

    def _less(self, first: Any, second: Any) -> Value:
        left, right = self._operands(first, second, orders=True)
        lower = left.expr
        if lower.kind is Kind.NUMBER and self._are_columns(first, second):
            lower = self._told_apart(lower, lower.equals(right.expr))
        return strict(lower < right.expr, left, right)

    def _operands(self, first: Any, second: Any, *, orders: bool) -> tuple[Value, Value]:
        common = self._compared_as(first, second, orders=orders)
        left, right = self._operand(first, second, common), self._operand(second, first, common)
        if common is ANY:  # two columns, of ids or of amounts, in which 17.0 may stand for 17
            parts = (part for side in (first, second) for part in side.walk())
            has_commas = any(self._named(part).decimal == "," for part in parts)
            settings = {"whole_only": False, "has_commas": has_commas}
            left, right = (
                Value(call("trim_zeros", each.expr, **settings), each.is_null)
                for each in (left, right)
            )
        return left, right

    def _operand(self, node: Any, other: Any, common: SqlType) -> Value:
        """One side of a comparison. A constant is spelt as the column beside it would have it."""
        if BOOLEAN in (common, self.type_of(node)):
            return values.as_number(self.value(node, BOOLEAN))
        found, beside = self.value(node, TEXT if common is ANY else common), self._named(other)
        if isinstance(found.expr.value, str) and found.is_null.value is False:
            return Value(constant(beside.token_of(found.expr.value)), FALSE)
        if beside.stored == "float32" and isinstance(found.expr.value, float):
            with np.errstate(over="ignore"):
                return number(constant(float(np.float32(found.expr.value))))
        return found

    # Choices

    @contextmanager
    def _only_where(self, condition: Expr) -> Iterator[None]:
        before, self._counts = self._counts, self._counts & condition
        yield
        self._counts = before

    def _checked(self, expr: Expr, is_good: Expr, expected: str) -> Expr:
        return expr.check(is_good | ~self._counts, expected)

    def _choice(self, node: Any, wanted: SqlType) -> Value:
        """A part that may be the result. Beside columns, a whole number takes their type."""
        if wanted in (TEXT, BOOLEAN) and self._is_whole_literal(node):
            whole = int(self.value(node, NUMBER).expr.value)
            return Value(constant(str(whole) if wanted is TEXT else bool(whole)), FALSE)
        return self.value(node, wanted)

    def _first_of(
        self, branches: Sequence[tuple[Callable[[], Expr], Any]], last: Any, wanted: SqlType
    ) -> Value:
        """The part of the first branch whose condition holds, or else the last part."""
        chosen, is_open = [], TRUE
        for condition_of, part in branches:
            with self._only_where(is_open):
                condition = condition_of()
            with self._only_where(is_open & condition):
                chosen.append((condition, self._choice(part, wanted)))
            is_open &= ~condition
        with self._only_where(is_open):
            result = self._choice(last, wanted) if last else values.null(wanted)
        for condition, value in reversed(chosen):
            result = values.choose(condition, value, result)
        return result

    def _Case(self, node: Any, wanted: SqlType) -> Value:
        def holds(test: Any) -> Callable[[], Expr]:
            if node.this:
                return lambda: self._equal(node.this, test).expr
            return lambda: self.value(test, BOOLEAN).expr

        branches = [(holds(each.this), each.args["true"]) for each in node.args["ifs"]]
        return self._first_of(branches, node.args.get("default"), wanted)

    def _If(self, node: Any, wanted: SqlType) -> Value:
        branch = lambda: self.value(node.this, BOOLEAN).expr, node.args["true"]
        return self._first_of([branch], node.args.get("false"), wanted)

    def _Coalesce(self, node: Any, wanted: SqlType) -> Value:
        def is_present(part: Any) -> Callable[[], Expr]:
            return lambda: ~self._choice(part, wanted).is_null

        *parts, last = self._choices(node)
        return self._first_of([(is_present(part), part) for part in parts], last, wanted)

    def _Nullif(self, node: Any, wanted: SqlType) -> Value:
        is_equal = self._equal(node.this, node.expression).expr
        # So that `nullif(price, 'n/a')` need not read that marker as a number.
        is_marker = wanted is NUMBER and text_literal(node.expression) is not None
        if is_marker and not (self._has_other_marks(node) or self._named(node.this).stored):
            text = values.choose(is_equal, values.null(TEXT), self.value(node.this, TEXT))
            return self._parsed_number(text, is_tried=False)
        return values.choose(is_equal, values.null(wanted), self.value(node.this, wanted))

    def _Least(self, node: Any, wanted: SqlType) -> Value:
        parts = [self.value(each, wanted) for each in self._choices(node)]
        return values.extreme(parts, is_least=class_of(node) == "Least")

    _Greatest = _Least

    # Casts

    def _Cast(self, node: Any, wanted: SqlType) -> Value:
        target, is_tried = node.to.this.name, class_of(node) == "TryCast"
        own = self.type_of(node.this)
        if wanted is TEXT:
            return self._spelt(node.this)
        if wanted is TIME:
            if is_tried:
                raise self.mistake(node, "TRY_CAST cannot give a time", "Use CAST.")
            time = self._time(node.this)
            day = _SECONDS_IN["DAY"]
            return number((time.expr / day).floor() * day) if target == "DATE" else time
        if wanted is BOOLEAN:
            if own in (NUMBER, WHOLE):
                given = self.value(node.this, NUMBER)
                return strict(~given.expr.equals(0), given)
            if own is TEXT or (own is ANY and is_tried and not self._named(node.this).stored):
                text = self.value(node.this, TEXT)
                return self._parsed_condition(text, takes_numbers=own is ANY, is_tried=is_tried)
            return self.value(node.this, BOOLEAN)
        x = self._cast_number(node.this, is_tried=is_tried).expr
        if target == "FLOAT":
            return number(call("round", x, mode="float32").finite())
        if not (limit := WHOLE_LIMITS.get(target)):
            return number(x)
        # DuckDB takes the half of a DOUBLE to the even number, and any other away from zero.
        is_double = own is not TEXT and number_literal(node.this) is None
        x = call("round", x, mode="half_even") if is_double else values.rounded(x)
        fits = ~(x < -limit + (target == "BIGINT")) & ~(x > limit - 1)
        if is_tried and target != "BIGINT":
            return number(where(fits, x, math.nan))
        expected = "a number below 2^53" if target == "BIGINT" else f"a number that fits {target}"
        return number(self._checked(x, fits, expected))

    _TryCast = _Cast

    def _cast_number(self, node: Any, *, is_tried: bool) -> Value:
        own = self.type_of(node)
        if own is BOOLEAN:
            return values.as_number(self.value(node, BOOLEAN))
        # Reading a column as numbers makes every row with other text bad.
        may_hold_text = own is ANY and not self._named(node).stored
        if may_hold_text and self._has_other_marks(node):
            if is_tried:
                problem = "TRY_CAST does not know the input's `decimal` and `thousands`"
                raise self.mistake(node, problem, "List the other text under `missing` instead.")
            may_hold_text = False
        if own is TEXT or (may_hold_text and (is_tried or self._counts is not TRUE)):
            return self._parsed_number(self.value(node, TEXT), is_tried=is_tried)
        return self.value(node, NUMBER)

    def _has_other_marks(self, node: Any) -> bool:
        """Whether the columns in a part write numbers otherwise than SQL does."""
        named = (self._named(each) for each in node.walk())
        return any(each.decimal != "." or each.thousands for each in named)

    def _parsed_number(self, text: Value, *, is_tried: bool) -> Value:
        digits = text.expr
        if not is_tried:
            digits = self._checked(digits, text.is_null | digits.matches(SHORT_NUMBER), "a number")
        return number(digits.to_number())

    def _parsed_condition(
        self, text: Value, *, takes_numbers: bool, is_tried: bool = False
    ) -> Value:
        """Words as a condition. In a column that has no type, any number but 0 is true too."""
        no = f"{values.FALSE_WORDS}|{values.ZERO}" if takes_numbers else values.FALSE_WORDS
        known = f"{no}|{values.TRUE_WORDS}" + f"|{SHORT_NUMBER}" * takes_numbers
        words = text.expr
        if not is_tried:
            words = self._checked(words, text.is_null | words.matches(known), "true or false")
        is_known = words.matches(known)
        return Value(is_known & ~words.matches(no), ~is_known)

    def _spelt(self, node: Any) -> Value:
        """Any value that has only one spelling, as text."""
        own = self.type_of(node)
        if own is BOOLEAN:
            return values.as_words(self.value(node, BOOLEAN))
        if own is WHOLE:
            whole = self.value(node, NUMBER)
            exact = self._checked(
                whole.expr, values.is_exact_whole(whole.expr), "a number below 2^53"
            )
            return Value(where(self._counts, exact, math.nan).to_text(), whole.is_null)
        if own in (NUMBER, TIME):
            advice = "CAST it to BIGINT first." if own is NUMBER else ""
            raise self.mistake(node, f"{own.value} has many spellings as text", advice)
        return self.value(node, TEXT)

    # Text

    def _Lower(self, node: Any, wanted: SqlType) -> Value:
        text = self.value(node.this, TEXT)
        return Value(text.expr.lower(), text.is_null)

    def _Length(self, node: Any, wanted: SqlType) -> Value:
        if len([*node.iter_expressions()]) > 1:
            raise self._unsupported(node)
        if class_of(node) == "ArraySize" or self._named(node.this).is_list:
            return number(self._list_length(node.this))
        text = self.value(node.this, TEXT)
        return strict(text.expr.length(), text)

    _ArraySize = _Length

    def _Concat(self, node: Any, wanted: SqlType) -> Value:
        return Value(values.joined([*map(self._spelt, node.expressions)]), FALSE)

    def _DPipe(self, node: Any, wanted: SqlType) -> Value:
        parts = [self._spelt(node.left), self._spelt(node.right)]
        return strict(values.joined(parts), *parts)

    def _Substring(self, node: Any, wanted: SqlType) -> Value:
        start, count = node.args.get("start"), node.args.get("length")
        if not start or len([*node.iter_expressions()]) > 2 + bool(count):
            raise self.mistake(node, "substring takes a text, a start and perhaps a length")
        text, first = self.value(node.this, TEXT), self.value(start, NUMBER)
        return values.substring(text, first, self.value(count, NUMBER) if count else None)

    def _Like(self, node: Any, wanted: SqlType, escape: str = "") -> Value:
        if (like := text_literal(node.right)) is None:
            raise self.mistake(node.right, "expected a pattern in quotes")
        if (pattern := values.like_pattern(like, escape)) is None:
            raise self.mistake(node.right, "the pattern ends in its escape character")
        text = self.value(node.left, TEXT)
        found = strict(text.expr.matches("(?i)" * (class_of(node) == "ILike") + pattern), text)
        return values.negated(found) if node.args.get("negate") else found

    _ILike = _Like

    def _Escape(self, node: Any, wanted: SqlType) -> Value:
        escape = text_literal(node.expression)
        if class_of(node.this) not in ("Like", "ILike") or escape is None or len(escape) > 1:
            raise self.mistake(node.expression, "ESCAPE takes one character, after LIKE")
        return self._Like(node.this, wanted, escape)

    # Times

    def _time(self, node: Any) -> Value:
        if self.type_of(node) is TEXT and text_literal(node) is None:
            return self._parsed_time(self.value(node, TEXT), "iso")
        return self.value(node, TIME)

    def _parsed_time(self, text: Value, time_format: str) -> Value:
        return number(where(self._counts, text.expr, "").to_seconds(time_format, _TIME_ADVICE))

    def _UnixToTime(self, node: Any, wanted: SqlType) -> Value:
        given = self.value(node.this, NUMBER).expr
        return number(given / 1000 if node.args.get("scale") else given)

    def _StrToTime(self, node: Any, wanted: SqlType) -> Value:
        pattern = text_literal(node.args["format"])
        if not pattern or "%" not in pattern:
            raise self.mistake(node.args["format"], "expected a pattern, such as '%d/%m/%Y'")
        return self._parsed_time(self.value(node.this, TEXT), pattern)

    def _DateDiff(self, node: Any, wanted: SqlType) -> Value:
        unit = node.args["unit"].name.upper().removesuffix("S") if node.args.get("unit") else ""
        if not (seconds := _SECONDS_IN.get(unit)):
            raise self.mistake(node, "the unit must be 'second', 'minute', 'hour' or 'day'")
        end, start = (self._time(each).expr / seconds for each in (node.this, node.expression))
        return number(end.floor() - start.floor())

    def _TimeToUnix(self, node: Any, wanted: SqlType) -> Value:
        return self._seconds(node.this)

    def _Extract(self, node: Any, wanted: SqlType) -> Value:
        if node.this.name.upper() != "EPOCH":
            raise self.mistake(node, "only EPOCH is extracted", "Use the op `date_part`.")
        return self._seconds(node.expression)

    def _seconds(self, node: Any) -> Value:
        """The seconds of a time since 1970, or those of a difference of times."""
        if class_of(between := bare(node)) != "Sub":
            return self._time(node)
        seconds = self._time(between.left).expr - self._time(between.right).expr
        # Times are whole microseconds, which the floats have blurred.
        return number(call("round", seconds * 1e6, mode="half_even") / 1e6)
