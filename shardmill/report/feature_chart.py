"""A feature's chart: the share of the rows at each value, and the mean label there."""

from collections.abc import Callable, Sequence
from html import escape

from shardmill.report.audit import Bin, FeatureAudit
from shardmill.report.drawing import printable
from shardmill.report.numbers import number_text, percent_text

WIDTH, LINE, CHARACTER_WIDTH = 340, 15, 6.2
# A list's columns: the name, the bar of its share, that share, the label's dot, and the label.
NAME_END, BAR_WIDTH, SHARE_END, DOTS_START, DOTS_WIDTH = 118, 62, 224, 236, 56
LONGEST_NAME = 18
# A histogram's plot, which has the labels' axis to its right.
TOP, BOTTOM, PLOT_WIDTH = 18, 78, 290
Text = Callable[[float], str]


def feature_svg(name: str, feature: FeatureAudit, mean: float | None, is_rate: bool) -> str:
    """Draw a feature. `mean` is the mean label of all rows. The page's style gives the colours."""
    text = percent_text if is_rate else number_text
    is_histogram = any(each.role == "range" for each in feature.bins)
    shapes, height = (_histogram if is_histogram else _list)(feature, mean, text)
    return (
        f'<svg class="values" viewBox="0 0 {WIDTH} {height}" role="img" '
        f'aria-label="The values of {escape(printable(name))}">{"".join(shapes)}</svg>'
    )


def _list(feature: FeatureAudit, mean: float | None, text: Text) -> tuple[list[str], int]:
    bins, shapes = feature.bins, []
    peak, place = max(each.share for each in bins), _scale(bins, mean, DOTS_START, DOTS_WIDTH)
    for at, each in enumerate(bins):
        y, name = LINE * at + 11, printable(each.name or f"({each.role})")
        width = max(BAR_WIDTH * each.share / peak, 0.5)
        shapes += [
            f"<g><title>{escape(name)}</title>",
            _text(0, y, _cut(name), "" if each.role == "value" else "faint"),
            f'<rect class="{each.role}" x="{NAME_END}" y="{y - 9}" '
            f'width="{width:.1f}" height="10"/>',
            _text(SHARE_END, y, percent_text(each.share), "end"),
        ]
        if each.label is not None:
            shapes.append(f'<circle cx="{place(each.label):.1f}" cy="{y - 4}" r="3"/>')
            shapes.append(_text(WIDTH, y, text(each.label), "end label"))
        shapes.append("</g>")
    if mean is not None and any(each.label is not None for each in bins):
        shapes.insert(0, f'<path class="mean" d="M{place(mean):.1f} 0v{LINE * len(bins)}"/>')
    return shapes, LINE * len(bins)


def _histogram(feature: FeatureAudit, mean: float | None, text: Text) -> tuple[list[str], int]:
    bins, low, high = feature.bins, number_text(feature.low or 0), number_text(feature.high or 0)
    ranges = [each for each in bins if each.role == "range"]
    # The missing values stand apart, in a place that is wide enough for their name.
    step = (PLOT_WIDTH - 48 * (len(bins) > len(ranges))) / len(ranges)
    peak, place = max(each.share for each in bins), _scale(bins, mean, BOTTOM - 3, TOP - BOTTOM + 6)
    shapes = [_text(0, 10, f"{low} to {high}; the tallest bar is {percent_text(peak)}", "faint")]
    dots, line, free_from = [], [], 0.0
    for at, each in enumerate(bins):
        if each.role == "range":
            left, width = at * step, step - 1
            name = f"{each.name} to {ranges[at + 1].name if ranges[at + 1 :] else high}"
            room = CHARACTER_WIDTH * len(each.name)
            if free_from <= left and left + room <= max(step * len(ranges), room):
                shapes.append(f'<path class="tick" d="M{left:.1f} {BOTTOM}v4"/>')
                shapes.append(_text(left, BOTTOM + 14, each.name))
                free_from = left + room + CHARACTER_WIDTH
        else:
            left, width, name = PLOT_WIDTH - 30, 18, "missing"
            shapes.append(_text(PLOT_WIDTH, BOTTOM + 14, name, "end faint"))
        height = max((BOTTOM - TOP) * each.share / peak, 0.5) if each.share else 0
        about = "" if each.label is None else f", label {text(each.label)}"
        shapes.append(
            f'<rect class="{each.role}" x="{left:.1f}" y="{BOTTOM - height:.1f}" '
            f'width="{width:.1f}" height="{height:.1f}">'
            f"<title>{escape(f'{name}: {percent_text(each.share)}{about}')}</title></rect>"
        )
        if each.label is not None:
            x, y = f"{left + width / 2:.1f}", f"{place(each.label):.1f}"
            dots.append(f'<circle cx="{x}" cy="{y}" r="2.5"/>')
            line += [f"{x},{y}"] if each.role == "range" else []
    if dots and mean is not None:
        ends = _ends(bins, mean)
        shapes += [_text(WIDTH, place(end) + 4, text(end), "end label") for end in ends]
        shapes.append(f'<path class="mean" d="M0 {place(mean):.1f}h{PLOT_WIDTH}"/>')
        shapes += [f'<polyline points="{" ".join(line)}"/>', *dots]
    return shapes, BOTTOM + 18


def _ends(bins: Sequence[Bin], mean: float | None) -> tuple[float, float]:
    """The labels' axis. That of a rate has a least span, or noise would look like a slope."""
    labels = [each.label for each in bins if each.label is not None]
    if mean is not None and 0 <= mean <= 1 and all(0 <= each <= 1 for each in labels):
        labels += [mean - (margin := min(mean, 1 - mean) / 2), mean + margin]
    labels += [mean or 0]
    return min(labels), max(labels)


def _scale(
    bins: Sequence[Bin], mean: float | None, start: float, length: float
) -> Callable[[float], float]:
    low, high = _ends(bins, mean)
    return lambda label: start + length * ((label - low) / (high - low) if high > low else 0.5)


def _cut(name: str) -> str:
    """A name that fits its column. Capitals and other scripts' letters take more room."""
    room = float(LONGEST_NAME)
    for at, letter in enumerate(name):
        room -= (
            1.9 if ord(letter) > 0x2000 else 1.6 if letter in "MWmw@" else 1 + letter.isupper() / 4
        )
        if room < 0:
            return f"{name[: at - 1]}…"
    return name


def _text(x: float, y: float, text: str, kind: str = "") -> str:
    kind = f' class="{kind}"' if kind else ""
    return f'<text x="{x:.0f}" y="{y:.0f}"{kind}>{escape(text)}</text>'
