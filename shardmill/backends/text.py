"""The primitives on text, for columns as kernels take them. One value may stand for all rows."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.expressions.notation import COMMA_NUMBER, KEPT, POSITIONAL, WHOLE_NUMBER
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, Text, frozen, strings_of, text_of, values_of
from shardmill.kernels.missing import fill_views

LONGEST_INLINE = 12
# Those of Latin, Greek and Cyrillic letters. Other scripts' marks are vowels.
_ACCENTS = re.compile("[\u0300-\u036f]")
_LOW_HALF, _HALF = np.uint64(0xFFFFFFFF), np.uint64(32)


@cache
def _compute() -> Any:
    """Arrow's functions, which take long to import and which many recipes never need."""
    import pyarrow.compute as pc

    return pc


def one_text(value: str) -> Text:
    """A column of one value."""
    content = np.frombuffer(value.encode(), np.uint8)
    text = text_of(buffers.string_column(np.array([0, len(content)]), content))
    return text if len(content) > LONGEST_INLINE else Text(text.views, buffers.NO_BYTES)


def strings(text: Text) -> pa.Array:
    """Text in the type that Arrow's functions take."""
    return buffers.text_column(*text).cast(pa.string())


def repeated(text: Text, counts: int | Array) -> Text:
    """Each value several times."""
    return Text(frozen(text.views.reshape(-1, 2).repeat(counts, axis=0).ravel()), text.heap)


def is_missing(text: Text) -> Array:
    return np.asarray(text.views[::2] == 0)


def fill(text: Text, filler: Text) -> Text:
    views, heap = _on_heap_of(text, filler)
    filled = np.empty_like(text.views)
    fill_views(text.views, frozen(views), filled)
    return Text(frozen(filled), heap)


def where(condition: Array, if_true: Text, if_false: Text) -> Text:
    views, heap = _on_heap_of(if_true, if_false)
    chosen = np.where(condition.reshape(-1, 1), if_true.views.reshape(-1, 2), views.reshape(-1, 2))
    return Text(frozen(chosen.ravel()), heap)


def equal(first: Text, second: Text) -> Array:
    if len(first.heap) and len(second.heap):
        return _compared(_compute().equal, first, second)
    # One side has only short values, which lie whole in their views.
    ones, others = first.views, second.views
    return np.asarray((ones[::2] == others[::2]) & (ones[1::2] == others[1::2]))


def less(first: Text, second: Text) -> Array:
    return _compared(_compute().less, first, second)


def concat(*parts: Text, separator: str) -> Text:
    between = strings(one_text(separator))[0]
    return text_of(_compute().binary_join_element_wise(*_operands(*parts), between))


def lower(text: Text) -> Text:
    return text_of(_compute().utf8_lower(strings(text)))


def normalize(text: Text, form: Any, strip_accents: bool) -> Text:
    def normalized(token: str) -> str:
        if strip_accents:
            token = _ACCENTS.sub("", unicodedata.normalize("NFD", token))
        return " ".join(unicodedata.normalize(form, token).split())

    distinct = strings(text).dictionary_encode()
    tokens = [*map(normalized, distinct.dictionary.to_pylist())]
    return text_of(pa.array(tokens, pa.string()).take(distinct.indices))


def matches(text: Text, pattern: str) -> Array:
    return np.asarray(_compute().match_substring_regex(strings(text), f"^(?:{pattern})$"))


def replace(text: Text, pattern: str, replacement: str) -> Text:
    return text_of(_compute().replace_substring_regex(strings(text), pattern, replacement))


def trim_zeros(text: Text, whole_only: bool, has_commas: bool) -> Text:
    content = strings_of(buffers.text_column(*text))[1]
    # The marks +, comma and point all lie below the digits. Most columns of ids have none.
    if content.min(initial=ord("0")) >= ord("0"):
        return text
    text = replace(text, COMMA_NUMBER, r"\1.\2") if has_commas else text
    return replace(text, WHOLE_NUMBER, r"\1\2") if whole_only else replace(text, POSITIONAL, KEPT)


def length(text: Text) -> Array:
    return values_of(_compute().utf8_length(strings(text))).astype(np.float64)


def sliced(text: Text, start: Array, stop: Array) -> Text:
    offsets, content = strings_of(buffers.text_column(*text))
    # Every byte begins a character, but for those of the form 10xxxxxx.
    starts = np.r_[np.flatnonzero(content[: offsets[-1]] & 0xC0 != 0x80), offsets[-1]]
    firsts = np.searchsorted(starts, offsets[:-1])
    begins, ends = (starts[firsts + each.astype(np.int64)] for each in (start, stop))
    bounds = np.r_[0, np.cumsum(ends - begins)]
    places = np.arange(bounds[-1]) + (begins - bounds[:-1]).repeat(ends - begins)
    return text_of(buffers.string_column(bounds, content[places]))


def parse_number(text: Text) -> Array:
    trimmed = _compute().ascii_trim(strings(fill(text, one_text("nan"))), " ")
    return values_of(trimmed.cast(pa.float64()))


def _on_heap_of(first: Text, second: Text) -> Text:
    """The second text, with a heap that serves the views of both."""
    if not len(second.heap) or second.heap is first.heap:
        return Text(second.views, first.heap)
    if not len(first.heap):
        return second
    if len(first.heap) + len(second.heap) > buffers.MAX_HEAP_BYTES:
        raise MemoryError
    views = second.views.copy()
    views[1::2][views[::2] & _LOW_HALF > LONGEST_INLINE] += np.uint64(len(first.heap)) << _HALF
    return Text(views, frozen(np.concatenate([first.heap, second.heap])))


def _operands(*texts: Text) -> list[Any]:
    """Texts for an Arrow function, with a scalar for each that stands for all rows."""
    columns = [*map(strings, texts)]
    if all(len(each) == 1 for each in columns):
        return columns
    return [each[0] if len(each) == 1 else each for each in columns]


def _compared(function: Callable[..., pa.Array], first: Text, second: Text) -> Array:
    return np.asarray(function(*_operands(first, second)))
