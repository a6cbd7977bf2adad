"""The report as one HTML file. It holds no time or own path, so equal runs give equal bytes."""

from collections.abc import Sequence
from html import escape
from itertools import groupby

from shardmill.core.manifest import Manifest
from shardmill.core.sizes import size_text
from shardmill.plugins.report.drawing import as_svg, data_uri
from shardmill.plugins.report.model import Bars, Notes, Section, Table

STYLE = """
:root { color-scheme: light dark; font: 14px/1.5 system-ui, sans-serif }
body { max-width: 76rem; margin: 2rem auto; padding: 0 1rem }
h2 { font-size: 1.1rem; margin: 2rem 0 .5rem }
.scroll { overflow: auto; max-height: 34rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .7rem; border-bottom: 1px solid #8884; text-align: left }
th { position: sticky; top: 0; background: Canvas }
td { white-space: pre-wrap; overflow-wrap: anywhere }
.number { text-align: right; white-space: nowrap }
.figures { display: flex; flex-wrap: wrap; gap: 1rem 1.5rem; margin-top: 2rem }
figure { margin: 0 }
figcaption { max-width: 280px; overflow-wrap: anywhere }
"""


def as_page(manifest: Manifest, sections: Sequence[Section]) -> str:
    title = f"shardmill {escape(manifest.job)}"
    size = size_text(sum(file.bytes for file in manifest.shards))
    dropped = "".join(f" {rows:,} dropped: {why}." for why, rows in manifest.dropped.items())
    body = []
    for are_bars, group in groupby(sections, lambda section: isinstance(section, Bars)):
        parts = "\n".join(map(_section, group))
        body.append(f'<div class="figures">{parts}</div>' if are_bars else parts)
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta http-equiv="Content-Security-Policy" '
            "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">",
            f"<title>{title}</title><style>{STYLE}</style><h1>{title}</h1>",
            f"<p>{manifest.rows:,} rows, {size}.{escape(dropped)}</p>",
            *body,
            "</html>\n",
        ]
    )


def _section(section: Section) -> str:
    if isinstance(section, Bars):
        return f"<figure><figcaption>{escape(section.title)}</figcaption>{as_svg(section)}</figure>"
    if isinstance(section, Table):
        return _table(section) if section.rows else ""
    if isinstance(section, Notes):
        body = f"<ul>{''.join(f'<li>{escape(line)}</li>' for line in section.lines)}</ul>"
    else:
        figures = "".join(
            f'<figure><img alt="" src="{data_uri(image)}">'
            f"<figcaption>{escape(text)}</figcaption></figure>"
            for text, image in section.pictures
        )
        body = f'<div class="figures">{figures}</div>'
    return f"<h2>{escape(section.title)}</h2>{body}"


def _table(table: Table) -> str:
    names = list({name: None for row in table.shown_rows for name in row})
    head = "".join(f"<th>{escape(name)}</th>" for name in names)
    rows = "\n".join(
        f"<tr>{''.join(_cell(row.get(name)) for name in names)}</tr>" for row in table.shown_rows
    )
    return (
        f"<h2>{escape(table.heading)}</h2>"
        f'<div class="scroll"><table><tr>{head}</tr>\n{rows}</table></div>'
    )


def _cell(value: object) -> str:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f'<td class="number">{value:{"," if isinstance(value, int) else ",.6g"}}</td>'
    return f"<td>{escape('' if value is None else str(value))}</td>"
