"""Dividing rows into train, validation and test."""

import math
from fnmatch import fnmatchcase
from functools import partial
from typing import Annotated, Self

import numpy as np
from pydantic import PositiveFloat, PositiveInt, StringConstraints, model_validator

from shardmill.core.base import Model
from shardmill.core.names import Texts
from shardmill.kernels.buffers import Array, text_of
from shardmill.kernels.fingerprint import fingerprints, uniform_draws
from shardmill.kernels.times import second_of, seconds_of, why_not_a_time
from shardmill.recipe.durations import SECOND, Duration
from shardmill.recipe.hours import HOUR, hour_of, hour_text, hours_in, period_of
from shardmill.recipe.row_rules import by_token, for_each_row
from shardmill.tables.rows import Rows

TRAIN = "train"
MAX_PERIODS = 100
SplitName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9]*$")]
# What a column or a file's name usually calls each split.
USUAL_NAMES = {
    TRAIN: ("train", "training"),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test", "testing"),
}


class Split(Model):
    """Divide the rows into `train` and other splits, in one of six ways.

    - `fractions: {train: 0.9, test: 0.1}` draws rows. With a `key`, it draws that column's values,
      which then never span splits.
    - `time`, with `starts: {test: 2026-03-01}`, says when each split after `train` starts.
    - `column` names one that says `train`, `validation` (or `valid`, `val`, `dev`) or `test`, or
      the `values` given for each split.
    - `files: {test: "test*"}` goes by file names. Other files are train.
    - `last: {validation: 1, test: 1}` takes the last rows of each `key`. A key with no more rows
      than those stays whole in train.
    - `latest: {valid: 1d}` takes the end of the data by the recipe's `time`, and moves on with each
      append.
    """

    fractions: dict[SplitName, PositiveFloat] = {}
    key: str | None = None
    seed: int = 0
    time: str | None = None
    time_format: str = "iso"
    starts: dict[SplitName, str | int] = {}
    column: str | None = None
    values: dict[SplitName, Texts] = {}
    files: dict[SplitName, Texts] = {}
    last: dict[SplitName, PositiveInt] = {}
    latest: dict[SplitName, Duration] = {}

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        ways = [self.fractions, self.time, self.column, self.files, self.last, self.latest]
        if sum(map(bool, ways)) != 1 or bool(self.time) != bool(self.starts):
            raise ValueError(
                "give one of `fractions`, `time` and `starts`, `column`, `files`, `last` or "
                "`latest`"
            )
        if self.key and not (self.fractions or self.last):
            raise ValueError("`key` goes with `fractions` or `last`")
        if self.last and (not self.key or TRAIN in self.last):
            raise ValueError("`last` needs a `key`, and names the splits other than `train`")
        if TRAIN in self.latest or (self.latest and sum(self._periods) > MAX_PERIODS):
            raise ValueError(
                f"`latest` names the splits other than `train`, with up to {MAX_PERIODS} days or "
                "hours in all"
            )
        if self.values and not self.column:
            raise ValueError("`values` goes with `column`")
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
        # Whatever order they are written in, test is the latest of a key's last rows.
        last = dict.fromkeys(sorted(self.last or self.latest, key=lambda name: name == "test"))
        named = self.fractions or self.starts or last or self.files or self.values or USUAL_NAMES
        return [TRAIN, *(name for name in named if name != TRAIN)]

    def train_until(self, time_column: str, last_hour: int | None) -> int | None:
        """The last time of the train split in nanoseconds, if the rows are split by that column."""
        if self.latest and last_hour is not None:
            return hour_of(self.period_names(last_hour)[-1]) * HOUR - 1
        return int(self._start_seconds[0] * SECOND) - 1 if self.time == time_column else None

    @property
    def needed_column(self) -> str | None:
        return self.key or self.time or self.column

    def assign(self, rows: Rows) -> Array:
        """Each row's split, as its place in `names`."""
        if self.files:
            return np.full(len(rows), self.names.index(self.split_of_file(rows.source)))
        if self.column:
            return self._by_column(rows, self.column)
        if self.time:
            read = partial(seconds_of, time_format=self.time_format)
            seconds = for_each_row(rows, self.time, "split by time", read)
            if (is_bad := ~np.isfinite(seconds)).any():
                text = rows.text(self.time)
                rows.refuse(is_bad, self.time, text, lambda v: why_not_a_time(v, self.time_format))
            return np.searchsorted(self._start_seconds, seconds, side="right")
        # The rows that `explode` makes of one stay together.
        identities = rows.input_row_numbers
        if self.key:
            identities = for_each_row(rows, self.key, "hash", lambda t: fingerprints(text_of(t)))
        ends = np.cumsum([self.fractions[name] for name in self.names])[:-1]
        return np.searchsorted(ends, uniform_draws(identities, self.seed, "split"), side="right")

    def assign_last(self, following: Array) -> Array:
        """Each row's split, by how many rows of its key follow it. For -1, that is train."""
        ends = np.cumsum([self.last[name] for name in self.names[:0:-1]])
        from_end = np.searchsorted(ends, following, side="right")
        return np.where(following < 0, 0, len(self.last) - from_end)

    def period_names(self, last_hour: int) -> list[str]:
        """The days or hours that `latest` holds out, from the last one back.

        Each has shards of its own, which can so change their split as time goes on.
        """
        last = last_hour - last_hour % self._period
        hours = (last - back * self._period for back in range(sum(self._periods)))
        return [hour_text(hour, self._period) for hour in hours]

    def assign_latest(self, times: Array, last_hour: int) -> Array:
        """Each row's place in `period_names` from 1, or 0 for train."""
        back = np.maximum(last_hour // self._period - times // (HOUR * self._period), 0)
        return np.where(back < sum(self._periods), back + 1, 0)

    def split_of_shard(self, name: str, last_hour: int) -> str:
        """The split that `latest` gives a shard, which is named after its period or is train."""
        if (start := name.partition("_")[0].partition(".")[0]) == TRAIN:
            return TRAIN
        back = last_hour // self._period - hour_of(start) // self._period
        return self.names[::-1][np.searchsorted(np.cumsum(self._periods), back, side="right")]

    def split_of_file(self, uri: str) -> str:
        """The first split with a pattern for the file's name, or for the end of its path."""
        steps = uri.split("/")
        for name, patterns in self.files.items():
            for pattern in patterns:
                if fnmatchcase("/".join(steps[-1 - pattern.count("/") :]), pattern):
                    return name
        return TRAIN

    def _by_column(self, rows: Rows, column: str) -> Array:
        spellings = self.values or USUAL_NAMES
        places = {TRAIN: 0} if TRAIN not in spellings else {}
        for name, values in spellings.items():
            tokens = [*values, *rows.tokens_for(column, values).to_pylist()]
            places |= {token.casefold(): self.names.index(name) for token in tokens}
        read = partial(by_token, value_of=lambda token: places.get(token.casefold(), math.nan))
        found = for_each_row(rows, column, "split by name", read)
        if np.isnan(found).any():
            why = "{!r} names no split. Say which it is under the split's `values`".format
            rows.refuse(np.isnan(found), column, rows.text(column), why)
        return np.nan_to_num(found).astype(np.int64)

    @property
    def _period(self) -> int:
        return period_of(*map(hours_in, self.latest.values()))

    @property
    def _periods(self) -> list[int]:
        """How many periods each split of `latest` has, from the last split back."""
        return [hours_in(self.latest[name]) // self._period for name in self.names[:0:-1]]

    @property
    def _start_seconds(self) -> list[float]:
        own = [second_of(str(start), self.time_format) for start in self.starts.values()]
        iso = [second_of(str(start), "iso") for start in self.starts.values()]
        return [a if math.isfinite(a) else b for a, b in zip(own, iso, strict=True)]
