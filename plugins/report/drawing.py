"""Charts and pictures that need no other file."""

import base64
from html import escape

from shardmill.plugins.report.model import Bars

WIDTH, HEIGHT, TOP, BOTTOM = 280, 110, 14, 94
MAX_BARS = 140


def as_svg(bars: Bars) -> str:
    values = list(bars.values)[:MAX_BARS]
    labels = [_printable(label) for label in list(bars.labels)[:MAX_BARS]]
    peak = max(values, default=0)
    step = WIDTH / max(len(values), 1)
    shapes = []
    for place, (label, value) in enumerate(zip(labels, values, strict=True)):
        if value > 0:
            height = max((BOTTOM - TOP) * value / peak, 0.5)
            shapes.append(
                f'<rect x="{place * step:.1f}" y="{BOTTOM - height:.1f}" width="{step * 0.85:.1f}" '
                f'height="{height:.1f}"><title>{escape(label)}: {value:,.10g}</title></rect>'
            )
    texts = [(0.0, 10, "start", f"peak {peak:,.10g}")]
    if labels and 6 * max(map(len, labels)) <= step:
        texts += [
            ((at + 0.42) * step, HEIGHT - 3, "middle", text) for at, text in enumerate(labels)
        ]
    elif labels:
        texts += [(0, HEIGHT - 3, "start", labels[0]), (WIDTH, HEIGHT - 3, "end", labels[-1])]
    captions = "".join(
        f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(text[:24])}</text>'
        for x, y, anchor, text in texts
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" role="img">'
        f'<g fill="#3b82c4">{"".join(shapes)}</g>'
        f'<path d="M0 {BOTTOM}H{WIDTH}" stroke="#888" stroke-width="0.5"/>'
        f'<g fill="#888" font-family="sans-serif" font-size="10">{captions}</g></svg>'
    )


def data_uri(content: bytes) -> str:
    kind = "png" if content.startswith(b"\x89PNG") else "svg+xml" if content[:1] == b"<" else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _printable(label: object) -> str:
    text = str(label)
    return text if text.isprintable() else ascii(text)[1:-1]
