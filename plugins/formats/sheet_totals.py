"""Finding the rows of a sheet that sum up other rows."""

import math
from collections import Counter, defaultdict

from shardmill.errors import BadInput
from shardmill.plugins.formats.captions import TOTAL_CAPTION
from shardmill.plugins.formats.workbook import EMPTY, NUMBER, TEXT, Row


class _Sums:
    """The sum of each column's numbers, with how many there are and how many are not 0."""

    def __init__(self) -> None:
        self._sums: defaultdict[int, float] = defaultdict(float)
        self._counts: Counter[int] = Counter()
        self._nonzero: Counter[int] = Counter()

    def add(self, numbers: dict[int, float]) -> None:
        for at, number in numbers.items():
            self._sums[at] += number
            self._counts[at] += 1
            self._nonzero[at] += bool(number)

    def are(self, numbers: dict[int, float]) -> bool:
        """Whether a row has only sums and means, and a sum that no single value could be."""
        sums = {at for at, number in numbers.items() if math.isclose(number, self._sums[at])}
        return any(self._nonzero[at] > 1 for at in sums) and all(
            self._counts[at] and math.isclose(numbers[at] * self._counts[at], self._sums[at])
            for at in numbers.keys() - sums
        )


def without_totals(uri: str, rows: list[Row]) -> list[Row]:
    """A table's rows, less those whose formulas or numbers show them to be totals."""
    totals = _totals(rows) if any(row.has_sum or _label(row) for row in rows) else set()
    # A label that data has too is a name, and a row that adds up under it does so by chance.
    names = {_label(row) for row in rows if row.number not in totals}
    kept = [r for r in rows if not r.has_sum and (r.number not in totals or _label(r) in names)]
    if kept and kept[-1] is rows[-1] and _label(last := kept[-1]) and _is_unlike(last, kept[:-1]):
        raise BadInput(
            f"{uri}, row {last.number} looks like a total ({_label(last)!r}), but is not the sum "
            "of the rows above it. Delete it, or if it is data, move it up."
        )
    return kept


def _totals(rows: list[Row]) -> set[int]:
    """The numbers of the rows that sum up all rows above, or those since the last total."""
    found, whole, group = set(), _Sums(), _Sums()
    for row in rows:
        numbers = {at: _number(row, at) for at, kind in enumerate(row.kinds) if kind == NUMBER}
        if row.has_sum or (_label(row) and (group.are(numbers) or whole.are(numbers))):
            found.add(row.number)
            group = _Sums()
        else:
            whole.add(numbers)
            group.add(numbers)
    return found


def _label(row: Row) -> str | None:
    """A row's first text, if that calls it a total."""
    text = row.cells[row.kinds.index(TEXT)].strip() if TEXT in row.kinds else ""
    return text if TOTAL_CAPTION.fullmatch(text) else None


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
