"""What StyleTTS2's trainer would make of an OOD file."""

import io
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from shardmill.errors import BadInput
from shardmill.kernels import text as kernels
from shardmill.kernels.buffers import frozen, strings_of
from shardmill.plugins.jobs.ood_text import styletts2
from shardmill.plugins.jobs.ood_text.styletts2 import MAX_LENGTH, MIN_LENGTH, PATH_MARK
from shardmill.storage import store

MAX_LINE = 16_000_000
SPELLING = "The text looks like spelling, but the trainer reads it as IPA."
_BIN_STARTS = (0, 1, 50, 100, 150, 200, 250, 300, 400, 511, 1000, 2000, 5000, 10_000)
_CODE_POINTS = 0x110000
_IS_KNOWN = np.zeros(_CODE_POINTS, np.bool_)
_IS_KNOWN[[ord(symbol) for symbol in styletts2.SYMBOLS]] = True


class Findings(BaseModel):
    """A problem crashes or hangs training. A warning makes it worse."""

    lines: int
    lengths: dict[str, int]
    symbols: dict[str, int]
    unknown_symbols: dict[str, int]
    too_long: int
    too_short: int
    with_unknown_symbols: int
    problems: list[str]
    warnings: list[str]


class Characters(NamedTuple):
    """How many characters and known symbols each line has, and how often each character occurs."""

    of_lines: kernels.Positions
    symbols: dict[str, int]


def count_characters(
    offsets: kernels.Positions, data: kernels.Bytes, ending: int = 0
) -> Characters:
    """Count the characters of some lines, without the last `ending` bytes of each."""
    # Only four-byte characters need the whole table, which takes milliseconds to clear.
    totals = np.zeros(_CODE_POINTS if data.max(initial=0) >= 0xF0 else 0x10000, np.int64)
    of_lines = kernels.count_characters(data, frozen(offsets), ending, _IS_KNOWN, totals)
    used = np.flatnonzero(totals > 0).tolist()
    return Characters(of_lines, {chr(code): int(totals[code]) for code in used})


class Check:
    """Takes the texts that the trainer would read, in order."""

    def __init__(self, min_length: int = MIN_LENGTH) -> None:
        self.min_length = min_length
        self.symbols: Counter[str] = Counter()
        self.counts = [np.empty((0, 2), np.int64)]
        self.problems: list[str] = []
        self.warnings: list[str] = []

    def add(self, characters: Characters) -> None:
        """Take in the counts of more lines."""
        self.counts.append(characters.of_lines)
        self.symbols.update(characters.symbols)

    def note_path_mark_in_first_text(self) -> None:
        """Record the problem that makes the trainer read the wrong field."""
        self.problems.append(
            f"The first text holds {PATH_MARK!r}, so the trainer reads the field after the `|` "
            "of every line in place of its text, and hangs."
        )

    def findings(self) -> Findings:
        """What all the lines so far show."""
        length, known = np.concatenate(self.counts).T
        symbols = dict(sorted(self.symbols.items(), key=lambda item: (-item[1], item[0])))
        unknown = {key: count for key, count in symbols.items() if key not in styletts2.SYMBOLS}
        too_long, too_short, with_unknown = (
            np.flatnonzero(mask)
            for mask in (known > MAX_LENGTH, length < self.min_length, known < length)
        )

        def share(lines: kernels.Positions) -> str:
            return f"{len(lines):,} of {len(length):,} lines (first: line {lines[0] + 1:,})"

        problems, warnings = list(self.problems), list(self.warnings)
        if len(length) < 2:
            problems.append("The trainer never draws the last line, so it needs at least two.")
        elif not (length[:-1] >= self.min_length).any():
            problems.append(
                f"No line before the last has {self.min_length} characters, so the trainer hangs."
            )
        if len(too_long):
            problems.append(
                f"{share(too_long)} have over {MAX_LENGTH} known symbols. "
                "Training crashes when it draws one."
            )
        if len(with_unknown):
            listed = ", ".join(f"{key!r} {count:,}" for key, count in list(unknown.items())[:20])
            warnings.append(
                f"{share(with_unknown)} hold symbols that the trainer drops, printing the line "
                f"each time: {listed}{', ...' if len(unknown) > 20 else ''}."
            )
        if len(too_short):
            warnings.append(
                f"{share(too_short)} have under {self.min_length} characters and are never used."
            )
        if 50 * sum(symbols.get(symbol, 0) for symbol in styletts2.IPA) < length.sum():
            warnings.append(SPELLING)
        return Findings(
            lines=len(length),
            lengths=_histogram(length),
            symbols=symbols,
            unknown_symbols=unknown,
            too_long=len(too_long),
            too_short=len(too_short),
            with_unknown_symbols=len(with_unknown),
            problems=problems,
            warnings=warnings,
        )


def check_file(uri: str) -> Findings:
    """Read a file as the trainer does: lines unstripped, and the first one picks the field."""
    check = Check()
    lines = _fields_of_lines(uri)
    first = list(itertools.islice(lines, 1))
    has_paths = bool(first) and PATH_MARK in first[0][0]
    if has_paths and len(first[0]) == 2 and not first[0][0].endswith(PATH_MARK):
        check.note_path_mark_in_first_text()
    lacking, cut, mixed = [], [], []
    numbered = enumerate(itertools.chain(first, lines), 1)
    while chunk := list(itertools.islice(numbered, 4096)):
        for number, fields in chunk:
            if len(fields) <= has_paths:
                lacking.append(number)
            elif (fields[0].endswith(PATH_MARK) and len(fields) > 1) != has_paths and number > 1:
                mixed.append(number)
            elif len(fields) > 2 + has_paths:
                cut.append(number)
        texts = [fields[has_paths] if len(fields) > has_paths else "" for _, fields in chunk]
        check.add(count_characters(*strings_of(pa.array(texts, pa.large_string()))))
    for numbers, messages, what in [
        (lacking, check.problems, "have no `|` after a path, which crashes the trainer"),
        (mixed, check.warnings, "differ from the first in layout, so the wrong field is read"),
        (cut, check.warnings, "have a `|` too many, which cuts the text short"),
    ]:
        if numbers:
            messages.append(f"{len(numbers):,} lines (first: line {numbers[0]:,}) {what}.")
    return check.findings()


def first_lines(uri: str, count: int) -> list[str]:
    """A file's first lines, shortened for display."""
    lines = ("|".join(fields).rstrip("\n") for fields in _fields_of_lines(uri))
    return [f"{line[:120]}..." if line[120:] else line for line in itertools.islice(lines, count)]


def _fields_of_lines(uri: str) -> Iterator[list[str]]:
    with io.TextIOWrapper(store.open_read(uri), "utf-8", "surrogateescape") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise BadInput(
                    f"{uri}, line {number}: longer than the limit of {MAX_LINE:,} characters. "
                    "Check that this is a text file with one text a line."
                )
            try:
                line.encode()
            except UnicodeEncodeError:
                raise BadInput(
                    f"{uri}, line {number}: not UTF-8, which the trainer needs. Save it as UTF-8."
                ) from None
            yield line.split("|")


def _histogram(lengths: kernels.Positions) -> dict[str, int]:
    counts = np.bincount(np.searchsorted(_BIN_STARTS, lengths, "right") - 1).tolist()
    names = [f"{start}-{end - 1}" for start, end in itertools.pairwise(_BIN_STARTS)]
    return dict(zip(["0", *names[1:], f"{_BIN_STARTS[-1]}+"], counts, strict=False))
