"""Rows as framed tf.train.Example records: varints, CRC32C and framing together.

Records are written backwards from the end of the buffer, so each length is known by the time
its prefix is due. A write may spoil up to 8 bytes before it, which the next write covers.
"""

from typing import Any

import numpy as np

from shardmill.kernels.buffers import Array
from shardmill.kernels.compiler import inlined, kernel
from shardmill.kernels.machine import (
    array_at,
    crc_instruction,
    has_crc_instruction,
    high_bits,
    leading_zeros,
    load_word,
    prefetch,
    store_half_word,
    store_word,
    trailing_zeros,
)

U = np.uint64
# A feature's kind is its field number in tf.train.Feature.
BYTES, FLOATS, INTEGERS = 1, 2, 3
FIELD_1, FIELD_2 = 0x0A, 0x12
RAGGED = -1
# Where a row of `parts` has the address and length of each array, and the values in each row.
VALUES, ROW_OFFSETS, BLOB, WIDTH = 0, 2, 4, 6
TILE_ROWS = 256
# Not a power of two, which would map every column to the same cache sets.
TILE_STRIDE = TILE_ROWS + 8
ALL_ONES = U(0xFFFFFFFF)

_VARINT_BYTES = np.array([max(1, (70 - zeros) // 7) for zeros in range(65)], np.uint64)
_CONTINUATIONS = np.array([0x8080808080808080 >> 72 - 8 * n for n in range(10)], np.uint64)


def _crc_tables() -> Array:
    """Row k advances the CRC over a byte that has k more bytes after it."""
    first = np.arange(256, dtype=U)
    for _ in range(8):
        first = first >> U(1) ^ (first & U(1)) * U(0x82F63B78)
    tables = [first]
    for _ in range(7):
        tables.append(first[tables[-1] & U(0xFF)] ^ tables[-1] >> U(8))
    return np.array(tables)


_CRC_TABLES = _crc_tables()


@inlined
def _crc_word(crc: Any, word: Any) -> Any:
    if has_crc_instruction():
        return crc_instruction(crc, word)
    word ^= crc
    crc = U(0)
    for byte in range(8):
        crc ^= _CRC_TABLES[7 - byte, word >> U(8 * byte) & U(0xFF)]
    return crc


@inlined
def _masked_crc(data: Array, start: int, end: int) -> Any:
    crc, at = ALL_ONES, start
    while at + 8 <= end:
        crc = _crc_word(crc, load_word(data, at))
        at += 8
    if at < end:
        # Leading zeros leave a zero CRC unchanged, so the tail is moved to the end of one word.
        bits = U(8 * (end - at))
        tail = load_word(data, end - 8) if end >= 8 else load_word(data, 0) << U(64 - 8 * end)
        tail = tail >> (U(64) - bits) ^ crc
        crc = _crc_word(U(0), tail << (U(64) - bits)) ^ crc >> bits
    crc ^= ALL_ONES
    return ((crc >> U(15) | crc << U(17)) + U(0xA282EAD8)) & ALL_ONES


@inlined
def _spread(value: Any) -> Any:
    """The low 56 bits, 7 to a byte."""
    value = value & U(0x000000000FFFFFFF) | (value & U(0x00FFFFFFF0000000)) << U(4)
    value = value & U(0x00003FFF00003FFF) | (value & U(0x0FFFC0000FFFC000)) << U(2)
    return value & U(0x007F007F007F007F) | (value & U(0x3F803F803F803F80)) << U(1)


@inlined
def _put_varint(out: Array, end: int, value: Any) -> Any:
    if value >> U(56):
        if value >> U(63):
            end -= 1
            out[end] = 1
        out[end - 1] = value >> U(56)
        store_word(out, end - 9, _spread(value) | U(0x8080808080808080))
        return end - 9
    size = _VARINT_BYTES[U(leading_zeros(value))]
    store_word(out, end - 8, (_spread(value) | _CONTINUATIONS[size]) << (U(64) - U(8) * size))
    return end - np.int64(size)


@inlined
def _put_header(out: Array, start: int, end: int, tag: int) -> Any:
    """Make the bytes from `start` to `end` a length-delimited field."""
    if end - start < 128:
        start -= 1
        out[U(start)] = end - start - 1
    else:
        start = _put_varint(out, start, U(end - start))
    out[U(start - 1)] = tag
    return start - 1


@inlined
def _prepare_varints(values: Array, start: int, count: int, tile: Array, at: int) -> bool:
    """Make each value a word that ends in its varint and begins with that varint's size.

    This loop has no branch or table, so it compiles to SIMD. False if a value needs over 5 bytes.
    """
    seen = U(0)
    for step in range(count):
        value = values[U(start + step)]
        seen |= U(value)
        size = U(
            1 + (value >= 1 << 7) + (value >= 1 << 14) + (value >= 1 << 21) + (value >= 1 << 28)
        )
        value += value & -(1 << 7)
        value += value & -(1 << 15)
        value += value & -(1 << 23)
        value += value & -(1 << 31)
        varint = U(value) << (U(64) - U(8) * size)
        tile[U(at + step)] = varint | U(0x0080808080808080) & ~U(0) << (U(64) - U(8) * size) | size
    return seen >> U(35) == 0  # type: ignore[no-any-return]


@kernel
def encode_examples(rows: int, features: Array, parts: Array, keys: Array, out: Array) -> int:
    """Fill the end of `out` with one record per row, and return where they start.

    A row of `features` is (kind, first part, end part, end of key, size of key); each key in
    `keys` has 8 spare bytes before it. A row of `parts` is one column, whose arrays go by address
    because a kernel takes a fixed number of them. The values of bytes are offsets into a blob.
    """
    at = len(out)
    tile = np.empty(len(parts) * TILE_STRIDE, U)
    is_prepared = np.zeros(len(features), np.bool_)
    for row in range(rows - 1, -1, -1):
        in_tile = row % TILE_ROWS
        if in_tile == TILE_ROWS - 1 or row == rows - 1:
            for feature in range(len(features)):
                prepared = features[feature, 0] == INTEGERS
                for index in range(features[feature, 1], features[feature, 2]):
                    integers = array_at(parts[U(index), VALUES], rows, np.int64)
                    prepared = prepared and parts[index, WIDTH] == 1
                    prepared = prepared and _prepare_varints(
                        integers, row - in_tile, in_tile + 1, tile, index * TILE_STRIDE
                    )
                is_prepared[feature] = prepared
        # The next tile, a few columns at each row. The CPU does not foresee so many short runs.
        for index in range(row & 7, len(parts) if row >= TILE_ROWS else 0, 8):
            prefetch(array_at(parts[U(index), VALUES], 0, np.int64), U(row - TILE_ROWS))
        at -= 4
        record_end = at
        for index in range(len(features) - 1, -1, -1):
            feature = U(index)  # type: ignore[assignment]
            kind, feature_end = features[feature, 0], at
            first_part, end_part = features[feature, 1], features[feature, 2]
            if is_prepared[feature]:
                for part in range(end_part - 1, first_part - 1, -1):
                    word = tile[U(part * TILE_STRIDE + in_tile)]
                    store_word(out, at - 8, word)
                    at -= np.int64(word & U(0xFF))  # type: ignore[assignment]
                end_part = first_part
            for part in range(end_part - 1, first_part - 1, -1):
                address, length = parts[U(part), VALUES], parts[U(part), VALUES + 1]
                integers, width = array_at(address, length, np.int64), parts[U(part), WIDTH]
                first, last = row * width, (row + 1) * width
                if width == RAGGED:
                    offsets = array_at(parts[U(part), ROW_OFFSETS], rows + 1, np.int64)
                    first, last = offsets[row], offsets[row + 1]
                for item in range(last - 1, first - 1, -1):
                    if kind == INTEGERS:
                        at = _put_varint(out, at, U(integers[U(item)]))
                    elif kind == FLOATS:
                        at -= 4
                        store_half_word(out, at, array_at(address, length, np.uint32)[U(item)])
                    else:
                        blob = array_at(parts[U(part), BLOB], parts[U(part), BLOB + 1], np.uint8)
                        source, size = integers[item], integers[item + 1] - integers[item]
                        for byte in range(size):
                            out[U(at - size + byte)] = blob[U(source + byte)]
                        at = _put_header(out, at - size, at, FIELD_1)
            if kind != BYTES and at < feature_end:
                at = _put_header(out, at, feature_end, FIELD_1)
            at = _put_header(out, at, feature_end, kind << 3 | 2)
            at = _put_header(out, at, feature_end, FIELD_2)
            key_end, key_size = features[feature, 3], features[feature, 4]
            for done in range(8, key_size + 8, 8):
                store_word(out, at - done, load_word(keys, key_end - done))
            at = _put_header(out, at - key_size, feature_end, FIELD_1)
        at = _put_header(out, at, record_end, FIELD_1) - 12
        store_word(out, at, U(record_end - at - 12))
    # Checksums come second: reading bytes just after writing them would stall the CPU.
    start = at
    while at < len(out):
        end = at + 12 + np.int64(load_word(out, at))
        store_half_word(out, at + 8, _masked_crc(out, at, at + 8))
        store_half_word(out, end, _masked_crc(out, at + 12, end))  # type: ignore[arg-type]
        at = end + 4  # type: ignore[assignment]
    return start


@kernel
def find_records(data: Array, bounds: Array) -> tuple[int, int, bool]:
    """Note where each whole record's payload starts and ends, checking both of its CRCs.

    Returns the records, the bytes that they take, and whether the next record is damaged.
    """
    at = count = 0
    while at + 12 <= len(data) and count < len(bounds):
        if load_word(data, at + 4) >> U(32) != _masked_crc(data, at, at + 8):
            return count, at, True
        if load_word(data, at) > U(len(data)) or at + 16 + np.int64(load_word(data, at)) > len(
            data
        ):
            break
        end = at + 12 + np.int64(load_word(data, at))
        if load_word(data, end - 4) >> U(32) != _masked_crc(data, at + 12, end):  # type: ignore[arg-type]
            return count, at, True
        bounds[count, 0], bounds[count, 1] = at + 12, end
        count += 1
        at = end + 4  # type: ignore[assignment]
    return count, at, False


@kernel
def record_ends(data: Array, ends: Array) -> int:
    """Note where each record that `encode_examples` has just written ends, and count them."""
    at = count = 0
    while at < len(data):
        at += 16 + np.int64(load_word(data, at))  # type: ignore[assignment]
        ends[count] = at
        count += 1
    return count


@inlined
def _gather(word: Any) -> Any:
    """The low 7 bits of each byte, side by side: the inverse of `_spread`."""
    word = word & U(0x007F007F007F007F) | (word & U(0x7F007F007F007F00)) >> U(1)
    word = word & U(0x00003FFF00003FFF) | (word & U(0x3FFF00003FFF0000)) >> U(2)
    return word & U(0x000000000FFFFFFF) | (word & U(0x0FFFFFFF00000000)) >> U(4)


@inlined
def _get_varints(data: Array, at: int, end: int, values: Array, count: int) -> int:
    """Append the packed varints from `at` to `end` to `values`, and return the new count.

    One mask marks where they end in 64 bytes, so that none waits for the one before it.
    """
    while at + 72 <= len(data) and at < end:
        lasts, start = ~high_bits(data, at), 0
        if end - at < 64:
            lasts &= (U(1) << U(end - at)) - U(1)
        if not lasts:
            break
        while lasts:
            stop = trailing_zeros(lasts) + 1
            if stop - start <= 8:
                word = load_word(data, at + start) & ~U(0) >> U(64 - 8 * (stop - start))
                values[U(count)] = _gather(word)
            else:
                values[U(count)] = _get_varint(data, at + start, end)[0]
            lasts &= lasts - U(1)
            start, count = stop, count + 1
        at += start
    while at < end:
        values[U(count)], at = _get_varint(data, at, end)
        count += 1
    return count


@inlined
def _get_varint(data: Array, at: int, end: int) -> tuple[Any, int]:
    value, shift = U(0), U(0)
    while at < end:
        at += 1
        value |= U(data[at - 1] & 0x7F) << (shift & U(63))
        shift += U(7)
        if data[at - 1] < 0x80:
            break
    return np.int64(value), at


@inlined
def _enter(data: Array, at: int, end: int) -> tuple[int, int]:
    """The start and end of the length-delimited field whose tag is at `at`."""
    if at + 2 <= end and data[U(at + 1)] < 0x80:
        return at + 2, min(at + 2 + np.int64(data[U(at + 1)]), end)  # type: ignore[return-value]
    size, start = _get_varint(data, min(at + 1, end), end)
    return start, start + max(0, min(size, end - start))


@kernel
def decode_feature(data: Array, cursors: Array, ends: Array, offsets: Array, values: Array) -> int:
    """Read the next feature of records that `encode_examples` wrote, and move their cursors on.

    `values` gets integers, the bits of floats, or a start and an end for each bytes value.
    Returns the feature's kind.
    """
    count = kind = 0
    for row in range(len(cursors)):
        at, end = _enter(data, cursors[row], ends[row])
        cursors[row] = end
        at, end = _enter(data, _enter(data, at, end)[1], end)
        kind = data[at] >> 3 if at < end else kind
        at, end = _enter(data, at, end)
        if kind != BYTES:
            at, end = _enter(data, at, end)
        if kind == INTEGERS:
            count, at = _get_varints(data, at, end, values, count), end
        while at < end:
            if kind == FLOATS:
                values[count] = load_word(data, at - 4) >> U(32)
                at += 4
            else:
                values[count], at = _enter(data, at, end)
                count += 1
                values[count] = at
            count += 1
        offsets[row + 1] = count
    return kind


@kernel
def enter_examples(data: Array, bounds: Array, cursors: Array) -> None:
    """Point each record's cursor at its first feature."""
    for row in range(len(cursors)):
        cursors[row] = _enter(data, bounds[row, 0], bounds[row, 1])[0]
