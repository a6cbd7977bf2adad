"""Finding values in JSON text (RFC 8259, with Python's `NaN` and `Infinity`).

A value is a span: where it starts and ends. An absent one has the span (0, 0). The kernels give
`UNUSUAL` for any text that they cannot vouch for, and leave it to a parser that can say why.
Every line must end in a line feed, which no scan passes.
"""

from typing import Any

import numpy as np

from shardmill.kernels.buffers import Array
from shardmill.kernels.compiler import inlined, kernel
from shardmill.kernels.machine import load_word, match_bytes, store_word, trailing_zeros

U = np.uint64
UNUSUAL = -1
MAX_DEPTH = 60
SPACE, TAB, RETURN, LINE_FEED, QUOTE, BACKSLASH, COMMA, COLON = b' \t\r\n"\\,:'
OPEN_OBJECT, CLOSE_OBJECT, OPEN_LIST, CLOSE_LIST = b"{}[]"
MINUS, PLUS, POINT, ZERO, NINE, LETTER_E, LETTER_N, LETTER_U = b"-+.09enu"
LOWER_CASE = 0x20
_WORDS = b"null", b"true", b"false", b"NaN", b"Infinity"
_WORD_BITS = np.array([int.from_bytes(word, "little") for word in _WORDS], U)
_WORD_SIZES = np.array(list(map(len, _WORDS)))
_INFINITY = _WORD_BITS[-1]
# What each letter after a backslash stands for, and what each hex digit is worth.
_ESCAPED = np.zeros(256, np.uint8)
_ESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX = np.full(256, -1)
_HEX[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


@inlined
def _span(spans: Array, row: int) -> tuple[int, int]:
    return np.int64(spans[row, 0]), np.int64(spans[row, 1])  # type: ignore[return-value]


@inlined
def _after_space(data: Array, at: int) -> int:
    while data[U(at)] == SPACE or data[U(at)] == TAB or data[U(at)] == RETURN:
        at += 1
    return at


@inlined
def _after_digits(data: Array, at: int) -> int:
    """The end of one digit or more."""
    start = at
    while ZERO <= data[U(at)] <= NINE:
        at += 1
    return at if at > start else UNUSUAL


@inlined
def _code_unit(data: Array, at: int) -> int:
    """The four hex digits at a place as a number, which is negative if they are none."""
    unit = 0
    for digit in range(at, at + 4):
        unit = unit << 4 | _HEX[data[U(digit)]]
    return unit


@inlined
def _after_string(data: Array, at: int) -> int:
    at += 1
    while data[U(at)] != QUOTE:
        if data[U(at)] < SPACE:
            return UNUSUAL
        if data[U(at)] == BACKSLASH:
            at += 1
            is_code = data[U(at)] == LETTER_U and _code_unit(data, at + 1) >= 0
            if not is_code and not _ESCAPED[data[U(at)]]:
                return UNUSUAL
        at += 1
    return at + 1


@inlined
def _after_scalar(data: Array, at: int) -> int:
    if data[U(at)] == QUOTE:
        return _after_string(data, at)
    if data[U(at)] == MINUS:
        at += 1
        if load_word(data, at) == _INFINITY:
            return at + 8
    elif data[U(at)] > NINE:
        for word in range(len(_WORD_BITS)):
            if (load_word(data, at) ^ _WORD_BITS[word]) << U(64 - 8 * _WORD_SIZES[word]) == 0:
                return at + _WORD_SIZES[word]  # type: ignore[no-any-return]
    at = at + 1 if data[U(at)] == ZERO else _after_digits(data, at)
    if at >= 0 and data[U(at)] == POINT:
        at = _after_digits(data, at + 1)
    if at >= 0 and data[U(at)] | LOWER_CASE == LETTER_E:
        at = _after_digits(data, at + 1 + (data[U(at + 1)] == PLUS or data[U(at + 1)] == MINUS))
    return at


@inlined
def _after_colon(data: Array, at: int) -> int:
    """From the end of a key to the start of its value."""
    if at < 0:
        return UNUSUAL
    at = _after_space(data, at)
    return _after_space(data, at + 1) if data[U(at)] == COLON else UNUSUAL


@kernel
def _after_nested(data: Array, at: int) -> int:
    """The end of the list or object that starts at a place."""
    # A bit for each one that is open, set for an object, under a leading 1.
    path = 1
    while True:
        if path > 1 and path & 1:
            at = _after_colon(data, _after_string(data, at)) if data[U(at)] == QUOTE else UNUSUAL
        if at < 0 or path >> MAX_DEPTH:
            return UNUSUAL
        if data[U(at)] | LOWER_CASE == OPEN_OBJECT:
            path = path << 1 | (data[U(at)] == OPEN_OBJECT)
            at = _after_space(data, at + 1)
            if data[U(at)] | LOWER_CASE != CLOSE_OBJECT:
                continue
        else:
            at = _after_scalar(data, at)
        if at < 0:
            return UNUSUAL
        at = _after_space(data, at)
        while data[U(at)] == (CLOSE_OBJECT if path & 1 else CLOSE_LIST):
            path >>= 1
            if path == 1:
                return at + 1
            at = _after_space(data, at + 1)
        if data[U(at)] != COMMA:
            return UNUSUAL
        at = _after_space(data, at + 1)


@inlined
def _after_value(data: Array, at: int) -> int:
    is_nested = data[U(at)] | LOWER_CASE == OPEN_OBJECT
    return _after_nested(data, at) if is_nested else _after_scalar(data, at)


@kernel
def _unescape(data: Array, at: int, end: int, out: Array, filled: int) -> int:
    """Append the content of a valid string as UTF-8. Half a surrogate pair is unusual."""
    while at < end:
        code, at = np.int64(data[U(at)]), at + 1
        if code != BACKSLASH or data[U(at)] != LETTER_U:
            out[U(filled)] = _ESCAPED[data[U(at)]] if code == BACKSLASH else code
            at, filled = at + (code == BACKSLASH), filled + 1
            continue
        code, at = np.int64(_code_unit(data, at + 1)), at + 5
        if 0xD800 <= code < 0xE000:
            has_pair = data[U(at)] == BACKSLASH and data[U(at + 1)] == LETTER_U
            low = _code_unit(data, at + 2) - 0xDC00 if has_pair else -1
            if code >= 0xDC00 or not 0 <= low < 0x400:
                return UNUSUAL
            code, at = 0x10000 + (code - 0xD800 << 10) + low, at + 6
        more = int(code >= 0x80) + int(code >= 0x800) + int(code >= 0x10000)
        out[U(filled)] = (0xFF80 >> more if more else 0) | code >> 6 * more
        for step in range(1, more + 1):
            out[U(filled + step)] = 0x80 | code >> 6 * (more - step) & 0x3F
        filled += more + 1
    return filled


@inlined
def _has_escape(data: Array, start: int, end: int) -> bool:
    found = False
    for at in range(start, end):
        found |= data[U(at)] == BACKSLASH
    return found


@inlined
def _slot_of(text: Array, start: int, end: int, keys: Array, ends: Array, slots: Array) -> Any:
    """The slot that holds a key's number, or would."""
    mixed, mask = U(0), U(len(slots) - 1)
    for at in range(start, end):
        mixed = (mixed + U(text[U(at)])) * U(0x9E3779B97F4A7C15)
    slot = mixed >> U(32) & mask
    while slots[slot] >= 0:
        key = slots[slot]
        first = ends[U(key)]
        differs = ends[U(key + 1)] - first != end - start
        for step in range(0 if differs else end - start):
            differs |= keys[U(first + step)] != text[U(start + step)]
        if not differs:
            break
        slot = slot + U(1) & mask
    return slot


@kernel
def find_members(data: Array, objects: Array, ends: Array, keys: Array, members: Array) -> int:
    """Check that each span is one object, and note its last value for each of some distinct keys.

    `members` is zeros, by key and then by object. Empty spans are passed over.
    """
    slots: Any = np.full(4 << int(np.log2(len(ends))), -1)
    for key in range(len(ends) - 1):
        slots[_slot_of(keys, ends[key], ends[key + 1], keys, ends, slots)] = key
    plain = np.empty(len(data), np.uint8)
    for row in range(len(objects)):
        at, stop = _span(objects, row)
        if at == stop:
            continue
        if data[U(at)] != OPEN_OBJECT:
            return UNUSUAL
        at = _after_space(data, at + 1)
        has_more = data[U(at)] != CLOSE_OBJECT
        while has_more:
            end = _after_string(data, at) if data[U(at)] == QUOTE else UNUSUAL
            start = _after_colon(data, end)
            if start < 0:
                return UNUSUAL
            if _has_escape(data, at, end):
                size = _unescape(data, at + 1, end - 1, plain, 0)
                if size < 0:
                    return UNUSUAL
                key = slots[_slot_of(plain, 0, size, keys, ends, slots)]
            else:
                key = slots[_slot_of(data, at + 1, end - 1, keys, ends, slots)]
            at = _after_value(data, start)
            if at < 0:
                return UNUSUAL
            if key >= 0:
                members[U(key), U(row), 0], members[U(key), U(row), 1] = start, at
            at = _after_space(data, at)
            has_more = data[U(at)] == COMMA
            at = _after_space(data, at + 1) if has_more else at
        if data[U(at)] != CLOSE_OBJECT or _after_space(data, at + 1) < stop:
            return UNUSUAL
    return 0


@inlined
def _is_null(data: Array, start: int, end: int) -> bool:
    return start == end or data[U(start)] | LOWER_CASE == LETTER_N


@kernel
def find_items(data: Array, lists: Array, offsets: Array, is_null: Array, items: Array) -> None:
    """Note the items of values that have been checked. Any value but a list is its own one item."""
    count = offsets[0] = 0
    for row in range(len(lists)):
        at, stop = _span(lists, row)
        is_null[row] = _is_null(data, at, stop)
        if not is_null[row] and data[U(at)] == OPEN_LIST:
            at, stop = _after_space(data, at + 1), stop - 1
        while at < stop and not is_null[row]:
            end = _after_value(data, at)
            items[count, 0], items[count, 1] = at, end
            at, count = end, count + 1
            if at < stop:
                at = _after_space(data, _after_space(data, at) + 1)
        offsets[row + 1] = count


@kernel
def copy_texts(data: Array, spans: Array, offsets: Array, is_null: Array, out: Array) -> int:
    """Copy checked values: a string's content, and the spelling of any other but a list or object.

    `out` needs a word more than the spans take.
    """
    filled = offsets[0] = 0
    for row in range(len(spans)):
        start, end = _span(spans, row)
        is_null[row] = _is_null(data, start, end)
        if not is_null[row]:
            if data[U(start)] | LOWER_CASE == OPEN_OBJECT:
                return UNUSUAL
            if data[U(start)] == QUOTE:
                start, end = start + 1, end - 1
            if not _has_escape(data, start, end):
                for step in range(0, end - start, 8):
                    store_word(out, filled + step, load_word(data, start + step))
                filled += end - start
            else:
                filled = _unescape(data, start, end, out, filled)
            if filled < 0:
                return UNUSUAL
        offsets[row + 1] = filled
    return filled


@kernel
def find_lines(data: Array, size: int, spans: Array, lines: Array) -> int:
    """Note the span and the number of each line that is not blank, and count those lines."""
    at = line = rows = 0
    while at < size:
        start = at = _after_space(data, at)
        while match_bytes(data, at, LINE_FEED) == 0:
            at += 64
        at += trailing_zeros(match_bytes(data, at, LINE_FEED))
        if start < at and rows < len(lines):
            spans[rows, 0], spans[rows, 1], lines[rows] = start, at, line
        at, line, rows = at + 1, line + 1, rows + (start < at)
    return rows
