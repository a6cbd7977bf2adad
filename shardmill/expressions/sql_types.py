"""The type of each part of a SQL expression, as far as the expression itself settles it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from shardmill.core.table import StoredType
from shardmill.expressions.notation import EXACT_IN_FLOAT, ISO, SHORT_NUMBER
from shardmill.expressions.sql_syntax import (
    SqlMistake,
    bare,
    class_of,
    mistake,
    name_of,
    number_literal,
    offset_of,
    text_literal,
)
from shardmill.expressions.sql_values import SqlType
from shardmill.kernels.times import EXCEL, UNIX_UNITS

NUMBER, WHOLE, TEXT = SqlType.NUMBER, SqlType.WHOLE, SqlType.TEXT
BOOLEAN, TIME, ANY, NULL = SqlType.BOOLEAN, SqlType.TIME, SqlType.ANY, SqlType.NULL

# By the name of sqlglot's class.
_CONDITIONS = "And Or Not EQ NEQ LT LTE GT GTE NullSafeEQ NullSafeNEQ Is In Between Like ILike"
_TYPES = dict.fromkeys([*_CONDITIONS.split(), "Escape", "ArrayContains", "Boolean"], BOOLEAN)
_TYPES |= dict.fromkeys(["Div", "Pow", "Ln", "Sqrt", "TimeToUnix", "Extract"], NUMBER)
_TYPES |= dict.fromkeys(["Length", "ArraySize", "DateDiff"], WHOLE)
_TYPES |= dict.fromkeys(["Lower", "Concat", "DPipe", "Substring"], TEXT)
_TYPES |= dict.fromkeys(["UnixToTime", "StrToTime"], TIME) | {"Null": NULL}
# These give a whole number if their operands are whole.
_KEEPING_WHOLE = ("Add", "Sub", "Mul", "Mod", "Neg", "Abs", "Floor", "Ceil", "Round")
_CHOOSING = ("Case", "If", "Coalesce", "Nullif", "Least", "Greatest", "Paren")
_CASTS = dict.fromkeys(["DOUBLE", "FLOAT"], NUMBER) | dict.fromkeys(["TEXT", "VARCHAR"], TEXT)
_CASTS |= dict.fromkeys(["TIMESTAMP", "TIMESTAMPNTZ", "TIMESTAMPTZ", "DATE"], TIME)
WHOLE_LIMITS = {"TINYINT": 2**7, "SMALLINT": 2**15, "INT": 2**31, "BIGINT": EXACT_IN_FLOAT}
_CASTS |= dict.fromkeys(WHOLE_LIMITS, WHOLE) | {"BOOLEAN": BOOLEAN}


@dataclass(frozen=True)
class Named:
    """What is known of the column or feature that a name stands for."""

    type: SqlType = ANY
    # None before the input's schema is known.
    is_list: bool | None = False
    stored: StoredType | None = None
    # Gives the token that the column has for a value that a recipe spells in some way.
    token_of: Callable[[str], str] = str
    # The marks in its numbers, if it holds them as text.
    decimal: str = "."
    thousands: str | None = None
    # For the recipe's column of times.
    time_format: str | None = None
    # For ids: what gave them. Only ids from one source can be compared.
    id_source: str | None = None


class Typing:
    """Finds the types of one expression's parts. `resolve` says what a name stands for."""

    def __init__(self, sql: str, resolve: Callable[[str], Named]) -> None:
        self._sql, self._resolve = sql, resolve
        self._types: dict[int, SqlType] = {}

    def mistake(self, node: Any, problem: str, advice: str = "") -> SqlMistake:
        return mistake(self._sql, offset_of(node), problem, advice)

    def type_of(self, node: Any) -> SqlType:
        """What a part gives."""
        if id(node) not in self._types:
            self._types[id(node)] = self._found_type(node)
        return self._types[id(node)]

    def _compared_as(self, first: Any, second: Any, *, orders: bool) -> SqlType:
        """The type as which two parts are compared. `ANY` stands for the tokens of columns."""
        types = {self.type_of(first), self.type_of(second)}
        if types <= {ANY, NULL}:
            formats = {self._named(each).time_format for each in (first, second)}
            return ANY if not orders else TIME if formats - {None, *UNIX_UNITS, EXCEL} else NUMBER
        literal = text_literal(first) or text_literal(second) or ""
        if ANY in types and re.fullmatch(ISO, literal):
            return TIME
        if ANY in types and orders and re.fullmatch(SHORT_NUMBER, literal):
            advice = "Leave out its quotes, or CAST the column to VARCHAR."
            quoted = first if text_literal(first) else second
            raise self.mistake(quoted, "this may be ordered as a number or as text", advice)
        if types == {BOOLEAN, WHOLE}:
            return NUMBER
        return self._common_type([first, second], orders=True)

    def _found_type(self, node: Any) -> SqlType:
        name = class_of(node)
        if name in _TYPES:
            return _TYPES[name]
        if name == "Column" and not node.is_star:
            return self._resolve(name_of(node)).type
        if name == "Literal":
            return TEXT if node.is_string else WHOLE if node.this.isdigit() else NUMBER
        if name in ("Cast", "TryCast"):
            if not (found := _CASTS.get(node.to.this.name)):
                advice = "Use DOUBLE, BIGINT, INTEGER, VARCHAR, BOOLEAN, TIMESTAMP or DATE."
                raise self.mistake(node, f"nothing is cast to {node.to.this.name}", advice)
            return found
        if name in _KEEPING_WHOLE:
            is_whole = all(self.type_of(each) in (WHOLE, NULL) for each in node.iter_expressions())
            return WHOLE if is_whole else NUMBER
        if name in _CHOOSING:
            return self._common_type(self._choices(node), orders=name in ("Least", "Greatest"))
        raise self._unsupported(node)

    def _unsupported(self, node: Any) -> SqlMistake:
        return self.mistake(node, f"`{node.sql('duckdb')[:60]}` is not supported")

    def _choices(self, node: Any) -> list[Any]:
        """The parts of which one is the result."""
        name = class_of(node)
        if name in ("Case", "If"):
            branches = node.args["ifs"] if name == "Case" else [node]
            last = node.args.get("default" if name == "Case" else "false")
            return [each.args["true"] for each in branches] + ([last] if last else [])
        return [node.this] if name == "Nullif" else [node.this, *node.expressions]

    def _common_type(self, nodes: Sequence[Any], *, orders: bool = False) -> SqlType:
        types = {self.type_of(each) for each in nodes} - {NULL}
        # `coalesce(user, 0)` may be read as a token, and then keeps every digit of a long id.
        typed = [each for each in nodes if self.type_of(each) not in (ANY, NULL)]
        if ANY in types and not orders and all(map(self._is_whole_literal, typed)):
            return ANY
        if TIME in types:
            typed = [each for each in typed if text_literal(each) is None]
        found = NUMBER if ANY in types and not typed else NULL
        for each in typed:
            own = NUMBER if ANY in types and self.type_of(each) is WHOLE else self.type_of(each)
            if found not in (NULL, own) and {found, own} != {NUMBER, WHOLE}:
                raise self.mistake(each, f"expected {found.value}, found {own.value}", "Use CAST.")
            found = own if found is not NUMBER else NUMBER
        return found

    def _is_whole_literal(self, node: Any) -> bool:
        return self.type_of(node) is WHOLE and number_literal(node) is not None

    def _named(self, node: Any) -> Named:
        """What is known of a part, if it is only a name."""
        node = bare(node)
        return self._resolve(name_of(node)) if class_of(node) == "Column" else Named()
