"""The parts of a recipe that look across rows."""

from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, NonNegativeInt, model_validator

from shardmill.core.base import Model, mistake_at
from shardmill.core.names import Names
from shardmill.recipe.durations import MAX_DURATION, Duration, nanoseconds_in
from shardmill.recipe.row_rules import Filter

MAX_NEGATIVES = 1000
LATENESS = "2d"
# A decayed sum is kept by epochs of so many half-lives, and sees so many of them, its own included.
EPOCH_HALF_LIVES, DECAYED_EPOCHS = 16, 7


def _as_filters(given: Any) -> Any:
    return [given] if isinstance(given, dict) else given


Filters = Annotated[tuple[Filter, ...], BeforeValidator(_as_filters)]
Length = Annotated[int, Field(ge=1, le=10_000)]


class Time(Model):
    """The column that orders the rows. Rows of one time keep the order of the input."""

    column: str
    format: str = "iso"
    # Whether a row sees those of its own time that come before it.
    ties: Literal["hidden", "input_order"] = "hidden"
    # How late rows may come without needing old inputs. Default: `LATENESS`.
    lateness: Literal[0] | Duration | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"column": given} if isinstance(given, str) else given


class LookBack(Model):
    """Which earlier rows a feature is made from."""

    model_config = ConfigDict(serialize_by_alias=True)

    by: Names = Field(min_length=1)
    where: Filters = ()
    # Hides the latest rows too, for values that are known only later.
    delay: Duration | None = None
    # The second log whose rows are seen, in place of the main one's.
    log: str | None = Field(None, alias="from")

    @property
    def span(self) -> int:
        """How far back a row can see, in nanoseconds, or 0 if there is no bound."""
        raise NotImplementedError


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

    @property
    def span(self) -> int:
        return nanoseconds_in(self.within)


class Window(LookBack):
    """One number about a column's values in the earlier rows of the same key."""

    take: Literal[
        "count", "sum", "mean", "min", "max", "since_last", "last", "distinct", "std", "decayed_sum"
    ]
    over: Duration | None = None
    half_life: Duration | None = None

    @model_validator(mode="after")
    def _has_a_half_life_if_it_decays(self) -> Self:
        if (self.take == "decayed_sum") != bool(self.half_life):
            raise ValueError("`take: decayed_sum` and `half_life` go together")
        if nanoseconds_in(self.half_life) * EPOCH_HALF_LIVES > MAX_DURATION:
            raise mistake_at(("half_life",), "give at most 6 years")
        return self

    @property
    def span(self) -> int:
        faded = nanoseconds_in(self.half_life) * EPOCH_HALF_LIVES * DECAYED_EPOCHS
        spans = (each for each in (nanoseconds_in(self.over), faded) if 0 < each <= MAX_DURATION)
        return min(spans, default=0)

    @property
    def adds_up(self) -> bool:
        """Whether it is computed from sums of the values."""
        return self.take in ("sum", "mean", "std", "decayed_sum")

    @property
    def is_zero_when_empty(self) -> bool:
        """Whether an empty window gives 0, and not a missing value."""
        return self.take in ("count", "sum", "distinct", "decayed_sum")


def single_windows(feature: Any) -> list[Any]:
    """A feature as it is written, as one for each pair of its window's `take` and `over`."""
    window = feature.get("window") if isinstance(feature, dict) else None
    if not isinstance(window, dict):
        return [feature]
    takes, overs = (_listed(window.get(key)) for key in ("take", "over"))
    if [window.get("take")] == takes and [window.get("over")] == overs:
        return [feature]
    names = _listed(feature.get("names") or feature.get("columns") or [])
    features = []
    for take, over in product(takes or [None], overs or [None]):
        own = window | {"take": take, "over": over}
        if take != "decayed_sum" and "decayed_sum" in takes:
            own.pop("half_life", None)
        ending = f"_{take}_{over}" if over else f"_{take}"
        features.append(feature | {"window": own, "names": [f"{name}{ending}" for name in names]})
    return features


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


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
