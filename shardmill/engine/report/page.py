"""The report as one HTML file. It holds no time or own path, so equal runs give equal bytes."""

import re
from collections.abc import Sequence
from html import escape
from itertools import groupby

from shardmill.core.errors import readable
from shardmill.core.manifest import Manifest
from shardmill.engine.report.drawing import as_svg, data_uri
from shardmill.engine.report.model import Bars, Notes, Section, Table
from shardmill.engine.report.outcome import losses, totals

# A longer cell wraps between its words. A table that is too wide scrolls.
LONGEST_UNBROKEN = 40
STYLE = """
:root { color-scheme: light dark; font: 14px/1.5 system-ui, sans-serif }
body { max-width: 76rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h2 { font-size: 1.1rem; margin: 2rem 0 .5rem }
.scroll { overflow: auto; max-height: 34rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .7rem; border-bottom: 1px solid #8884; text-align: left }
th { position: sticky; top: 0; background: Canvas; white-space: nowrap }
td { white-space: pre; vertical-align: top }
.long { white-space: pre-wrap; min-width: 20rem }
.warnings { border-left: 4px solid #d97706; background: #d977061a; padding: .5rem 1rem }
section { margin: 1rem 0 }
.warnings h2, .warnings ul { margin: 0 }
ul { padding-left: 1.2rem }
.number { text-align: right; white-space: nowrap }
.figures { display: flex; flex-wrap: wrap; gap: 1rem 1.5rem; margin-top: 2rem }
figure { margin: 0 }
figcaption { max-width: 280px }
"""


def as_page(manifest: Manifest, sections: Sequence[Section], warnings: Sequence[str] = ()) -> str:
    """The totals, then all that is wrong, then the sections."""
    title = f"shardmill {escape(manifest.job)}"
    body = []
    for are_bars, group in groupby(sections, lambda section: isinstance(section, Bars)):
        parts = "\n".join(map(_section, group))
        body.append(f'<div class="figures">{parts}</div>' if are_bars else parts)
    page = "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            '<meta http-equiv="Content-Security-Policy" '
            "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">",
            f"<title>{title}</title><style>{STYLE}</style><h1>{title}</h1>",
            f"<p>{escape(totals(manifest))}</p>",
            _warnings("warnings", "Warnings", [*losses(manifest), *warnings]),
            *body,
            "</html>\n",
        ]
    )
    return readable(page)


def with_latest_warnings(page: str, warnings: Sequence[str]) -> str:
    """The page, led by any new warnings of a later run that left the dataset as it was."""
    page = re.sub(r'<section class="warnings latest">.*?</section>', "", page, flags=re.DOTALL)
    new = [warning for warning in warnings if f"<li>{escape(warning)}</li>" not in page]
    block = _warnings("warnings latest", "Warnings of the latest run, which added nothing", new)
    return page.replace("</p>", f"</p>{block}", 1)


def _warnings(kind: str, title: str, lines: Sequence[str]) -> str:
    return f'<section class="{kind}">{_section(Notes(title, lines))}</section>' if lines else ""


def _section(section: Section) -> str:
    if isinstance(section, Bars):
        return f"<figure><figcaption>{escape(section.title)}</figcaption>{as_svg(section)}</figure>"
    if isinstance(section, Table):
        return _table(section) if section.rows else ""
    if isinstance(section, Notes):
        body = f"<ul>{''.join(f'<li>{escape(line)}</li>' for line in section.lines)}</ul>"
    else:
        figures = "".join(
            f'<figure><img alt="{escape(text)}" src="{data_uri(image)}">'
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
    text = "" if value is None else str(value)
    kind = ' class="long"' if len(text) > LONGEST_UNBROKEN else ""
    return f"<td{kind}>{escape(text)}</td>"
