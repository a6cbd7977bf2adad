"""What a run says about the file that it wrote."""

import unicodedata

from shardmill.core.manifest import TaskResult
from shardmill.plugins.jobs.ood_text.check import Findings
from shardmill.plugins.jobs.ood_text.diphones import WELL_COVERED, Coverage
from shardmill.plugins.jobs.ood_text.filter_result import FilterResult
from shardmill.report.model import Bars, Section, Table

# A rule that drops this share of the texts gets a warning.
_MANY = 0.1
# Lines from fewer rows than this, with many from each, are a narrow sample.
_FEW_ROWS, _MANY_LINES_A_ROW = 100, 10
_NAMED_SYMBOLS = 10


class SampleResult(TaskResult):
    """What became of the rows up to the one that gave the last line."""

    cleaned: dict[str, int]
    findings: Findings
    rows_with_lines: int
    # The unknown symbols in the texts that they cost, and those removed from written lines.
    dropped_symbols: dict[str, int]
    stripped_symbols: dict[str, int]
    coverage: dict[str, Coverage]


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
    rows, texts = summary.rows_with_lines, found.lines + sum(summary.dropped.values())
    if rows < min(_FEW_ROWS, total / 2) and found.lines >= _MANY_LINES_A_ROW * rows:
        said.append(
            f"All {found.lines:,} lines come from {rows:,} of the {total:,} rows. "
            "--max-lines-per-row draws from more."
        )
    if (foreign := summary.dropped.get(FilterResult.OTHER_LANGUAGE.label, 0)) > _MANY * texts:
        said.append(
            f"{foreign:,} of {texts:,} texts were dropped for letters that this voice cannot read. "
            "Check --language."
        )
    if summary.dropped.get(FilterResult.UNKNOWN_SYMBOL.label, 0) > _MANY * texts:
        said.append(dropped_symbols_note(summary))
    if summary.stripped_symbols:
        said.append(f"Stripped from the lines: {_listed(summary.stripped_symbols)}.")
    said += found.problems + found.warnings
    if found.problems:
        said.append("StyleTTS2 cannot train on this file. --for-styletts2 writes one that it can.")
    return said


def dropped_symbols_note(summary: SampleResult) -> str:
    """Which unknown symbols cost texts, if any did."""
    if not summary.dropped_symbols:
        return ""
    return (
        f"{summary.dropped[FilterResult.UNKNOWN_SYMBOL.label]:,} texts were dropped for unknown "
        f"symbols: {_listed(summary.dropped_symbols)}. --symbol-map respells them."
    )


def sections(summary: SampleResult) -> list[Section]:
    """The report's charts and its table of symbols."""
    found = summary.findings
    # Unknown symbols come first, since only they call for action.
    symbols = [
        {
            **_described(symbol),
            "count": count,
            "StyleTTS2": "drops it" if symbol in found.unknown_symbols else "knows it",
        }
        for symbol, count in (found.unknown_symbols | found.symbols).items()
    ]
    lengths = Bars("Lines by length in characters", [*found.lengths], [*found.lengths.values()])
    drops = Bars("Texts dropped by each rule", [*summary.dropped], [*summary.dropped.values()])
    removed = [
        _described(symbol) | {"count": count, "effect": effect}
        for effect, counts in [
            ("text dropped", summary.dropped_symbols),
            ("stripped", summary.stripped_symbols),
        ]
        for symbol, count in counts.items()
    ]
    coverage = [
        {"sample": name, **each.model_dump(exclude={"well_covered"})}
        | {f"in {WELL_COVERED} lines or more": each.well_covered}
        for name, each in summary.coverage.items()
    ]
    return [
        lengths,
        *([drops] if summary.dropped else []),
        *([Table("Diphone coverage", coverage)] if coverage else []),
        *([Table("Unknown symbols", removed)] if removed else []),
        Table("Symbols", symbols),
    ]


def _described(symbol: str) -> dict[str, object]:
    return {"symbol": symbol if symbol.isprintable() else "", "name": _name(symbol)}


def _name(symbol: str) -> str:
    return f"U+{ord(symbol):04X} {unicodedata.name(symbol, '')}".strip()


def _listed(counts: dict[str, int]) -> str:
    named = [f"{_name(symbol)} {count:,}" for symbol, count in counts.items()]
    rest = len(named) - _NAMED_SYMBOLS
    return ", ".join(named[:_NAMED_SYMBOLS]) + (f" and {rest:,} more" if rest > 0 else "")
