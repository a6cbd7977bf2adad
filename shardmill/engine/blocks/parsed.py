"""One block as numbers and codes, its form in the block store, and its rows."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from shardmill.core.table import Block
from shardmill.engine.blocks.store import Part
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, column_of, frozen
from shardmill.kernels.compact import narrow_floats, picked
from shardmill.tables.coded import Coded, Dictionary
from shardmill.tables.format import RawRows
from shardmill.tables.rows import NUMBERS, Rows, Source
from shardmill.tables.values import Notation

_CODES, _OFFSETS, _BYTES, _RAW = "codes", "offsets", "bytes", "raw"


@dataclass
class ParsedBlock:
    """A block's columns in the forms that a plan reads them in, with a value for every row."""

    names: list[str]
    # By form, `NUMBERS` or `TIMES`, and by column. No value in them makes its row bad.
    values: dict[tuple[str, str], Array] = field(default_factory=dict)
    coded: dict[str, Coded] = field(default_factory=dict)
    # The tokens of the dictionaries that are this block's own.
    tokens: dict[str, pa.Array] = field(default_factory=dict)
    # The columns that are needed as they were read: lists, and those with a bad value.
    raw: dict[str, pa.Array] = field(default_factory=dict)
    faults: dict[int, str] = field(default_factory=dict)
    is_trimmed: bool = False
    # Where the rows that were found bad come from, by their index.
    sources: dict[int, Source] = field(default_factory=dict)

    def to_part(self) -> Part:
        """The block as it is stored."""
        arrays = {f"{form} {name}": _narrowed(each) for (form, name), each in self.values.items()}
        arrays |= {f"{_CODES} {name}": coded.codes for name, coded in self.coded.items()}
        for name, tokens in self.tokens.items():
            arrays[f"{_OFFSETS} {name}"], arrays[f"{_BYTES} {name}"] = buffers.strings_of(tokens)
        arrays |= {f"{_RAW} {name}": _serialized(column) for name, column in self.raw.items()}
        missing = {name: self.coded[name].dictionary.missing for name in self.tokens}
        sizes = {name: coded.size for name, coded in self.coded.items()}
        faults, sources = list(self.faults.items()), list(self.sources.items())
        return Part(arrays, (self.names, sizes, missing, faults, self.is_trimmed, sources))

    @classmethod
    def from_part(cls, part: Part, dictionaries: Mapping[str, Dictionary]) -> "ParsedBlock":
        """A stored block. `dictionaries` are those that it shares with other blocks."""
        names, sizes, missing, faults, is_trimmed, sources = part.facts
        block = cls(names, faults=dict(faults), is_trimmed=is_trimmed)
        block.sources = {index: Source(*source) for index, source in sources}
        for key, array in part.arrays.items():
            form, _, name = key.partition(" ")
            if form == _CODES and name in missing:
                strings = (part.arrays[f"{each} {name}"] for each in (_OFFSETS, _BYTES))
                own = Dictionary(partial(buffers.string_column, *strings), missing[name])
                block.coded[name] = Coded(array, own, sizes[name])
            elif form == _CODES:
                block.coded[name] = Coded(array, dictionaries[name], sizes[name])
            elif form == _RAW:
                block.raw[name] = pa.ipc.open_stream(pa.py_buffer(array)).read_next_batch()[0]
            elif form not in (_OFFSETS, _BYTES):
                block.values[form, name] = array
        return block


def _narrowed(values: Array) -> Array:
    if values.dtype != np.float64:
        return values
    narrow = np.empty(len(values), np.float32)
    return frozen(narrow) if narrow_floats(values, narrow) else values


def _serialized(column: pa.Array) -> Array:
    # Views would bring along the text of the whole block.
    column = column.cast(pa.large_string()) if column.type == pa.string_view() else column
    batch = pa.RecordBatch.from_arrays([column], [""])
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as stream:
        stream.write_batch(batch)
    return np.frombuffer(sink.getvalue(), np.uint8)


class ParsedRows(Rows):
    """The rows of a parsed block. What that lacks comes from `read`, and is then added to it.

    So a block that is stored after one pass has all that this pass has asked for. `text` has
    whole columns as text where they are still at hand.
    """

    def __init__(
        self,
        source: str,
        block: Block,
        parsed: ParsedBlock,
        read: Callable[[], RawRows],
        notation: Notation,
        rows_before: int,
        text: Mapping[str, pa.Array] | None = None,
    ) -> None:
        bare = RawRows(block, {}, faults=parsed.faults, is_trimmed=parsed.is_trimmed)
        super().__init__(source, bare, notation, rows_before)
        self.columns = self._lazy = _LazyColumns(parsed, read)
        self._parsed, self._read, self._text = parsed, read, text or {}
        self._replaced: set[str] = set()
        # Parsed columns, for the rows that are left. It is quicker to pick again than to follow.
        self._picked: dict[tuple[str, str], pa.Array] = {}

    def has_parsed(self, name: str, form: str) -> bool:
        is_parsed = (form, name) in self._parsed.values
        return is_parsed and name not in self._replaced

    def parsed(self, name: str, form: str) -> Array:
        return self._left(self._parsed.values[form, name])

    def has_codes(self, name: str) -> bool:
        return name in self._parsed.coded and name not in self._replaced

    def coded(self, name: str) -> Coded:
        coded = self._parsed.coded[name]
        return coded if self._is_whole else coded._replace(codes=self._left(coded.codes))

    def numbers(self, name: str) -> pa.Array:
        if not self.has_parsed(name, NUMBERS):
            return super().numbers(name)
        if (NUMBERS, name) not in self._picked:
            values = self.parsed(name, NUMBERS).astype(np.float64, copy=False)
            self._picked[NUMBERS, name] = column_of(values)
        return self._picked[NUMBERS, name]

    def text(self, name: str) -> pa.Array:
        if not self.has_codes(name):
            return super().text(name)
        if (_CODES, name) not in self._picked:
            if (text := self._text.get(name)) is None:
                text = self.coded(name).text()
            elif not self._is_whole:
                text = buffers.take(text, self._input_indices)
            self._picked[_CODES, name] = super().text(name) if text is None else text
        return self._picked[_CODES, name]

    def put(self, name: str, column: pa.Array) -> None:
        self._replaced.add(name)
        super().put(name, column)

    def keep(self, mask: Array) -> None:
        self._picked = {}
        super().keep(mask)

    def _repeat_columns(self, old: Array) -> None:
        self._picked = {}
        for name in self._lazy.loaded:
            self.columns[name] = buffers.take(self._column(name), old)
        self._lazy.parents = self._input_indices[old]

    def _source_of(self, index: int) -> Source:
        if index not in self._parsed.sources:
            self._parsed.sources[index] = Source.of(self._read(), index)
        return self._parsed.sources[index]

    @property
    def _is_whole(self) -> bool:
        return self._parents is None and len(self.indices) == self._whole

    def _left(self, values: Array) -> Array:
        return values if self._is_whole else picked(values, self._input_indices)


class _LazyColumns(MutableMapping[str, pa.Array]):
    """A block's columns as they were read, each of which is loaded when it is first asked for."""

    def __init__(self, parsed: ParsedBlock, read: Callable[[], RawRows]) -> None:
        # After rows have been repeated, the place in the block of each.
        self.parents: Array | None = None
        self._columns: dict[str, pa.Array | None] = dict.fromkeys(parsed.names)
        self._raw, self._read = parsed.raw, read

    @property
    def loaded(self) -> list[str]:
        return [name for name, column in self._columns.items() if column is not None]

    def __getitem__(self, name: str) -> pa.Array:
        if self._columns[name] is None:
            if name not in self._raw:
                self._raw[name] = self._read().columns[name]
            raw, parents = self._raw[name], self.parents
            self._columns[name] = raw if parents is None else buffers.take(raw, parents)
        return self._columns[name]

    def __setitem__(self, name: str, column: pa.Array) -> None:
        self._columns[name] = column

    def __delitem__(self, name: str) -> None:
        del self._columns[name]

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)
