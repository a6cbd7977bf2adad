"""Which stored texts are forgotten keys, or values that nobody but such a key has."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.core.pool import WorkerPool
from shardmill.core.table import Block
from shardmill.dataset.forgetting.uses import KeyColumns, Parts, Session, Spelling, Value
from shardmill.engine.batch import derive, evaluate_rows
from shardmill.engine.engine import Engine
from shardmill.engine.forgotten import ForgottenKeys, possible_parts
from shardmill.engine.side_table import side_table_name
from shardmill.engine.state import Fitted
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array
from shardmill.tables.format import RawRows
from shardmill.tables.rows import Rows
from shardmill.tables.scanning import notation_of
from shardmill.tables.values import as_text

# The verdicts on a text. One that is `LIKELY` a key's goes unless another key's row has its id.
NO, LIKELY, SURELY = 0, 1, 2


class KeyMatcher:
    """A test of stored text for forgotten keys, and for what is derived from or joined on them.

    `keys` and `other_keys` have each key column's text. Without them, derived values pass.
    """

    def __init__(
        self,
        fitted: Fitted,
        columns: KeyColumns,
        forgotten: ForgottenKeys,
        keys: Mapping[str, pa.Array] | None = None,
        other_keys: Mapping[str, pa.Array] | None = None,
    ) -> None:
        self._fitted, self._columns, self._forgotten = fitted, columns, forgotten
        self._keys, self._other_keys = keys or {}, other_keys or {}
        self._of_others: dict[Value, pa.Array] = {}

    def verdicts(self, spelling: Spelling, stored: pa.Array | pa.ChunkedArray) -> Array:
        """The verdict on each row of a stored column. A list gets the worst of its items'."""
        column = stored.combine_chunks() if isinstance(stored, pa.ChunkedArray) else stored
        found = np.zeros(len(column), np.int8)
        if not len(column):
            return found
        if buffers.is_list(column):
            offsets, items = buffers.items_of(column)
            rows = np.arange(len(column)).repeat(np.diff(offsets))
            np.maximum.at(found, rows, self.verdicts(spelling, items))
        elif isinstance(spelling, Session):
            keys = pc.replace_substring_regex(_texts(column), r"#\d+$", "")
            found = self.verdicts(spelling.key, keys)
        elif isinstance(spelling, Parts):
            rows, parts = possible_parts(_texts(column), len(spelling.parts), spelling.separator)
            most = np.where(np.bincount(rows, minlength=len(column)) > 1, LIKELY, SURELY)
            for own, part in zip(spelling.parts, parts, strict=True):
                if own:
                    np.maximum.at(found, rows, np.minimum(self.verdicts(own, part), most[rows]))
        else:
            found = self._of_values(spelling, _texts(column)).astype(np.int8)
        return found

    def side_table(self, index: int) -> tuple[pa.Table, Array]:
        """A stored side table, and the verdict on each of its rows."""
        table = self._fitted.table(side_table_name(index))
        spelling = self._columns.of_join(index)
        return table, self.verdicts(spelling, table[0]) if spelling else np.zeros(len(table))

    def are_joined_on_keys(self, values: Iterable[Value], texts: pa.Array) -> Array:
        """A mask of the texts that today's side tables give the keys, as any of some values."""
        own = [self._from_side_table(value, of_keys=True) for value in values]
        found = pc.is_in(_texts(texts), pa.concat_arrays(own))
        return np.asarray(found.to_numpy(zero_copy_only=False))

    def spare(self, value: Value, texts: pa.Array) -> None:
        """Take note of values that other keys turn out to have."""
        self._of_others[value] = pa.concat_arrays([self._others(value), _texts(texts)])

    def _of_values(self, value: Value, texts: pa.Array) -> Array:
        if not value.node and (name := self._columns.name_of(value.column)):
            return self._forgotten.holds(name, texts) * SURELY
        # Side tables change, so a joined value that nobody has today may have been a key's.
        found = pc.not_equal(texts, "")
        if not value.is_joined:
            if not self._keys:
                return np.zeros(len(texts))
            found = pc.and_(found, pc.is_in(texts, self._made_from_keys(value, self._keys)))
        found = pc.and_not(found, pc.is_in(texts, self._others(value)))
        return np.asarray(found.to_numpy(zero_copy_only=False) * LIKELY)

    def _others(self, value: Value) -> pa.Array:
        """All that a value can be in the rows of other keys."""
        if value not in self._of_others:
            self._of_others[value] = (
                self._from_side_table(value, of_keys=False)
                if value.is_joined
                else self._made_from_keys(value, self._other_keys)
            )
        return self._of_others[value]

    def _from_side_table(self, value: Value, *, of_keys: bool) -> pa.Array:
        source = value.column.source
        assert source.join is not None
        table, verdicts = self.side_table(source.join)
        at = 1 + self._fitted.recipe.join[source.join].columns.index(source.name)
        # A key that the table lacks gets a missing value, which an op may fill.
        rows = np.r_[np.flatnonzero((verdicts > NO) == of_keys), -1]
        given = table[at].combine_chunks().take(pa.array(rows, mask=rows < 0))
        return self._made(value, source.name, given, 0)

    def _made_from_keys(self, value: Value, keys: Mapping[str, pa.Array]) -> pa.Array:
        key = next(each for each in value.column.lineage if self._columns.name_of(each))
        done = len(self._fitted.plan.columns.derivations_of(key))
        return self._made(value, key.name, keys[self._columns.name_of(key) or ""], done)

    def _made(self, value: Value, name: str, given: pa.Array, done: int) -> pa.Array:
        """A value's distinct texts, from a column that `done` of its derivations have made."""
        plan, count = self._fitted.plan, len(given)
        notation = notation_of(plan.recipe.input)._replace(decimal=plan.schema.decimal)
        rows = Rows("Stored values", RawRows(Block(0, count, 0, count, 0), {name: given}), notation)
        derive(plan, rows, plan.columns.derivations_of(value.column)[done:])
        if value.node:
            steps = [each.step for each in value.node.lineage if each.step]
            engine = Engine(self._fitted, WorkerPool(), steps, joins=False)
            made = evaluate_rows(engine, value.node, rows)
        else:
            made = rows.text(value.column.name)
        return pc.unique(_texts(buffers.items_of(made)[1] if buffers.is_list(made) else made))


def _texts(column: pa.Array) -> pa.Array:
    is_text = column.type in (pa.string(), pa.large_string())
    return (column if is_text else as_text(column)).cast(pa.large_string()).fill_null("")
