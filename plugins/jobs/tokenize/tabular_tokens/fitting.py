"""From a column's statistics to its coder."""

import math
from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import ValidationError

from shardmill.errors import BadInput
from shardmill.plugins.jobs.tokenize.tabular_tokens import doubles
from shardmill.plugins.jobs.tokenize.tabular_tokens.coders import (
    INT64,
    MISSING,
    OTHER,
    AnyNumberCode,
    CategoryCode,
    Code,
    DecimalCode,
    DoubleCode,
    FloatCode,
    IntCode,
    NumberCode,
    TimeCode,
)
from shardmill.plugins.jobs.tokenize.tabular_tokens.config import (
    SPELT_KINDS,
    ColumnConfig,
    first_problem,
)
from shardmill.plugins.jobs.tokenize.tabular_tokens.digits import seen_digits
from shardmill.plugins.jobs.tokenize.tabular_tokens.format_counts import FormatCounts
from shardmill.plugins.jobs.tokenize.tabular_tokens.sample import FloatSample
from shardmill.plugins.jobs.tokenize.tabular_tokens.scalers import SCALERS
from shardmill.plugins.jobs.tokenize.tabular_tokens.units import (
    amounts_in_units,
    is_missing,
    times_in_units,
)

AnyCode = TypeVar("AnyCode", bound=CategoryCode | NumberCode)

_FLOAT_STEPS = 10**6


def fit_array(config: ColumnConfig, array: ArrayLike) -> Code:
    """Fit on a whole column in memory. Ids start at 0."""
    column = np.asarray(array).ravel()
    if not len(column):
        raise BadInput(f"Column {config.name!r} has no values to fit on.")
    if config.code_type == "category":
        counts = Counter(str(label).strip() for label in column) if config.min_count else Counter()
        labels = (label.strip() for label in _labels_in_order(column))
        return fit_category(config, {label: counts[label] for label in labels})
    if config.code_type in SPELT_KINDS:
        config, column = _in_units(config, column)
    values = _present_numbers(config, column)
    if config.code_type == "double":
        config, values = _as_ranks(config, values.astype(np.float64))
    code: AnyNumberCode
    if config.code_type != "float":
        code = fit_int(config, int(values.min()), int(values.max()))
        steps = code.steps(values.astype(np.int64))
    else:
        floats = values.astype(np.float64)
        code = fit_float(config, FloatSample.of(floats))
        steps = code.steps(floats)
    if config.fillall:
        return code
    return revised(code, seen_digits=seen_digits(steps, code.base, code.code_len))


def fit_category(config: ColumnConfig, counts: Mapping[str, int]) -> CategoryCode:
    """A coder for these labels, in their order. With `min_count`, later data always has ids."""
    items = list(counts)
    if config.min_count:
        items = [label for label in items if counts[label] >= config.min_count] + [MISSING, OTHER]
    return CategoryCode(name=config.name, start_id=0, items=tuple(dict.fromkeys(items)))


def fit_int(
    config: ColumnConfig, low: int, high: int
) -> IntCode | DecimalCode | DoubleCode | TimeCode:
    """A coder for the values from `low` to `high`, which count the column's unit."""
    needed = _digits_for(high - low, config.base)
    if low not in INT64 or high not in INT64 or config.base**needed not in INT64:
        raise BadInput(
            f"Column {config.name!r} runs from {low} to {high}, beyond what 64 bits hold in base "
            f"{config.base}. Make it a category or a float, or leave it out."
        )
    if config.code_len is not None and config.code_len < needed:
        raise BadInput(
            f"Column {config.name!r} runs from {low} to {high}, which takes {needed} digits in "
            f"base {config.base}. Raise code_len from {config.code_len}, or raise base."
        )
    fields = _digit_fields(config, config.code_len or needed)
    fields |= {"int_min": low, "fitted_steps": high - low}
    if config.code_type == "double":
        return DoubleCode(**fields, **config.model_dump(include={"floor"}))
    if config.code_type == "time":
        return TimeCode(**fields, **config.model_dump(include={"format", "unit", "has_zone"}))
    if config.code_type in SPELT_KINDS:
        spelling = config.model_dump(include={"code_type", "places", "symbol", "mark"})
        return DecimalCode(**fields, **spelling)
    return IntCode(**fields)


def fit_float(config: ColumnConfig, sample: FloatSample) -> FloatCode:
    """A coder for floats like those of a sample."""
    try:
        if math.isinf(sample.high - sample.low):
            raise OverflowError("their difference overflows")
        with np.errstate(all="ignore"):
            scaler = SCALERS[config.transform].fit(sample)
            scaled = scaler.forward(
                np.append(sample.distribution.values, [sample.low, sample.high])
            )
        mval = float(scaled.min())
        top = float(scaled.max()) - mval
        # NeMo's formula, kept for its ids: int() truncates toward zero, and log() can fall short.
        whole_digits = int(math.log(top, config.base)) + 1 if top else 1
        code_len = config.code_len or _float_code_len(config.base, whole_digits, sample)
        code = FloatCode(
            **_digit_fields(config, code_len),
            scaler=scaler,
            mval=mval,
            extra_digits=max(code_len - whole_digits, 0),
        )
    except (ValueError, OverflowError) as error:
        reason = first_problem(error) if isinstance(error, ValidationError) else error
        raise BadInput(
            f"Column {config.name!r}: the {config.transform} transform cannot be fitted on values "
            f"from {sample.low} to {sample.high} ({reason}). Rescale it, or change the transform."
        ) from None
    if top * code.steps_per_unit >= code.digits.capacity:
        advice = "Raise code_len" if code_len <= whole_digits else "Change the base"
        raise BadInput(
            f"Column {config.name!r}: scaled values span {top:g}, which does not fit {code_len} "
            f"digits in base {config.base}. {advice}, or use the quantile transform."
        )
    return revised(code, fitted_steps=int(top * code.steps_per_unit))


def revised(code: AnyCode, **changes: object) -> AnyCode:
    """A copy with some fields changed. `model_copy` would keep the stale cached tables."""
    return type(code).model_validate(code.model_dump() | changes)  # type: ignore[return-value]


def _digit_fields(config: ColumnConfig, code_len: int) -> dict[str, Any]:
    fields = config.model_dump(include={"name", "base", "hasnan"})
    return fields | {"start_id": 0, "code_len": code_len}


def _digits_for(number: int, base: int) -> int:
    digits = 1
    while base**digits <= number:
        digits += 1
    return digits


def _float_code_len(base: int, whole_digits: int, sample: FloatSample) -> int:
    """A million steps per scaled unit, and more for small values, which need more decimals."""
    magnitude = min(max(abs(sample.low), abs(sample.high)) or 1.0, 1.0)
    steps = _FLOAT_STEPS * 10 ** int(-math.log10(magnitude))
    return min(
        max(whole_digits, 1) + _digits_for(steps - 1, base), _digits_for(INT64[-1], base) - 1
    )


def _in_units(config: ColumnConfig, column: NDArray[Any]) -> tuple[ColumnConfig, NDArray[Any]]:
    """The finished configuration of a decimal, money or time column, and its distinct values."""
    import pyarrow as pa

    texts = sorted({str(v) for v in column if v is not None and not is_missing(str(v))})
    once = [1] * len(texts)
    if config.code_type == "time":
        config = FormatCounts.of_times(texts, once, config.format).completed(config)
        assert config.format
        assert config.unit
        units = times_in_units(pa.array(texts), config.format, config.unit)
    else:
        config = FormatCounts.of_amounts(texts, once, ["."]).completed(config)
        units = amounts_in_units(texts, config.places or 0, config.symbol or "", ".")
    if units.unreadable.any():
        stray = texts[int(units.unreadable.argmax())]
        raise BadInput(
            f"Column {config.name!r}: {stray!r} does not fit its {config.code_type} code."
        )
    return config, units.values


def _as_ranks(config: ColumnConfig, values: NDArray[Any]) -> tuple[ColumnConfig, NDArray[Any]]:
    """The finished configuration of a double column, and its values as whole numbers."""
    floor = doubles.floor_for(np.abs(values).max())
    ranks, too_small = doubles.ranks_of(values, floor)
    if too_small.any():
        raise BadInput(f"Column {config.name!r}: {values[too_small][0]} {doubles.TOO_SMALL}.")
    return config.model_copy(update={"floor": floor}), ranks


def _labels_in_order(column: NDArray[Any]) -> list[str]:
    try:
        return [str(label) for label in np.unique(column)]
    except TypeError:  # pandas marks a missing string with a float NaN, which does not sort
        return sorted({str(label) for label in column})


def _present_numbers(config: ColumnConfig, column: NDArray[Any]) -> NDArray[Any]:
    if column.dtype.kind in "iu":
        return column
    try:
        floats = column.astype(np.float64)
    except (ValueError, TypeError) as error:
        raise BadInput(f"Column {config.name!r} must hold numbers: {error}.") from None
    if np.isinf(floats).any():
        row = int(np.argmax(np.isinf(floats)))
        raise BadInput(f"Column {config.name!r}, index {row}: infinity has no code. Use NaN.")
    present = ~np.isnan(floats)
    if not present.any():
        raise BadInput(f"Column {config.name!r} has no values to fit on: all are missing.")
    if config.code_type == "int" and column.dtype.kind in "OU":
        return np.array([int(Decimal(str(value))) for value in column[present]], object)
    return floats[present]
