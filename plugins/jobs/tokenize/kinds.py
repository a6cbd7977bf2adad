"""Choosing a column's kind of coder, and how to read it, from all of its values."""

import re
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from shardmill.core.base import Model
from shardmill.core.manifest import TaskResult
from shardmill.core.table import MAX_QUOTED_CHARACTERS, Shard
from shardmill.core.task_context import TaskContext
from shardmill.engine.statistics.mergeable import merged_by_name
from shardmill.engine.table.evidence import Evidence
from shardmill.engine.table.numerals import DECORATED
from shardmill.plugins.jobs.tokenize.cells import Cells, Reading, map_cells
from shardmill.plugins.jobs.tokenize.encode import Mask, distinct
from shardmill.plugins.jobs.tokenize.tabular_tokens.amounts import MARKS, is_currency, parse_amount
from shardmill.plugins.jobs.tokenize.tabular_tokens.config import SPELT_KINDS, ColumnConfig, Kind
from shardmill.plugins.jobs.tokenize.tabular_tokens.spelling import Spelling
from shardmill.plugins.jobs.tokenize.tabular_tokens.units import is_missing

# Nine digits in base 100, less what the floats that measure it may have lost.
_WIDEST_INT_RANGE = 1e18 - 1e4
_PROBED_ROWS = 32
_EXACT_DIGITS = 18
_LIKE_A_DATE = re.compile(r"\d[-./]\d\d?[-./]\d|[A-Za-z]{3}.*\d.*\d{4}|\d [A-Za-z]{3,}\.? \d{4}")


def kind_of(evidence: Evidence) -> Kind:
    """The coder that suits a column."""
    if evidence.words or not evidence.numbers:
        return "category"
    if evidence.has_fraction:
        return "float"
    if evidence.high - evidence.low > _WIDEST_INT_RANGE or evidence.magnitude >= 2**63:
        is_identifier = evidence.largest_with_exponent <= _WIDEST_INT_RANGE / 2
        return "category" if is_identifier else "float"
    return "category" if evidence.has_leading_zero else "int"


class Survey(Model):
    """What some rows of a column hold, and how they read as amounts and as times."""

    evidence: Evidence
    amounts: Spelling = Spelling()
    times: Spelling = Spelling()
    # The values that are not missing.
    values: int = 0

    def merge(self, later: Self) -> "Survey":
        """The survey of these rows and of some later ones."""
        return Survey(
            evidence=self.evidence.merge(later.evidence),
            amounts=self.amounts.merge(later.amounts),
            times=self.times.merge(later.times),
            values=self.values + later.values,
        )


class SurveyResult(TaskResult):
    """One input shard's survey, by column."""

    columns: dict[str, Survey]


def needs_survey(config: ColumnConfig) -> bool:
    """Whether the data must say what kind a column is, or how it is spelt."""
    return config.code_type in (None, *SPELT_KINDS)


def survey_shard(
    task: TaskContext, shard: Shard, reading: Reading, configs: Sequence[ColumnConfig], exact: bool
) -> SurveyResult:
    """Survey one shard's columns. With `exact`, any column of numbers may become decimals."""

    def survey(cells: Cells) -> dict[str, Survey]:
        is_good = cells.good_rows()
        return {config.name: _survey(cells, config, is_good, exact) for config in configs}

    names = [config.name for config in configs]
    return SurveyResult(columns=merged_by_name(map_cells(task, shard, reading, names, survey)))


def with_kinds(
    configs: Sequence[ColumnConfig], by_column: Mapping[str, Survey]
) -> tuple[list[ColumnConfig], list[str]]:
    """The configurations with every kind and spelling filled in, and notes on doubtful choices."""
    chosen, notes = [], []
    for config in configs:
        if config.code_type is None:
            kind = _kind(by_column[config.name])
            notes += _doubts(config.name, kind, by_column[config.name])
            config = config.model_copy(update={"code_type": kind})
        if config.code_type in SPELT_KINDS:
            survey = by_column[config.name]
            config = (survey.times if config.code_type == "time" else survey.amounts).completed(
                config
            )
            if len(survey.amounts.best) > 1 and config.places:
                notes.append(
                    f"Column {config.name}: its points were read as decimal marks, and could as "
                    "well group thousands. If they do, set --decimal to a comma."
                )
        chosen.append(config)
    return chosen, notes


def _kind(survey: Survey) -> Kind:
    kind, amounts, times = kind_of(survey.evidence), survey.amounts, survey.times
    if kind == "category" and survey.evidence.words:
        if times.most_fitted == survey.values and len(times.best) == 1:
            return "time"
        is_money = len(amounts.symbols) == 1 and is_currency(*amounts.symbols)
        # Every value must have the symbol, or the choice would depend on the blocks.
        if is_money and amounts.most_fitted == sum(amounts.symbols.values()) == survey.values:
            return "money"
    if kind == "float" and amounts.best and amounts.most_fitted == survey.values:
        places = max(amounts.fineness.get(mark, 0) for mark in amounts.best)
        if survey.evidence.magnitude < 10.0 ** (_EXACT_DIGITS - places) / 2:
            return "decimal"
    return kind


def _doubts(name: str, kind: Kind, survey: Survey) -> list[str]:
    evidence, word = survey.evidence, survey.evidence.first_word
    if kind == "float" and survey.amounts.best:
        return [
            f"Column {name} has over {_EXACT_DIGITS} digits in all, so it is scaled, not exact."
        ]
    if kind != "category":
        return []
    if 2 * survey.times.most_fitted > survey.values:
        why = "not all values fit one format"
        if survey.times.most_fitted == survey.values:
            why = f"they may be {' or '.join(survey.times.best)}"
        return [
            f"Column {name} looks like times, but became a category because {why}. Give it the "
            "code_type time and a format in --columns, or set --missing."
        ]
    is_decorated = len(word) < MAX_QUOTED_CHARACTERS and DECORATED.fullmatch(word)
    if is_decorated or 0 < evidence.words <= evidence.numbers:
        return [
            f"Column {name} looks numeric, but became a category because of "
            f"{evidence.first_word_place}. If that is wrong, set --missing, --decimal or "
            "--thousands, or give it the code_type money in --columns, which takes a unit too."
        ]
    return []


def _survey(cells: Cells, config: ColumnConfig, is_good: Mask, exact: bool) -> Survey:
    evidence = _evidence(cells, config.name, is_good)
    word, kind = evidence.first_word, config.code_type
    amounts = (parse_amount(word, mark) for mark in MARKS)
    has_symbol = any(amount and is_currency(amount.symbol) for amount in amounts)
    may_be_amounts = kind != "time" and (kind or has_symbol or (exact and not word))
    may_be_times = kind == "time" or (not kind and _LIKE_A_DATE.search(word))
    if not may_be_amounts and not may_be_times:
        return Survey(evidence=evidence, values=evidence.numbers + evidence.words)
    found, rows = distinct(cells.text(config.name))
    pairs = zip(found.to_pylist(), np.bincount(rows[is_good], minlength=len(found)), strict=True)
    counts = {text: int(count) for text, count in pairs if count and not is_missing(text)}
    present = list(counts), list(counts.values())
    survey = Survey(evidence=evidence, values=sum(present[1]))
    if may_be_amounts:
        spelling = Spelling.of_amounts(*present, cells.marks(config.name))
        return survey.model_copy(update={"amounts": spelling})
    return survey.model_copy(update={"times": Spelling.of_times(*present, config.format)})


def _evidence(cells: Cells, name: str, is_good: Mask) -> Evidence:
    column = cells.values(name)
    if column.type == pa.string_view() and np.isinf(cells.numbers(column[:_PROBED_ROWS])).any():
        # Words are slow to rule out as numbers, so try each only once.
        words, rows = distinct(column)
        values = cells.numbers(words)[rows]
    else:
        values = cells.numbers(column)
    values = np.where(is_good, values, np.nan)
    evidence = Evidence.of(column, values)
    place = cells.example(int(np.isinf(values).argmax()), name) if evidence.words else ""
    return evidence.model_copy(update={"first_word_place": place})
