"""How numbers and times are spelt. Patterns are in RE2's syntax, which every back end has."""

from typing import NamedTuple

from shardmill.core.table import StoredType

NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
# A number with no exponent, and what is kept of it.
POSITIONAL, KEPT = r"^(?:\+|(-))?(\d+)(?:\.0*|(\.\d*[1-9])0*)?$", r"\1\2\3"
# A whole number, perhaps with a fraction of zeros. `1.000` is none, since it may be a thousand.
WHOLE_NUMBER = r"^(?:\+|(-))?(\d+)(?:[.,]0{1,2}|\.0{4,})?$"
COMMA_NUMBER = r"^([-+]?\d+),(\d*)$"
# The numbers that are too short to reach `MAX_MAGNITUDE`, and that every runtime parses alike.
SHORT_NUMBER = r" *[-+]?(\d{1,50}(\.\d{0,99})?|\.\d{1,99})([eE][-+]?\d\d?)? *"
# The ISO 8601 that exported models read. Its groups are the year, month, day, hour, minute, second,
# microseconds, and the hours and minutes of the offset. TensorFlow can refer to no more than nine.
_HOUR, _SIXTY = r"(?:[01]\d|2[0-3])", r"[0-5]\d"
ISO = (
    rf"(\d{{4}})-(0[1-9]|1[0-2])-(\d\d)"
    rf"(?:[T ]({_HOUR})(?::({_SIXTY})(?::({_SIXTY})(?:[.,](\d{{1,6}})\d*)?)?)?"
    rf"(?: ?Z| UTC| ?([-+]{_HOUR})(?::?({_SIXTY}))?)?)?"
)
# Past this, squares and differences would overflow.
MAX_MAGNITUDE = 1e150
# Below this, float64 holds every whole number.
EXACT_IN_FLOAT = 2**53


class Notation(NamedTuple):
    """How an input spells its values."""

    trim: bool = True
    missing: tuple[str, ...] = ()
    decimal: str = "."
    thousands: str | None = None
    # Beside a decimal comma, read a point as one too where it cannot be grouping thousands.
    also_point: bool = False
    # Spell a time alike whatever its unit and zone.
    plain_times: bool = False
    # Without `thousands`, still read groups of digits that can mean nothing else, as in 1,234.75.
    evident_groups: bool = True
    # Read a typed number by its value alone: a decimal has no scale, and a float32 4.99 is 4.99.
    plain_values: bool = False
    # How the fitted files stored the column, whose values are then read as of that type.
    stored: StoredType | None = None

    @property
    def as_written(self) -> "Notation":
        """The notation without its rules for stored types."""
        if self.plain_values or self.stored:
            return self._replace(plain_values=False, stored=None)
        return self

    @property
    def usual_number(self) -> str:
        """A pattern for empty text, and for the numbers that any parser reads as they stand."""
        has_points = self.decimal == "." and self.thousands != "."
        return r"(-?\d{1,99}(\.\d{1,99})?)?" if has_points else r"(-?\d{1,99})?"

    @property
    def group_marks(self) -> str:
        """The marks that may stand between groups of digits."""
        if self.thousands:
            return " \t\xa0\u202f" if self.thousands == " " else self.thousands
        return ("," if self.decimal == "." else ".") + "'\u2019\xa0\u202f"

    @property
    def grouping(self) -> tuple[str, str] | None:
        """The patterns of a number with groups of digits, and of the mark between the groups."""
        if self.thousands:
            mark = r"[\s\x{a0}\x{202f}]" if self.thousands == " " else f"[{self.thousands}]"
            return rf"^[-+]?\d{{1,3}}({mark}\d{{3}})+(\D\d*)?$", mark
        if not self.evident_groups:
            return None
        other, fraction = "," if self.decimal == "." else ".", rf"[{self.decimal}]\d+"
        # One comma or point may be a decimal mark, unless a second mark follows.
        sure = r"'\x{2019}\x{a0}\x{202f}"
        group = rf"[{other}]\d{{3}}"
        groups = rf"({group})+{fraction}|({group}){{2,}}|([{sure}]\d{{3}})+({fraction})?"
        return rf"^[-+]?[1-9]\d{{0,2}}({groups})$", f"[{other}{sure}]"

    @property
    def stray_points(self) -> str:
        """A pattern for a point that makes no number beside decimal commas, within two groups."""
        return r"(^[-+]?[1-9]\d{0,2})\.(\d{3}$)" if self.also_point else r"()\.()"


PLAIN = Notation(trim=False)
