"""Choosing int, float or category for a column, from all of its values."""

import re
from collections.abc import Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.core.base import Model
from shardmill.core.manifest import Receipt
from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.kernels import buffers
from shardmill.plugins.jobs.tokenize.cells import Cells, Reading, map_cells
from shardmill.plugins.jobs.tokenize.encode import Mask, distinct
from shardmill.plugins.jobs.tokenize.tabular_tokens.config import ColumnConfig, Kind

# Nine digits in base 100, less what the floats that measure it may have lost.
_WIDEST_INT_RANGE = 1e18 - 1e4
_PROBED_ROWS = 32
# Such as $1,200, 1.200,50, 1'200, (4.5), 12 % or 3.5 kg, but not the date 26.12.2026.
_DRESSED_NUMBER = re.compile(r"\W*\d([\d,'\u2019\s]|\.\d{3})*(\.\d+)?(\W*|\s[A-Za-z]{1,3})")
_LONGEST_NUMBER = 60


class Evidence(Model):
    """What some rows of a column hold. A word is a value that is not a number."""

    numbers: int = 0
    words: int = 0
    first_word: str | None = None
    first_word_is_dressed_number: bool = False
    has_fraction: bool = False
    has_leading_zero: bool = False
    has_exponent: bool = False
    low: float | None = None
    high: float | None = None

    def merge(self, later: "Evidence") -> "Evidence":
        ends = [end for end in (self.low, self.high, later.low, later.high) if end is not None]
        first = self if self.words else later
        return Evidence(
            numbers=self.numbers + later.numbers,
            words=self.words + later.words,
            first_word=first.first_word,
            first_word_is_dressed_number=first.first_word_is_dressed_number,
            has_fraction=self.has_fraction or later.has_fraction,
            has_leading_zero=self.has_leading_zero or later.has_leading_zero,
            has_exponent=self.has_exponent or later.has_exponent,
            low=min(ends, default=None),
            high=max(ends, default=None),
        )

    @property
    def is_empty(self) -> bool:
        return not (self.numbers or self.words)

    @property
    def kind(self) -> Kind:
        if self.words or self.low is None or self.high is None:
            return "category"
        if self.has_fraction:
            return "float"
        if self.high - self.low > _WIDEST_INT_RANGE or max(self.high, -self.low) >= 2**63:
            return "float" if self.has_exponent else "category"  # long identifiers
        return "category" if self.has_leading_zero else "int"


def survey_shard(
    task: TaskContext, shard: Shard, reading: Reading, names: Sequence[str]
) -> Receipt:
    def survey(cells: Cells) -> list[Evidence]:
        is_good = cells.good_rows()
        return [_evidence(cells, name, is_good) for name in names]

    found = [Evidence()] * len(names)
    for block in map_cells(task, shard, reading, names, survey):
        found = list(map(Evidence.merge, found, block))
    return task.receipt(evidence={n: e.model_dump() for n, e in zip(names, found, strict=True)})


def evidence_of(name: str, surveys: Sequence[Receipt]) -> Evidence:
    return reduce(Evidence.merge, (Evidence(**each.facts["evidence"][name]) for each in surveys))


def with_kinds(
    configs: Sequence[ColumnConfig], surveys: Sequence[Receipt]
) -> tuple[list[ColumnConfig], list[str]]:
    """The configurations with every kind filled in, and notes on doubtful choices."""
    chosen, notes = [], []
    for config in configs:
        if config.code_type is None:
            evidence = evidence_of(config.name, surveys)
            config = config.model_copy(update={"code_type": evidence.kind})
            if evidence.first_word_is_dressed_number or 0 < evidence.words <= evidence.numbers:
                notes.append(
                    f"Column {config.name} looks numeric, but became a category because of "
                    f"{evidence.first_word}. If that is wrong, set --missing, --decimal or "
                    "--thousands, or give its kind in --columns."
                )
        chosen.append(config)
    return chosen, notes


def _evidence(cells: Cells, name: str, is_good: Mask) -> Evidence:
    column = cells.values(name)
    is_text = column.type == pa.string_view()
    if is_text and cells.parse(column[:_PROBED_ROWS]).unreadable.any():
        # Words are slow to rule out as numbers, so try each only once.
        words, rows = distinct(column)
        parsed = cells.parse(words)
        values, is_number, is_word = (
            parsed.values[rows],
            parsed.present[rows],
            parsed.unreadable[rows],
        )
    else:
        parsed = cells.parse(column)
        values, is_number, is_word = parsed.values, parsed.present, parsed.unreadable
    is_number, is_word = is_number & is_good, is_word & is_good
    numbers = values[is_number]
    is_huge = is_number & (np.abs(values) > _WIDEST_INT_RANGE / 2)
    word_row = int(is_word.argmax()) if is_word.any() else None
    word = "" if word_row is None else cells.text(name)[word_row].as_py()
    return Evidence(
        numbers=len(numbers),
        words=int(is_word.sum()),
        first_word=None if word_row is None else cells.example(word_row, name),
        first_word_is_dressed_number=len(word) <= _LONGEST_NUMBER
        and bool(_DRESSED_NUMBER.fullmatch(word)),
        has_fraction=bool((numbers != np.trunc(numbers)).any()),
        has_leading_zero=is_text and bool((_has_leading_zero(column) & is_number).any()),
        has_exponent=bool(is_huge.any())
        and _has_exponent(buffers.take(column, np.flatnonzero(is_huge))),
        low=float(numbers.min()) if len(numbers) else None,
        high=float(numbers.max()) if len(numbers) else None,
    )


def _has_leading_zero(text: pa.Array) -> Mask:
    # Bytes 4 and 5 of a view are the value's first two, or zero.
    first, second = buffers.text_of(text).views.view(np.uint8).reshape(-1, 16)[:, 4:6].T
    return np.asarray((first == ord("0")) & (second >= ord("0")) & (second <= ord("9")))


def _has_exponent(numbers: pa.Array) -> bool:
    text = numbers.cast(pa.large_string())
    return bool(pc.any(pc.match_substring(text, "e", ignore_case=True)).as_py())
