"""What numbers look like in text, for guesses and exact decimals. `as_numbers` reads floats."""

import re
from collections.abc import Iterable

_EXPONENT = r"([eE][-+]?\d+)?"
# The digits before the first mark that groups thousands.
_FIRST_GROUP = r"[1-9]\d{0,2}"
# With any marks, in any places.
NUMBER = re.compile(rf"[-+]?[\d.,]+{_EXPONENT}")
NUMBER_OR_TIME = re.compile(rf"[-+]?[\d.,]*\d[\d.,:/ TZ-]*{_EXPONENT}")
# One or more, joined by commas, as a pattern for bytes.
NUMBER_LIST = rb"[-+.\d][-+.,\deE]*"
# Such as $1,200, 1.200,50, 1'200, (4.5), 12 % or 3.5 kg, but not the date 26.12.2026.
DECORATED = re.compile(r"\W*\d([\d,'\u2019\s]|\.\d{3})*(\.\d+)?(\W*|\s[A-Za-z]{1,3})")
BELOW_A_THOUSAND = re.compile(rf"[-+]?{_FIRST_GROUP}")
GROUPED = re.compile(
    rf"[-+]?{_FIRST_GROUP}(?P<mark>[,.'\s])\d{{3}}(?P<more>(?P=mark)\d{{3}})*(?P<fraction>[.,]\d+)?"
)
# By decimal mark. These leave out 1,234 and 1.234, in which the mark may as well group thousands.
FRACTION = {
    mark: re.compile(rf"[-+]?(\d*[{mark}](\d{{1,2}}|\d{{4,}})|(0?|\d{{4,}})[{mark}]\d+){_EXPONENT}")
    for mark in ",."
}
# By decimal mark: digits with at most a sign and that mark, as a pattern that Arrow takes too.
PLAIN_DECIMAL = {mark: rf"-?[0-9]{{1,31}}([{mark}][0-9]{{1,30}})?" for mark in ",."}
# By decimal mark: the two parts of a number with no sign, whose thousands may be grouped.
DECIMAL_PARTS = {
    mark: re.compile(
        rf"(?P<whole>\d*|{_FIRST_GROUP}(?:[{other}'\u2019\s]\d{{3}})+)(?:[{mark}](?P<fraction>\d*))?"
    )
    for mark, other in ((",", "."), (".", ","))
}
WHOLE_NUMBER = re.compile(r"(-?\d+)(\.0)?")
# A file spells a whole column one way, so this many of its unknown tokens tell which.
TRIED_TOKENS = 64


def other_spellings(tokens: Iterable[str]) -> dict[str, str]:
    """The whole numbers among some tokens, each under its other spelling: 17 for 17.0, or back."""
    numbers = filter(None, map(WHOLE_NUMBER.fullmatch, tokens))
    return {match[1] if match[2] else f"{match[1]}.0": match[0] for match in numbers}
