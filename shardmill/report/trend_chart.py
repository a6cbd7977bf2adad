"""A figure from day to day, against its baseline and its limits."""

from collections.abc import Callable, Sequence
from html import escape

from shardmill.report.drawing import printable
from shardmill.report.model import Trend, TrendPoint
from shardmill.report.numbers import number_text

WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 350, 160, 62, 24, 140
LONGEST_NAME = 22
BLUE, GREY, RED, AMBER = "#3b82c4", "#888", "#dc2626", "#d97706"
MARKS = {"held": RED, "accepted": AMBER, "skipped": GREY}


def trend_svg(trend: Trend) -> str:
    """Draw a trend. It brings its own colours, since Prefect shows it too."""
    points = trend.points
    known = [n for p in points for n in (p.value, p.baseline, p.low, p.high) if n is not None]
    low, high = min([0, *known]), max(known, default=0) or 1
    step = (WIDTH - LEFT) / len(points)

    def y_of(value: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * (value - low) / (high - low or 1)

    shapes = [
        f'<path d="M{LEFT} {TOP}V{BOTTOM}H{WIDTH}" fill="none" stroke="{GREY}" opacity=".5"/>'
    ]
    shapes += [_text(LEFT - 5, y_of(end) + 4, number_text(end), "end") for end in (low, high)]
    shapes.append(_text(LEFT, HEIGHT - 5, _cut(points[0].name)))
    shapes += [_text(WIDTH, HEIGHT - 5, _cut(each.name), "end") for each in points[1:][-1:]]
    legend = {}
    for field, name, colour, dashes in (
        ("baseline", "baseline", GREY, "4 3"),
        ("low", "limit", RED, "none"),
        ("high", "limit", RED, "none"),
    ):
        if path := _steps([getattr(each, field) for each in points], step, y_of):
            shapes.append(
                f'<path class="{name}" d="{path}" fill="none" stroke="{colour}" '
                f'stroke-dasharray="{dashes}"/>'
            )
            legend[f"{'╌' if name == 'baseline' else '─'} {name}"] = colour
    places = [(LEFT + step * (at + 0.5), each) for at, each in enumerate(points)]
    line = " ".join(f"{x:.1f},{y_of(p.value):.1f}" for x, p in places if p.value is not None)
    shapes.append(f'<polyline points="{line}" fill="none" stroke="{BLUE}" stroke-width="1.5"/>')
    for x, point in places:
        shapes += _day(x, BOTTOM if point.value is None else y_of(point.value), point, step)
        legend |= {f"◯ {point.mark}": MARKS[point.mark]} if point.mark else {}
    left = 0.0
    for name, colour in legend.items():
        shapes.append(_text(left, 11, name, colour=colour))
        left += 6 * len(name) + 12
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" '
        f'viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{escape(printable(trend.title))}" '
        f'font-family="sans-serif" font-size="11">{"".join(shapes)}</svg>'
    )


def _steps(values: Sequence[float | None], step: float, y_of: Callable[[float], float]) -> str:
    """A level line across each day that has a value."""
    parts = []
    for at, value in enumerate(values):
        if value is not None:
            is_joined = at and values[at - 1] is not None
            start = "V" if is_joined else f"M{LEFT + step * at:.1f} "
            parts.append(f"{start}{y_of(value):.1f}H{LEFT + step * (at + 1):.1f}")
    return "".join(parts)


def _day(x: float, y: float, point: TrendPoint, step: float) -> list[str]:
    facts = [] if point.value is None else [number_text(point.value)]
    facts += [] if point.baseline is None else [f"baseline {number_text(point.baseline)}"]
    about = escape(f"{printable(point.name)}: {', '.join([*facts, *filter(None, [point.mark])])}")
    circle = f'<circle cx="{x:.1f}" cy="{y:.1f}" {{}}><title>{{}}</title></circle>'
    shapes = []
    if point.value is not None:
        shapes.append(circle.format(f'r="{min(step / 2, 2.5):.1f}" fill="{BLUE}"', about))
    if point.mark:
        ring = f'r="5" fill="none" stroke="{MARKS[point.mark]}" stroke-width="2"'
        shapes.append(circle.format(f'class="{point.mark}" {ring}', about))
    return shapes


def _cut(name: str) -> str:
    name = printable(name)
    return name if len(name) <= LONGEST_NAME else f"…{name[1 - LONGEST_NAME :]}"


def _text(x: float, y: float, text: str, anchor: str = "start", colour: str = "#777") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{escape(text)}</text>'
