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
    """The column that orders the rows. Rows of one time keep the order of the input.

    Example: `timestamp`, or `{column: ts, format: unix}`.

    - `format` is as for `date_part`, and stored timestamps need none. Times are exact to the
      nanosecond. One that is missing, or outside the years 1800 to 2199, makes a bad row.
    - With `ties: input_order`, a row also sees the rows of its own time that come before it, as in
      academic benchmarks.
    - `lateness` says how late a row may come without needing old inputs: by default `2d`.
    """

    column: str
    format: str = "iso"
    ties: Literal["hidden", "input_order"] = "hidden"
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
    """A column's values in the `last` rows of the same key, up to 10,000, oldest first.

    Example: `{by: user, last: 50, within: 30d}`.

    - `by` is the key: one column or several. `from` names a second log to look at.
    - An earlier row is seen only if it passes the filters in `where`, and is older than `delay`,
      which suits labels that arrive late. `within` leaves out older rows.
    - `at_least` drops and counts the rows with a shorter history.

    Histories with the same settings line up item by item. A vocabulary counts each event once.
    """

    last: Length
    within: Duration | None = None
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
    """One number about a column's values in the earlier rows of the same key.

    Example: `{by: item, over: 1d, take: mean}`.

    `by`, `from`, `where` and `delay` are as for a history. Without `over` it covers all the past.
    Missing values are left out. `take` and `over` may be lists, which give a feature for each pair,
    such as `NAME_sum_1h`.

    - `count`, `sum`, `distinct` and `decayed_sum` of an empty window are 0, and the others missing.
    - `decayed_sum` halves each value for every `half_life` of its age, and may leave out those past
      96 half-lives.
    - `std` is the sample's deviation, and `since_last` the seconds since the latest value.

    Sums are kept in steps of 2^-62, so rounding errors do not build up or depend on shards. A value
    of 4e18 or more is a bad row.
    """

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
    """A new column that names each visit of a key. A pause longer than `gap` starts the next.

    Example: `{by: user, gap: 30m}`.
    """

    by: Names = Field(min_length=1)
    gap: Duration
    name: str = "session"


class Group(Model):
    """Write one row for each key and split, with its features as lists in time order.

    Example: `{by: user, last: 50}`.
    """

    by: Names = Field(min_length=1)
    last: Length


class Negatives(Model):
    """After each positive row, add up to 1,000 with the label 0 and items new to its key.

    Example: `{column: item, by: user, count: 4}`.

    Items are drawn from the train split. One row's negatives all differ, and are in none of its
    lists that share the item's vocabulary. A recipe with no label gets one named `label`.

    The columns that describe the item change with it: those joined by it or derived from it, and
    those that it decides in 99% of the rows, such as a category. One that only mostly goes with it,
    such as a changing price, is refused: join it with `as_of`, or list under `item_columns` those
    that take the value of the item's first row. A history or window by such a column is refused,
    since a negative would keep the true item's value.
    """

    column: str
    by: Names = Field(min_length=1)
    count: Annotated[int, Field(ge=1, le=MAX_NEGATIVES)] = 1
    draw: Literal["uniform", "popularity"] = "uniform"
    seed: int = 0
    item_columns: Names | None = None
