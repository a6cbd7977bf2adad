"""The types of columns, as a plan declares them before any row is read."""

from collections.abc import Iterable, Sequence
from typing import Literal

from shardmill.core.base import Model
from shardmill.core.names import positions
from shardmill.core.table import Layout, Shape, StoredType
from shardmill.expressions.kinds import Kind as Kind
from shardmill.tables.stored import common_type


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
    # The columns that the files stored as numbers or booleans. Text in them is read as such values.
    types: dict[str, StoredType] = {}
    # False for state before version 4, which has no `types`. There a decimal's token keeps its
    # scale, a float's may have an exponent, and a float32 is read with all its binary digits.
    plain_values: bool = True
    # False for state before version 4, in which `derive` always ran before every join.
    derives_from_joins: bool = True
    # The schema of each second log.
    logs: "dict[str, InputSchema] | None" = None


def common_shape(shapes: Iterable[Shape | None]) -> Shape | None:
    """The shape that holds a column's values from several files."""
    known = set(shapes) - {"unknown"}
    if not known:
        return "unknown"
    return known.pop() if len(known) == 1 else "list"


def types_in(layouts: Sequence[Layout], names: Sequence[str]) -> dict[str, StoredType]:
    """The stored types of some columns, over the files that have values in them."""
    found: dict[str, set[StoredType | None]] = {name: set() for name in names}
    for layout in layouts if any(each.types for each in layouts) else ():
        for name, places in positions(names, layout.columns).items():
            if shape_in(layout, places) != "unknown":
                found[name].add(layout.types.get(layout.columns[places[0]]))
    return {name: stored for name, types in found.items() if (stored := common_type(types))}


def shape_in(layout: Layout, places: Sequence[int]) -> Shape | None:
    """The shape of the column at `places` in a file. One that the file lacks is unknown."""
    return (layout.shapes or {}).get(layout.columns[places[0]]) if places else "unknown"
