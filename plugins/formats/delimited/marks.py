"""Telling a file's decimal mark, and refusing numbers that can be read in two ways."""

from collections.abc import Iterable, Mapping

from shardmill.errors import BadInput
from shardmill.tables.numerals import BELOW_A_THOUSAND, FRACTION, GROUPED

# Some values of each column, by its name.
Sample = Mapping[str, list[str]]


def decimal_mark(sample: Sample) -> str:
    """A comma only on evidence. Without any, 1,234 is later refused as no number."""
    commas, points = (sum(fractions(cells, mark) for cells in sample.values()) for mark in ",.")
    if not commas and not points:  # 1.234,75 shows it too
        grouped = (GROUPED.fullmatch(cell) for cells in sample.values() for cell in cells)
        commas = sum(m["mark"] != "," and (m["fraction"] or "")[:1] == "," for m in grouped if m)
    return "," if commas > points else "."


def fractions(cells: list[str], mark: str) -> int:
    """The count of values in which the mark can only be a decimal one."""
    return sum(bool(FRACTION[mark].fullmatch(cell)) for cell in cells if mark in cell)


def require_one_reading(uri: str, mark: str, samples: Iterable[Sample]) -> None:
    """Refuse a column in which the mark may group thousands, unless a fraction shows otherwise.

    A fraction with a comma speaks for its own column. One with the usual point speaks for all.
    """
    grouped: dict[str, str] = {}
    settled, with_whole_numbers = set(), set()
    for sample in samples:
        for name, cells in sample.items():
            if fractions(cells, mark):
                if mark == ".":
                    return
                settled.add(name)
            if any(map(BELOW_A_THOUSAND.fullmatch, cells)):
                with_whole_numbers.add(name)
            for match in filter(None, map(GROUPED.fullmatch, cells)):
                if match["mark"] == mark and not match["fraction"]:
                    grouped.setdefault(name, match[0])
        if settled and len(settled) == len(sample):
            return
    for name, value in grouped.items():
        if name not in settled and (mark == "," or name in with_whole_numbers):
            raise BadInput(
                f"{uri}, column {name}: {value!r} may be a fraction or count thousands. "
                f"Set `decimal` or `thousands` to {mark!r}."
            )
