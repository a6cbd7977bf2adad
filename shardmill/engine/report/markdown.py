"""Sections as Markdown in which users' text stays text."""

import re

from shardmill.core.errors import readable
from shardmill.engine.report.drawing import as_svg, data_uri
from shardmill.engine.report.model import Bars, Notes, Section, Table


def as_markdown(section: Section) -> str:
    """A section as Markdown. For a table that is its heading: Prefect shows the rows itself."""
    if isinstance(section, Table):
        return _escaped(section.heading)
    if isinstance(section, Notes):
        body = "\n".join(f"- {_escaped(line)}" for line in section.lines)
    elif isinstance(section, Bars):
        body = f"![]({data_uri(as_svg(section).encode())})"
    else:
        body = "\n".join(
            f"- {_escaped(text)} ![{_escaped(text)}]({data_uri(image)})"
            for text, image in section.pictures
        )
    return f"#### {_escaped(section.title)}\n\n{body}"


def slug(title: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")[:60] or "table"


def _escaped(text: str) -> str:
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", " ".join(readable(text).split()))
