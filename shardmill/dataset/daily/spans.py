"""Sets of times, each as some spans: pairs of a first and a last time, in nanoseconds."""

from collections.abc import Iterable, Mapping

from shardmill.recipe.hours import HOUR, HOURS_A_DAY

Span = tuple[int, int]
Spans = tuple[Span, ...]
# Longer than any stretch of time that a log can have.
FOREVER = 1 << 70
ALWAYS: Spans = ((-FOREVER, FOREVER),)


def united(spans: Iterable[Span], gap: int = 0) -> Spans:
    """Spans in order, with those that overlap, or are at most `gap` apart, as one."""
    found: list[Span] = []
    for first, last in sorted(spans):
        if found and first <= found[-1][1] + gap:
            found[-1] = found[-1][0], max(last, found[-1][1])
        elif first <= last:
            found.append((first, last))
    return tuple(found)


def widened(spans: Iterable[Span], before: int = 0, after: int = 0) -> Spans:
    """Spans that each begin earlier and end later."""
    return united((first - before, last + after) for first, last in spans)


def between(spans: Spans, after: int | None, until: int | None) -> Spans:
    """The part of some spans after one time and up to another. None is no bound."""
    low, high = -FOREVER if after is None else after + 1, FOREVER if until is None else until
    cut = ((max(first, low), min(last, high)) for first, last in spans)
    return tuple(span for span in cut if span[0] <= span[1])


def overlap(some: Spans, others: Spans) -> bool:
    """Whether two sets have a time in common."""
    return any(first <= end and start <= last for first, last in some for start, end in others)


def spans_of(rows_by_hour: Mapping[int, int], exact: Span | None = None) -> Spans:
    """The times of some rows, from their hours. A few rows far from the rest get a span apart."""
    hours = ((hour * HOUR, (hour + 1) * HOUR - 1) for hour in rows_by_hour)
    spans = united(hours, HOURS_A_DAY * HOUR)
    return between(spans, exact[0] - 1, exact[1]) if exact else spans
