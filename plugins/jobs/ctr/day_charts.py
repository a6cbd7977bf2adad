"""Each day's figures against their baselines and limits, with held and accepted days marked."""

import statistics
from collections.abc import Collection, Mapping, Sequence

from shardmill.dataset.daily.journal import Day, Journal
from shardmill.plugins.jobs.ctr.broken_days import RECENT_DAYS
from shardmill.plugins.jobs.ctr.checks import Measure
from shardmill.report.audit import Band
from shardmill.report.model import Trend, TrendPoint
from shardmill.storage import store

PLOTTED_DAYS = 90
_LIMIT = "Past the limit a day is warned of, or held if the limit is your own."
# By check: the chart's title, the day's figure, and what the chart shows.
_SHARES = {
    "label_change": ("label rate %", "label_rate", f"The baseline is the days kept. {_LIMIT}"),
    "unseen": ("unseen %", "unseen", "Values with no id of their own, in the worst column."),
    "drift": ("drift %", "drift", "How far the worst column has moved: 100 is no overlap."),
}


def bands_of(measures: Sequence[Measure], given: Mapping[str, float | None]) -> dict[str, Band]:
    """By check, the limits of the figure that the journal records. `given` has the user's own."""
    bands = {}
    for check in _SHARES:
        if not (own := [each for each in measures if each.check == check]):
            continue
        measure = own[0] if check == "label_change" else max(own, key=lambda each: each.value)
        limit = measure.usual_limit if (chosen := given.get(check)) is None else chosen
        low, high, baseline = None, limit, measure.baseline
        if check == "label_change" and baseline is not None:  # its limit is a share of the rate
            low, high = round(max(baseline * (1 - limit), 0), 6), baseline * (1 + limit)
        bands[check] = Band(
            baseline=baseline and round(baseline, 6), low=low, high=round(min(high, 1), 6)
        )
    return bands


def day_charts(
    journal: Journal, bands: Mapping[str, Mapping[str, Band]], held: Collection[str] = ()
) -> list[Trend]:
    """A chart of each figure. `held` has the stems of the days that are held back."""
    pairs = [(day, each.tokens) for each in journal.publications for day in each.days]
    pairs = [pair for pair in pairs if pair[0].status not in ("replaced", "undone")][-PLOTTED_DAYS:]
    days = [day for day, _ in pairs]
    if len(days) < 2:
        return []

    def points(figures: Sequence[float | None], check: str, scale: float = 1) -> list[TrendPoint]:
        found: list[TrendPoint] = []
        for day, figure in zip(days, figures, strict=True):
            usual = [p.value for p in found[-RECENT_DAYS:] if p.value is not None and not p.mark]
            baseline, low, high = statistics.median(usual) if usual else None, None, None
            if band := bands.get(day.stem, {}).get(check):
                low, high = (end and scale * end for end in (band.low, band.high))
                baseline = baseline if band.baseline is None else scale * band.baseline
            low = next((each.limit for each in day.findings if each.check == check == "rows"), low)
            value = None if figure is None or day.status == "skipped" else scale * figure
            found.append(_marked(day, held, TrendPoint("", value, baseline, low, high)))
        return found

    usual = f"The baseline is the median of the {RECENT_DAYS} days before."
    # A day counts with the rows that wait for their labels.
    rows = [day.rows if day.until is None else day.events for day in days]
    charts = [Trend("Days: rows", usual, points(rows, "rows"))]
    for check, (title, figure, about) in _SHARES.items():
        shares = [getattr(day.figures, figure) for day in days]
        charts.append(Trend(f"Days: {title}", about, points(shares, check, 100)))
    tokens = [count for _, count in pairs]
    sizes = [each._replace(baseline=None) for each in points(tokens, "vocabulary")]
    charts.append(Trend("Days: vocabulary", "The tokens in all vocabularies.", sizes))
    return [each for each in charts if any(point.value is not None for point in each.points)]


def _marked(day: Day, held: Collection[str], point: TrendPoint) -> TrendPoint:
    point = point._replace(name=store.name(day.input.uri))
    if day.status == "skipped":
        return point._replace(mark="skipped")
    if day.stem in held:
        return point._replace(mark="held")
    return point._replace(mark="accepted") if day.findings else point
