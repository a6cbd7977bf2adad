"""Times to their parts."""

from typing import ClassVar, Literal

import numpy as np
import pyarrow as pa

from shardmill.engine.op import Context, Op, TakesText
from shardmill.engine.types import Kind
from shardmill.kernels.buffers import Array, column_of
from shardmill.kernels.times import seconds_of, why_not_a_time

Part = Literal["year", "month", "day", "weekday", "weekend", "hour", "minute"]
DAY = 86_400
THURSDAY = 4
# The ISO 8601 that exported models read. Its groups are the year, month, day, hour, minute, second,
# and the hours and minutes of the offset. TensorFlow can refer to no more than nine.
_HOUR, _SIXTY = r"(?:[01]\d|2[0-3])", r"[0-5]\d"
ISO = (
    rf"(\d{{4}})-(0[1-9]|1[0-2])-(\d\d)(?:[T ]({_HOUR})(?::({_SIXTY})(?::({_SIXTY})(?:[.,]\d+)?)?)?"
    rf"(?: ?Z| UTC| ?([-+]{_HOUR})(?::?({_SIXTY}))?)?)?"
)


class DatePart(TakesText, Op):
    """One part of a time, in UTC, as a number. Sunday is weekday 0."""

    shorthand: ClassVar[str] = "part"
    gives: ClassVar[Kind] = Kind.NUMBER
    takes_views: ClassVar[bool] = True
    part: Part
    format: str = "iso"

    @property
    def may_refuse(self) -> bool:
        return True

    def apply(self, column: pa.Array, context: Context) -> pa.Array:
        seconds = seconds_of(column, self.format)
        context.refuse(np.isinf(seconds), lambda value: why_not_a_time(value, self.format))
        is_known = np.isfinite(seconds)
        whole = np.floor(np.where(is_known, seconds, 0)).astype(np.int64)
        return column_of(np.where(is_known, self._part_of(whole), np.nan))

    def _part_of(self, seconds: Array) -> Array:
        if self.part in ("hour", "minute"):
            return seconds // 3600 % 24 if self.part == "hour" else seconds // 60 % 60  # type: ignore[no-any-return]
        if self.part in ("weekday", "weekend"):
            weekday = (seconds // DAY + THURSDAY) % 7
            return weekday if self.part == "weekday" else weekday % 6 == 0  # type: ignore[no-any-return]
        days = (seconds // DAY).astype("datetime64[D]")
        months = days.astype("datetime64[M]")
        if self.part == "day":
            return (days - months).astype(np.int64) + 1  # type: ignore[no-any-return]
        count = months.astype(np.int64)
        return count // 12 + 1970 if self.part == "year" else count % 12 + 1
