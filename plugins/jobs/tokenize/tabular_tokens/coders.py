"""The fitted coder of one column. Its fields are what the JSON file stores."""

import math
from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, model_validator

from shardmill.errors import BadInput
from shardmill.plugins.jobs.tokenize.tabular_tokens import doubles
from shardmill.plugins.jobs.tokenize.tabular_tokens.amounts import MAX_PLACES, Mark, parse_amount
from shardmill.plugins.jobs.tokenize.tabular_tokens.digits import Digits, Integers, SeenDigits
from shardmill.plugins.jobs.tokenize.tabular_tokens.errors import UnknownKey
from shardmill.plugins.jobs.tokenize.tabular_tokens.sample import Floats
from shardmill.plugins.jobs.tokenize.tabular_tokens.scalers import Quantile, Scaler

MISSING = "nan"
# The label that stands for all rare and unseen ones.
OTHER = "<|other|>"
Unit = Literal["day", "minute", "second", "millisecond", "microsecond"]
MICROSECONDS_IN: dict[Unit, int] = {
    "day": 86_400_000_000,
    "minute": 60_000_000,
    "second": 1_000_000,
    "millisecond": 1000,
    "microsecond": 1,
}
MAX_BASE = 1_000_000
INT64 = range(-(2**63), 2**63)
_EXACT_POWERS_OF_TEN = 22
_SPLITTER = 2.0**27 + 1


class _Code(BaseModel):
    """A column's coder, whose ids run from `start_id` up to `end_id`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: str
    start_id: NonNegativeInt


class CategoryCode(_Code):
    """One id per label."""

    code_type: Literal["category"] = "category"
    items: tuple[str, ...] = Field(min_length=1)
    # Whether the input stored the labels as booleans.
    is_boolean: bool | None = None

    @model_validator(mode="after")
    def _labels_differ(self) -> Self:
        if len(self.item_to_id) != len(self.items):
            raise ValueError("a label occurs twice")
        return self

    @cached_property
    def item_to_id(self) -> dict[str, int]:
        return {item: token for token, item in enumerate(self.items, self.start_id)}

    @property
    def other_id(self) -> int | None:
        """The id of rare and unseen labels, if there is one."""
        return self.item_to_id.get(OTHER)

    @property
    def code_len(self) -> int:
        return 1

    @property
    def end_id(self) -> int:
        return self.start_id + len(self.items)

    @property
    def code_range(self) -> list[tuple[int, int]]:
        return [(self.start_id, self.end_id)]

    def encode(self, item: str) -> list[int]:
        """The ids of one value."""
        if (token := self.item_to_id.get(item.strip(), self.other_id)) is None:
            raise UnknownKey(f"Column {self.name!r} was not fitted with the label {item!r}.")
        return [token]

    def decode(self, ids: Sequence[int]) -> str:
        """The value that one cell's ids stand for."""
        if len(ids) != 1 or not self.start_id <= ids[0] < self.end_id:
            raise UnknownKey(
                f"Column {self.name!r} takes one id from {self.start_id} to {self.end_id - 1}, "
                f"not {', '.join(map(str, ids))}."
            )
        return self.items[ids[0] - self.start_id]


class NumberCode(_Code):
    """A value becomes a whole number of steps above the fitted minimum, written digit by digit."""

    code_len: int = Field(ge=1, le=63)
    base: int = Field(ge=2, le=MAX_BASE)
    hasnan: bool
    seen_digits: SeenDigits | None = None  # least significant first; None gives every digit an id
    # The steps of the largest fitted value. NeMo's coders and those of version 1 do not say.
    fitted_steps: NonNegativeInt | None = None

    @model_validator(mode="after")
    def _digits_suit_the_base(self) -> Self:
        if self.base**self.code_len not in INT64:
            raise ValueError(f"{self.base}**{self.code_len} does not fit in 64 bits")
        if self.seen_digits is not None and (
            len(self.seen_digits) != self.code_len
            or not all(_ascend_below(digits, self.base) for digits in self.seen_digits)
        ):
            raise ValueError("seen_digits must list each position's digits, ascending")
        return self

    @cached_property
    def digits(self) -> Digits:
        positions = self.seen_digits or [range(self.base)] * self.code_len
        return Digits(self.start_id, self.base, positions, hasnan=self.hasnan)

    @cached_property
    def highest_steps(self) -> int:
        """The most steps that a value in the fitted range can have."""
        most = self._possible_steps() if self.fitted_steps is None else self.fitted_steps
        return min(most, self.digits.capacity - 1)

    @property
    def fillall(self) -> bool:
        return self.seen_digits is None

    @property
    def end_id(self) -> int:
        return self.digits.end_id

    @property
    def code_range(self) -> list[tuple[int, int]]:
        return list(self.digits.ranges)

    def encode(self, item: str, *, nearest: bool = False) -> list[int]:
        """The ids of one value. With `nearest`, one that has none gets those of a neighbour."""
        if item == MISSING:
            if not self.hasnan:
                raise BadInput(f"Column {self.name!r} has no id for a missing value. Set hasnan.")
            return list(self.digits.missing_ids)
        steps = self._steps_of(item)
        if not -1 < steps < self.digits.capacity:
            raise BadInput(f"Column {self.name!r}: {item} is outside the fitted range.")
        ids = self.digits.encode(int(steps))
        if nearest:
            return ids
        has_digits = self.fillall or self.digits.decode(ids, self.name) == int(steps)
        if reason := self._approximation(item) if has_digits else "has a digit with no id":
            raise BadInput(
                f"Column {self.name!r}: {item} {reason}, and would come back as "
                f"{self.decode(ids)}. Fit the coder on such values, or set its `nearest` to True."
            )
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        """The value that one cell's ids stand for."""
        steps = self.digits.decode(ids, self.name)
        return MISSING if steps is None else self._text_of(steps)

    def _finite(self, item: str) -> float:
        with suppress(ValueError):
            if math.isfinite(value := float(item)):
                return value
        raise BadInput(f"Column {self.name!r}: {item!r} is neither a finite number nor 'nan'.")

    def _approximation(self, item: str) -> str | None:
        """Why a value's steps are only those of a neighbour, if they are."""
        return None

    @abstractmethod
    def _possible_steps(self) -> int: ...

    @abstractmethod
    def _steps_of(self, item: str) -> float: ...

    @abstractmethod
    def _text_of(self, steps: int) -> str: ...


class ExactCode(NumberCode):
    """A value becomes a whole number of some unit, of which `int_min` is the least fitted."""

    int_min: int = Field(ge=INT64[0], le=INT64[-1])

    def steps(self, values: Integers) -> Integers:
        """-1 for a value that has no code."""
        highest = min(self.int_min + self.digits.capacity - 1, INT64[-1])
        return np.where((values >= self.int_min) & (values <= highest), values - self.int_min, -1)

    def _possible_steps(self) -> int:
        return INT64[-1] - self.int_min


class IntCode(ExactCode):
    """Integers, exactly."""

    code_type: Literal["int"] = "int"

    def _steps_of(self, item: str) -> int:
        value = self._finite(item)
        return int(value if abs(value) < 2**53 else Decimal(item)) - self.int_min

    def _approximation(self, item: str) -> str | None:
        value = Decimal(item)
        return None if value == value.to_integral_value() else "has a fraction"

    def _text_of(self, steps: int) -> str:
        return str(steps + self.int_min)


class DecimalCode(ExactCode):
    """Numbers of up to `places` decimals, exactly. Money may be written with its `symbol`."""

    code_type: Literal["decimal", "money"]
    places: int = Field(ge=0, le=MAX_PLACES)
    symbol: str = ""
    # The decimal mark of the table that was fitted. The library's text always has a point.
    mark: Mark = "."

    def _steps_of(self, item: str) -> int:
        amount = parse_amount(item)
        units = amount.in_units(self.places) if amount else None
        if units is None or (amount and amount.symbol not in ("", self.symbol)):
            raise BadInput(
                f"Column {self.name!r}: {item!r} is no {self.symbol or 'plain'} amount of up to "
                f"{self.places} decimals."
            )
        return units - self.int_min

    def _text_of(self, steps: int) -> str:
        return f"{Decimal(f'{steps + self.int_min}e-{self.places}'):f}"


class DoubleCode(ExactCode):
    """64-bit floats, exactly, by their rank among all such floats."""

    code_type: Literal["double"] = "double"
    floor: int = Field(ge=0, le=INT64[-1])

    def _steps_of(self, item: str) -> int:
        ranks, too_small = doubles.ranks_of(np.array([self._finite(item)]), self.floor)
        if too_small[0]:
            raise BadInput(f"Column {self.name!r}: {item} {doubles.TOO_SMALL}.")
        return int(ranks[0]) - self.int_min

    def _text_of(self, steps: int) -> str:
        return repr(doubles.values_of(np.array([steps + self.int_min]), self.floor).item())


class TimeCode(ExactCode):
    """Dates and times, exactly, as a count of `unit` since 1970 in UTC."""

    code_type: Literal["time"] = "time"
    format: str = "iso"
    unit: Unit
    has_zone: bool = False

    def _steps_of(self, item: str) -> int:
        from shardmill.kernels.times import second_of

        found = filter(math.isfinite, (second_of(item, each) for each in (self.format, "iso")))
        if (seconds := next(found, None)) is not None:
            units, rest = divmod(round(seconds * 1e6), MICROSECONDS_IN[self.unit])
            if not rest:
                return units - self.int_min
        raise BadInput(f"Column {self.name!r}: {item!r} is no time in whole {self.unit}s.")

    def _text_of(self, steps: int) -> str:
        since = (steps + self.int_min) * MICROSECONDS_IN[self.unit]
        try:
            moment = datetime(1970, 1, 1) + timedelta(microseconds=since)
        except OverflowError:
            raise UnknownKey(f"Column {self.name!r}: these ids lie past the year 9999.") from None
        if self.unit == "day":
            return moment.date().isoformat()
        return moment.isoformat(" ") + "Z" * self.has_zone


class FloatCode(NumberCode):
    """Floats, scaled and then cut off after `extra_digits` fractional digits."""

    code_type: Literal["float"] = "float"
    scaler: Scaler
    mval: float
    extra_digits: int = Field(ge=0, le=1000)

    @model_validator(mode="after")
    def _step_is_a_float(self) -> Self:
        if self.base**self.extra_digits > 1e300:
            raise ValueError("the values lie too close together; scale them up")
        return self

    @property
    def steps_per_unit(self) -> float:
        return float(self.base**self.extra_digits)

    @property
    def decimals(self) -> int:
        """NeMo's rule. It follows the scaled value, whatever the column's unit."""
        return max(int(abs(math.log10(0.1 / self.steps_per_unit))), 1)

    def steps(self, values: Floats) -> Integers:
        """-1 for a value that has no code."""
        steps = self._real_steps(values)
        whole = np.where((steps > -1) & (steps < 2.0**63), steps, -1).astype(np.int64)
        whole[whole >= self.digits.capacity] = -1
        return whole

    def values(self, steps: Integers) -> Floats:
        """Before rounding to `decimals`. Not finite for steps that no value gives."""
        with np.errstate(all="ignore"):
            return self.scaler.inverse(steps / self.steps_per_unit + self.mval)

    def rounded(self, values: Floats) -> Floats:
        """What printing to `decimals` places and parsing the text gives."""
        decimals = self.decimals
        unit = 10.0**decimals
        with np.errstate(all="ignore"):
            shifted = values * unit
            whole = np.rint(shifted)
            # The product may have been rounded onto a half. What it lost tells the true side.
            ties = np.flatnonzero(np.abs(shifted - whole) == 0.5)
            lost = _product_error(values[ties], unit)
            whole[ties] = np.rint(shifted[ties] + np.sign(lost) / 2)
            is_coarse = np.abs(shifted) >= 2.0**55  # the float has no digits that far down
            result = np.where(is_coarse, values, whole / unit)
        unsure = ~is_coarse & ((np.abs(shifted) >= 2.0**52) | (decimals > _EXACT_POWERS_OF_TEN))
        result[unsure] = [round(value, decimals) for value in values[unsure].tolist()]
        return result

    def _possible_steps(self) -> int:
        if isinstance(self.scaler, Quantile):
            return int(self._real_steps(np.array(self.scaler.quantiles[-1:]))[0])

        def has_no_value(steps: int) -> bool:
            return not np.isfinite(self.values(np.array([steps]))[0])

        return bisect_left(range(self.digits.capacity), True, key=has_no_value) - 1

    def _real_steps(self, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return (self.scaler.forward(values) - self.mval) * self.steps_per_unit

    def _steps_of(self, item: str) -> float:
        return float(self._real_steps(np.array([self._finite(item)]))[0])

    def _approximation(self, item: str) -> str | None:
        if not isinstance(self.scaler, Quantile):
            return None
        ends = [self.scaler.quantiles[0], self.scaler.quantiles[-1]]
        # Decoding may round an end outwards, and what it gives must be taken back.
        ends += [round(end, self.decimals) for end in ends]
        return None if min(ends) <= float(item) <= max(ends) else "is outside the fitted range"

    def _text_of(self, steps: int) -> str:
        return f"{self.values(np.array([steps]))[0]:.{self.decimals}f}"


AnyNumberCode = IntCode | DecimalCode | DoubleCode | TimeCode | FloatCode
Code = Annotated[CategoryCode | AnyNumberCode, Field(discriminator="code_type")]


def _product_error(left: Floats, right: float) -> Floats:
    """The exact product less the rounded one, by Dekker's split into halves of 26 bits."""
    left_high = left * _SPLITTER - (left * _SPLITTER - left)
    right_high = right * _SPLITTER - (right * _SPLITTER - right)
    left_low, right_low = left - left_high, right - right_high
    high = left_high * right_high - left * right
    return high + left_high * right_low + left_low * right_high + left_low * right_low


def _ascend_below(digits: Sequence[int], base: int) -> bool:
    return (
        bool(digits) and list(digits) == sorted(set(digits)) and 0 <= digits[0] <= digits[-1] < base
    )
