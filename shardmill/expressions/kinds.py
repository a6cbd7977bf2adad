"""The kinds of values."""

from enum import Enum


class Kind(Enum):
    """What each value of a column is. Ops take `TEXT` or `NUMBER`, and neither has nulls."""

    # Empty when missing.
    TEXT = "text"
    # float64, and NaN when missing.
    NUMBER = "number"
    # int64, and null when missing.
    INTEGER = "integer"
    # Text that must be a number. Whole ones keep every digit, and their leading zeros.
    NUMERAL = "numeral"
    # int64, within the range that the op gives as its `IdSpace`.
    ID = "id"
    # A condition inside an expression, which is never missing. In a column it is 1 or 0.
    BOOLEAN = "boolean"
