"""Charts and pictures that need no other file."""

import base64
from html import escape

from shardmill.report.model import Bars

WIDTH, HEIGHT, TOP, BOTTOM = 280, 110, 14, 94
LINE_HEIGHT, CHARACTER_WIDTH = 15, 6
LONGEST_LABEL = 22


def as_svg(bars: Bars) -> str:
    """Draw bars. A histogram stands on an axis; others lie between their names and values."""
    points = list(zip(map(printable, bars.labels), bars.values, strict=True))
    shapes, texts, height = _standing(points) if bars.is_histogram else _lying(points)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" role="img" '
        f'aria-label="{escape(printable(bars.title))}"><g fill="#3b82c4">{"".join(shapes)}</g>'
        f'<g fill="#777" font-family="sans-serif" font-size="10">{"".join(texts)}</g></svg>'
    )


def data_uri(content: bytes) -> str:
    kind = {b"\x89": "png", b"<": "svg+xml"}.get(content[:1], "jpeg")
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _standing(points: list[tuple[str, float]]) -> tuple[list[str], list[str], int]:
    peak = max((value for _, value in points), default=0)
    step = WIDTH / max(len(points), 1)
    shapes = [f'<path d="M0 {BOTTOM}H{WIDTH}" stroke="#888" stroke-width="0.5"/>']
    texts = [_text(0, 10, f"peak {peak:,.10g}")]
    free_from = 0.0
    for place, (label, value) in enumerate(points):
        left, room = place * step, CHARACTER_WIDTH * len(label)
        if value > 0:
            height = max((BOTTOM - TOP) * value / peak, 0.5)
            shapes.append(_bar(left, BOTTOM - height, step * 0.85, height, label, value))
        if free_from <= left <= WIDTH - room:
            shapes.append(f'<path d="M{left:.1f} {BOTTOM}v4" stroke="#888"/>')
            texts.append(_text(left, HEIGHT - 3, label))
            free_from = left + room + CHARACTER_WIDTH
    return shapes, texts, HEIGHT


def _lying(points: list[tuple[str, float]]) -> tuple[list[str], list[str], int]:
    peak = max((value for _, value in points), default=0)
    names = [
        label if len(label) <= LONGEST_LABEL else label[: LONGEST_LABEL - 1] + "…"
        for label, _ in points
    ]
    left = CHARACTER_WIDTH * (max(map(len, names), default=0) + 1)
    room = WIDTH - left - CHARACTER_WIDTH * (len(f"{peak:,.10g}") + 2)
    shapes, texts = [], []
    for place, (name, (label, value)) in enumerate(zip(names, points, strict=True)):
        top, width = place * LINE_HEIGHT, max(room * value / peak, 0.5) if value > 0 else 0
        shapes.append(_bar(left, top + 2, width, LINE_HEIGHT - 4, label, value))
        texts += [_text(0, top + 11, name), _text(left + width + 4, top + 11, f"{value:,.10g}")]
    return shapes, texts, LINE_HEIGHT * len(points)


def _bar(x: float, y: float, width: float, height: float, label: str, value: float) -> str:
    return (
        f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}">'
        f"<title>{escape(label)}: {value:,.10g}</title></rect>"
    )


def _text(x: float, y: float, text: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}">{escape(text)}</text>'


def printable(label: object) -> str:
    text = str(label)
    return text if text.isprintable() else ascii(text)[1:-1]
