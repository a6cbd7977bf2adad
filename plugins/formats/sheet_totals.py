"""Finding the rows of a sheet that sum up other rows."""

import math
import re

from shardmill.core.errors import BadInput
from shardmill.plugins.formats.workbook import EMPTY, NUMBER, TEXT, Row

_WORD = r"(sub-?)?totals?|sum|summe|gesamt(summe|ergebnis)?|totale|totaal|итого|合计|总计|合計"
_LABEL = re.compile(rf"(.* )?({_WORD})( général| general)?:?", re.IGNORECASE)


def without_totals(uri: str, rows: list[Row]) -> list[Row]:
    """A table's rows, less those whose formulas or numbers show them to be totals."""
    kept: list[Row] = []
    group = 0  # where the rows since the last total begin
    for row in rows:
        label = _label(row)
        if row.has_sum or (label and (_adds_up(row, kept[group:]) or _adds_up(row, kept))):
            group = len(kept)
        elif label and row is rows[-1] and _is_unlike(row, kept):
            raise BadInput(
                f"{uri}, row {row.number} looks like a total ({label!r}), but is not the sum of "
                "the rows above it. Delete it, or if it is data, move it up."
            )
        else:
            kept.append(row)
    return kept


def _label(row: Row) -> str | None:
    """A row's first text, if that calls it a total."""
    text = row.cells[row.kinds.index(TEXT)].strip() if TEXT in row.kinds else ""
    return text if _LABEL.fullmatch(text) else None


def _adds_up(row: Row, above: list[Row]) -> bool:
    """Whether a row has only sums and means, and a sum that no single value could be."""
    is_proven = False
    for at in (at for at, kind in enumerate(row.kinds) if kind == NUMBER):
        values = [_number(each, at) for each in above if each.kind(at) == NUMBER]
        total, given = math.fsum(values), _number(row, at)
        if math.isclose(given, total):
            is_proven |= sum(map(bool, values)) > 1
        elif not values or not math.isclose(given, total / len(values)):
            return False
    return is_proven


def _is_unlike(row: Row, above: list[Row]) -> bool:
    """Whether a row with such a label cannot pass for one about, say, the company Total."""
    at = row.kinds.index(TEXT)
    if not above or any(each.cells[at : at + 1] == row.cells[at : at + 1] for each in above):
        return False
    for column in range(max(len(each.cells) for each in above)):
        kinds, kind = {each.kind(column) for each in above}, row.kind(column)
        if kind not in kinds and (kind == EMPTY or column == at):
            return True
        if kind == NUMBER and len(above) > 2 and kinds == {NUMBER}:
            # As a total is that was typed in before some rows changed.
            values = [_number(each, column) for each in above]
            if _number(row, column) > max(*values, 1) and _is_near(_number(row, column), values):
                return True
    return False


def _is_near(number: float, values: list[float]) -> bool:
    return math.isclose(number, math.fsum(values), rel_tol=0.1)


def _number(row: Row, at: int) -> float:
    return float(row.cells[at].replace(",", "."))
