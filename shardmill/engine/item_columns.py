"""The columns of a log that describe its item, such as a category. In a negative they follow it."""

import numpy as np
import pyarrow as pa

from shardmill.core.base import Model
from shardmill.errors import BadInput, nearest_name
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, column_of, text_of
from shardmill.kernels.fingerprint import fingerprints, scrambled
from shardmill.plan.lineage import Column
from shardmill.plan.plan import Plan
from shardmill.recipe.time_rules import Negatives
from shardmill.tables.rows import Rows

# Between the items of a list that travels as one text: ASCII's own unit separator.
ITEM_SEPARATOR = "\x1f"
# From this strength on a column describes the item, and from the lower one on it may.
SURE, LIKELY = 0.99, 0.5


class Agreement(Model):
    """How often a column's value in a key's later rows is that of its first row."""

    later_rows: int = 0
    equal: int = 0
    # How often it is the first value of some other key.
    equal_by_chance: int = 0

    def merge(self, later: "Agreement") -> "Agreement":
        return Agreement(**{name: count + getattr(later, name) for name, count in self})

    @property
    def strength(self) -> float:
        """Cohen's kappa: 1 if the key decides the value, and 0 if chance explains all."""
        gain = self.equal - self.equal_by_chance
        if gain < 3 or gain**2 < 9 * self.equal_by_chance * (1 - self.equal / self.later_rows):
            return 0
        return gain / (self.later_rows - self.equal_by_chance)


class FirstValues:
    """A column's value in each key's first row. The keys' codes count up as they are first seen."""

    def __init__(self) -> None:
        self.agreement = Agreement()
        self._values = [pa.array([], pa.large_string())]
        self._hashes: Array = np.zeros(0, np.uint64)

    def add(self, codes: Array, column: pa.Array) -> None:
        """Take in some more rows."""
        hashes, (distinct, firsts) = (
            fingerprints(text_of(column)),
            np.unique(codes, return_index=True),
        )
        firsts = firsts[distinct >= len(self._hashes)]
        self._values.append(column.take(column_of(firsts)).cast(pa.large_string()))
        self._hashes = np.concatenate([self._hashes, hashes[firsts]])
        codes, hashes, keys = np.delete(codes, firsts), np.delete(hashes, firsts), len(self._hashes)
        steps = scrambled(np.arange(len(codes)), 0, "other") % np.uint64(max(keys - 1, 1))
        others = (codes + 1 + steps.astype(np.int64)) % max(keys, 1)
        equal, by_chance = (int(np.sum(self._hashes[each] == hashes)) for each in (codes, others))
        found = Agreement(later_rows=len(codes), equal=equal, equal_by_chance=by_chance)
        self.agreement = self.agreement.merge(found)

    def values(self) -> pa.Array:
        """Each key's value."""
        return pa.concat_arrays(self._values)


def candidates(plan: Plan) -> tuple[str, ...]:
    """The columns that may describe the item, and that nothing makes follow it yet."""
    recipe, rule = plan.recipe, plan.recipe.negatives
    assert rule is not None
    own_row = (output.node for output in plan.outputs if output.node.item is output.node)
    used = [node.column for each in own_row for node in each.lineage if node.column]
    used += [key for join in recipe.join for key in join.keys] + plan.keys_over_time
    used = [name for each in used for name in _drawable(plan.columns[each])]
    settled = {*plan.columns.following(rule.column), *plan.added_columns, *rule.by}
    settled |= {label.column for label in recipe.labels if label.column}
    settled |= {recipe.time.column} if recipe.time else set()
    found = [name for name in dict.fromkeys(used) if name not in settled]
    for name in set(rule.item_columns or ()) - {*found, *settled}:
        raise BadInput(f"No feature reads {name}, of `item_columns`. {nearest_name(name, found)}")
    return tuple(name for name in found if rule.item_columns is None or name in rule.item_columns)


def _drawable(column: Column) -> list[str]:
    """A column, or if it is computed from several, those: only some may go with the item."""
    if len(column.sources) == 1:
        return [column.name]
    return [name for parent in column.parents for name in _drawable(parent)]


def describes_item(name: str, rule: Negatives, by_item: Agreement, by_key: Agreement) -> bool:
    """Whether the item decides a column. One that the key decides as well is the key's."""
    if by_item.strength < LIKELY or by_key.strength >= min(by_item.strength, SURE):
        return False
    if by_item.strength >= SURE:
        return True
    if by_item.later_rows < 30:
        return False
    raise BadInput(
        f"The column {name} mostly goes with {rule.column}, but not always, so its value in a "
        "negative cannot be known. If it changes over time, join it with `as_of`. Or list under "
        "the `item_columns` of `negatives` those that take the drawn item's first value, "
        "or [] for none."
    )


def as_one_text(rows: Rows, name: str) -> pa.Array:
    """A column as one text a row, also if it holds lists."""
    import pyarrow.compute as pc

    if not buffers.is_list(text := rows.text(name)):
        return text.cast(pa.string())
    offsets, items = buffers.items_of(text)
    return pc.binary_join(buffers.list_column(offsets, items.cast(pa.string())), ITEM_SEPARATOR)


def with_drawn_values(rows: Rows, name: str, drawn: pa.Array) -> pa.Array:
    """A column's values, and after them, in the same type, those that `as_one_text` gave."""
    import pyarrow.compute as pc

    column, drawn = rows.columns[name], drawn.cast(pa.string())
    text = pa.concat_arrays([as_one_text(rows, name), drawn])
    present = pc.if_else(pc.equal(text, ""), None, text)
    if buffers.is_list(column):
        return pc.split_pattern(present, ITEM_SEPARATOR)
    # Left as text, a float32 would be read as another number.
    return present.cast(column.type) if pa.types.is_floating(column.type) else text
