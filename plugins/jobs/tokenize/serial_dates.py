"""Telling a spreadsheet's serial dates, which count days since 1900 or 1904, from other numbers."""

import re

from shardmill.errors import BadInput
from shardmill.tables.evidence import TypeEvidence

ADVICE = "In the spreadsheet, format the column as dates and save it again"
# The serial dates of 1954 to 2099. A column that is named as a date may hold births from 1906 on.
_FIRST, _FIRST_OF_A_DATE, _LAST = 20_000, 2200, 73_051
_DATE = re.compile(r"\b(dates?|datum|fecha|datetime|dob|birthday)\b")
# Not `response time` or `clicks per day`, which are amounts.
_MOMENT = re.compile(
    r"\b(timestamp|ts|dt)\b|^(time|day|month|week|when|created|updated|modified)$| (at|on)$"
    r"|^(start|end|event|click|order|create|update) (time|day)$"
)


def could_be_serial(text: str) -> bool:
    """Whether a value that should be a time may be a serial date."""
    days = re.fullmatch(r"(\d{4,5})([.,]\d+)?", text)
    return bool(days and _FIRST_OF_A_DATE <= int(days[1]) < _LAST)


def refuse_serial_dates(name: str, evidence: TypeEvidence) -> None:
    """Refuse a column of numbers whose name and range say that they are serial dates.

    The file says neither which year they count from nor how they were rounded.
    """
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()
    first = _FIRST_OF_A_DATE if _DATE.search(words) else _FIRST if _MOMENT.search(words) else _LAST
    if evidence.numbers > evidence.words and first <= evidence.low <= evidence.high < _LAST:
        raise BadInput(
            f"Column {name} holds numbers from {evidence.low:.10g} to {evidence.high:.10g}, which "
            f"look like Excel's serial dates. {ADVICE}. Or in --columns, give it the code_type "
            "time with the format excel if they count from 1900, or decimal if they are no dates."
        )
