"""A spreadsheet's row of totals at the end of a file, which is not one of its rows."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from shardmill.core.errors import BadInput
from shardmill.core.table import Block, Layout, Scan, TableInput
from shardmill.engine.format import RawRows
from shardmill.engine.table.numerals import DECORATED, NUMBER
from shardmill.engine.table.source import notation_of
from shardmill.engine.table.values import Notation, as_numbers, as_text
from shardmill.plugins.formats.delimited.sniff import Row, rows_of
from shardmill.plugins.formats.dialect import Dialect
from shardmill.plugins.formats.lines import Tail

TOTALS = "of totals"
# How many of the last lines are looked at.
LAST_LINES = 20
_CAPTION = re.compile(
    r"((grand|sub|overall)[ -]?)?(totals?|sum)( ?[:(].*| g[ée]n[ée]ral| result)?"
    r"|(gesamt|zwischen)?summe:?|gesamt(ergebnis)?:?|totale|totaal|итого|合计|总计|合計",
    re.IGNORECASE,
)
# Reads some blocks' columns at some places, and names each by its place.
Read = Callable[[Sequence[Block], Iterable[int]], Iterator[RawRows]]


def without_totals(
    uri: str, layout: Layout, options: TableInput, found: Scan, tail: Tail, read: Read
) -> Scan:
    """The scan without a last row that adds up the others. One that only seems to is refused."""
    dialect = Dialect(**layout.dialect)
    newline = dialect.newline.encode()
    # A tail that begins inside the text begins inside a line.
    lines = tail.content.split(newline)[tail.start > dialect.start :][-LAST_LINES:]
    texts = [line.decode(errors="surrogateescape") for line in lines]
    rows = [
        row._replace(start=at)
        for at, text in enumerate(texts)
        for row in rows_of([text], False, dialect)
    ]
    if found.rows < 3 or len(rows) < 2 or len((last := rows[-1]).cells) != dialect.width:
        return found
    numbers = [at for at, cell in enumerate(last.cells) if _is_number(cell)]
    words = [at for at, cell in enumerate(last.cells) if cell and at not in numbers]
    has_caption = _has_caption(last)
    lacks_names = not words and not last.cells[0] and all(row.cells[0] for row in rows[:-1])
    if not numbers or not (has_caption or lacks_names):
        return found
    *blocks, block = found.blocks
    end = tail.start + len(tail.content) - len(newline.join(lines[last.start :]))
    blocks += [block._replace(end=end, rows=block.rows - 1)] if block.rows > 1 else []
    totals = {at: last.cells[at] for at in numbers}
    caption = (words[0], last.cells[words[0]]) if has_caption else None
    adds_up, recurs = _compare(
        read(blocks, [*numbers, *words[:1]]), totals, caption, notation_of(options, layout)
    )
    if adds_up and (has_caption or found.rows > 3) and not any(map(_has_caption, rows[:-1])):
        return found.model_copy(
            update={"blocks": tuple(blocks), "dropped": found.dropped | {TOTALS: 1}}
        )
    if not caption or (recurs and all(last.cells) and not adds_up and not _is_subtotal(rows)):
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
    return len(words) == 1 and bool(_CAPTION.fullmatch(words[0]))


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
