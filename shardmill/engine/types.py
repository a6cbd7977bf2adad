"""The types of columns, as a plan declares them before any row is read."""

from collections.abc import Iterable, Sequence
from enum import Enum
from typing import Literal

from shardmill.core.base import Model
from shardmill.core.table import Layout, Shape


class Kind(Enum):
    """What each value of a column is. Ops take `TEXT` or `NUMBER`, and neither has nulls."""

    # Empty when missing.
    TEXT = "text"
    # float64, and NaN when missing.
    NUMBER = "number"
    # int64, and null when missing.
    INTEGER = "integer"
    # Text that must be a number. Whole ones keep every digit, and their leading zeros.
    NUMERAL = "numeral"
    # int64, within the range that the op gives as its `IdSpace`.
    ID = "id"


class ColumnType(Model):
    """The kind of a column's values, and how many of them a row has.

    `shape` is None for one value. `kind` is None after an op that does not declare its result.
    """

    kind: Kind | None = None
    shape: Shape | None = None

    def of_kind(self, kind: Kind | None) -> "ColumnType":
        return ColumnType(kind=kind, shape=self.shape)


class InputSchema(Model):
    """What a plan knows of its input. It is stored, so later rows are read as the fitted ones."""

    # The columns that do not hold one value a row.
    shapes: dict[str, Shape] = {}
    # The decimal mark that the files turned out to have.
    decimal: Literal[".", ","] = "."
    # False for state of version 1, whose tokens for times and filled numbers were spelt otherwise.
    exact_tokens: bool = True


def common_shape(shapes: Iterable[Shape | None]) -> Shape | None:
    """The shape that holds a column's values from several files."""
    known = set(shapes) - {"unknown"}
    if not known:
        return "unknown"
    return known.pop() if len(known) == 1 else "list"


def shape_in(layout: Layout, places: Sequence[int]) -> Shape | None:
    """The shape of the column at `places` in a file. One that the file lacks is unknown."""
    return (layout.shapes or {}).get(layout.columns[places[0]]) if places else "unknown"
