"""Exact decimals and sums of money, as people write them."""

import re
import unicodedata
from decimal import Decimal
from typing import Literal, NamedTuple

from shardmill.tables.numerals import DECIMAL_PARTS

Mark = Literal[".", ","]
MARKS: tuple[Mark, ...] = (".", ",")
MAX_PLACES = 18
_MAX_CHARACTERS = 80
_SYMBOL = r"[A-Z]{0,2}[^\w\s.,'()+-]|[A-Z]{3}"
_AMOUNT = re.compile(
    rf"(?P<sign>[-+]?)(?P<before>{_SYMBOL})?\s?(?P<late_sign>-?)"
    rf"(?P<number>[\d.,](?:[\d.,'\u2019\s]*\d)?\.?)(?P<exponent>[eE][-+]?\d{{1,2}})?"
    rf"\s?(?P<after>{_SYMBOL})?"
)
# Any other three capitals before a number are likelier to make a product's code.
_CURRENCY_CODES = ("AUD", "BRL", "CAD", "CHF", "CNY", "EUR", "GBP", "INR", "JPY", "SEK", "USD")


class Amount(NamedTuple):
    """A number with the decimals that it was written with, and any symbol of a currency."""

    value: Decimal
    symbol: str

    @property
    def places(self) -> int:
        return max(-int(self.value.as_tuple().exponent), 0)

    def in_units(self, places: int) -> int | None:
        """The number as a count of its last place, or None if it has more decimals."""
        numerator, denominator = self.value.as_integer_ratio()
        units, rest = divmod(numerator * 10**places, denominator)
        return None if rest else int(units)


def parse_amount(text: str, mark: Mark = ".") -> Amount | None:
    """Read such as 19.95, -$1,200.50, ($4.50) or 12,50 €. `mark` comes before the decimals."""
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    if len(text) > _MAX_CHARACTERS or not (parts := _AMOUNT.fullmatch(text)):
        return None
    sign, number = (
        parts["sign"] + parts["late_sign"],
        DECIMAL_PARTS[mark].fullmatch(parts["number"]),
    )
    if not number or len(sign) > 1 or (parts["before"] and parts["after"]):
        return None
    whole, fraction = re.sub(r"\D", "", number["whole"]), number["fraction"] or ""
    if not whole + fraction:
        return None
    value = Decimal(f"{sign}{whole}.{fraction}{parts['exponent'] or ''}")
    return Amount(value, parts["before"] or parts["after"] or "")


def is_currency(symbol: str) -> bool:
    """Whether a symbol beside a number can only mean money."""
    return symbol in _CURRENCY_CODES or (bool(symbol) and unicodedata.category(symbol[-1]) == "Sc")
