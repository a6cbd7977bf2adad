"""Finding the rows and fields of delimited text.

A quote opens only at the start of a field, after any spaces, and a doubled one inside it is one
quote. A row that holds only separators, white space and quotes is blank. Where lines end in CR, an
LF that begins a row belongs to the line end before it. `count_rows` and `split_fields` must agree
on these rules. Each may read `PADDING` bytes past the end of the text.
"""

import numpy as np

from shardmill.kernels.buffers import Array
from shardmill.kernels.compiler import inlined, kernel
from shardmill.kernels.machine import (
    count_ones,
    leading_zeros,
    load_word,
    match_bytes,
    prefetch,
    select,
    store_short_view,
    trailing_zeros,
)

PADDING = 128
SPACE, TAB, RETURN, LINE_FEED, QUOTE = b' \t\r\n"'
FIELD_START, PLAIN, IN_QUOTES, AFTER_QUOTE = range(4)
# What `count_rows` carries from one chunk to the next.
STATE_SIZE = 10
POSITION, ROWS, LINES, BLANKS, MODE, HAS_CONTENT, ROW_START, ROW_LINE, CUT_AT, CUT_ROWS = range(10)
# The field count of a row in which text follows a closing quote.
STRAY_TEXT = 0
TILE_ROWS = 128
# How many bytes `count_rows` tries at a time without a look at each row.
STRETCH = 2048
ZERO, ONE = np.uint64(0), np.uint64(1)
MAX_SHORT = 12


@inlined
def _is_filler(byte: int, delimiter: int, quoted: bool) -> bool:
    is_space = (byte == SPACE) | (byte == TAB) | (byte == RETURN) | (byte == LINE_FEED)
    return is_space | (byte == delimiter) | (quoted & (byte == QUOTE))


@inlined
def _next_mode(mode: int, byte: int, delimiter: int) -> int:
    if mode == IN_QUOTES:
        return AFTER_QUOTE if byte == QUOTE else IN_QUOTES
    if byte == QUOTE and mode != PLAIN:
        return IN_QUOTES
    is_space = (byte == SPACE) | (byte == LINE_FEED)
    if byte == delimiter or (is_space and mode == FIELD_START):
        return FIELD_START
    return PLAIN


@inlined
def _plain_rows(
    data: Array, start: int, delimiter: int, newline: int, quoted: bool, has_content: bool
) -> tuple[int, int]:
    """The rows that end in a stretch and where the last does, unless it has a quote or a blank row.

    This takes no branch for a row's end, which the CPU could not predict.
    """
    rows = end = 0
    blanks, carry = ZERO, np.uint64(not has_content)
    for at in range(start, start + STRETCH, 64):
        if quoted and match_bytes(data, at, QUOTE):
            return 0, 0
        breaks = match_bytes(data, at, newline)
        filler = match_bytes(data, at, SPACE) | match_bytes(data, at, delimiter)
        filler |= match_bytes(data, at, TAB) | match_bytes(data, at, RETURN + LINE_FEED - newline)
        # A bit added at a row's start is carried along its filler: to its end, if it is blank.
        carried = filler + (breaks << ONE | carry)
        blanks |= carried & breaks
        carry = np.uint64(carried < filler) | breaks >> np.uint64(63)
        rows += count_ones(breaks)
        end = select(breaks != 0, at + 64 - leading_zeros(breaks), end)
    return 0 if blanks else rows, end


@kernel
def count_rows(
    data: Array,
    size: int,
    delimiter: int,
    newline: int,
    quoted: bool,
    limits: tuple[int, int, int, int],
    state: Array,
    cuts: Array,
) -> int:
    """Scan one chunk, and note (offset, rows, lines) wherever a block is full.

    `limits` is bytes per block, rows per block, rows per shard and bytes per row.
    Returns the number of cuts, or -1 at a row past its limit.
    """
    block_bytes, block_rows, shard_rows, row_bytes = limits
    base, rows, lines = state[POSITION], state[ROWS], state[LINES]
    mode, has_content = state[MODE], state[HAS_CONTENT] != 0
    row_start, row_line = state[ROW_START], state[ROW_LINE]
    next_shard = (rows // shard_rows + 1) * shard_rows
    made = at = next_try = 0
    while at < size:
        if next_try <= at <= size - STRETCH and mode < IN_QUOTES:
            more, end = _plain_rows(data, at, delimiter, newline, quoted, has_content)
            is_within_block = base + end - state[CUT_AT] < block_bytes and rows + more < min(
                next_shard, state[CUT_ROWS] + block_rows
            )
            if more and is_within_block and base + end - row_start <= row_bytes:
                rows, lines, at, mode, has_content = (
                    rows + more,
                    lines + more,
                    end,
                    FIELD_START,
                    False,
                )
                row_start, row_line = base + end, lines
                continue
            next_try = at + STRETCH
        valid = ~ZERO if size - at >= 64 else (ONE << np.uint64(size - at)) - ONE
        breaks = match_bytes(data, at, newline) & valid
        spaces = match_bytes(data, at, SPACE)
        separators = match_bytes(data, at, delimiter)
        other_ends = match_bytes(data, at, RETURN + LINE_FEED - newline)
        filler = spaces | separators | match_bytes(data, at, TAB) | other_ends
        row_ends = breaks
        if quoted:
            quotes = match_bytes(data, at, QUOTE) & valid
            filler |= quotes
            if newline == RETURN:
                spaces |= other_ends
            if quotes or mode >= IN_QUOTES:
                row_ends = ZERO
                for bit in range(min(64, size - at)):
                    if data[at + bit] == newline and mode != IN_QUOTES:
                        row_ends |= ONE << np.uint64(bit)
                        mode = FIELD_START
                    else:
                        mode = _next_mode(mode, data[at + bit], delimiter)
            elif valid & (~spaces | separators):
                last = ONE << np.uint64(63 - leading_zeros(valid & (~spaces | separators)))
                mode = FIELD_START if last & (separators | breaks) else PLAIN
        content = valid & ~(filler | row_ends)
        while row_ends:
            through = row_ends ^ (row_ends - ONE)
            end = base + at + trailing_zeros(row_ends) + 1
            if end - row_start > row_bytes:
                state[ROW_LINE] = row_line
                return -1
            if has_content or content & through:
                rows += 1
            else:
                state[BLANKS] += 1
            has_content = False
            content &= ~through
            row_start, row_line = end, lines + count_ones(breaks & through)
            if (
                end - state[CUT_AT] >= block_bytes
                or rows - state[CUT_ROWS] >= block_rows
                or rows == next_shard
            ):
                cuts[made, 0], cuts[made, 1], cuts[made, 2] = end, rows, row_line
                made += 1
                state[CUT_AT], state[CUT_ROWS] = end, rows
                next_shard = (rows // shard_rows + 1) * shard_rows
            row_ends &= row_ends - ONE
        has_content |= content != 0
        lines += count_ones(breaks)
        at += 64
    state[POSITION], state[ROWS], state[LINES] = base + size, rows, lines
    state[MODE], state[HAS_CONTENT] = mode, has_content
    state[ROW_START], state[ROW_LINE] = row_start, row_line
    return -1 if base + size - row_start > row_bytes else made


@inlined
def _unquote_row(
    data: Array, start: int, size: int, delimiter: int, newline: int, marks: Array, first: int
) -> tuple[int, int, int, int]:
    """Rewrite a row in place without its quotes. Returns separators, new end, old end, breaks."""
    mode, kept, at = FIELD_START, start, start
    separators = breaks = 0
    is_closed = is_stray = False
    while at < size and (data[at] != newline or mode == IN_QUOTES):
        byte = data[at]
        after = _next_mode(mode, byte, delimiter)
        breaks += byte == newline
        if byte == delimiter and after == FIELD_START:
            separators += 1
            marks[min(first + separators, len(marks) - 1)] = kept
        is_stray |= is_closed and after == PLAIN and not _is_filler(byte, delimiter, False)
        is_closed = after == AFTER_QUOTE or (is_closed and after == PLAIN)
        opens = mode == FIELD_START and after == IN_QUOTES
        ends_line = byte == RETURN and mode != IN_QUOTES and data[at + 1] == newline
        if not (opens or after == AFTER_QUOTE or ends_line):
            data[kept] = byte
            kept += 1
        mode = after
        at += 1
    return STRAY_TEXT - 1 if is_stray else separators, kept, at, breaks


@inlined
def _view(data: Array, start: int, end: int, views: Array, at: int) -> None:
    if end - start > MAX_SHORT:
        views[np.uint64(at)] = np.uint64(end - start) | load_word(data, start) << np.uint64(32)
        views[np.uint64(at + 1)] = np.uint64(start) << np.uint64(32)
    else:
        store_short_view(views, at, data, start, max(end - start, 0))


@kernel
def split_fields(
    data: Array,
    size: int,
    delimiter: int,
    newline: int,
    quoted: bool,
    trim: bool,
    width: int,
    wanted: Array,
    views: Array,
    facts: Array,
) -> tuple[int, bool]:
    """Split whole rows into a view per wanted field. `data[size - 1]` must be a line end.

    `views` holds one run per wanted field. `facts` gets each row's start, line and field count;
    a row with a wrong count gets empty views. Returns the rows and whether all bytes are ASCII.
    """
    capacity = facts.shape[1]
    stride = width + 1
    # Where each field of a tile's rows begins and ends; a row with too many writes on harmlessly.
    marks = np.empty(TILE_ROWS * stride + 80, np.int32)
    at = line = row = 0
    while at < size and row < capacity:
        tile_start, has_spaces = row, False
        while at < size and row < min(capacity, tile_start + TILE_ROWS):
            first = (row - tile_start) * stride
            # Where this tile's views will go. Four share a cache line.
            for column in range(row & 3, len(wanted), 4):
                prefetch(views, np.uint64(2 * (column * capacity + row)))
            if newline == RETURN and data[at] == LINE_FEED:
                at += 1
            start, separators = at, 0
            quotes = spaces = ZERO
            while True:
                breaks = match_bytes(data, at, newline)
                inside = (breaks & (ZERO - breaks)) - ONE
                found = match_bytes(data, at, delimiter) & inside
                quotes |= match_bytes(data, at, QUOTE) & inside
                spaces |= match_bytes(data, at, SPACE) & inside
                mark = first + 1 + min(separators, width)
                separators += count_ones(found)
                while found:
                    # Ten at a time, wanted or not: a loop per separator would be mispredicted.
                    for step in range(10):
                        marks[np.uint64(mark + step)] = at + trailing_zeros(found)
                        found &= found - ONE
                    mark += 10
                if breaks:
                    at += trailing_zeros(breaks)
                    break
                at += 64
            end = at - (at > start and data[at - 1] == RETURN)
            facts[0, row], facts[1, row] = start, line
            content = start
            while data[content] != newline and _is_filler(data[content], delimiter, quoted):
                content += 1
            if quoted and quotes:
                separators, end, at, inner_breaks = _unquote_row(
                    data, start, size, delimiter, newline, marks, first
                )
                line += inner_breaks
                spaces = ONE
            is_blank = content == at
            at += 1
            line += 1
            if is_blank:
                continue
            has_spaces |= spaces != 0
            marks[first], marks[first + width] = start - 1, end
            if separators + 1 != width:
                for field in range(stride):
                    marks[first + field] = start
            facts[2, row] = separators + 1
            row += 1
        for column in range(len(wanted)):
            mark = wanted[column]
            out = 2 * (column * capacity + tile_start)
            if not (trim and has_spaces):
                for _ in range(row - tile_start):
                    _view(data, marks[np.uint64(mark)] + 1, marks[np.uint64(mark + 1)], views, out)
                    mark += stride
                    out += 2
                continue
            for _ in range(row - tile_start):
                start, end = marks[np.uint64(mark)] + 1, marks[np.uint64(mark + 1)]
                while start < end and data[start] == SPACE:
                    start += 1
                while start < end and data[end - 1] == SPACE:
                    end -= 1
                _view(data, start, end, views, out)
                mark += stride
                out += 2
    high_bits = np.uint8(0)
    for index in range(size):
        high_bits = np.uint8(high_bits | data[index])
    return row, bool(high_bits < 128)
