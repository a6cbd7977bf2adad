"""Working out a delimited file's separator and header from its first rows."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from shardmill.core.errors import BadInput
from shardmill.core.names import folded, positions
from shardmill.core.table import MAX_COLUMNS, MAX_ROW_BYTES, Layout, TableInput, require_width
from shardmill.engine.format import Wanted
from shardmill.engine.table.numerals import NUMBER_OR_TIME
from shardmill.plugins.formats.lines import Dialect
from shardmill.plugins.formats.streams import TextSource

DELIMITERS = "\t;,|"
SAMPLE_BYTES = 1 << 16
SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 20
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
    delimiters = options.delimiter or (hint[1] if hint else DELIMITERS)
    names = [*wanted.required, *wanted.optional]
    candidates = [_split(lines, bool(hint), each, options, names) for each in delimiters]
    candidate = max(candidates, key=lambda each: _plausibility(each, options))
    if not candidate.rows:
        dialect = Dialect(delimiter=candidate.delimiter, newline=newline, start=bom)
        return Layout(columns=(), shapes={}, dialect=dialect.model_dump()), []
    require_width(uri, candidate.width)

    header = _find_header(candidate, options)
    if header is None:
        body = candidate.rows[_count_titles(candidate) :]
        columns = _positional_names(uri, candidate._replace(rows=body), options, wanted)
        above = body[0].start if len(body) < len(candidate.rows) else int(bool(hint))
    else:
        body, above = candidate.rows[header + 1 :], candidate.rows[header].end
        columns = _header_names(candidate.rows[header].cells, body, options, wanted)
    dialect = Dialect(
        delimiter=candidate.delimiter,
        newline=newline,
        quoted=candidate.quoted,
        width=len(columns),
        start=bom + len("".join(lines[:above]).encode(errors="surrogateescape")),
        lines_before=above,
        title_lines=above if header is None else candidate.rows[header].start,
    )
    layout = Layout(
        columns=tuple(columns),
        is_positional=header is None and not options.columns,
        shapes={},
        decimal=options.decimal or ".",
        dialect=dialect.model_dump(),
        notes=_quote_notes(uri, candidate, options)
        + _header_notes(uri, candidate, header, options),
    )
    return layout, [row.cells for row in body]


def _first_lines(source: TextSource) -> tuple[list[str], str, int]:
    size = SAMPLE_BYTES
    while len(head := source.head(size)) == size and size <= MAX_ROW_BYTES:
        if len(head.strip().splitlines()) > 2 * MAX_TITLE_ROWS:
            break
        size *= 4
    if b"\0" in head[:64]:
        raise BadInput(
            f"{source.file.uri} is not UTF-8 text. If it is UTF-16, as Excel's 'Unicode Text' is, "
            "set `encoding` to utf-16."
        )
    bom = len(head) - len(head.removeprefix(codecs.BOM_UTF8))
    # Bytes that are not UTF-8 are refused later, with their line.
    text = head[bom:].decode(errors="surrogateescape")
    newline = "\r" if text.count("\r") > 2 * text.count("\n") else "\n"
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


def _split(
    lines: list[str], has_hint: bool, delimiter: str, options: TableInput, names: Sequence[str]
) -> Candidate:
    quoted = delimiter != "\t" if options.quoted is None else options.quoted
    rows = list(islice(_rows(lines, has_hint, delimiter, quoted), SAMPLE_ROWS))
    widths = Counter(len(row.cells) for row in rows)
    expected = len(options.columns)
    usual = max(widths, key=lambda width: (widths[width], width), default=0)
    known = {folded(name) for name in (*names, *options.columns)}
    matches = [
        len(known & set(map(folded, row.cells[:MAX_COLUMNS]))) for row in rows[:MAX_TITLE_ROWS]
    ]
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


def _rows(lines: list[str], has_hint: bool, delimiter: str, quoted: bool) -> Iterator[Row]:
    reader = csv.reader(
        (line.rstrip("\r\n").replace("\r", " ").replace("\n", " ") for line in lines),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=delimiter != " ",
    )
    start = 0
    for cells in reader:
        if any(cell.strip() for cell in cells) and not (has_hint and start == 0):
            yield Row([cell.strip() for cell in cells], start, reader.line_num)
        start = reader.line_num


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
            is_header = _looks_like_names(row.cells, body)
            if options.columns:  # no header is needed, so it takes more to show that there is one
                is_header = is_header and _heads_numbers(row.cells, body, options)
            return index if is_header or options.header else None
    return 0 if options.header else None


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _is_title(row: Row, width: int) -> bool:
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
