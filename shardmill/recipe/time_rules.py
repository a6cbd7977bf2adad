"""The parts of a recipe that look across rows."""

import re
from fractions import Fraction
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, model_validator

from shardmill.core.base import Model, mistake_at
from shardmill.core.names import Names
from shardmill.recipe.row_rules import Filter

SECOND = 10**9
_UNITS = {"ms": SECOND // 1000, "s": SECOND, "m": 60 * SECOND, "h": 3600 * SECOND}
_UNITS |= {"d": 24 * _UNITS["h"], "w": 168 * _UNITS["h"]}
MAX_NEGATIVES = 1000
MAX_DURATION = 36_500 * _UNITS["d"]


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


def _as_filters(given: Any) -> Any:
    return [given] if isinstance(given, dict) else given


Duration = Annotated[str, BeforeValidator(str), AfterValidator(_valid_duration)]
Filters = Annotated[tuple[Filter, ...], BeforeValidator(_as_filters)]
Length = Annotated[int, Field(ge=1, le=10_000)]


class Time(Model):
    """The column that orders the rows. Rows of one time keep the order of the input."""

    column: str
    format: str = "iso"
    # Whether a row sees those of its own time that come before it.
    ties: Literal["hidden", "input_order"] = "hidden"

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"column": given} if isinstance(given, str) else given


class LookBack(Model):
    """Which earlier rows a feature is made from."""

    by: Names = Field(min_length=1)
    where: Filters = ()
    # Hides the latest rows too, for values that are known only later.
    delay: Duration | None = None


class History(LookBack):
    """A column's values in the last rows of the same key, oldest first."""

    last: Length
    within: Duration | None = None
    # Rows with a shorter history are dropped.
    at_least: NonNegativeInt = 0

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.at_least > self.last:
            raise mistake_at(("at_least",), "no history is longer than `last`")
        return self


class Window(LookBack):
    """One number about a column's values in the earlier rows of the same key."""

    take: Literal["count", "sum", "mean", "min", "max", "since_last"]
    over: Duration | None = None


class Sessions(Model):
    """A new column that names each visit of a key. A pause longer than `gap` starts the next."""

    by: Names = Field(min_length=1)
    gap: Duration
    name: str = "session"


class Group(Model):
    """Write one row for each key and split, with its features as lists in time order."""

    by: Names = Field(min_length=1)
    last: Length


class Negatives(Model):
    """After each positive row, add rows with the label 0 and items that its key has never met."""

    column: str
    by: Names = Field(min_length=1)
    count: Annotated[int, Field(ge=1, le=MAX_NEGATIVES)] = 1
    draw: Literal["uniform", "popularity"] = "uniform"
    seed: int = 0
    # The columns that describe the item, and so change with it. Default: as the rows show.
    item_columns: Names | None = None
