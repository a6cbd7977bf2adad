"""What a run says about the file that it wrote."""

import unicodedata

from shardmill.engine.report.model import Bars, Section, Table
from shardmill.plugins.jobs.ood_text.sample import SampleResult


def notes(summary: SampleResult, *, limit: int, total: int) -> list[str]:
    """The warnings about the file."""
    found = summary.findings
    said = []
    if found.lines < limit:
        said.append(
            f"The limit is {limit:,}, but the data has only {found.lines:,} lines. "
            f"All {total:,} rows were taken."
        )
    if any(summary.cleaned.values()):
        bars, breaks = summary.cleaned["bars"], summary.cleaned["line_breaks"]
        said.append(f"Removed from inside texts: {bars:,} `|` and {breaks:,} line breaks.")
    said += found.problems + found.warnings
    if found.problems:
        said.append("StyleTTS2 cannot train on this file. --for-styletts2 writes one that it can.")
    return said


def sections(summary: SampleResult) -> list[Section]:
    """The report's charts and its table of symbols."""
    found = summary.findings
    # Unknown symbols come first, since only they call for action.
    symbols = [
        {
            "symbol": symbol if symbol.isprintable() else "",
            "name": f"U+{ord(symbol):04X} {unicodedata.name(symbol, '')}".strip(),
            "count": count,
            "StyleTTS2": "drops it" if symbol in found.unknown_symbols else "knows it",
        }
        for symbol, count in (found.unknown_symbols | found.symbols).items()
    ]
    lengths = Bars("Lines by length in characters", [*found.lengths], [*found.lengths.values()])
    drops = Bars("Texts dropped by each rule", [*summary.dropped], [*summary.dropped.values()])
    return [lengths, *([drops] if summary.dropped else []), Table("Symbols", symbols)]
