"""How a column spells its decimals, money or times, which their coders must know before a fit."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from shardmill.core.base import Model
from shardmill.errors import BadInput
from shardmill.plugins.jobs.tokenize.tabular_tokens.amounts import (
    MARKS,
    MAX_PLACES,
    Mark,
    parse_amount,
)
from shardmill.plugins.jobs.tokenize.tabular_tokens.coders import MICROSECONDS_IN
from shardmill.plugins.jobs.tokenize.tabular_tokens.config import ColumnConfig

_PROBED_VALUES = 16
_ZONE = re.compile(r":\d\d.*(Z|UTC|GMT|[-+]\d\d:?\d\d)$")


class FormatCounts(Model):
    """What some rows of a column show. A *reading* is a decimal mark, or a format of times."""

    # How many values each reading fits.
    fits: dict[str, int] = {}
    # By reading, the most decimals, or the place of the finest unit among `MICROSECONDS_IN`.
    precision: dict[str, int] = {}
    symbols: dict[str, int] = {}
    has_zone: bool = False

    @classmethod
    def of_amounts(cls, texts: Sequence[str], counts: Sequence[int], marks: Sequence[Mark]) -> Self:
        """Try distinct values, each with its count, as decimals or money."""
        fits, places, symbols = Counter[str](), Counter[str](), Counter[str]()
        for text, count in zip(texts, counts, strict=True):
            symbol = ""
            for mark in marks:
                if amount := parse_amount(text, mark):
                    fits[mark] += count
                    places[mark], symbol = max(places[mark], amount.places), amount.symbol
            if symbol:
                symbols[symbol] += count
        return cls(fits=fits, precision=places, symbols=symbols)

    @classmethod
    def of_times(cls, texts: Sequence[str], counts: Sequence[int], given: str | None) -> Self:
        """Try distinct values, each with its count, as times in any or a given format."""
        import pyarrow as pa

        from shardmill.kernels.times import TIME_PATTERNS, second_of, seconds_of

        fits, units, probed = {}, {}, texts[:_PROBED_VALUES]
        column, has_clock = pa.array(texts, pa.large_string()), any(":" in text for text in texts)
        for name in [given] if given else ["iso", *TIME_PATTERNS]:
            if given or any(np.isfinite(second_of(text, name)) for text in probed):
                is_time = np.isfinite(seconds := seconds_of(column, name))
                fits[name] = int(np.asarray(counts, np.int64)[is_time].sum())
                units[name] = max(_unit_of(seconds[is_time]), int(has_clock))
        return cls(fits=fits, precision=units, has_zone=any(map(_ZONE.search, texts)))

    def merge(self, later: "FormatCounts") -> "FormatCounts":
        """The counts of these rows and of some later ones."""
        return FormatCounts(
            fits=Counter(self.fits) + Counter(later.fits),
            precision=Counter(self.precision) | Counter(later.precision),
            symbols=Counter(self.symbols) + Counter(later.symbols),
            has_zone=self.has_zone or later.has_zone,
        )

    @property
    def most_fitted(self) -> int:
        """How many values the best reading fits."""
        return max(self.fits.values(), default=0)

    @property
    def best(self) -> list[str]:
        """The readings that fit the most values. `iso` wins, as it takes nothing ambiguous."""
        found = sorted(name for name, count in self.fits.items() if count == self.most_fitted > 0)
        return ["iso"] if "iso" in found else found

    def completed(self, config: ColumnConfig, usual_mark: str = MARKS[0]) -> ColumnConfig:
        """A decimal, money or time column's configuration, with what it left open filled in."""
        column, is_time = f"Column {config.name!r}", config.code_type == "time"
        if not (best := self.best):
            advice = "Give their `format`" if is_time else "Give it another code_type"
            raise BadInput(f"{column} has no value that reads as {config.code_type}. {advice}.")
        if is_time and len(best) > 1:
            raise BadInput(f"{column} may be {' or '.join(best)}. Give its `format`.")
        reading = usual_mark if usual_mark in best else best[0]
        precision = self.precision.get(reading, 0)
        found: dict[str, Any]
        if is_time:
            unit = list(MICROSECONDS_IN)[precision]
            found = {"format": reading, "unit": unit, "has_zone": self.has_zone}
        else:
            symbol = max(sorted(self.symbols), key=self.symbols.__getitem__, default="")
            found = {"mark": reading, "places": min(precision, MAX_PLACES)}
            found["symbol"] = symbol if config.code_type == "money" else ""
        return config.model_copy(
            update={k: v for k, v in found.items() if getattr(config, k) is None}
        )


def _unit_of(seconds: Any) -> int:
    microseconds = np.rint(seconds * 1e6).astype(np.int64)
    sizes = MICROSECONDS_IN.values()
    return next(at for at, size in enumerate(sizes) if not (microseconds % size).any())
