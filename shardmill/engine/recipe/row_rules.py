"""The parts of a recipe that act on whole rows."""

import math
import operator
from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, PositiveFloat, StringConstraints, model_validator

from shardmill.core.base import Model
from shardmill.core.errors import BadInput
from shardmill.core.names import Names, Texts
from shardmill.core.table import TableInput
from shardmill.engine.table.rows import Rows
from shardmill.engine.table.values import as_numbers
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, text_of, values_of
from shardmill.kernels.fingerprint import fingerprints, uniform_draws
from shardmill.kernels.times import second_of, seconds_of, why_not_a_time
from shardmill.kernels.token_table import TokenTable

TRAIN = "train"
SplitName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9]*$")]
YES = ("1", "1.0", "1,0", "1.00", "+1", "true", "yes")
NO = ("0", "0.0", "0,0", "0.00", "false", "no")


def single(rows: Rows, name: str, column: pa.Array) -> pa.Array:
    """The column, which must have one value a row."""
    if buffers.is_list(column):
        raise BadInput(f"{rows.source}, column {name}: expected one value a row, found lists.")
    return column


def _by_token(column: pa.Array, value_of: Any) -> Array:
    """Call a function once for each distinct token."""
    distinct = TokenTable()
    positions = distinct.add(text_of(column))
    return np.array([value_of(token) for token in distinct.tokens().to_pylist()], float)[positions]


class Label(Model):
    """0 or 1 as written, by lists of values, or by a threshold; or with `kind`, any number."""

    column: str
    name: str | None = None
    kind: Literal["binary", "number"] = "binary"
    positive: Texts = ()
    negative: Texts = ()
    at_least: float | None = None
    # For `kind: number`, as for a feature.
    type: Literal["float64", "float32"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"column": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _has_one_rule(self) -> Self:
        if bool(self.positive) != bool(self.negative):
            raise ValueError("give both `positive` and `negative`, so that a stray value is caught")
        if self.positive and self.at_least is not None:
            raise ValueError("give either `at_least` or `positive` and `negative`")
        if self.type and self.kind != "number":
            raise ValueError("`type` goes with `kind: number`")
        return self

    @property
    def is_numeric(self) -> bool:
        return not self.positive and (self.kind == "number" or self.at_least is not None)

    def values(self, rows: Rows) -> Array:
        """Each row's label, as a float. Rows without a valid one are refused."""
        text = single(rows, self.column, rows.text(self.column))
        if self.is_numeric:
            values, expected = values_of(rows.numbers(self.column)), "a number"
        else:
            values, expected = self._binary(text)
        is_bad = np.isnan(values)
        if is_bad.any():
            rows.refuse(is_bad, self.column, text, lambda v: f"expected {expected}, found {v!r}")
        return values if self.at_least is None else (values >= self.at_least).astype(float)

    def _binary(self, text: pa.Array) -> tuple[Array, str]:
        yes, no = (self.positive, self.negative) if self.positive else (YES, NO)
        known = {v.casefold(): label for label, values in enumerate((no, yes)) for v in values}
        values = _by_token(text, lambda token: known.get(token.casefold(), math.nan))
        if self.positive:
            return values, f"a label among {[*yes, *no]}"
        if np.isnan(values).any():
            numbers = as_numbers(text)[0]
            values = np.where((numbers == 0) | (numbers == 1), numbers, values)
        return values, "the label 0 or 1"


class Join(Model):
    """Add columns from a side table. A row whose key is not there gets missing values."""

    path: str
    on: str
    columns: Names = Field(min_length=1)
    input: TableInput = TableInput()


class Filter(Model):
    """Keep the rows that pass every test given. A missing value passes only `not_in`."""

    column: str
    present: Literal[True] | None = None
    one_of: Texts | None = None
    not_in: Texts | None = None
    at_least: float | None = None
    at_most: float | None = None
    above: float | None = None
    below: float | None = None

    @model_validator(mode="after")
    def _has_a_test(self) -> Self:
        if len(self.model_dump(exclude_none=True)) == 1:
            raise ValueError(f"give a test: {', '.join(list(Filter.model_fields)[1:])}")
        return self

    @property
    def bounds(self) -> list[tuple[Any, float]]:
        tests = operator.ge, operator.le, operator.gt, operator.lt
        limits = self.at_least, self.at_most, self.above, self.below
        return [(test, at) for test, at in zip(tests, limits, strict=True) if at is not None]

    def passes(self, rows: Rows) -> Array:
        text = text_of(single(rows, self.column, rows.text(self.column)))
        passes = text.views[::2] != 0 if self.present else np.ones(len(rows), bool)
        for values, is_wanted in ((self.one_of, True), (self.not_in, False)):
            if values is not None:
                listed = TokenTable()
                listed.add(text_of(pa.array(values, pa.string())))
                passes &= (listed.find(text) >= 0) == is_wanted
        for test, limit in self.bounds:
            passes &= test(values_of(rows.numbers(self.column)), limit)
        return passes


class Downsample(Model):
    """Keep a share of the training rows whose label is 0, and weigh them up to match."""

    keep_negatives: Annotated[float, Field(gt=0, le=1)]
    seed: int = 0
    weight: str = "weight"

    def keeps(self, rows: Rows, labels: Array) -> Array:
        draws = uniform_draws(rows.row_numbers, self.seed, "negative")
        return (labels != 0) | (draws < self.keep_negatives)  # type: ignore[no-any-return]


class Split(Model):
    """Divide rows by `fractions` of them or of a `key`'s values, or by `time`."""

    fractions: dict[SplitName, PositiveFloat] = {}
    key: str | None = None
    seed: int = 0
    time: str | None = None
    time_format: str = "iso"
    starts: dict[SplitName, str | int] = {}

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if bool(self.time) != bool(self.starts) or bool(self.time) == bool(self.fractions):
            raise ValueError("give either `fractions`, or `time` and `starts`")
        if self.time and self.key:
            raise ValueError("`key` goes with `fractions`. A split by `time` takes none")
        if self.fractions and (
            TRAIN not in self.fractions or abs(sum(self.fractions.values()) - 1) > 1e-6
        ):
            raise ValueError("`fractions` must include `train` and add up to 1")
        starts = self._start_seconds
        if TRAIN in self.starts or not np.isfinite(starts).all() or np.any(np.diff(starts) <= 0):
            raise ValueError("`starts` must give a rising time for each split after `train`")
        return self

    @property
    def names(self) -> list[str]:
        """The splits' names, with train first."""
        return [TRAIN, *(name for name in self.fractions or self.starts if name != TRAIN)]

    def assign(self, rows: Rows) -> Array:
        """Each row's split, as its place in `names`."""
        if self.time:
            text = single(rows, self.time, rows.text(self.time))
            seconds = seconds_of(text, self.time_format)
            is_bad = ~np.isfinite(seconds)
            rows.refuse(is_bad, self.time, text, lambda v: why_not_a_time(v, self.time_format))
            return np.searchsorted(self._start_seconds, seconds, side="right")
        identities = rows.row_numbers
        if self.key:
            identities = fingerprints(text_of(single(rows, self.key, rows.text(self.key))))
        ends = np.cumsum([self.fractions[name] for name in self.names])[:-1]
        return np.searchsorted(ends, uniform_draws(identities, self.seed, "split"), side="right")

    @property
    def _start_seconds(self) -> list[float]:
        own = [second_of(str(start), self.time_format) for start in self.starts.values()]
        iso = [second_of(str(start), "iso") for start in self.starts.values()]
        return [a if math.isfinite(a) else b for a, b in zip(own, iso, strict=True)]


class Shuffle(Model):
    """Put each split's rows in a seeded random order."""

    seed: int = 0
