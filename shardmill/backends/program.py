"""An expression compiled with one back end's table."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from shardmill.errors import BadInput
from shardmill.expressions.expr import Expr, by_row

# Takes the back end's scope, which knows the rows at hand, and then the primitive's arguments.
Function = Callable[..., Any]
# Prepares a primitive from its settings, once. What it returns must not keep the expression alive.
Implementation = Callable[[Expr], Function]
Table = Mapping[str, Implementation]


class Inexact(BadInput):
    """A back end cannot give what the shards hold. The message says why, but not where."""


class CompiledExpr:
    """A function from the values of an expression's `columns` to its own. Threads may share it."""

    def __init__(self, expr: Expr, table: Table) -> None:
        inputs = expr.columns
        # Each value's place: first the columns, and then the result of each step.
        places: dict[Expr, int] = {}
        known: dict[Hashable, int] = {}
        steps: list[tuple[Function, list[int]]] = []
        for node in (root := by_row(expr)).nodes:
            if node.primitive == "column":
                places[node] = inputs.index(node.column_ref)
                continue
            arguments = [places[each] for each in node.arguments]
            key = node.primitive, *arguments, settings_key(node.settings)
            if key not in known:
                known[key] = len(inputs) + len(steps)
                steps.append((table[node.primitive](node), arguments))
            places[node] = known[key]
        self._inputs, self._result = len(inputs), places[root]
        # If it is one primitive of one column, that primitive, which is quicker to call directly.
        self.only = steps[0][0] if [used for _, used in steps] == [[0]] else None
        last_uses = {place: at for at, (_, used) in enumerate(steps) for place in used}
        self._steps = [
            (function, used, [place for place in used if last_uses[place] == at])
            for at, (function, used) in enumerate(steps)
        ]

    def __call__(self, scope: Any, columns: Sequence[Any]) -> Any:
        values = [*columns[: self._inputs]]  # an op may ignore its column
        for function, used, finished in self._steps:
            values.append(function(scope, *[values[place] for place in used]))
            for place in finished:  # so that its memory serves the next step
                values[place] = None
        return values[self._result]


def plain(function: Callable[..., Any]) -> Implementation:
    """The implementation of a primitive that needs neither settings nor the scope."""
    return lambda expr: lambda scope, *arguments: function(*arguments)


def with_settings(function: Callable[..., Any]) -> Implementation:
    """The implementation of a primitive that takes its settings as keywords."""

    def prepare(expr: Expr) -> Function:
        settings = expr.settings
        return lambda scope, *arguments: function(*arguments, **settings)

    return prepare


def refused(reason: str) -> Implementation:
    """The entry for a primitive that a back end cannot compute."""

    def refuse(expr: Expr) -> Function:
        raise Inexact(reason)

    return refuse


def settings_key(settings: Mapping[str, Any]) -> Hashable:
    """A key that is equal for equal plain settings. Tables and functions equal only themselves."""
    return tuple(
        (name, repr(value) if isinstance(value, str | float | int | None) else id(value))
        for name, value in settings.items()
    )
