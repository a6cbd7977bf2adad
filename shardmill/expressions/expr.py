"""`Expr`: a typed computation on columns."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np

from shardmill.expressions.kinds import Kind
from shardmill.expressions.notation import SHORT_NUMBER
from shardmill.expressions.primitives import BOOLEAN, ID, NUMBER, PRIMITIVES, TEXT
from shardmill.kernels.buffers import Array

Value = TypeVar("Value")
# A table, or a function that gives it. A server that has the table's index never calls that.
Lazy: TypeAlias = Value | Callable[[], Value]
Operand: TypeAlias = "Expr | float | str"


@dataclass(frozen=True, eq=False, repr=False)
class Expr:
    """A computation on a column, which shards, requests, Keras and ONNX can all run.

    An op's `lower` is given one, and returns another. Numbers take `+ - * /`, `**` and `abs`,
    and any values take `< <= > >=`. Conditions combine with `&`, `|` and `~`. A missing number
    is NaN, and missing text is empty.

    Example:
        ```python
        def lower(self, x):
            return where(x < 0, 0, x.sqrt()).fill(-1)
        ```
    """

    primitive: str
    # None for a plugin's own code that does not declare its result.
    kind: Kind | None
    arguments: tuple["Expr", ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    is_list: bool = False
    # Whether it is one value for all rows.
    is_scalar: bool = False

    # NumPy's numbers then leave `np.float64(2) * x` to this class.
    __array_ufunc__ = None

    def __add__(self, other: Operand) -> "Expr":
        return call("add", self, other)

    def __radd__(self, other: float) -> "Expr":
        return call("add", other, self)

    def __sub__(self, other: Operand) -> "Expr":
        return call("subtract", self, other)

    def __rsub__(self, other: float) -> "Expr":
        return call("subtract", other, self)

    def __mul__(self, other: Operand) -> "Expr":
        return call("multiply", self, other)

    def __rmul__(self, other: float) -> "Expr":
        return call("multiply", other, self)

    def __truediv__(self, other: Operand) -> "Expr":
        quotient = call("divide", self, other)
        return quotient if other.__class__ is not Expr and other else quotient.finite()

    def __rtruediv__(self, other: float) -> "Expr":
        return constant(other) / self

    def __pow__(self, other: Operand) -> "Expr":
        exponent = _as_expr(other)
        if exponent.value == 2:  # which every runtime rounds alike
            return (self * self).finite()
        # IEEE 754 has results for some powers of NaN.
        is_missing = self.is_missing() | exponent.is_missing()
        return where(is_missing, math.nan, call("power", self, exponent)).finite()

    def __neg__(self) -> "Expr":
        return 0 - self

    def __abs__(self) -> "Expr":
        return call("abs", self)

    def __lt__(self, other: Operand) -> "Expr":
        return call("less", self, other)

    def __gt__(self, other: Operand) -> "Expr":
        return call("less", other, self)

    def __le__(self, other: Operand) -> "Expr":
        return (self < other) | self.equals(other)

    def __ge__(self, other: Operand) -> "Expr":
        return (self > other) | self.equals(other)

    def __and__(self, other: "Expr") -> "Expr":
        for one, rest in ((self, other), (other, self)):
            if isinstance(one.value, bool):
                return rest if one.value else one
        return call("and", self, other)

    def __or__(self, other: "Expr") -> "Expr":
        for one, rest in ((self, other), (other, self)):
            if isinstance(one.value, bool):
                return one if one.value else rest
        return call("or", self, other)

    def __invert__(self) -> "Expr":
        if isinstance(self.value, bool):
            return constant(not self.value)
        return self.arguments[0] if self.primitive == "not" else call("not", self)

    def __bool__(self) -> bool:
        raise TypeError("An Expr has no value yet. Use `where`, `&`, `|` and `~`.")

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int | float | str):
            raise TypeError("An Expr has no value yet. Compare it with `equals`.")
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"Expr({self.primitive}, {self.kind})"

    def __reduce__(self) -> tuple[Any, ...]:
        # As a list, since pickle would recurse as deep as the expression is.
        return _from_flat, (self.cache_identity,)

    def equals(self, other: Operand) -> "Expr":
        """Whether the values are equal. A missing number equals nothing."""
        return call("equal", self, other)

    def is_missing(self) -> "Expr":
        """Whether a number is NaN, or text is empty."""
        if self.primitive == "constant":
            return constant(self.value != self.value or self.value == "")
        return call("is_missing", self)

    def fill(self, value: float | str) -> "Expr":
        """Replace missing values."""
        return call("fill", self, value=value)

    def check(self, is_good: "Expr", expected: str) -> "Expr":
        """The same values. A row where `is_good` is false is bad: "expected ..., found ..."."""
        return self if is_good.value is True else call("check", self, is_good, expected=expected)

    def clip(self, low: float | None = None, high: float | None = None) -> "Expr":
        """Move numbers into a range."""
        return self if low is high is None else call("clip", self, low=low, high=high)

    def finite(self) -> "Expr":
        """Make missing the infinities, and the numbers beyond 1e150."""
        return self if self.primitive == "finite" else call("finite", self)

    def log(self) -> "Expr":
        """The natural logarithm. Runtimes may differ in its last bit."""
        return call("log", self)

    def sqrt(self) -> "Expr":
        """The square root, which is missing for a negative number."""
        return call("sqrt", self)

    def floor(self) -> "Expr":
        """Round down."""
        return call("round", self, mode="floor")

    def trunc(self) -> "Expr":
        """Drop the fraction."""
        return call("round", self, mode="trunc")

    def to_number(self) -> "Expr":
        """Text, ids or conditions as numbers. Text that is no plain number becomes missing."""
        if self.kind is TEXT:
            return call("parse_number", where(self.matches(SHORT_NUMBER), self, ""))
        if isinstance(self.value, bool):
            return constant(float(self.value))
        return self if self.kind is NUMBER else call("cast", self)

    def to_text(self) -> "Expr":
        """Numbers as tokens. In Keras and ONNX they must be whole."""
        return self if self.kind is TEXT else call("format", self)

    def to_seconds(self, time_format: str = "iso", advice: str = "") -> "Expr":
        """Times as seconds since 1970, in UTC. A row with any other text is bad."""
        return call("parse_time", self, format=time_format, advice=advice)

    def lower(self) -> "Expr":
        """Text in lower case."""
        return call("lower", self)

    def length(self) -> "Expr":
        """The number of a text's characters, or of a list's items."""
        return call("list_length" if self.is_list else "length", self)

    def matches(self, pattern: str) -> "Expr":
        """Whether all of the text matches a pattern in RE2's syntax."""
        return call("matches", self, pattern=pattern)

    def replace(self, pattern: str, replacement: str) -> "Expr":
        r"""Replace each match of a pattern in RE2's syntax. `\1` stands for its first group."""
        return call("replace", self, pattern=pattern, replacement=replacement)

    def split(self, separator: str) -> "Expr":
        """A list of the trimmed, non-empty items between the separators."""
        return replace(call("split", self, separator=separator), is_list=True)

    def bucketize(
        self,
        edges: Sequence[float] | Array,
        *,
        missing_as: float | None = None,
        uniform: bool = False,
    ) -> "Expr":
        """How many of some rising edges a number reaches, as an id.

        Args:
            edges: The edges.
            missing_as: What a missing number counts as. Default: it gets the id after the last.
            uniform: Whether the edges are equal steps from a minimum, which is the first of them
                and does not count. Numbers are then raised by 1e-8 + 1e-5 of their size.
        """
        missing_as = math.nan if missing_as is None else missing_as
        edges = np.array(edges, np.float64)
        return call("bucketize", self, edges=edges, uniform=uniform, missing_as=missing_as)

    def hash(self, buckets: int, method: str = "farmhash") -> "Expr":
        """An id for each token, as the op `hash` gives it."""
        return call("hash", self, buckets=buckets, method=method)

    def lookup(
        self,
        tokens: Lazy[Any],
        ids: Lazy[Any] = None,
        *,
        missing: int | None = None,
        absent: int = -1,
        absent_buckets: int = 1,
    ) -> "Expr":
        """Each token's id in a table.

        Args:
            tokens: Distinct tokens, as a list or an Arrow column, or a function that gives them.
            ids: Their ids, in the same forms. Default: their places, from 0.
            missing: The id of empty text, if that is not among the tokens.
            absent: The id of any other token.
            absent_buckets: Hash other tokens into this many ids, from `absent` on.
        """
        others = {"missing": missing, "absent": absent, "absent_buckets": absent_buckets}
        return call("lookup", self, tokens=tokens, ids=ids, **others)

    def gather(
        self, values: Lazy[Any], *, fold_of: Callable[[Array], Array] | None = None
    ) -> "Expr":
        """The numbers at these places, of which -1 is the last.

        Args:
            values: The numbers, or a function that gives them.
            fold_of: Gives the folds of training rows from their numbers. With it, `values` has a
                column for each fold, and a last one for all other rows.
        """
        return call("gather", self, values=values, fold_of=fold_of)

    @property
    def value(self) -> Any:
        """A constant's value. None for any other expression."""
        return self.settings["value"] if self.primitive == "constant" else None

    @property
    def nodes(self) -> list["Expr"]:
        """This expression and all its parts, once each and after their arguments."""
        done: dict[Expr, None] = {}
        waiting = [self]
        while waiting:
            if unseen := [each for each in waiting[-1].arguments if each not in done]:
                waiting += reversed(unseen)
            else:
                done[waiting.pop()] = None
        return list(done)

    @cached_property
    def columns(self) -> list["ColumnRef"]:
        """The distinct columns that it reads, in order. A back end takes their values so."""
        found = (node.column_ref for node in self.nodes if node.primitive == "column")
        return list(dict.fromkeys(found))

    @property
    def column_ref(self) -> "ColumnRef":
        """What a `column` reads."""
        assert self.kind is not None
        return ColumnRef(self.settings["name"], self.kind, self.is_list)

    @property
    def may_refuse(self) -> bool:
        """Whether a value can make its row bad."""
        return any(
            node.primitive in ("check", "parse_time") or node.settings.get("method") == "hex"
            for node in self.nodes
        )

    @property
    def cache_identity(self) -> list[tuple[Any, ...]]:
        places = {node: at for at, node in enumerate(self.nodes)}
        return [
            (
                n.primitive,
                n.kind,
                [*map(places.get, n.arguments)],
                n.settings,
                n.is_list,
                n.is_scalar,
            )
            for n in places
        ]

    def rewritten(self, rule: Callable[["Expr"], "Expr"]) -> "Expr":
        """The expression after a rule has been applied to each part, from the columns up."""
        new: dict[Expr, Expr] = {}
        for node in self.nodes:
            arguments = tuple(new[each] for each in node.arguments)
            is_same = arguments == node.arguments
            new[node] = rule(node if is_same else replace(node, arguments=arguments))
        return new[self]


@dataclass(frozen=True)
class ColumnRef:
    """A column that an expression reads, and as what."""

    name: str
    kind: Kind
    is_list: bool = False


def column(name: str, kind: Kind, *, is_list: bool = False) -> Expr:
    """A column's values, as text or as numbers."""
    return Expr("column", kind, (), {"name": name}, is_list)


def constant(value: bool | float | str) -> Expr:
    """One value for all rows."""
    if isinstance(value, bool | str):
        kind = TEXT if isinstance(value, str) else BOOLEAN
        return Expr("constant", kind, (), {"value": value}, is_scalar=True)
    return Expr("constant", NUMBER, (), {"value": float(value)}, is_scalar=True)


def where(condition: Expr, if_true: Operand, if_false: Operand) -> Expr:
    """One of two values, by a condition. Both are computed for every row."""
    first, second = _as_expr(if_true), _as_expr(if_false)
    if isinstance(condition.value, bool):
        return first if condition.value else second
    if first.kind is second.kind is BOOLEAN:
        if isinstance(first.value, bool) and first.value == second.value:
            return first
        return (condition & first) | (~condition & second)
    return call("where", condition, first, second)


def concat(*parts: Operand, separator: str = "") -> Expr:
    """Texts, one after another."""
    return call("concat", *parts, separator=separator)


def call(primitive: str, *operands: Operand, **settings: Any) -> Expr:
    """A primitive applied to some operands, whose kinds are checked against its signature."""
    takes, gives, broadcasts = PRIMITIVES[primitive]
    takes *= len(operands) if primitive == "concat" else 1
    arguments, same = [], set()
    for at, (operand, wanted) in enumerate(zip(map(_as_expr, operands), takes, strict=True)):
        is_any = primitive in ("cast", "broadcast")
        if operand.kind in (ID, BOOLEAN) and wanted in (NUMBER, None) and not is_any:
            operand = operand.to_number()
        if wanted is None:
            same.add(operand.kind)
        is_list = primitive.startswith("list_") and at == 0
        if len(same) > 1 or wanted not in (None, operand.kind) or operand.is_list != is_list:
            found = "a list" if operand.is_list else operand.kind and operand.kind.value
            raise TypeError(f"`{primitive}` cannot take {found} as its argument {at + 1}.")
        arguments.append(operand if broadcasts else by_row(operand))
    is_scalar = primitive != "broadcast" and all(each.is_scalar for each in arguments)
    return Expr(primitive, gives or same.pop(), tuple(arguments), settings, is_scalar=is_scalar)


def by_row(expr: Expr) -> Expr:
    """An expression with a value for each row, also if it is a constant."""
    return call("broadcast", expr) if expr.is_scalar else expr


def loaded(table: Lazy[Value]) -> Value:
    """A table, which is read now if it was given as a function."""
    return table() if callable(table) else table


def _as_expr(operand: Operand) -> Expr:
    return operand if isinstance(operand, Expr) else constant(operand)


def _from_flat(flat: list[tuple[Any, ...]]) -> Expr:
    nodes: list[Expr] = []
    for primitive, kind, places, *rest in flat:
        nodes.append(Expr(primitive, kind, tuple(nodes[at] for at in places), *rest))
    return nodes[-1]
