"""The report as one HTML file. It holds no time or own path, so equal runs give equal bytes."""

import re
from collections.abc import Sequence
from functools import cache
from html import unescape
from itertools import groupby
from typing import TYPE_CHECKING, Any

from shardmill.core.manifest import Manifest
from shardmill.errors import readable
from shardmill.report.drawing import as_svg, data_uri
from shardmill.report.model import Notes, Section
from shardmill.report.outcome import losses, totals

if TYPE_CHECKING:
    from jinja2 import Environment

# A longer cell wraps between its words. A table that is too wide scrolls.
LONGEST_UNBROKEN = 40


def as_page(manifest: Manifest, sections: Sequence[Section], warnings: Sequence[str] = ()) -> str:
    """The totals, then all that is wrong, then the sections."""
    template = _templates().get_template("page.html")
    page = template.render(
        job=manifest.job,
        totals=totals(manifest),
        warnings=Notes("Warnings", [*losses(manifest), *warnings]),
        groups=groupby(sections, lambda section: type(section).__name__),
    )
    return readable(page)


def with_latest_warnings(page: str, warnings: Sequence[str]) -> str:
    """The page, led by any new warnings of a later run that left the dataset as it was."""
    page = re.sub(r'<section class="warnings latest">.*?</section>', "", page, flags=re.DOTALL)
    shown = set(map(unescape, re.findall(r"<li>(.*?)</li>", page, flags=re.DOTALL)))
    new = [warning for warning in warnings if warning not in shown]
    macros: Any = _templates().get_template("sections.html").module
    title = "Warnings of the latest run, which added nothing"
    return page.replace("</p>", f"</p>{macros.warnings('warnings latest', Notes(title, new))}", 1)


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined
    from markupsafe import Markup

    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {
        "cell": _cell,
        "column_names": lambda rows: list({name: None for row in rows for name in row}),
        "data_uri": data_uri,
        # A chart escapes its own text, since Prefect's artifacts show it too.
        "svg": lambda bars: Markup(as_svg(bars)),
    }
    return templates


def _cell(value: object) -> tuple[str, str]:
    """A table cell's class and text."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return "number", format(value, "," if isinstance(value, int) else ",.6g")
    text = "" if value is None else str(value)
    return "long" if len(text) > LONGEST_UNBROKEN else "", text
