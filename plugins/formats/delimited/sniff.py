"""Working out a delimited file's separator and header from its first rows."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, pairwise
from typing import Any, NamedTuple

from shardmill.core.names import bare, folded, positions, without_spelling
from shardmill.core.table import (
    MAX_COLUMNS,
    MAX_ROW_BYTES,
    WHITESPACE,
    Layout,
    TableInput,
    require_width,
)
from shardmill.errors import BadInput
from shardmill.plugins.formats.dialect import Dialect, newline_of
from shardmill.plugins.formats.streams import TextSource
from shardmill.tables.format import Wanted
from shardmill.tables.numerals import NUMBER_OR_TIME

DELIMITERS = "\t;,|"
# These are common inside values, so it takes more to show that one is the delimiter.
RARE_DELIMITERS = ("::", WHITESPACE, " ")
SAMPLE_BYTES = 1 << 16
SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 20
_QUOTED = re.compile(r'"([^"]|"")*"')
_NOT_BARE = '" \t\v\f\x1c\x1d\x1e\x1f'
_UTF16_MARKS = codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE
_NO_VALUE = ("na", "n/a", "nan", "null", "none", "?", "-", "\\n")
_BOOLEANS = ("true", "false", "yes", "no")

csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))


class Row(NamedTuple):
    """One row of the sample."""

    cells: list[str]
    # Counted in lines from the top of the file, from 0.
    start: int
    end: int


class Candidate(NamedTuple):
    """The sample as one delimiter would split it."""

    delimiter: str
    quoted: bool
    rows: list[Row]
    width: int
    named_header: int | None


def sniff(
    source: TextSource, options: TableInput, wanted: Wanted
) -> tuple[Layout, list[list[str]]]:
    """A file's layout, but for a decimal mark that is not given, and its first rows of data."""
    uri = source.file.uri
    lines, newline, bom = _first_lines(source)
    hint = re.fullmatch(r'"?sep=(.)"?\s*', lines[0]) if lines else None  # Excel's own first line
    given = options.delimiter or (hint[1] if hint else None)
    if options.escape and options.escape in (given or DELIMITERS):
        raise BadInput(f"`escape` is {options.escape!r}, which is a delimiter. Give another.")
    delimiters = [given] if given else list(DELIMITERS)
    names = [*wanted.required, *wanted.optional]
    candidates = _candidates(lines, bool(hint), delimiters, options, names)
    if not given and not any(each.width > 1 and _is_regular(each) for each in candidates):
        rare = (_split(lines, False, each, options, names) for each in RARE_DELIMITERS)
        candidates += [each for each in rare if _is_convincing(each, options)]
    candidate = candidates[0]
    if len(candidates) > 1:
        candidate = max(candidates, key=lambda each: _plausibility(each, options))
    if not candidate.rows:
        dialect = _dialect(candidate.delimiter, False, options, newline=newline, start=bom)
        return Layout(columns=(), shapes={}, dialect=dialect.model_dump()), []
    require_width(uri, candidate.width)

    header, own_names = _find_header(candidate, options), list[str]()
    if header is None:
        body = candidate.rows[_count_titles(candidate) :]
        columns = _positional_names(uri, candidate._replace(rows=body), options, wanted)
        above = body[0].start if len(body) < len(candidate.rows) else int(bool(hint))
    else:
        body, above = candidate.rows[header + 1 :], candidate.rows[header].end
        columns = _header_names(own_names := candidate.rows[header].cells, body, options, wanted)
        if options.header is None:
            _require_one_header_row(uri, candidate.rows[header], body, options)
    dialect = _dialect(
        candidate.delimiter,
        candidate.quoted,
        options,
        newline=newline,
        width=len(columns),
        start=bom + len("".join(lines[:above]).encode(errors="surrogateescape")),
        lines_before=above,
        title_lines=above if header is None else candidate.rows[header].start,
    )
    layout = Layout(
        columns=tuple(columns),
        is_positional=header is None and not options.columns,
        replaced_names=tuple(own_names) if columns == list(options.columns) != own_names else (),
        shapes={},
        decimal=options.decimal or ".",
        dialect=dialect.model_dump(),
        notes=(_quote_notes(uri, candidate, options) if '"' in "".join(lines) else ())
        + _header_notes(uri, candidate, header, options),
        guesses=(
            *(() if given else _delimiter_guesses(uri, candidate, candidates)),
            *_header_guesses(uri, candidate, header, options),
        ),
    )
    return layout, [row.cells for row in body]


def _dialect(delimiter: str, quoted: bool, options: TableInput, **rest: Any) -> Dialect:
    runs = delimiter == WHITESPACE
    delimiter = " " if runs else delimiter
    return Dialect(delimiter=delimiter, runs=runs, quoted=quoted, escape=options.escape, **rest)


def _first_lines(source: TextSource) -> tuple[list[str], str, int]:
    size = SAMPLE_BYTES
    while len(head := source.head(size)) == size and size <= MAX_ROW_BYTES:
        if len(head.strip().splitlines()) > 2 * MAX_TITLE_ROWS:
            break
        size *= 4
    # In UTF-16 and UTF-32, every separator, digit and Latin letter comes with a NUL.
    are_spread = len(re.findall(rb"\0[^\0]", head[:256])) > len(head[:256]) / 8
    if b"\0" in head[:64] and (head[:2] in _UTF16_MARKS or are_spread):
        raise BadInput(
            f"{source.file.uri} is not UTF-8 text. If it is UTF-16, as Excel's 'Unicode Text' is, "
            "set `encoding` to utf-16."
        )
    if b"\0" in head[:64]:
        line = head.count(b"\n", 0, head.index(b"\0")) + 1
        raise BadInput(
            f"{source.file.uri}, line {line} has a NUL byte, which is no part of a text. "
            "Remove it, or export the file again."
        )
    bom = len(head) - len(head.removeprefix(codecs.BOM_UTF8))
    # Bytes that are not UTF-8 are refused later, with their line.
    text = head[bom:].decode(errors="surrogateescape")
    newline = newline_of(head)
    *lines, last = text.split(newline)
    lines = [line + newline for line in lines]
    if len(head) < size and last:
        lines.append(last)
    if (len(head) == size and not lines) or any(len(line) > MAX_ROW_BYTES for line in lines):
        raise BadInput(
            f"{source.file.uri}: a row near the top is longer than the limit of "
            f"{MAX_ROW_BYTES >> 20} MiB. Check that this is a table."
        )
    return lines, newline, bom


def _candidates(
    lines: list[str], has_hint: bool, delimiters: list[str], options: TableInput, names: list[str]
) -> list[Candidate]:
    """The sample as each delimiter splits it, but for those that could not be chosen."""
    text = "".join(lines)
    found = {d: _split(lines, has_hint, d, options, names) for d in delimiters if d in text}
    # A delimiter that does not occur gives one column, which only its name could speak for.
    may_be_one_column = '"' in text or len(set(names)) == 1
    if not may_be_one_column and any(any(_plausibility(c, options)[:-1]) for c in found.values()):
        return list(found.values())
    return [found.get(d) or _split(lines, has_hint, d, options, names) for d in delimiters]


def _words_of(cells: list[str]) -> set[str]:
    """Each cell, as names are compared."""
    text = "\0".join(cells)
    if "#" not in text and ":" not in text and text.count("\0") < len(cells):
        return set(without_spelling(text).split("\0"))  # which is far quicker than one by one
    return {folded(bare(cell)) for cell in cells}


def _split(
    lines: list[str], has_hint: bool, delimiter: str, options: TableInput, names: Sequence[str]
) -> Candidate:
    def split(quoted: bool) -> list[Row]:
        dialect = _dialect(delimiter, quoted, options)
        return list(islice(rows_of(lines, has_hint, dialect), SAMPLE_ROWS))

    # Writers of these formats seldom quote, so a quote is an ordinary character until shown not.
    seldom_quoted = delimiter == "\t" or (len(delimiter) > 1 and delimiter != WHITESPACE)
    quoted = not seldom_quoted if options.quoted is None else options.quoted
    rows = split(quoted)
    may_be_quoted = seldom_quoted and options.quoted is None and '"' in "".join(lines)
    if may_be_quoted and _shows_quoting(rows, lambda: split(True)):
        quoted, rows = True, split(True)
    widths = Counter(len(row.cells) for row in rows)
    expected = len(options.columns)
    usual = max(widths, key=lambda width: (widths[width], width), default=0)
    if delimiter in (" ", WHITESPACE):  # the mark before a header is then a cell of its own
        for row in rows[:MAX_TITLE_ROWS]:
            if row.cells[0] == "#" and widths[len(row.cells) - 1] >= widths[len(row.cells)]:
                del row.cells[0]
        usual = Counter(len(row.cells) for row in rows).most_common(1)[0][0] if rows else 0
    known = {folded(bare(name)) for name in (*names, *options.columns)}
    matches = [len(known & _words_of(row.cells[:MAX_COLUMNS])) for row in rows[:MAX_TITLE_ROWS]]
    most = max(matches, default=0)
    is_named = options.header is not False and 2 * most > len(set(names)) > 0
    if is_named and expected and not options.header:
        # The file may have no header, and a value may happen to be a column's name.
        above = rows[: matches.index(most)]
        follows_data = any(len(row.cells) == usual < 2 * _filled(row) for row in above)
        is_named = not follows_data and (most >= min(2, expected) or usual != expected)
    return Candidate(
        delimiter,
        quoted,
        rows,
        width=expected if 2 * widths[expected] >= widths[usual] and expected else usual,
        named_header=matches.index(most) if is_named else None,
    )


def rows_of(lines: list[str], has_hint: bool, dialect: Dialect) -> Iterator[Row]:
    """The rows of some lines, without the blank ones and Excel's line that names the delimiter."""

    def rewritten(function: Callable[[bytes], bytes], text: str) -> str:
        return function(text.encode(errors="surrogateescape")).decode(errors="surrogateescape")

    texts = [line.rstrip("\r\n").replace("\r", " ").replace("\n", " ") for line in lines]
    if dialect.is_plain and not has_hint and _is_bare("".join(texts), dialect.delimiter):
        for at, text in enumerate(texts):
            if text.strip(dialect.delimiter):
                yield Row(text.split(dialect.delimiter), at, at + 1)
        return
    delimiter = bytes(dialect.splitting_syntax[:1]).decode(errors="surrogateescape")
    reader = csv.reader(
        texts if dialect.is_plain else (rewritten(dialect.for_splitting, text) for text in texts),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
        skipinitialspace=delimiter != " ",
    )
    start = 0
    for cells in reader:
        if not dialect.is_plain and len(cells) <= MAX_COLUMNS:
            cells = [c if c.isascii() else rewritten(dialect.restored_field, c) for c in cells]
        if any(cells := list(map(str.strip, cells))) and not (has_hint and start == 0):
            yield Row(cells, start, reader.line_num)
        start = reader.line_num


def _is_bare(text: str, delimiter: str) -> bool:
    """Whether a text has no quote or space to take out of a cell, so that to split it is all."""
    return text.isascii() and not any(each in text for each in _NOT_BARE if each != delimiter)


def _shows_quoting(rows: list[Row], with_quoting: Callable[[], list[Row]]) -> bool:
    """Whether rows that were split at every delimiter can only have been written with quoting."""
    opened = [cell for row in rows for cell in row.cells if cell.startswith('"')]
    if not opened:
        return False
    if not all(map(_QUOTED.fullmatch, opened)):
        # A delimiter or line break inside quotes, if heeding them evens out the rows.
        quoted = with_quoting()
        closed = sum(cell.endswith('"') for row in rows for cell in row.cells)
        is_evened = len({len(row.cells) for row in quoted}) == 1 < len({len(r.cells) for r in rows})
        return is_evened and len(quoted) > 1 and closed >= len(opened)
    columns = zip(*(row.cells for row in rows[1:] if len(row.cells) > 1), strict=False)
    runs = [[cell for cell in run if cell] for run in (rows[0].cells, *columns)]
    is_habit = any(len(run) > 1 and all(cell[0] == '"' for cell in run) for run in runs)
    return is_habit or any('""' in cell[1:-1] for cell in opened)


def _is_regular(candidate: Candidate) -> bool:
    rows = _below_titles(candidate)
    regular = sum(len(row.cells) == candidate.width for row in rows)
    return regular >= max(0.9 * len(rows) - 1, 0.6 * len(rows))


def _below_titles(candidate: Candidate) -> list[Row]:
    """The rows after the lines at the top that are comments, or have no delimiter."""
    for index, row in enumerate(candidate.rows[:MAX_TITLE_ROWS]):
        if len(row.cells) == candidate.width or (len(row.cells) > 1 and not _is_comment(row)):
            return candidate.rows[index:]
    return candidate.rows


def _is_comment(row: Row) -> bool:
    return row.cells[0].startswith(("#", "//"))


def _is_convincing(candidate: Candidate, options: TableInput) -> bool:
    """Whether a rare delimiter makes a table, rather than cutting one column's text into words."""
    if candidate.width < 2 or len(options.columns) == 1 or not _is_regular(candidate):
        return False
    header = candidate.named_header
    is_named = header is not None and len(candidate.rows[header].cells) > 1
    is_expected = is_named or candidate.width == len(options.columns)
    last_rows = (row.cells for row in candidate.rows[len(candidate.rows) // 2 :])
    columns = zip(*(cells for cells in last_rows if len(cells) == candidate.width), strict=True)
    has_numbers = any(all(map(NUMBER_OR_TIME.fullmatch, column)) for column in columns)
    # A header of one word heads one column, whatever its values hold.
    has_one_name = len(candidate.rows[0].cells) == 1 and not is_expected
    return not has_one_name and (is_expected or has_numbers or candidate.delimiter == "::")


def _delimiter_guesses(uri: str, chosen: Candidate, candidates: list[Candidate]) -> list[str]:
    if chosen.width == 1:
        return [f"{uri} was read as one column. If it has more, set `delimiter`."]
    if chosen.delimiter in (WHITESPACE, " ") and chosen.named_header is None:
        return [f"{uri} was split at spaces. If its values hold spaces, set `delimiter`."]
    rivals = [
        other.delimiter
        for other in candidates
        if other.delimiter not in (chosen.delimiter, WHITESPACE, " ")
        and all(len(row.cells) == other.width > 1 for row in other.rows)
    ]
    if not rivals:
        return []
    return [
        f"{uri} was split at {chosen.delimiter!r}, but {rivals[0]!r} would fit as well. "
        "If that is the one, set `delimiter`."
    ]


def _header_guesses(
    uri: str, candidate: Candidate, header: int | None, options: TableInput
) -> list[str]:
    if options.header is not None or options.columns or candidate.named_header is not None:
        return []
    first, *body = candidate.rows[header or 0 :]
    is_typed = all(bare(cell) != cell for cell in first.cells)
    has_words_over_numbers = is_typed or _heads_numbers(
        ["" if NUMBER_OR_TIME.fullmatch(cell) else cell for cell in first.cells], body, options
    )
    has_numbers = any(map(NUMBER_OR_TIME.fullmatch, first.cells))
    is_sure = (
        has_numbers and not has_words_over_numbers if header is None else has_words_over_numbers
    )
    if is_sure:
        return []
    kind = "data" if header is None else "a header"
    return [f"{uri}, line {first.start + 1} was read as {kind}. If it is not, set `header`."]


def _plausibility(candidate: Candidate, options: TableInput) -> tuple[object, ...]:
    """Higher is likelier. On a tie the earlier delimiter wins, as the rarer one inside values."""
    regular = sum(len(row.cells) == candidate.width for row in candidate.rows)
    has_named_header = candidate.named_header is not None
    return (
        has_named_header and len(candidate.rows[candidate.named_header or 0].cells) > 1,
        has_named_header,
        candidate.width > 1
        and abs(candidate.width - len(options.columns)) <= 1 < len(options.columns),
        candidate.width > 1 and 2 * regular >= len(candidate.rows),
        candidate.width > 1 and regular >= 0.9 * len(candidate.rows) - 1,
        candidate.width > 1
        and any(len(row.cells) == candidate.width for row in candidate.rows[:1]),
        candidate.delimiter == "," if candidate.width <= 1 else True,
    )


def _find_header(candidate: Candidate, options: TableInput) -> int | None:
    if candidate.named_header is not None or options.header is False:
        return candidate.named_header
    for index, row in enumerate(candidate.rows[:MAX_TITLE_ROWS]):
        is_first_full = index == 0 and _filled(row) > 1
        if not _is_title(row, candidate.width) or (
            is_first_full and len(row.cells) == candidate.width
        ):
            body = candidate.rows[index + 1 :]
            if not options.columns and _groups_names(row, body, options):
                return index + 1
            # A column may have no name, if the other names stand over numbers.
            filled = [cell or f"unnamed {at}" for at, cell in enumerate(row.cells)]
            may_have_gaps = not options.columns and _heads_numbers(row.cells, body, options)
            is_header = _looks_like_names(filled if may_have_gaps else row.cells, body)
            if options.columns:  # no header is needed, so it takes more to show that there is one
                is_header = is_header and _heads_numbers(row.cells, body, options)
            return index if is_header or options.header else None
    return 0 if options.header else None


def _groups_names(row: Row, below: list[Row], options: TableInput) -> bool:
    """Whether a row only groups the names in the next, as merged or repeated cells do."""
    if len(below) < 2 or any(map(NUMBER_OR_TIME.fullmatch, row.cells)):
        return False
    names, *body = below
    has_spans = any(not right or left == right for left, right in pairwise(row.cells))
    is_full = _filled(names) > _filled(row) or len(set(names.cells)) > len(set(row.cells))
    is_header = _looks_like_names(names.cells, body) and _heads_numbers(names.cells, body, options)
    return has_spans and is_full and is_header


def _require_one_header_row(uri: str, header: Row, body: list[Row], options: TableInput) -> None:
    """Refuse a row of units or further names under the header, which would pass for data."""
    if len(body) < 3 or body[0].cells == header.cells:
        return
    second, *rest = body
    if any(map(NUMBER_OR_TIME.fullmatch, second.cells)):
        return
    over_numbers = others = 0
    for at, cell in enumerate(second.cells):
        below = [value for row in rest for value in row.cells[at : at + 1] if value]
        if not cell or cell in options.missing or cell.casefold() in _NO_VALUE:
            continue
        if cell in below:
            return
        if below and all(map(NUMBER_OR_TIME.fullmatch, below)):
            over_numbers += 1
        else:
            others += len(set(below)) == len(below)  # any new value would fit there
    if over_numbers > min(others, 1):
        raise BadInput(
            f"{uri}, line {second.start + 1} looks like a second row of the header: it has words "
            "where the rows below have numbers. Remove one of the two rows. If it is data, set "
            "`header` to true."
        )


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _is_title(row: Row, width: int) -> bool:
    if _is_comment(row) and len(row.cells) != width:
        return True
    return 2 * _filled(row) <= width and not any(map(NUMBER_OR_TIME.fullmatch, row.cells))


def _count_titles(candidate: Candidate) -> int:
    """With no header to end them, titles must stand apart: by their width, or by a blank line."""
    titles = 0
    for index, (row, following) in enumerate(pairwise(candidate.rows[:MAX_TITLE_ROWS]), 1):
        if not _is_title(row, candidate.width):
            break
        if len(row.cells) == 1 < candidate.width or row.end < following.start:
            titles = index
    return titles


def _looks_like_names(cells: list[str], body: list[Row]) -> bool:
    """Names are not numbers and do not recur in their column. An index column may have none."""
    named = cells[1 : _filled_width(cells)]
    if not all(named) or any(map(NUMBER_OR_TIME.fullmatch, cells)):
        return False
    recurring = sum(
        any(row.cells[index : index + 1] == [cell] for row in body)
        for index, cell in enumerate(cells)
        if cell
    )
    # A whole header recurs where files were joined end to end.
    return not recurring or (
        any(row.cells == cells for row in body)
        and any(NUMBER_OR_TIME.fullmatch(cell) for row in body for cell in row.cells)
    )


def _heads_numbers(cells: list[str], body: list[Row], options: TableInput) -> bool:
    """Whether a cell is a word, and no value of any known kind, above a column of numbers."""
    for index, cell in enumerate(cells):
        if cell and cell not in options.missing and cell.casefold() not in _BOOLEANS:
            below = [value for row in body for value in row.cells[index : index + 1] if value]
            if 2 * sum(bool(NUMBER_OR_TIME.fullmatch(value)) for value in below) > len(below):
                return True
    return False


def _header_notes(
    uri: str, candidate: Candidate, header: int | None, options: TableInput
) -> tuple[str, ...]:
    """A warning, if the first row looks like names but not like those that were given."""
    if not options.columns or options.header is not None or candidate.named_header is not None:
        return ()
    first, *body = candidate.rows[header or 0 :]
    is_shown = header is not None and any(positions(options.columns, first.cells).values())
    if is_shown or not _looks_like_names(first.cells, body):
        return ()
    kind = "data" if header is None else "a header"
    return (f"{uri}, line {first.start + 1} was read as {kind}. If it is not, set `header`.",)


def _header_names(
    cells: list[str], body: list[Row], options: TableInput, wanted: Wanted
) -> list[str]:
    # A separator may end every line but the header, or the header alone.
    width = Counter(len(row.cells) for row in body).most_common(1)[0][0] if body else len(cells)
    if not any(cells[width:]) and not any(
        any(row.cells[len(cells) :]) for row in body if len(row.cells) == width
    ):
        cells = (cells + [""] * width)[: max(width, _filled_width(cells))]
    found = positions(options.columns, cells)
    is_renamed = (
        len(cells) == len(options.columns)
        and 2 * sum(map(bool, found.values())) <= len(cells)
        and all(at in ([], [index]) for index, at in enumerate(found.values()))
        and not all(positions(wanted.required, cells).values())
    )
    # Criteo's columns go by other names too, such as int_0 and cat_0.
    return list(options.columns) if is_renamed else cells


def _filled_width(cells: list[str]) -> int:
    return max((index + 1 for index, cell in enumerate(cells) if cell), default=0)


def _positional_names(
    uri: str, candidate: Candidate, options: TableInput, wanted: Wanted
) -> list[str]:
    if not options.columns:
        return [f"column_{number}" for number in range(1, candidate.width + 1)]
    unlabelled = [name for name in options.columns if name not in wanted.optional]
    if candidate.width == len(unlabelled):
        return unlabelled
    extra = candidate.width - len(options.columns)
    usual = [row for row in candidate.rows if len(row.cells) == candidate.width]
    if extra > 0 and all(_filled_width(row.cells) <= len(options.columns) for row in usual):
        return [*options.columns, *[""] * extra]
    if extra and len(usual) == len(candidate.rows):
        advice = " Data without a label needs --fitted." if extra == -1 else ""
        raise BadInput(
            f"{uri}, line {candidate.rows[0].start + 1}: expected {len(options.columns)} fields, "
            f"found {candidate.width}, as in later rows. Check the recipe and `delimiter`.{advice}"
        )
    return list(options.columns)


def _quote_notes(uri: str, candidate: Candidate, options: TableInput) -> tuple[str, ...]:
    cells = (cell for row in candidate.rows for cell in row.cells)
    if (
        candidate.quoted
        or options.quoted is False
        or not any(re.fullmatch('".*"', c) for c in cells)
    ):
        return ()
    return (f"{uri} has quoted fields, kept as they are. Set `quoted` to drop the quotes.",)
