"""Lengths of time, as a recipe writes them."""

import re
from fractions import Fraction
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

SECOND = 10**9
_UNITS = {"ms": SECOND // 1000, "s": SECOND, "m": 60 * SECOND, "h": 3600 * SECOND}
_UNITS |= {"d": 24 * _UNITS["h"], "w": 168 * _UNITS["h"]}
MAX_DURATION = 36_500 * _UNITS["d"]


@lru_cache(maxsize=256)
def nanoseconds_in(duration: str | None) -> int:
    """The length of a duration such as `90s` or `1.5h`. None is no time at all."""
    if duration is None:
        return 0
    if not (match := re.fullmatch(r"(\d{1,15}(?:\.\d{1,9})?) ?(ms|[smhdw])", duration)):
        raise ValueError("give a number and a unit of ms, s, m, h, d or w, such as 7d")
    if not 0 < (length := int(Fraction(match[1]) * _UNITS[match[2]])) <= MAX_DURATION:
        raise ValueError("give a duration above 0, and of at most 100 years")
    return length


def _valid_duration(duration: str) -> str:
    nanoseconds_in(duration)
    return duration


Duration = Annotated[str, BeforeValidator(str), AfterValidator(_valid_duration)]
