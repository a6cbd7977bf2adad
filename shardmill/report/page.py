"""The report as one HTML file. It holds no time or own path, so equal runs give equal bytes.

Its script finds the folder's name and path in the page's own address.
"""

import re
from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from html import escape, unescape
from itertools import groupby
from typing import TYPE_CHECKING, Any

from shardmill.core.manifest import Manifest
from shardmill.errors import readable
from shardmill.report.drawing import as_svg, data_uri
from shardmill.report.feature_chart import feature_svg
from shardmill.report.markdown import slug
from shardmill.report.model import Notes, Overview, Section
from shardmill.report.outcome import losses, totals
from shardmill.report.trend_chart import trend_svg

if TYPE_CHECKING:
    from jinja2 import Environment

# A longer cell wraps between its words.
LONGEST_UNBROKEN = 40
NOTEBOOK_HEIGHT = 720


def as_page(manifest: Manifest, sections: Sequence[Section], warnings: Sequence[str] = ()) -> str:
    """The totals, then all that is wrong, then the sections."""
    title = f"shardmill {manifest.job}"
    return page_of(title, totals(manifest), sections, [*losses(manifest), *warnings])


def page_of(title: str, lead: str, sections: Sequence[Section], warnings: Sequence[str]) -> str:
    """A page. An `Overview` among the sections opens it, and gives it another title."""
    templates = _templates()
    overview = next((each for each in sections if isinstance(each, Overview)), None)
    script = templates.get_template("script.html").render()
    others = [each for each in sections if each is not overview]
    page = templates.get_template("page.html").render(
        title=overview.name if overview else title,
        lead=lead,
        overview=overview,
        warnings=Notes("Warnings", warnings),
        groups=[(k, list(own)) for k, own in groupby(others, lambda each: type(each).__name__)],
        script=script,
        # No other script may run, whatever a page's text holds.
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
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


def for_notebook(page: str, location: str | None = None) -> str:
    """A page in its own frame, which cannot touch the notebook. `location` is its folder."""
    if location:
        page = page.replace("<html", f'<html data-location="{escape(readable(location))}"', 1)
    return (
        f'<iframe title="shardmill report" sandbox="allow-scripts" srcdoc="{escape(page)}" '
        f'style="width: 100%; height: {NOTEBOOK_HEIGHT}px; border: 0"></iframe>'
    )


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
        "slug": slug,
        # A chart escapes its own text, since Prefect's artifacts show some too.
        "svg": lambda bars: Markup(as_svg(bars)),
        "trend_svg": lambda trend: Markup(trend_svg(trend)),
        "feature_svg": lambda *given: Markup(feature_svg(*given)),
    }
    return templates


def _cell(value: object) -> tuple[str, str]:
    """A table cell's class and text."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return "number", format(value, "," if isinstance(value, int) else ",.6g")
    text = "" if value is None else str(value)
    return "long" if len(text) > LONGEST_UNBROKEN else "", text
