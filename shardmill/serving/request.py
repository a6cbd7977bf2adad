"""The rows of a request, in whichever form the caller gave them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.core.names import positions
from shardmill.errors import BadInput, nearest_name
from shardmill.tables.values import Notation, as_text, each_item

ROWS, CONTEXT, EVENTS = "The rows to transform", "The context", "The events"
_EXACT = Notation(trim=False, plain_times=True)
_BY_VALUE = _EXACT._replace(plain_values=True)


class Request:
    """The rows, the context or the events of one call. What the caller gave is never changed."""

    __slots__ = ("_columns", "_given", "_keys", "count", "plain_values", "records", "source")

    def __init__(
        self, source: str, given: Any, *, has_only_lists: bool = False, plain_values: bool = True
    ) -> None:
        """`has_only_lists` says that each column holds lists, so that lists may be one row.

        `plain_values` is that of the dataset's `InputSchema`.
        """
        self.source = source
        self.plain_values = plain_values
        # The rows as dicts, if they came so and no value has been blanked since.
        self.records: Sequence[Any] | None = None
        self._columns: dict[str, Any] = {}
        self._keys: Collection[Any] | None = None
        if isinstance(given, dict | Mapping):
            if source == CONTEXT or _is_row(given, has_only_lists):
                given = [given]
        elif isinstance(given, list | tuple):
            pass
        elif isinstance(given, pa.Table | pa.RecordBatch):
            given = dict(zip(given.column_names, given.columns, strict=True))
        elif hasattr(given, "columns") and hasattr(given, "items"):
            given = dict(given.items())
        elif not isinstance(given, Sequence) or isinstance(given, str | bytes):
            raise _unknown_form(given)
        self._given = given
        if isinstance(given, list | tuple | Sequence):
            self.count = len(given)
            self.records = given if given and type(given[0]) is dict else None
        else:
            self._keys, self.count = given, -1

    def measure(self, needed: Sequence[str]) -> None:
        """Count the rows, if they came as columns."""
        if self.count >= 0:
            return
        columns = [self.column(name) for name in needed] or self._given.values()
        self.count, *others = set(map(len, columns)) or {0}
        if others:
            raise BadInput(f"{self.source} have columns of different lengths.")

    @property
    def keys(self) -> Collection[Any]:
        """The names of the columns, as given."""
        if self._keys is None:
            for row in self._given:
                if not isinstance(row, dict | Mapping):
                    raise _unknown_form(self._given)
            self._keys = {name: None for row in self._given for name in row}
        return self._keys

    def has(self, name: str) -> bool:
        return self._key(name) is not None

    def column(self, name: str) -> Any:
        """A column's values. Its name may be spelt as loosely as in a file's header."""
        if name not in self._columns:
            key, given = self._key(name), self._given
            if key is None and self.count:
                hint = nearest_name(name, map(str, self.keys))
                raise BadInput(f"{self.source} have no column {name!r}. {hint}")
            is_columns = given is self._keys
            self._columns[name] = given[key] if is_columns else [row.get(key) for row in given]
        return self._columns[name]

    def arrow(self, name: str) -> pa.Array:
        """A column as the batch engine takes it."""
        try:
            column = self._arrow(name, self.column(name))
        except UnicodeEncodeError as error:
            raise BadInput(
                f"{self.source}, column {name}: {error.object[:200]} is not valid Unicode."
            ) from None
        if len(column) != self.count:
            raise BadInput(f"{self.source} have columns of different lengths.")
        return column

    def text(self, name: str, decimal: str = ".") -> pa.Array:
        """A column as the text that spells its values, or as lists of such text."""
        import pyarrow.compute as pc

        def spelt(items: pa.Array) -> pa.Array:
            text = as_text(items, _BY_VALUE if self.plain_values else _EXACT)
            if decimal != "." and pa.types.is_floating(items.type):
                return as_text(pc.replace_substring(text.cast(pa.string()), ".", decimal), _EXACT)
            return text

        try:
            return each_item(self.arrow(name), spelt)
        except (pa.ArrowException, UnicodeError):
            raise BadInput(f"{self.source}, column {name}: expected text or numbers.") from None

    def blank(self, name: str, rows: list[int]) -> list[Any]:
        """Make some values of a column missing, and give what they were."""
        self.records, values = None, self.column(name)
        if _holds_objects(values):
            self._columns[name] = values = list(values)
            old = [values[row] for row in rows]
            for row in rows:
                values[row] = None
            return old
        values, every_row = self.arrow(name), np.arange(self.count)
        values = values.cast(pa.large_string()) if values.type == pa.string_view() else values
        self._columns[name] = values.take(pa.array(every_row, mask=np.isin(every_row, rows)))
        return [values[row].as_py() for row in rows]

    def unreadable(self, name: str, *, holds_lists: bool) -> Iterator[tuple[int, str]]:
        """The rows whose value in a column is neither text nor a number, each with the cause."""
        values = self.column(name)
        for row, value in enumerate(values if _holds_objects(values) else ()):
            is_list = _is_sequence(value) and not isinstance(value, Mapping)
            if is_list and not holds_lists:
                yield row, "expected one value, found a list"
                continue
            try:
                for item in value if is_list else [value]:
                    (self._spelt(name, item) or "").encode()
            except (BadInput, UnicodeEncodeError):
                yield row, "expected text or a number"

    def _key(self, name: str) -> Any:
        if name in self.keys:
            return name
        found = positions([name], map(str, self.keys))[name]
        return list(self.keys)[found[0]] if found else None

    def _arrow(self, name: str, values: Any) -> pa.Array:
        if isinstance(values, pa.Array | pa.ChunkedArray):
            column = values
        elif isinstance(values, list) and self._would_be_widened(values):
            column = self._as_text(name, values)
        else:
            try:
                column = pa.array(values, from_pandas=True)
            except (pa.ArrowException, OverflowError):  # numbers among text, or past 64 bits
                column = self._as_text(name, values)
        return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column

    def _would_be_widened(self, values: list[Any]) -> bool:
        """Whether Arrow could change a value: beside a float, True is 1.0 and a float32 grows."""
        types = set(map(type, values))
        has_float32 = self.plain_values and np.float32 in types
        return bool in types or (has_float32 and len(types - {type(None)}) > 1)

    def _as_text(self, name: str, values: Any) -> pa.Array:
        """Values of mixed types, each spelt as it would be alone."""

        def spelt(value: Any) -> str | None:
            return self._spelt(name, value)

        def is_list(value: Any) -> bool:
            return _is_sequence(value) and not isinstance(value, Mapping)

        if not any(map(is_list, values)):
            return pa.array(map(spelt, values), pa.string(), size=len(values))
        lists = (value if is_list(value) else filter(spelt, [value]) for value in values)
        return pa.array([list(map(spelt, items)) for items in lists], pa.list_(pa.string()))

    def _spelt(self, name: str, value: Any) -> str | None:
        if value is None or type(value) in (str, int):
            return value if value is None else str(value)
        try:
            column = pa.array([value], from_pandas=True)
            return (
                str(as_text(column, _BY_VALUE if self.plain_values else _EXACT)[0].as_py()) or None
            )
        except pa.ArrowException:
            raise BadInput(
                f"{self.source}, column {name}: {value!r} is not text or a number."
            ) from None


def _unknown_form(given: Any) -> BadInput:
    return BadInput(
        f"Give a DataFrame, an Arrow table, a dict or a list of dicts, not {type(given)}."
    )


def _holds_objects(values: Any) -> bool:
    return isinstance(values, list | tuple) or str(getattr(values, "dtype", "")) == "object"


def _is_sequence(value: Any) -> bool:
    return not isinstance(value, (str, bytes)) and hasattr(value, "__len__")


def _is_row(given: Mapping[Any, Any], has_only_lists: bool) -> bool:
    """Whether a dict is one row, and not whole columns."""
    if not all(map(_is_sequence, given.values())):
        return True
    if not has_only_lists:
        return False
    # Whole columns would be lists of lists.
    lists = (values for values in given.values() if isinstance(values, list | tuple))
    items = [item for values in lists for item in values if item is not None]
    return bool(items) and not any(map(_is_sequence, items))
