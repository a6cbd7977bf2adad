"""A report's rows of totals, which are not rows of its table."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from shardmill.core.table import Block, Layout, Scan, TableInput
from shardmill.errors import BadInput
from shardmill.plugins.formats.captions import TOTAL_CAPTION, may_have_caption
from shardmill.plugins.formats.delimited.sniff import Row, rows_of
from shardmill.plugins.formats.dialect import Dialect
from shardmill.plugins.formats.lines import Tail
from shardmill.tables.format import RawRows
from shardmill.tables.numerals import DECORATED, NUMBER
from shardmill.tables.scanning import notation_of
from shardmill.tables.values import Notation, as_numbers, as_text

TOTALS = "of totals"
# What ends a table that was copied out of a Markdown page.
MARKDOWN_FENCE = "```"
# How many of the last lines are looked at.
LAST_LINES = 20
# Reads some blocks' columns at some places, and names each by its place.
Read = Callable[[Sequence[Block], Iterable[int]], Iterator[RawRows]]


def require_no_totals_on_top(uri: str, first_rows: Sequence[list[str]]) -> None:
    """Refuse totals above a file's rows, or between them. Only those at its end are left out."""
    rows = [Row(cells, at, at + 1) for at, cells in enumerate(first_rows)]
    captioned = [row for row in rows if _has_caption(row)]
    for row in captioned:
        caption = next(cell for cell in row.cells if TOTAL_CAPTION.fullmatch(cell))
        is_alone_on_top = row.start == 0 and len(captioned) == 1 and " " not in caption
        is_subtotal = caption.casefold().startswith(("sub", "zwischen", "grand"))
        has_numbers = any(map(_is_number, row.cells))
        if row is not rows[-1] and has_numbers and (is_alone_on_top or is_subtotal):
            raise BadInput(
                f"{uri}: row {row.start + 1} of the table looks like a row of totals, since it "
                f"says {caption[:30]!r}. Remove all such rows. If it is data, move or rename it."
            )


def without_totals(
    uri: str, layout: Layout, options: TableInput, found: Scan, tail: Tail, read: Read
) -> Scan:
    """The scan without a last row that adds up the others. One that only seems to is refused."""
    dialect = Dialect(**layout.dialect)
    newline = dialect.newline.encode()
    # A tail that begins inside the text begins inside a line.
    lines = tail.content.split(newline)[tail.start > dialect.start :][-LAST_LINES:]
    texts = [line.decode(errors="replace") for line in lines]
    final = next((row for text in texts[::-1] for row in rows_of([text], False, dialect)), None)
    is_named = final and final.cells[0] not in ("", MARKDOWN_FENCE)
    if not final or (is_named and not may_have_caption("".join(final.cells))):
        return found
    rows = [
        row._replace(start=at)
        for at, text in enumerate(texts)
        for row in rows_of([text], False, dialect)
    ]
    if len(rows) < 2 or not found.blocks:
        return found
    last, (*blocks, block) = rows[-1], found.blocks
    end = tail.start + len(tail.content) - len(newline.join(lines[last.start :]))
    blocks += [block._replace(end=end, rows=block.rows - 1)] if block.rows > 1 else []

    def without_last(reason: str) -> Scan:
        dropped = dict(Counter(found.dropped) + Counter([reason]))
        return found.model_copy(update={"blocks": tuple(blocks), "dropped": dropped})

    if last.cells == [MARKDOWN_FENCE] and dialect.width > 1:
        return without_last("blank")
    if found.rows < 3 or len(last.cells) != dialect.width:
        return found
    numbers = [at for at, cell in enumerate(last.cells) if _is_number(cell)]
    words = [at for at, cell in enumerate(last.cells) if cell and at not in numbers]
    has_caption = _has_caption(last)
    lacks_names = not words and not last.cells[0] and all(row.cells[0] for row in rows[:-1])
    if not numbers or not (has_caption or lacks_names):
        return found
    totals = {at: last.cells[at] for at in numbers}
    caption = (words[0], last.cells[words[0]]) if has_caption else None
    adds_up, recurs = _compare(
        read(blocks, [*numbers, *words[:1]]), totals, caption, notation_of(options, layout)
    )
    if adds_up and (has_caption or found.rows > 3) and not any(map(_has_caption, rows[:-1])):
        return without_last(TOTALS)
    # A name may end in "Total" too, and then its row is as full as any.
    is_a_name = caption and (recurs or " " in caption[1].rstrip(": ")) and all(last.cells)
    if not caption or (is_a_name and not adds_up and not _is_subtotal(rows)):
        return found
    [raw] = read([block], [])
    line = "its last line" if raw.lines is None else f"line {raw.lines[-1]}"
    raise BadInput(
        f"{uri}, {line} looks like a row of totals, since it says {caption[1][:30]!r}. It is not "
        "simply the sum of the rows above, so it cannot be left out safely. Remove all rows of "
        "totals. If it is data, move it up."
    )


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or DECORATED.fullmatch(cell)) and any(map(str.isdigit, cell))


def _has_caption(row: Row) -> bool:
    """Whether a row's first word says that it holds totals, and it has no other word."""
    words = [cell for cell in row.cells if cell.strip("-\u2013\u2014") and not _is_number(cell)]
    return len(words) == 1 and bool(TOTAL_CAPTION.fullmatch(words[0]))


def _is_subtotal(rows: Sequence[Row]) -> bool:
    """Whether some row with a caption lacks cells that the others have."""
    return any(_has_caption(row) and not all(row.cells) for row in rows)


def _compare(
    blocks: Iterable[RawRows],
    totals: dict[int, str],
    caption: tuple[int, str] | None,
    notation: Notation,
) -> tuple[bool, bool]:
    """Whether some column adds up to its total, and whether the caption is a value above too."""
    import pyarrow.compute as pc

    sums, terms, recurs = dict.fromkeys(totals, 0.0), dict.fromkeys(totals, 0), False
    for raw in blocks:
        for at in totals:
            values = as_numbers(raw.columns[str(at)], notation)[0]
            values = values[np.isfinite(values) & (values != 0)]
            sums[at], terms[at] = sums[at] + values.sum(), terms[at] + len(values)
        if caption:
            text = raw.columns[str(caption[0])].cast(pa.string())
            recurs |= pc.any(pc.equal(text, caption[1])).as_py()
    stated = as_numbers(as_text(pa.array(list(totals.values()))), notation)[0]
    # A spreadsheet adds up the digits that it does not show.
    matches = [
        terms[at] > 1
        and abs(sums[at] - total)
        <= (0 if total == round(sums[at]) == sums[at] else 1e-4 * abs(total))
        for at, total in zip(totals, stated, strict=True)
        if np.isfinite(total)
    ]
    return (any(matches) if caption else bool(matches) and all(matches)), recurs
