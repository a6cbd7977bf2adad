"""The parts of a recipe that act on whole rows."""

import math
import operator
from collections.abc import Callable, Hashable
from functools import partial
from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import AfterValidator, ConfigDict, Field, model_validator

from shardmill.core.base import Model
from shardmill.core.names import Names, Texts
from shardmill.core.table import TableInput
from shardmill.errors import BadInput
from shardmill.expressions.sql_syntax import names_in
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, text_of, values_of
from shardmill.kernels.fingerprint import uniform_draws
from shardmill.kernels.token_table import TokenTable
from shardmill.recipe.durations import Duration
from shardmill.recipe.paths import RecipePath
from shardmill.tables.rows import Rows
from shardmill.tables.values import EXACT_IN_FLOAT, as_numbers

YES = ("1", "1.0", "1,0", "1.00", "+1", "true", "yes")
NO = ("0", "0.0", "0,0", "0.00", "false", "no")
# The largest float32, as it is printed: a little above its exact value.
_FLOAT32_LIMIT = 3.4028235e38


def _valid_sql(sql: str) -> str:
    names_in(sql)
    return sql


Sql = Annotated[str, AfterValidator(_valid_sql)]


def columns_read(column: str | None, expr: str | None) -> tuple[str, ...]:
    """The columns of a rule that has either a `column` or an `expr`."""
    return tuple(names_in(expr)) if expr else (column or "",)


def require_one_source(column: str | None, expr: str | None) -> None:
    if (column is None) == (expr is None):
        raise ValueError("give either `column` or `expr`")


def single(rows: Rows, name: str, column: pa.Array) -> pa.Array:
    """The column, which must have one value a row."""
    if buffers.is_list(column):
        raise BadInput(f"{rows.source}, column {name}: expected one value a row, found lists.")
    return column


def refuse_beyond_float32(rows: Rows, name: str, numbers: pa.Array) -> None:
    """Refuse the rows with a number that float32 cannot come near."""
    items = buffers.items_of(numbers)[1] if buffers.is_list(numbers) else numbers
    if (is_beyond := np.abs(values_of(items)) > _FLOAT32_LIMIT).any():
        why = "{} is too large for float32. Give it `type: float64`, or `clip` it".format
        rows.refuse(is_beyond, name, numbers, why)


def for_each_row(
    rows: Rows, name: str, key: Hashable, function: Callable[[pa.Array], Array]
) -> Array:
    """Apply a function to a column's text, value by value. With codes, each token takes one turn.

    `key` tells the function from the others that are applied to this column.
    """
    if rows.has_codes(name):
        codes, dictionary, _ = rows.coded(name)
        if (tokens := dictionary.tokens) is not None:
            return dictionary.cached(key, lambda: function(tokens)).take(codes)
    return function(single(rows, name, rows.text(name)))


def by_token(column: pa.Array, value_of: Any) -> Array:
    """Call a function once for each distinct token."""
    distinct = TokenTable()
    positions = distinct.add(text_of(column))
    return np.array([value_of(token) for token in distinct.tokens().to_pylist()], float)[positions]


class Label(Model):
    """What the model is to predict. With a list of labels, the other rules go by the first.

    Example: `click`, or `{column: rating, name: liked, at_least: 4}`.

    It is a `column` or an SQL `expr`. By default it must be 0 or 1, also spelt `true`, `false`,
    `yes` or `no`, and anything else is a bad row. `positive` and `negative` list other values, and
    `at_least` is a threshold. With `kind: number` it is any number, of a `type` as for a feature.

    With `from`, it is 1 if an event of that second log is credited to the row. That takes the same
    keys `on`, and a time at most `within` after the row's.

    - Of several such rows, `credit` picks the last by default, or the first, or all.
    - `take: sum` gives the sum of `column` over the row's events instead. `take: delay` gives the
      seconds to the first, or `within` if there is none.
    """

    model_config = ConfigDict(serialize_by_alias=True)

    column: str | None = None
    expr: Sql | None = None
    name: str | None = None
    kind: Literal["binary", "number"] = "binary"
    positive: Texts = ()
    negative: Texts = ()
    at_least: float | None = None
    type: Literal["int64", "float64", "float32"] | None = None
    log: str | None = Field(None, alias="from")
    on: Names | None = None
    within: Duration | None = None
    credit: Literal["last", "first", "all"] | None = None
    take: Literal["sum", "delay"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("from") and given.get("column"):
            given = {"take": "sum"} | given
        if isinstance(given, dict) and given.get("take"):
            return {"kind": "number"} | given
        return {"column": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _suits_its_log(self) -> Self:
        if not self.log:
            if self.on or self.within or self.credit or self.take:
                raise ValueError("`on`, `within`, `credit` and `take` go with `from`")
        elif not (self.name and self.on and self.within):
            raise ValueError("a label with `from` needs `name`, `on` and `within`")
        elif self.expr or self.positive or self.at_least is not None:
            raise ValueError("with `from`, choose the events by the log's `filter`")
        elif (self.take == "sum") != bool(self.column):
            raise ValueError("`take: sum` and `column` go together")
        elif (self.kind == "number") != bool(self.take) or self.type == "int64":
            raise ValueError("with `from`, a label is 0 or 1, or with `take`, a float")
        return self

    @model_validator(mode="after")
    def _has_one_rule(self) -> Self:
        if not self.log:
            require_one_source(self.column, self.expr)
        if self.expr and not self.name:
            raise ValueError("a label with `expr` needs a `name`")
        if bool(self.positive) != bool(self.negative):
            raise ValueError("give both `positive` and `negative`, so that a stray value is caught")
        if self.positive and self.at_least is not None:
            raise ValueError("give either `at_least` or `positive` and `negative`")
        if self.type and self.kind != "number":
            raise ValueError("`type` goes with `kind: number`")
        return self

    @property
    def output_name(self) -> str:
        return self.name or self.source

    @property
    def columns(self) -> tuple[str, ...]:
        """The main log's columns that the label is made from."""
        return self.on or columns_read(self.column, self.expr)

    @property
    def source(self) -> str:
        """The column that `values` reads. An expression's result goes by its text."""
        return f"`{self.expr}`" if self.expr else self.column or self.name or ""

    @property
    def is_numeric(self) -> bool:
        return not self.positive and (self.kind == "number" or self.at_least is not None)

    def values(self, rows: Rows) -> Array:
        """Each row's label, as a float. Rows without a valid one are refused."""
        if self.is_numeric:
            values = values_of(single(rows, self.source, rows.numbers(self.source)))
            expected = "a number"
        else:
            values = for_each_row(rows, self.source, self, partial(self._binary, rows))
            expected = "the label 0 or 1"
            if self.positive:
                expected = f"a label among {[*self.positive, *self.negative]}"
        is_bad = np.isnan(values)
        if self.type == "int64":
            is_bad |= (values != np.trunc(values)) | (np.abs(values) >= EXACT_IN_FLOAT)
            expected = "a whole number below 2^53"
        elif self.kind == "number" and self.type != "float64":
            refuse_beyond_float32(rows, self.source, rows.numbers(self.source))
        if is_bad.any():
            text = rows.text(self.source)
            rows.refuse(is_bad, self.source, text, lambda v: f"expected {expected}, found {v!r}")
        return values if self.at_least is None else (values >= self.at_least).astype(float)

    def _binary(self, rows: Rows, text: pa.Array) -> Array:
        yes, no = (self.positive, self.negative) if self.positive else (YES, NO)
        known = {v.casefold(): label for label, values in enumerate((no, yes)) for v in values}
        if self.positive:
            tokens = rows.tokens_for(self.source, [*known]).to_pylist()
            known = dict(zip(tokens, known.values(), strict=True)) | known
        values = by_token(text, lambda token: known.get(token.casefold(), math.nan))
        if not self.positive and np.isnan(values).any():
            numbers = as_numbers(text)[0]
            values = np.where((numbers == 0) | (numbers == 1), numbers, values)
        return values


class Explode(Model):
    """Make a row of each item in a row's list.

    Example: `impressions`.

    Several columns' items are paired in order, and unequal lengths make a bad row. Text is cut at
    `separator`. The rows from one list stay in one split, and a request gives one item in each row.
    """

    columns: Names = Field(min_length=1)
    separator: Annotated[str, Field(min_length=1)] = " "

    @model_validator(mode="before")
    @classmethod
    def _from_names(cls, given: Any) -> Any:
        return {"columns": given} if isinstance(given, str | list) else given


class Join(Model):
    """Add `columns` from a side table. A row whose key is not there gets missing values.

    Example: `{path: movies.csv, on: movie, columns: [genres]}`.

    `path` is relative to the recipe. `right_on` names the key's columns in the side table, if they
    differ, and its keys must be distinct.

    With `as_of`, which names the side table's column of times, a row gets the latest side row that
    is not after it. Those times are typed, ISO 8601, or in the log's format or `time_format`. With
    `within`, an older value has expired and is missing.
    """

    path: RecipePath
    on: str | tuple[str, ...]
    right_on: Names = ()
    columns: Names = Field(min_length=1)
    as_of: str | None = None
    time_format: str | None = None
    within: Duration | None = None
    input: TableInput = TableInput()

    @model_validator(mode="after")
    def _pairs_its_keys(self) -> Self:
        if not self.keys or len(self.side_keys) != len(self.keys):
            raise ValueError("give one or more columns under `on`, and as many under `right_on`")
        for name in ("time_format", "within"):
            if getattr(self, name) and not self.as_of:
                raise ValueError(f"`{name}` goes with `as_of`")
        return self

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.on,) if isinstance(self.on, str) else self.on

    @property
    def side_keys(self) -> tuple[str, ...]:
        return self.right_on or self.keys


class Filter(Model):
    """Keep the rows for which the SQL `expr` is true, or whose `column` passes every test given.

    Example: `{column: country, one_of: [de, fr]}`.

    A missing value passes only `not_in`.
    """

    column: str | None = None
    expr: Sql | None = None
    present: Literal[True] | None = None
    one_of: Texts | None = None
    not_in: Texts | None = None
    at_least: float | None = None
    at_most: float | None = None
    above: float | None = None
    below: float | None = None

    @model_validator(mode="after")
    def _has_a_test(self) -> Self:
        require_one_source(self.column, self.expr)
        has_tests = len(self.model_dump(exclude_none=True)) > 1
        if self.expr and has_tests:
            raise ValueError("`expr` goes with no other test. Join them with AND")
        if not (self.expr or has_tests):
            raise ValueError(f"give a test: {', '.join(list(Filter.model_fields)[2:])}")
        return self

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that are tested."""
        return columns_read(self.column, self.expr)

    @property
    def bounds(self) -> list[tuple[Any, float]]:
        tests = operator.ge, operator.le, operator.gt, operator.lt
        limits = self.at_least, self.at_most, self.above, self.below
        return [(test, at) for test, at in zip(tests, limits, strict=True) if at is not None]


class Downsample(Model):
    """Keep a share of the training rows whose label is 0, and add a `weight` to match.

    Example: `{keep_negatives: 0.1}`.
    """

    keep_negatives: Annotated[float, Field(gt=0, le=1)]
    seed: int = 0
    weight: str = "weight"

    def keeps(self, rows: Rows, labels: Array) -> Array:
        draws = uniform_draws(rows.row_numbers, self.seed, "negative")
        return (labels != 0) | (draws < self.keep_negatives)  # type: ignore[no-any-return]


class Shuffle(Model):
    """Put each split's rows in a seeded random order.

    Example: `{seed: 0}`.

    It spills a copy of the features to the cache, and sorts 200,000 rows at a time.
    """

    seed: int = 0
