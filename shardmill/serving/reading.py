"""Reading many columns of a request at once, where they hold only plain values."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.errors import FastPathMiss
from shardmill.kernels.buffers import MAX_HEAP_BYTES, Array, Text, frozen, text_column, text_of
from shardmill.kernels.numbers import mark_other_spellings, parse_numbers
from shardmill.kernels.requests import FIELD_END, TAIL, cut_fields, round_to_float32
from shardmill.kernels.token_table import TokenIndex, TokenTable
from shardmill.plan.plan import Plan
from shardmill.recipe.op import Kind
from shardmill.serving.request import Request
from shardmill.tables.scanning import notation_of
from shardmill.tables.stored import NUMBER, number_markers, spelling_rule, token_of
from shardmill.tables.values import (
    EXACT_IN_FLOAT,
    MAX_MAGNITUDE,
    Notation,
    as_numbers,
)

# Typed columns of more rows are quicker in the batch engine than as Python objects.
MOST_TYPED_ROWS = 256
_PLAIN_TYPES = {pa.string(), pa.large_string(), pa.string_view(), pa.int32(), pa.int64()}
_PLAIN_TYPES |= {pa.float64(), pa.null()}
_NUMBER = re.compile(NUMBER, re.ASCII)
_join = FIELD_END.join


def serving_notation(plan: Plan) -> Notation:
    """How a request spells its values: as the fitted files did."""
    notation = notation_of(plan.recipe.input)
    if plan.schema.decimal == "," and notation.decimal == "." and not plan.recipe.input.decimal:
        return notation._replace(decimal=",", also_point=True)
    return notation


class ColumnsReader:
    """Reads some columns as text or as numbers, one column after another."""

    def __init__(self, names: Sequence[str], kind: Kind | None, plan: Plan) -> None:
        notation = serving_notation(plan)
        self._names, self._notation = names, notation
        self._values_of = itemgetter(*names)
        self._gives_numbers = kind is Kind.NUMBER
        self._point = ord(notation.decimal)
        self._has_points = notation.decimal == "." and notation.thousands != "."
        # Python and Arrow spell fractions differently, which matters to a token or a marker.
        has_marker = any(re.search(r"\d[eE]|\.\d", marker) for marker in notation.missing)
        self._takes_fractions = self._gives_numbers and self._has_points and not has_marker
        self._markers = None
        if notation.missing:
            markers = TokenTable()
            markers.add(text_of(pa.array(notation.missing)))
            self._markers = TokenIndex(markers.arrays())
        types = [plan.schema.types.get(name) for name in names]
        self._rules = frozen(np.array([*map(spelling_rule, types)])) if any(types) else None
        self._is_narrow = frozen(np.array(types) == "float32") if "float32" in types else None
        # A value that is one of these, but is not spelt as its marker, is the batch engine's.
        self._marked_numbers = {n for t in types for n in number_markers(notation.missing, t)}
        # Markers apply to tokens. Where one is no token, text cannot be compared with it as it is.
        self._has_other_markers = any(
            token_of(marker, stored) not in (marker, "")
            for stored in set(types)
            for marker in notation.missing
        )

    def scalars(self, request: Request) -> Text | Array:
        """Columns with one value a row."""
        width = len(self._names)
        if request.records is not None and (joined := self._by_row(request.records)) is not None:
            return self._read(joined, width, width * request.count)
        columns = (self._joined(_objects(request.column(name))) for name in self._names)
        return self._read(_join(columns), 1, width * request.count)

    def lists(self, request: Request) -> tuple[Text | Array, Array]:
        """The items of the one column, and the offsets of its lists."""
        lists = [() if each is None else each for each in _objects(request.column(self._names[0]))]
        if not set(map(type, lists)) <= {list, tuple}:
            raise FastPathMiss
        offsets = np.cumsum([0, *map(len, lists)])
        return self._read(self._joined([*chain.from_iterable(lists)]), 1, offsets[-1]), offsets

    def _by_row(self, records: Sequence[Any]) -> str | None:
        """The values of all rows as one text, unless a row lacks a column."""
        try:
            if len(self._names) == 1:
                return self._joined([*map(self._values_of, records)])
            try:
                return _join(map(_join, map(self._values_of, records)))
            except TypeError:
                return self._spelt(chain.from_iterable(map(self._values_of, records)))
        except (LookupError, TypeError):
            return None

    def _joined(self, values: Sequence[Any]) -> str:
        try:
            return _join(values)
        except TypeError:
            return self._spelt(values)

    def _spelt(self, values: Iterable[Any]) -> str:
        spell = self._spell
        return _join([v if type(v) is str else "" if v is None else spell(v) for v in values])

    def _spell(self, value: Any) -> str:
        if type(value) is int or isinstance(value, str | np.integer):
            return str(value)
        if not isinstance(value, float):
            raise FastPathMiss
        if value != value:
            return ""
        if value.is_integer() and abs(value) < EXACT_IN_FLOAT:
            return str(int(value))
        if not self._takes_fractions:
            raise FastPathMiss
        return repr(float(value))

    def _read(self, joined: str, width: int, count: int) -> Text | Array:
        try:
            data = np.frombuffer((joined + TAIL).encode(), np.uint8)
        except UnicodeEncodeError:
            raise FastPathMiss from None
        views = np.empty(2 * count, np.uint64)
        if len(data) > MAX_HEAP_BYTES or (
            count and not cut_fields(data, width, self._notation.trim, views)
        ):
            raise FastPathMiss
        if self._markers:
            if self._has_other_markers:
                raise FastPathMiss
            views *= (self._markers.find(Text(frozen(views.view()), data)) < 0).repeat(2)
        views.setflags(write=False)
        if not self._gives_numbers:
            if self._rules is not None and mark_other_spellings(
                views, data, self._rules, np.empty(count, np.bool_)
            ):
                raise FastPathMiss
            return Text(views, data)
        values = np.empty(count)
        if parse_numbers(views, self._point, values):
            self._parse_rest(Text(views, data), values)
        if self._is_narrow is not None:
            round_to_float32(values, self._is_narrow)
        if self._marked_numbers and not self._marked_numbers.isdisjoint(values.tolist()):
            raise FastPathMiss
        values.setflags(write=False)
        return values

    def _parse_rest(self, text: Text, values: Array) -> None:
        """Fill in the numbers that are long or have marks, which the kernel left infinite."""
        places = np.flatnonzero(np.isinf(values))
        rest = text_column(text.views.reshape(-1, 2)[places].ravel(), text.heap)
        spelt = rest.to_pylist()
        if self._has_points and all(map(_NUMBER.fullmatch, spelt)):
            values[places] = [*map(float, spelt)]
        else:
            values[places] = as_numbers(rest, self._notation._replace(trim=False, missing=()))[0]
        if len(bad := places[np.abs(values[places]) > MAX_MAGNITUDE]):
            rows = len(values) // len(self._names)
            raise FastPathMiss(*(self._names[at] for at in np.unique(bad // rows)))


def _objects(values: Any) -> Sequence[Any]:
    """A column as Python objects, if that loses nothing of its type and is quick."""
    if isinstance(values, (list, tuple)):
        return values
    if len(values) <= MOST_TYPED_ROWS:
        if isinstance(values, pa.Array | pa.ChunkedArray):
            if values.type in _PLAIN_TYPES:
                return list(values.to_pylist())
        elif (dtype := getattr(values, "dtype", None)) is not None and (
            dtype.kind in "OUiu" or dtype == np.float64
        ):
            return list(values.tolist())
    raise FastPathMiss
