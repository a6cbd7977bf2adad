"""Sections as Markdown in which users' text stays text."""

import re

from shardmill.errors import readable
from shardmill.report.drawing import as_svg, data_uri
from shardmill.report.model import Bars, Notes, Table, Trend
from shardmill.report.plain import PlainSection
from shardmill.report.trend_chart import trend_svg

# What Markdown may act on: inline marks, an underscore outside a word, a second line, and what
# starts a block.
_MARKUP = re.compile(
    r"[\[<*`~&\\\n\r]|(?<![^\W_])_|_(?![^\W_])|^(\s|[#>]|[-+](\s|$)|-[-\s]+$|\d+[.)](\s|$))"
)


def as_markdown(section: PlainSection) -> str:
    """A section as Markdown. For a table that is its heading: Prefect shows the rows itself."""
    if isinstance(section, Table):
        return _escaped(section.heading)
    if isinstance(section, Notes):
        body = "\n".join(f"- {_escaped(line)}" for line in section.lines)
    elif isinstance(section, Bars):
        body = f"![]({data_uri(as_svg(section).encode())})"
    elif isinstance(section, Trend):
        body = f"{_escaped(section.about)}\n\n![]({data_uri(trend_svg(section).encode())})"
    else:
        body = "\n".join(
            f"- {_escaped(text)} ![{_escaped(text)}]({data_uri(image)})"
            for text, image in section.pictures
        )
    return f"#### {_escaped(section.title)}\n\n{body}"


def has_markup(table: Table) -> bool:
    """Whether any of a table's cells would change if it were read as Markdown."""
    cells = (cell for row in table.shown_rows for cell in row.values())
    return any(_MARKUP.search(str(cell)) for cell in cells)


def markdown_table(table: Table) -> str:
    """A table's rows as Markdown."""
    rows = table.shown_rows
    names = list({name: None for row in rows for name in row})
    cells = [["" if row.get(name) is None else str(row[name]) for name in names] for row in rows]
    head, *body = (f"| {' | '.join(map(_escaped, line))} |" for line in [names, *cells])
    return "\n".join([head, "|---" * len(names) + "|", *body])


def slug(title: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")[:60] or "table"


def _escaped(text: str) -> str:
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", " ".join(readable(text).split()))
