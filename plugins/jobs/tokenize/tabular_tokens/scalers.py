"""The three scalings of a float column. Each rounds as its scikit-learn original does."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, field_validator

from shardmill.core.extras import import_extra
from shardmill.plugins.jobs.tokenize.tabular_tokens.sample import Floats, FloatSample

_KNOTS = 100
_EPSILON = float(np.finfo(np.float64).eps)


class _Scaler(BaseModel):
    """A fitted map of a float column onto a scale that digits can hold."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True, eq=False)
class _Curve:
    """The knots of a quantile scaler and their levels, as arrays."""

    knots: Floats
    levels: Floats


class Quantile(_Scaler):
    """A value's place among the fitted percentiles, from 0 to 1. Values beyond them are clipped."""

    transform: Literal["quantile"] = "quantile"
    quantiles: tuple[float, ...] = Field(min_length=1)

    @field_validator("quantiles")
    @classmethod
    def _ascend(cls, quantiles: tuple[float, ...]) -> tuple[float, ...]:
        if list(quantiles) != sorted(quantiles):
            raise ValueError("quantiles must ascend")
        return quantiles

    @classmethod
    def fit(cls, sample: FloatSample) -> Self:
        levels = np.linspace(0, 1, min(_KNOTS, sample.distribution.size))
        knots = sample.distribution.percentiles(levels * 100)
        knots[[0, -1]] = sample.low, sample.high
        return cls(quantiles=tuple(knots.tolist()))

    def forward(self, x: Floats) -> Floats:
        knots, levels = self._curve.knots, self._curve.levels
        # Upwards and downwards differ where knots tie; the mean puts a tied value mid-way.
        scaled: Floats = 0.5 * (
            self._interpolate(x, knots, levels) - self._interpolate(-x, -knots[::-1], -levels[::-1])
        )
        scaled[x >= knots[-1]] = 1.0
        scaled[x <= knots[0]] = 0.0
        return scaled

    def inverse(self, scaled: Floats) -> Floats:
        knots, levels = self._curve.knots, self._curve.levels
        return self._interpolate(scaled, levels, knots)

    def _interpolate(self, x: Floats, knots: Floats, levels: Floats) -> Floats:
        return np.interp(x, knots, levels)

    @cached_property
    def _curve(self) -> _Curve:
        return _Curve(np.array(self.quantiles), np.linspace(0, 1, len(self.quantiles)))


class Robust(_Scaler):
    """Distance from the median, in interquartile ranges."""

    transform: Literal["robust"] = "robust"
    center: float
    scale: PositiveFloat

    @classmethod
    def fit(cls, sample: FloatSample) -> Self:
        lower, upper = sample.distribution.percentiles([25, 75]).tolist()
        spread = upper - lower if upper - lower >= 10 * _EPSILON else 1.0
        return cls(center=sample.distribution.median(), scale=spread)

    def forward(self, x: Floats) -> Floats:
        return (x - self.center) / self.scale

    def inverse(self, scaled: Floats) -> Floats:
        return scaled * self.scale + self.center


class YeoJohnson(_Scaler):
    """The Yeo-Johnson power transform, then standardised. Only fitting needs scikit-learn."""

    transform: Literal["yeo-johnson"] = "yeo-johnson"
    power: float
    mean: float
    scale: PositiveFloat

    @classmethod
    def fit(cls, sample: FloatSample) -> Self:
        sklearn = import_extra("sklearn.preprocessing", "tabular")
        column = sample.in_row_order[:, None]
        power = float(sklearn.PowerTransformer(standardize=False).fit(column).lambdas_[0])
        standard = sklearn.StandardScaler().fit(cls(power=power, mean=0, scale=1).forward(column))
        return cls(power=power, mean=standard.mean_[0], scale=standard.scale_[0])

    def forward(self, x: Floats) -> Floats:
        bent = _by_sign(_bend, x, self.power)
        return (bent - self.mean) / self.scale

    def inverse(self, scaled: Floats) -> Floats:
        return _by_sign(_unbend, scaled * self.scale + self.mean, self.power)


Scaler = Annotated[Quantile | Robust | YeoJohnson, Field(discriminator="transform")]
SCALERS: dict[str, type[Quantile | Robust | YeoJohnson]] = {
    "quantile": Quantile,
    "robust": Robust,
    "yeo-johnson": YeoJohnson,
}


def _by_sign(curve: Callable[[Floats, float], Floats], x: Floats, power: float) -> Floats:
    """The negative half of the transform mirrors the positive one, with power 2 - `power`."""
    result = np.empty_like(x)
    positive = x >= 0
    result[positive] = curve(x[positive], power)
    result[~positive] = -curve(-x[~positive], 2 - power)
    return result


def _bend(x: Floats, power: float) -> Floats:
    return np.log1p(x) if abs(power) < _EPSILON else np.expm1(power * np.log1p(x)) / power


def _unbend(y: Floats, power: float) -> Floats:
    return (np.exp(y) if abs(power) < _EPSILON else np.power(y * power + 1, 1 / power)) - 1
