"""Sequences of ids to the rows of a table, a column at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.plugins.jobs.tokenize.tabular_tokens import ColumnCodes, doubles
from shardmill.plugins.jobs.tokenize.tabular_tokens.coders import (
    INT64,
    MICROSECONDS_IN,
    MISSING,
    AnyNumberCode,
    CategoryCode,
    Code,
    DecimalCode,
    DoubleCode,
    FloatCode,
    TimeCode,
)
from shardmill.plugins.jobs.tokenize.tabular_tokens.digits import Integers

CUT_OFF = "cut off"
WRONG_LENGTH = "wrong length"
MISPLACED_ID = "misplaced id"
NO_SUCH_VALUE = "no such value"
OUT_OF_RANGE = "outside the fitted range"
# The last second of the year 9999.
_LATEST_MICROSECOND = 253_402_300_799_999_999

Mask = NDArray[np.bool_]


class Sequences(NamedTuple):
    """Sequences of ids, laid end to end."""

    ids: NDArray[np.integer]
    lengths: Integers


class InvalidRow(NamedTuple):
    """Ids that are no row, by `sequence` in their batch and `position` in that, from 0."""

    sequence: int
    position: int
    reason: str
    detail: str


class Decoded(NamedTuple):
    """Decoded rows. `document` numbers each one's, out of `documents` that held anything."""

    rows: pa.RecordBatch
    document: Integers
    documents: int
    invalid: list[InvalidRow]


class _Spans(NamedTuple):
    """The non-empty runs of ids between row ends."""

    start: Integers
    length: Integers
    sequence: Integers
    position: Integers
    is_at_edge: Mask
    document: Integers


class TableDecoder:
    """A decoder of ids into rows, a column at a time. `checks_range` refuses unfitted values."""

    def __init__(self, codes: ColumnCodes, *, checks_range: bool = True) -> None:
        self._checks_range = checks_range
        self._codes = list(codes.column_codes.values())
        self._eod, self._eor = codes.vocab_size, codes.vocab_size + 1
        self._slots = [(code.name, *ids) for code in self._codes for ids in code.code_range]
        self._labels = {
            code.name: _labels(code) for code in self._codes if isinstance(code, CategoryCode)
        }
        self.schema = pa.schema((code.name, _type_of(code)) for code in self._codes)

    def decode(self, sequences: Sequences) -> Decoded:
        """Every run of ids becomes a row or an `InvalidRow`."""
        ids = sequences.ids.astype(np.int64)
        self._blank_padding(ids, self._spans(ids, sequences.lengths), sequences.lengths)
        spans = self._spans(ids, sequences.lengths)
        width = len(self._slots)
        problems = dict(self._wrong_lengths(spans))

        whole = np.flatnonzero(spans.length == width)
        matrix = ids[spans.start[whole] + np.arange(width)[:, None]]
        is_valid = np.ones(len(whole), np.bool_)
        for slot_ids, (name, first, end) in zip(matrix, self._slots, strict=True):
            for row in np.flatnonzero(((slot_ids < first) | (slot_ids >= end)) & is_valid):
                detail = f"column {name!r} takes {first} to {end - 1} here, not {slot_ids[row]}"
                problems[whole[row]], is_valid[row] = (MISPLACED_ID, detail), False
        if not is_valid.all():
            whole, matrix, is_valid = whole[is_valid], matrix[:, is_valid], is_valid[is_valid]

        columns, slot = [], 0
        for code in self._codes:
            code_ids, slot = matrix[slot : slot + code.code_len], slot + code.code_len
            if isinstance(code, CategoryCode):
                columns.append(self._labels[code.name].take(code_ids[0] - code.start_id))
                continue
            is_missing = code_ids[0] == code.digits.missing_id
            steps = np.where(is_missing, 0, code.digits.decode_column(code_ids))
            values, is_impossible = _numbers(code, steps)
            for row in np.flatnonzero(is_impossible & is_valid):
                detail = f"no value of column {code.name!r} has the ids {code_ids[:, row].tolist()}"
                problems[whole[row]], is_valid[row] = (NO_SUCH_VALUE, detail), False
            for row in np.flatnonzero((steps > code.highest_steps) & is_valid & self._checks_range):
                problems[whole[row]] = (
                    OUT_OF_RANGE,
                    _past_the_range(code, code_ids[:, row].tolist()),
                )
                is_valid[row] = False
            columns.append(_column(code, np.where(is_impossible, 0, values), is_missing))

        return Decoded(
            pa.RecordBatch.from_arrays(columns, schema=self.schema).filter(is_valid),
            spans.document[whole[is_valid]],
            int(spans.document.max(initial=-1)) + 1,
            [
                InvalidRow(int(spans.sequence[span]), int(spans.position[span]), *problems[span])
                for span in sorted(problems)
            ],
        )

    def _spans(self, ids: Integers, lengths: Integers) -> _Spans:
        edges = np.r_[0, np.cumsum(lengths)]
        is_content = (ids != self._eod) & (ids != self._eor)
        is_edge = np.zeros(len(ids) + 1, np.bool_)
        is_edge[edges] = True
        start = np.flatnonzero(is_content & (is_edge[:-1] | ~np.r_[False, is_content][:-1]))
        end = np.flatnonzero(is_content & (is_edge[1:] | ~np.r_[is_content, False][1:])) + 1
        sequence = np.searchsorted(edges, start, side="right") - 1
        breaks = sequence + np.searchsorted(np.flatnonzero(ids == self._eod), start)
        document = np.cumsum(np.diff(breaks, prepend=-1) > 0) - 1
        at_edge = is_edge[start] | is_edge[end]
        return _Spans(start, end - start, sequence, start - edges[sequence], at_edge, document)

    def _blank_padding(self, ids: Integers, spans: _Spans, lengths: Integers) -> None:
        """Turn one id that repeats between a row end and a sequence's edge into row ends."""
        _, first, end = self._slots[0]
        is_last = spans.position + spans.length == lengths[spans.sequence]
        for span in np.flatnonzero(is_last != (spans.position == 0)):
            run = ids[spans.start[span] :][: spans.length[span]]
            could_be_cut = first <= run[0] < end if is_last[span] else 0 <= run[0] < self._eod
            if run[0] == run[-1] and (run == run[0]).all() and (len(run) > 1 or not could_be_cut):
                run[:] = self._eor

    def _wrong_lengths(self, spans: _Spans) -> Iterator[tuple[Any, tuple[str, str]]]:
        width = len(self._slots)
        for span in np.flatnonzero(spans.length != width):
            is_cut = spans.is_at_edge[span] and spans.length[span] < width
            detail = f"{spans.length[span]} ids instead of {width}"
            yield span, (CUT_OFF if is_cut else WRONG_LENGTH, detail)


def _type_of(code: Code) -> pa.DataType:
    if isinstance(code, CategoryCode):
        return pa.bool_() if code.is_boolean else pa.large_string()
    if isinstance(code, DecimalCode):
        return pa.decimal128(len(str(INT64[-1])), code.places)
    if isinstance(code, TimeCode):
        unit = {"millisecond": "ms", "microsecond": "us"}.get(code.unit, "s")
        zone = "UTC" if code.has_zone else None
        return pa.date32() if code.unit == "day" else pa.timestamp(unit, zone)
    return pa.float64() if isinstance(code, FloatCode | DoubleCode) else pa.int64()


def _labels(code: CategoryCode) -> pa.Array:
    if code.is_boolean:
        return pa.array([{"true": True, "false": False}.get(i) for i in code.items], pa.bool_())
    return pa.array([None if item == MISSING else item for item in code.items], pa.large_string())


def _numbers(code: AnyNumberCode, steps: Integers) -> tuple[NDArray[Any], Mask]:
    """The values or their units, and which of them no input could have given."""
    if isinstance(code, FloatCode):
        values = code.rounded(code.values(steps))
        return values, ~np.isfinite(values)
    if isinstance(code, DoubleCode):
        values = doubles.values_of(steps + code.int_min, code.floor)
        return values, ~np.isfinite(values)
    most = INT64[-1]
    if isinstance(code, TimeCode):
        most = _LATEST_MICROSECOND // MICROSECONDS_IN[code.unit]
    return steps + code.int_min, steps > most - code.int_min


def _column(code: AnyNumberCode, values: NDArray[Any], is_missing: Mask) -> pa.Array:
    if isinstance(code, TimeCode):
        microseconds = pa.array(values * MICROSECONDS_IN[code.unit], mask=is_missing)
        return microseconds.cast(pa.timestamp("us")).cast(_type_of(code))
    column = pa.array(values, mask=is_missing)
    if isinstance(code, DecimalCode):
        return column.cast(pa.decimal128(_type_of(code).precision, 0)).view(_type_of(code))
    return column


def _past_the_range(code: AnyNumberCode, ids: list[int]) -> str:
    highest = code.decode(code.digits.encode(code.highest_steps))
    return f"column {code.name!r} was fitted up to {highest}, and the ids {ids} lie past that"
