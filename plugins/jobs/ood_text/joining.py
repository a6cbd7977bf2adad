"""From a column of tokens, phonemes or text to one text per row."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.errors import BadInput, nearest_name
from shardmill.kernels import text as kernels
from shardmill.kernels.buffers import allocate, frozen, string_column, strings_of, values_of
from shardmill.kernels.text import Positions
from shardmill.plugins.jobs.ood_text.rules import Rules

_TOKENS = pa.large_list(pa.large_string())
_DAMAGED = "its offsets are damaged"


def check_columns(source: str, schema: pa.Schema, rules: Rules) -> None:
    """Refuse a dataset whose columns cannot give text by these rules."""
    usable = [field.name for field in schema if _is_text(field.type) or _is_tokens(field.type)]
    for name in filter(None, (rules.column, rules.pieces_from)):
        if name not in schema.names:
            advice = nearest_name(name, usable or schema.names)
            raise BadInput(f"{source} has no column {name!r}. Set `column`. {advice}")
        kind = schema.field(name).type
        if name not in usable or (rules.pieces_from and not _is_tokens(kind)):
            wanted = "lists of strings" if rules.pieces_from else "text or lists of strings"
            raise BadInput(
                f"{source}: column {name!r} holds {kind}, not {wanted}. "
                f"Columns with text: {', '.join(usable) or 'none'}."
            )


def join_rows(batch: pa.RecordBatch, rows: Positions, rules: Rules) -> tuple[pa.Array, Positions]:
    """The texts of some rows, free of `|` and line breaks, and how many of each a text had.

    A missing row is empty. Line breaks stay if sentences are to be split, as they end paragraphs.
    """
    column = batch.column(rules.column)
    if _is_text(column.type):
        column = column.cast(pa.large_string())
        column.validate(full=True)
        offsets, data = strings_of(column.take(rows).fill_null(""))
        joined = data.copy()
    else:
        tokens = marks = _tokens(column, rows)
        firsts, counts, bounds, _ = tokens
        if rules.pieces_from:
            marks = _tokens(batch.column(rules.pieces_from), rows)
            if not np.array_equal(marks[1], counts):
                raise pa.ArrowInvalid(f"its lists and {rules.pieces_from!r} differ in length")
        size = (bounds[firsts + counts] - bounds[firsts] + counts).sum() + kernels.SLACK_BYTES
        joined = allocate(int(size), np.uint8)
        mark_bytes = 2 if rules.pieces_from in (None, rules.column) else 0
        offsets = kernels.join_tokens(tokens, marks, mark_bytes, joined)
        if len(offsets) <= len(rows):
            raise pa.ArrowInvalid(_DAMAGED)
    cleaned = kernels.blank_separators(joined, frozen(offsets), rules.split_sentences)
    texts = string_column(offsets, joined[: offsets[-1]])
    texts.validate(full=True)
    return texts, cleaned


def _tokens(column: pa.Array, rows: Positions) -> kernels.Tokens:
    """Views of the column's own buffers, so that the tokens of other rows are never read."""
    column.validate()
    is_usual = column.type in (pa.list_(pa.string()), pa.large_list(pa.string()), _TOKENS)
    if not is_usual:
        column = column.cast(_TOKENS)
    strings = column.values.fill_null("") if column.values.null_count else column.values
    _, offsets, content = strings.buffers()
    width = np.dtype(np.int32 if strings.type == pa.string() else np.int64)
    bounds = _view(offsets, width)[strings.offset :] if len(strings) else np.zeros(1, width)
    data = _view(content, np.dtype(np.uint8))
    lists = values_of(column.offsets)
    firsts, lasts = lists[rows].astype(np.int64), lists[rows + 1].astype(np.int64)
    _require_spans(firsts, lasts, len(strings))
    _require_spans(bounds[firsts], bounds[lasts], len(data))
    if column.null_count:
        lasts = np.where(column.is_null().to_numpy(zero_copy_only=False)[rows], firsts, lasts)
    return firsts, lasts - firsts, bounds, data


def _require_spans(starts: Positions, ends: Positions, size: int) -> None:
    if not ((starts >= 0) & (starts <= ends) & (ends <= size)).all():
        raise pa.ArrowInvalid(_DAMAGED)


def _view(buffer: pa.Buffer | None, kind: np.dtype[Any]) -> NDArray[Any]:
    """Read-only whatever the buffer, so that each kernel compiles once."""
    content = memoryview(buffer or b"").toreadonly()
    return np.frombuffer(content, kind, len(content) // kind.itemsize)


def _is_text(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return _is_text(kind.value_type)
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _is_tokens(kind: pa.DataType) -> bool:
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    return isinstance(kind, lists) and _is_text(kind.value_type)
