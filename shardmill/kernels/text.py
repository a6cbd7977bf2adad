"""Joining tokens into lines, and counting the characters of UTF-8 lines."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.kernels.compiler import kernel

Bytes = NDArray[np.uint8]
Positions = NDArray[np.int64]
# Per row, its first token and token count; then the offsets and bytes of all tokens.
Tokens = tuple[Positions, Positions, NDArray[Any], Bytes]

# `join_tokens` may write this far past the end of its text.
SLACK_BYTES = 12

_SPACE, _HASH, _BAR, _LINE_FEED, _CARRIAGE_RETURN = b" #|\n\r"


@kernel
def join_tokens(tokens: Tokens, marks: Tokens, mark_bytes: int, out: Bytes) -> Positions:
    """Join the tokens of each row with spaces, and return the offsets of the texts in `out`.

    Where the parallel token in `marks` begins with `##`, a token gets no space and loses its
    first `mark_bytes`. No space starts a text. Stops before a row whose offsets are damaged.
    """
    firsts, counts, bounds, data = tokens
    mark_firsts, _, mark_bounds, mark_data = marks
    offsets = np.zeros(len(firsts) + 1, np.int64)
    # Unsigned indices need no check for wrapping around.
    filled, one, two, stride = np.uint64(0), np.uint64(1), np.uint64(2), np.uint64(SLACK_BYTES)
    for row in range(len(firsts)):
        text_start = filled
        token, mark = np.uint64(firsts[row]), np.uint64(mark_firsts[row])
        row_end = np.uint64(bounds[firsts[row] + counts[row]])
        for _ in range(counts[row]):
            at, end = np.uint64(bounds[token]), np.uint64(bounds[token + one])
            mark_at, mark_end = np.uint64(mark_bounds[mark]), np.uint64(mark_bounds[mark + one])
            if not (at <= end <= row_end and mark_at <= mark_end <= np.uint64(len(mark_data))):
                return offsets[: row + 1]
            token, mark = token + one, mark + one
            is_piece = False
            if mark_at + two <= np.uint64(len(mark_data)):
                is_piece = (
                    (mark_at + two <= mark_end)
                    & (mark_data[mark_at] == _HASH)
                    & (mark_data[mark_at + one] == _HASH)
                )
            out[filled] = _SPACE
            filled += np.uint64((not is_piece) & (filled > text_start))
            at += np.uint64(is_piece * mark_bytes)
            # Most tokens are short, and a copy of fixed width has no branch to mispredict.
            if end - at <= stride and at + stride <= np.uint64(len(data)):
                for step in range(SLACK_BYTES):
                    out[filled + np.uint64(step)] = data[at + np.uint64(step)]
                filled += end - at
                continue
            while at < end:
                out[filled] = data[at]
                filled, at = filled + one, at + one
        offsets[row + 1] = filled
    return offsets


@kernel
def blank_separators(data: Bytes, offsets: Positions, keep_line_breaks: bool) -> Positions:
    """Turn `|`, CR and LF into spaces in place. Returns (bars, line breaks) per text."""
    counts = np.zeros((len(offsets) - 1, 2), np.int64)
    for row in range(len(counts)):
        text = data[offsets[row] : offsets[row + 1]]
        bars = breaks = 0
        for index in range(len(text)):
            bars += text[index] == _BAR
            breaks += (text[index] == _LINE_FEED) | (text[index] == _CARRIAGE_RETURN)
        counts[row, 0], counts[row, 1] = bars, breaks
        if bars or breaks:
            for index in range(len(text)):
                is_break = text[index] == _LINE_FEED or text[index] == _CARRIAGE_RETURN
                if text[index] == _BAR or (is_break and not keep_line_breaks):
                    text[index] = _SPACE
    return counts


@kernel
def count_characters(
    data: Bytes, offsets: Positions, ending: int, is_known: NDArray[np.bool_], totals: Positions
) -> Positions:
    """Add each code point of valid UTF-8 to `totals`. Returns (all, known) characters per text.

    The last `ending` bytes of each text are left out.
    """
    counts = np.zeros((len(offsets) - 1, 2), np.int64)
    for row in range(len(counts)):
        text = data[offsets[row] : offsets[row + 1] - ending]
        characters = known = 0
        for index in range(len(text)):
            code = np.int64(text[index])
            if code >= 0x80:
                if code < 0xC0:
                    continue
                width = 2 + (code >= 0xE0) + (code >= 0xF0)
                code &= 0xFF >> (width + 1)
                for step in range(1, width):
                    code = code << 6 | np.int64(text[index + step]) & 0x3F
            totals[np.uint64(code)] += 1
            characters += 1
            known += int(is_known[np.uint64(code)])
        counts[row, 0], counts[row, 1] = characters, known
    return counts
