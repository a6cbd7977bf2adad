"""Finding the parts of `label qid:N index:value ... # comment` lines."""

from shardmill.kernels.buffers import Array
from shardmill.kernels.compiler import inlined, kernel

# What `split_lines` notes of each row. The query's span includes the space before it.
START, LABEL, QUERY_START, ID_START, QUERY_END, FEATURES_END, END = range(7)
# The row's line within the block, its feature indices or -1, and where a bad word starts or -1.
LINE, LOWEST, HIGHEST, FAULT = range(7, 11)
FACTS = 11
SPACE, TAB, RETURN, HASH, COLON, ZERO, NINE, PLUS, MINUS, POINT, COMMA = b" \t\r#:09+-.,"
LINE_FEED = ord("\n")
Q, I, D, E, A, F, N = b"qideafn"  # noqa: E741
LOWER_CASE = 0x20
MAX_INDEX_DIGITS = 18


@inlined
def _is_digit(byte: int) -> bool:
    return (byte >= ZERO) & (byte <= NINE)


@inlined
def _is_space(byte: int) -> bool:
    return (byte == SPACE) | (byte == TAB) | (byte == RETURN) | (byte == LINE_FEED)


@inlined
def _ends_word(byte: int) -> bool:
    return _is_space(byte) | (byte == HASH)


@inlined
def _skip_spaces(data: Array, at: int, newline: int) -> int:
    while data[at] != newline and _is_space(data[at]):
        at += 1
    return at


@inlined
def _skip_number(data: Array, at: int, also: int) -> int:
    """Past the characters that numbers, nan and inf are written with. Values are only copied."""
    while True:
        byte = data[at]
        if not _is_digit(byte):
            letter = byte | LOWER_CASE
            is_mark = (byte == POINT) | (byte == MINUS) | (byte == PLUS) | (byte == also)
            is_word = (letter == N) | (letter == A) | (letter == I) | (letter == F)
            if not (is_mark | is_word | (letter == E)):
                return at
        at += 1


@inlined
def _starts_query(data: Array, at: int) -> bool:
    q, i, d = data[at] | LOWER_CASE, data[at + 1] | LOWER_CASE, data[at + 2] | LOWER_CASE
    return bool((q == Q) & (i == I) & (d == D) & (data[at + 3] == COLON))


@inlined
def _split_row(data: Array, word: int, newline: int, row: Array) -> int:
    """Note the parts of the row whose label is at `word`. Returns a bad word's start, or -1."""
    at = _skip_number(data, word, COMMA)  # commas join several labels
    row[LABEL], row[LOWEST], row[HIGHEST] = word, -1, -1
    row[QUERY_START] = row[ID_START] = row[QUERY_END] = row[FEATURES_END] = at
    if at == word or not _ends_word(data[at]):
        return word
    word = _skip_spaces(data, at, newline)
    if _starts_query(data, word):
        at = word + 4
        if _ends_word(data[at]):
            return word
        while data[at] == ZERO and _is_digit(data[at + 1]):
            at += 1
        row[ID_START] = at
        while not _ends_word(data[at]):
            at += 1
        row[QUERY_END] = at
        word = _skip_spaces(data, at, newline)
    lowest = highest = -1
    while data[word] != newline and data[word] != HASH:
        colon, index = word, 0
        while _is_digit(data[colon]) and colon - word < MAX_INDEX_DIGITS:
            index = 10 * index + (data[colon] - ZERO)
            colon += 1
        if colon == word or data[colon] != COLON:
            return word
        at = _skip_number(data, colon + 1, POINT)
        if at == colon + 1 or not _ends_word(data[at]):
            return word
        lowest, highest = index if lowest < 0 else min(lowest, index), max(highest, index)
        word = _skip_spaces(data, at, newline)
    row[FEATURES_END], row[LOWEST], row[HIGHEST] = at, lowest, highest
    return -1


@kernel
def split_lines(data: Array, size: int, newline: int, facts: Array) -> int:
    """Note each row's parts in `facts`, and count the rows. `data[size - 1]` must be a line end."""
    at = line = rows = 0
    while at < size and rows < len(facts):
        start, row = at, facts[rows]
        at = _skip_spaces(data, at, newline)
        if data[at] != newline and data[at] != HASH:
            row[FAULT] = _split_row(data, at, newline, row)
            at = row[FEATURES_END]
            rows += 1
        while data[at] != newline:
            at += 1
        at += 1
        row[START], row[END], row[LINE] = start, at, line
        line += 1
    return rows
