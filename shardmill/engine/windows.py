"""The aggregators of windows: one class for each way to combine the values that a row sees."""

from abc import abstractmethod

import numpy as np
import pyarrow as pa

from shardmill.engine.aggregators import (
    NOTHING,
    Aggregator,
    Events,
    HistoryAggregator,
    WindowBounds,
)
from shardmill.engine.exchange import joined
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, column_of, text_of, unchunked, values_of
from shardmill.kernels.grouping import gathered
from shardmill.kernels.timelines import (
    DIGIT,
    DIGIT_POWERS,
    RangeSums,
    Timeline,
    digits_of,
    interchangeable_runs,
    sliding_minima,
)
from shardmill.kernels.token_table import TokenTable
from shardmill.kernels.window_statistics import (
    decayed_sums,
    deviations,
    distinct_counts,
    last_of_each_value,
    squared_digits,
)
from shardmill.recipe.durations import SECOND, nanoseconds_in
from shardmill.recipe.time_rules import DECAYED_EPOCHS, EPOCH_HALF_LIVES, Window
from shardmill.tables.rows import Rows

MAX_SUMMED = 4e18
# The column of events that has their values.
VALUE = "value"
_DIGIT_NAMES = [f"digit_{power}" for power in DIGIT_POWERS]
# By name, what the state keeps for each run of events.
Parts = dict[str, Array]


def window_aggregator(rule: Window, bounds: WindowBounds) -> Aggregator:
    """A new aggregator for a window."""
    return _AGGREGATORS[rule.take](rule, bounds)


def refuse_unsummable(rows: Rows, name: str, column: pa.Array) -> None:
    """Refuse the rows whose value is too large for a window to add up."""
    why = f"a window adds up numbers below {MAX_SUMMED:.0e}, and found {{}}".format
    rows.refuse(np.abs(values_of(column)) >= MAX_SUMMED, name, column, why)


class WindowAggregator(Aggregator):
    """Gives one number about the values that an event sees, from parts that can be merged."""

    def __init__(self, rule: Window, bounds: WindowBounds) -> None:
        self._rule, self._bounds = rule, bounds

    def update(self, events: Events, include_mask: Array) -> pa.Array:
        timeline = self._bounds.timeline(self, events, include_mask)
        codes, *runs = self._runs(timeline)
        result, parts = self._combine(events, include_mask, timeline, runs)
        values = pa.Table.from_arrays(list(map(column_of, parts.values())), list(parts))
        self.key_state = Events(codes.copy(), gathered(timeline.times, runs[1] - 1), values)
        return column_of(result)

    def _runs(self, timeline: Timeline) -> tuple[Array, Array, Array]:
        return interchangeable_runs(timeline, settled_are_alike=not self._bounds.span)

    @abstractmethod
    def _combine(
        self, events: Events, include_mask: Array, timeline: Timeline, runs: list[Array]
    ) -> tuple[Array, Parts]:
        """Each event's result, and each run's values merged into the parts that are kept."""

    def _kept(self, part: str) -> Array:
        return (
            NOTHING if self.key_state is None else values_of(unchunked(self.key_state.values[part]))
        )

    def _running(self, new: Parts, timeline: Timeline, runs: list[Array]) -> tuple[Array, Parts]:
        """The running sums of some parts, with a row for each event, and each run's sums."""
        running = np.zeros((len(timeline.sources) + 1, len(new)), np.int64)
        for at, (name, values) in enumerate(new.items()):
            running[1:, at] = np.r_[self._kept(name), values].take(timeline.sources).cumsum()
        return running, dict(zip(new, (running[runs[1]] - running[runs[0]]).T.copy(), strict=True))


class SinceLast(WindowAggregator):
    """The seconds since the latest event."""

    def _runs(self, timeline: Timeline) -> tuple[Array, Array, Array]:
        # Only the latest matters, so nothing that is settled expires before it.
        return interchangeable_runs(timeline, settled_are_alike=True)

    def _combine(
        self, events: Events, include_mask: Array, timeline: Timeline, runs: list[Array]
    ) -> tuple[Array, Parts]:
        whole, rest = np.divmod(events.times - np.r_[0, timeline.times][timeline.ends], SECOND)
        seconds = np.where(timeline.ends > timeline.starts, whole + rest / SECOND, np.nan)
        return seconds, {"count": np.ones(len(runs[0]), np.int64)}


class Extreme(WindowAggregator):
    """The least value, or the greatest."""

    def _combine(
        self, events: Events, include_mask: Array, timeline: Timeline, runs: list[Array]
    ) -> tuple[Array, Parts]:
        sign, values = 1 if self._rule.take == "min" else -1, _values(events, include_mask)
        least = np.r_[self._kept("least"), sign * values + 0.0].take(timeline.sources)
        result = sign * sliding_minima(least, timeline.starts, timeline.ends) + 0.0
        return result, {"least": sliding_minima(least, *runs)}


class Count(WindowAggregator):
    """How many events there are."""

    def _combine(
        self, events: Events, include_mask: Array, timeline: Timeline, runs: list[Array]
    ) -> tuple[Array, Parts]:
        counts, sums = (
            np.zeros(len(include_mask)),
            RangeSums(self._kept("count"), None, timeline.sources),
        )
        sums.add_to(counts, timeline.starts, timeline.ends)
        return counts, {"count": sums.of(*runs)}


class Sum(Count):
    """The sum of the values, or their mean."""

    def _combine(
        self, events: Events, include_mask: Array, timeline: Timeline, runs: list[Array]
    ) -> tuple[Array, Parts]:
        counts, parts = super()._combine(events, include_mask, timeline, runs)
        parts |= dict.fromkeys(_DIGIT_NAMES, np.zeros(len(runs[0]), np.int64))
        totals, digits = np.zeros(len(counts)), digits_of(_values(events, include_mask))
        for name, power, new in reversed([*zip(_DIGIT_NAMES, DIGIT_POWERS, digits, strict=True)]):
            if new.any() or self._kept(name).any():
                sums = RangeSums(self._kept(name), new, timeline.sources)
                sums.add_to(totals, timeline.starts, timeline.ends, float(DIGIT) ** power)
                parts[name] = sums.of(*runs)
        if self._rule.take == "mean":
            with np.errstate(invalid="ignore"):
                totals /= counts
            totals[counts == 0] = np.nan  # 0 / 0 has a sign, which depends on the CPU
        return totals, parts


class Deviation(WindowAggregator):
    """The sample standard deviation."""

    def _combine(
        self, events: Events, include_mask: Array, timeline: Timeline, runs: list[Array]
    ) -> tuple[Array, Parts]:
        digits = digits_of(_values(events, include_mask))[::-1].astype(np.int64)
        new = {"count": np.ones(len(include_mask), np.int64)}
        new |= zip(_DIGIT_NAMES[::-1], digits, strict=True)
        new |= {f"square_{at}": each for at, each in enumerate(squared_digits(digits))}
        running, parts = self._running(new, timeline, runs)
        return deviations(running, timeline.starts, timeline.ends), parts


class DecayedSum(WindowAggregator):
    """The sum of the values, each halved for every half-life of its age.

    A value is kept as it will stand at the end of its epoch, so that one epoch's add up exactly.
    """

    @property
    def _epoch(self) -> int:
        return nanoseconds_in(self._rule.half_life) * EPOCH_HALF_LIVES

    def _runs(self, timeline: Timeline) -> tuple[Array, Array, Array]:
        return interchangeable_runs(timeline, not self._rule.over, self._epoch)

    def _combine(
        self, events: Events, include_mask: Array, timeline: Timeline, runs: list[Array]
    ) -> tuple[Array, Parts]:
        now, elapsed = np.divmod(events.times, self._epoch)
        left_at_the_end = np.exp2((elapsed / self._epoch - 1) * EPOCH_HALF_LIVES)
        digits = digits_of(_values(events, include_mask) * left_at_the_end)
        new = dict(zip(_DIGIT_NAMES[::-1], digits[::-1], strict=True))
        running, parts = self._running(new, timeline, runs)
        epochs, seen = timeline.times // self._epoch, (timeline.starts, timeline.ends)
        totals = decayed_sums(running, epochs, seen, now, DECAYED_EPOCHS, 0.5**EPOCH_HALF_LIVES)
        return totals / left_at_the_end, parts


class Distinct(Aggregator):
    """How many different values there are. The state has the latest event of each."""

    def __init__(self, rule: Window, bounds: WindowBounds) -> None:
        self._bounds = bounds

    def update(self, events: Events, include_mask: Array) -> pa.Array:
        timeline = self._bounds.timeline(self, events, include_mask)
        kept = [] if self.key_state is None else [self.key_state.values]
        tokens = unchunked(joined([*kept, events.values])[VALUE]).fill_null("")
        values = TokenTable().add(text_of(tokens)).take(timeline.sources)
        runs = interchangeable_runs(timeline, settled_are_alike=True)
        codes, places = last_of_each_value(values, runs)
        latest = tokens.take(column_of(timeline.sources[places]))
        self.key_state = Events(codes, timeline.times[places], pa.table([latest], [VALUE]))
        return column_of(distinct_counts(values, timeline.starts, timeline.ends))


class Last(Aggregator):
    """The latest value, which may be text. It is a history of one."""

    def __init__(self, rule: Window, bounds: WindowBounds) -> None:
        self._history = HistoryAggregator(bounds, 1, lambda values: unchunked(values[VALUE]))

    def update(self, events: Events, include_mask: Array) -> pa.Array:
        history = self._history
        history.key_state, history.exact_from = self.key_state, self.exact_from
        items, starts, ends = history.update(events, include_mask)
        self.key_state = history.key_state
        missing = pa.array([np.nan if items.type == pa.float64() else ""], items.type)
        places = np.where(ends > starts, starts, len(items)).astype(np.int64)
        return buffers.take(pa.concat_arrays([items, missing]), places)


def _values(events: Events, include_mask: Array) -> Array:
    """A window's values, with 0 for those that do not count, which may be missing."""
    values = values_of(unchunked(events.values[VALUE]))
    return values if include_mask.all() else np.where(include_mask, values, 0)


_AGGREGATORS: dict[str, type[WindowAggregator | Distinct | Last]] = {
    "count": Count,
    "sum": Sum,
    "mean": Sum,
    "min": Extreme,
    "max": Extreme,
    "since_last": SinceLast,
    "last": Last,
    "distinct": Distinct,
    "std": Deviation,
    "decayed_sum": DecayedSum,
}
