"""Decoding the pages of a Parquet column that has no lists (parquet-format, Encodings.md).

A value takes 4 or 8 bytes if it is a number, and 16 as the view of a string. No input is trusted:
a page that is damaged, or that has anything rare, is `UNUSUAL`.
"""

from typing import Any

import numpy as np

from shardmill.kernels.buffers import Array
from shardmill.kernels.compiler import inlined, kernel
from shardmill.kernels.machine import (
    load_word,
    select,
    store_half_word,
    store_short_view,
    store_word,
)

U = np.uint64
VIEW_BYTES, MAX_SHORT, SPACE = 16, 12, ord(" ")
LOW_HALF = U(0xFFFFFFFF)
# What `decode_page` says of a page. With `HAS_LONG_TEXT`, some views point into its values.
UNUSUAL, DECODED, HAS_LONG_TEXT = -1, 0, 1
# What `find_pages` gives of each: where its bytes start, fields 1 to 3 of its `PageHeader`, and
# from `DETAILS` on, fields 1 to 7 of the header for its kind. A boolean is 1 or 0.
START, KIND, SIZE, STORED_SIZE, DETAILS = range(5)
PAGE_FACTS = DETAILS + 7
ABSENT = -1
# Room on each side of a page's indices, for the rest of the groups of eight that they come in.
SLACK = 8
# The types of Thrift's compact protocol.
_TRUE, _FALSE, _I16, _I64, _BINARY, _STRUCT = 1, 2, 4, 6, 8, 12


@inlined
def _signed(number: Any) -> int:
    """Numba would make a float of the sum of a signed and an unsigned word."""
    return int(np.int64(number))


@inlined
def _varint(data: Array, at: int) -> tuple[int, int]:
    """A number of up to 9 bytes and where it ends, which is past the data if it does not."""
    value = 0
    for shift in range(0, 63, 7):
        if at >= len(data):
            break
        value |= _signed(data[at] & 0x7F) << shift
        at += 1
        if data[at - 1] < 0x80:
            return value, at
    return 0, len(data) + 1


@inlined
def _read_header(data: Array, at: int, facts: Array) -> int:
    """Where a page's header ends, which is past the data if it is cut short or unusual."""
    depth = field = 0
    outer_fields = 0  # a byte for each struct around this one
    while at < len(data):
        kind, step = _signed(data[at] & 15), _signed(data[at] >> 4)
        at += 1
        if not kind and not depth:
            return at
        if not kind:
            depth, field, outer_fields = depth - 1, outer_fields & 0xFF, outer_fields >> 8
            continue
        field += step
        if not step or field > 100:
            break
        value = _signed(kind == _TRUE)
        if kind == _STRUCT and depth < 4:
            depth, field, outer_fields = depth + 1, 0, outer_fields << 8 | field
            continue
        if kind == _BINARY:
            size, at = _varint(data, at)
            at += min(size, len(data))
        elif _I16 <= kind <= _I64:
            zigzag, at = _varint(data, at)
            value = zigzag >> 1 ^ -(zigzag & 1)
        elif kind != _TRUE and kind != _FALSE:
            break
        if depth == 0 and field < DETAILS:
            facts[field] = value
        elif depth == 1 and field <= PAGE_FACTS - DETAILS:
            facts[DETAILS + field - 1] = value
    return len(data) + 1


@kernel
def find_pages(data: Array, pages: Array) -> int:
    """Note the facts of the first pages, and count them. The last one's bytes may be cut short."""
    at = count = 0
    while at < len(data) and count < len(pages):
        facts = pages[count]
        for index in range(PAGE_FACTS):
            facts[index] = ABSENT
        facts[START] = _read_header(data, at, facts)
        if facts[START] > len(data) or not 0 <= facts[STORED_SIZE] < 1 << 31:
            break
        at, count = facts[START] + facts[STORED_SIZE], count + 1
    return count


@inlined
def _word_at(data: Array, at: int) -> Any:
    """The 8 bytes at an offset, with zeros for those past the end."""
    if at + 8 <= len(data):
        return load_word(data, at)
    word = U(0)
    for index in range(at, len(data)):
        word |= U(data[index]) << U(8 * (index - at))
    return word


@inlined
def _read_levels(data: Array, count: int, flags: Array) -> bool:
    """Expand runs of single bits into a byte for each, and write up to 8 bytes more."""
    at = done = 0
    while done < count:
        header, at = _varint(data, at)
        length = header >> 1
        if not length or at + (length if header & 1 else 1) > len(data):
            return False
        if header & 1:
            for group in range(min(length, (count - done + 7) >> 3)):
                bits = U(data[U(at + group)]) * U(0x0101010101010101) & U(0x8040201008040201)
                ones = (bits + U(0x7F7F7F7F7F7F7F7F)) >> U(7) & U(0x0101010101010101)
                store_word(flags, done + 8 * group, ones)
            at, done = at + length, done + 8 * length
        elif data[at] > 1:
            return False
        else:
            length = min(length, count - done)
            for step in range(0, length, 8):
                store_word(flags, done + step, U(data[at]) * U(0x0101010101010101))
            at, done = at + 1, done + length
    return True


@inlined
def _unpack_groups(data: Array, at: int, width: int, groups: int, places: Array, to: int) -> None:
    """Unpack groups of eight numbers of `width` bits. What lies past the end is zeros."""
    mask = (U(1) << U(width)) - U(1)
    quick = min(groups, (len(data) - 8 - at) // max(width, 1)) if width <= 16 else 0
    for group in range(quick):
        low = load_word(data, at + group * width)
        high = load_word(data, at + group * width + (width >> 1)) >> U(4 * (width & 1))
        for step in range(4):
            places[U(to + 8 * group + step)] = low >> U(step * width) & mask
        for step in range(4):
            places[U(to + 8 * group + 4 + step)] = high >> U(step * width) & mask
    for index in range(8 * max(quick, 0), 8 * groups):
        bit = 8 * at + index * width
        places[U(to + index)] = _word_at(data, bit >> 3) >> U(bit & 7) & mask


@inlined
def _read_indices(data: Array, skip: int, count: int, places: Array) -> bool:
    """Expand runs of a dictionary's indices, but for the first `skip`, from `SLACK` on."""
    if not len(data) or data[0] > 32:
        return False
    width, at, done = _signed(data[0]), 1, -skip
    while done < count:
        header, at = _varint(data, at)
        if at > len(data) or not 0 < header >> 1 < 1 << 31:
            return False
        length = 8 * (header >> 1) if header & 1 else header >> 1
        last = min(done + length, count)
        if header & 1:
            passed = max(-done, 0) >> 3
            groups = max((last - done + 7 >> 3) - passed, 0)
            _unpack_groups(
                data, at + passed * width, width, groups, places, SLACK + done + 8 * passed
            )
            at, end = at + (header >> 1) * width, at + ((last - done) * width + 7 >> 3)
        else:
            size = width + 7 >> 3
            value = _word_at(data, at) & (U(1) << U(8 * size)) - U(1)
            for index in range(max(done, 0), last):
                places[U(SLACK + index)] = value
            at = end = at + size
        if end > len(data):
            return False
        done += length
    return True


@inlined
def _read_strings(
    data: Array, skip: int, count: int, trim: bool, views: Array, spare: Array
) -> int:
    """View strings that each follow their length, without the first `skip`."""
    at, outcome = 0, DECODED
    for index in range(-skip, count):
        start = at + 4
        at = end = start + _signed(_word_at(data, at) & LOW_HALF)
        if end > len(data):
            return UNUSUAL
        if index < 0:
            continue
        while trim and start < end and data[U(start)] == SPACE:
            start += 1
        while trim and start < end and data[U(end - 1)] == SPACE:
            end -= 1
        if end - start > MAX_SHORT:
            views[U(2 * index)] = U(end - start) | load_word(data, start) << U(32)
            views[U(2 * index + 1)] = U(start) << U(32)
            outcome = HAS_LONG_TEXT
        elif start + VIEW_BYTES <= len(data):
            store_short_view(views, 2 * index, data, start, end - start)
        else:  # which would read past the end
            for place in range(start, end):
                spare[place - start] = data[place]
            store_short_view(views, 2 * index, spare, 0, end - start)
    return outcome


@inlined
def _spread(places: Array, present: Array, null: int) -> None:
    """Move each place to its row, from the last on, and give `null` to the rows that have none."""
    taken = SLACK
    for row in range(len(present)):
        taken += present[row]
    for row in range(len(present) - 1, -1, -1):
        place = places[U(taken - 1)]
        places[U(SLACK + row)] = select(present[U(row)] != 0, place, np.uint32(null))
        taken -= present[U(row)]


@inlined
def _gather(table: Array, places: Array, width: int, out: Array) -> None:
    if width == VIEW_BYTES:
        for row in range(len(out) // VIEW_BYTES):
            at = _signed(places[SLACK + row]) * VIEW_BYTES
            first, second = load_word(table, at), load_word(table, at + 8)
            store_word(out, VIEW_BYTES * row, first)
            store_word(out, VIEW_BYTES * row + 8, second)
    elif width == 8:
        for row in range(len(out) // 8):
            store_word(out, 8 * row, load_word(table, _signed(places[SLACK + row]) * 8))
    else:
        for row in range(len(out) // 4):
            word = _word_at(table, _signed(places[SLACK + row]) * 4)
            store_half_word(out, 4 * row, np.uint32(word))


@kernel
def decode_page(
    levels: Array,
    values: Array,
    dictionary: Array,
    skip: int,
    trim: bool,
    base: int,
    present: Array,
    out: Array,
) -> int:
    """Decode as many of a page's rows as `present` has, after the first `skip`, into `out`.

    Without `levels`, no row is null. With a `dictionary`, whose last value is zeros, `values` are
    its indices. `base` is where the bytes of long strings will lie in their column's heap.
    """
    count, outcome = len(present), DECODED
    width, skipped, wanted = len(out) // count, skip, count
    if len(levels):
        flags = np.empty(skip + count + 8, np.uint8)
        if not _read_levels(levels, skip + count, flags):
            return UNUSUAL
        skipped = wanted = 0
        for row in range(skip):
            skipped += flags[row]
        for row in range(count):
            present[row] = flags[U(skip + row)]
            wanted += present[row]
    else:
        for row in range(count):
            present[row] = 1

    # Each value's place in a table, whose last one stands for null.
    places, table = np.empty(count + 2 * SLACK, np.uint32), dictionary
    if len(dictionary):
        if wanted and not _read_indices(values, skipped, wanted, places):
            return UNUSUAL
        highest = np.uint32(0)
        for index in range(wanted):
            highest = max(highest, places[SLACK + index])
        if wanted and highest >= len(dictionary) // width - 1:
            return UNUSUAL
    else:
        words = np.empty((wanted + 1) * width // 8 + 1, U)
        table = words.view(np.uint8)[: (wanted + 1) * width]
        if width == VIEW_BYTES:
            spare = np.zeros(VIEW_BYTES, np.uint8)
            outcome = _read_strings(values, skipped, wanted, trim, words, spare)
        elif (skipped + wanted) * width > len(values):
            outcome = UNUSUAL
        else:
            for index in range(wanted * width):
                table[index] = values[U(skipped * width + index)]
        if outcome == UNUSUAL:
            return UNUSUAL
        for index in range(wanted * width, len(table)):
            table[U(index)] = 0
        for index in range(wanted):
            places[SLACK + index] = index
    if wanted < count:
        _spread(places, present, len(table) // width - 1)
    _gather(table, places, width, out)
    for at in range(0, len(out) if base else 0, VIEW_BYTES):
        if load_word(out, at) & LOW_HALF > MAX_SHORT:
            store_word(out, at + 8, load_word(out, at + 8) + (U(base) << U(32)))
    return outcome
