"""Telling a file's decimal mark from its first rows."""

import re

from shardmill.core.errors import BadInput
from shardmill.core.names import positions
from shardmill.core.table import TableInput
from shardmill.engine.format import Wanted

# These leave out 1,234 and 1.234, in which the mark may as well group thousands.
_COMMA_DECIMAL, _POINT_DECIMAL = (
    re.compile(rf"[-+]?(\d*{mark}(\d{{1,2}}|\d{{4,}})|(0?|\d{{4,}}){mark}\d+)([eE][-+]?\d+)?")
    for mark in (",", r"\.")
)
_BELOW_A_THOUSAND = re.compile(r"[-+]?[1-9]\d{0,2}")
_GROUPED_BY_POINTS = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+")


def decimal_mark(
    uri: str, rows: list[list[str]], names: list[str], wanted: Wanted, options: TableInput
) -> str:
    """A comma only on evidence. Without any, 1,234 is later refused as no number."""
    if options.decimal:
        return options.decimal
    numeric = [at for found in positions(wanted.numeric, names).values() for at in found]
    chosen = numeric if wanted.required else range(len(names))
    columns = {at: [row[at] for row in rows if at < len(row)] for at in chosen}
    cells = [cell for column in columns.values() for cell in column]
    commas = sum(bool(_COMMA_DECIMAL.fullmatch(cell)) for cell in cells if "," in cell)
    points = sum(bool(_POINT_DECIMAL.fullmatch(cell)) for cell in cells if "." in cell)
    for at, column in columns.items() if not (commas or points or options.thousands) else ():
        grouped = next(filter(_GROUPED_BY_POINTS.fullmatch, column), None)
        if grouped and any(map(_BELOW_A_THOUSAND.fullmatch, column)):
            raise BadInput(
                f"{uri}, column {names[at]}: among whole numbers, {grouped!r} may be a fraction or "
                "count thousands. Set `decimal` or `thousands` to the point."
            )
    return "," if commas > points else "."
