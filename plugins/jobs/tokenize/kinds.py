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
from shardmill.errors import BadInput
from shardmill.plugins.jobs.tokenize.cells import Cells, ReadSettings, map_cells
from shardmill.plugins.jobs.tokenize.encode import Mask, distinct
from shardmill.plugins.jobs.tokenize.plain_decimals import count_decimals
from shardmill.plugins.jobs.tokenize.serial_dates import refuse_serial_dates
from shardmill.plugins.jobs.tokenize.tabular_tokens.amounts import MARKS, is_currency, parse_amount
from shardmill.plugins.jobs.tokenize.tabular_tokens.config import SPELT_KINDS, ColumnConfig, Kind
from shardmill.plugins.jobs.tokenize.tabular_tokens.doubles import floor_for
from shardmill.plugins.jobs.tokenize.tabular_tokens.format_counts import FormatCounts
from shardmill.plugins.jobs.tokenize.tabular_tokens.units import is_missing
from shardmill.tables.evidence import TypeEvidence
from shardmill.tables.mergeable import merged_by_name
from shardmill.tables.numerals import DECORATED, GROUPED

# Nine digits in base 100, less what the floats that measure it may have lost.
_WIDEST_INT_RANGE = 1e18 - 1e4
_PROBED_ROWS = 32
_EXACT_DIGITS = 18
_LIKE_A_DATE = re.compile(r"\d[-./]\d\d?[-./]\d|[A-Za-z]{3}.*\d.*\d{4}|\d [A-Za-z]{3,}\.? \d{4}")


def kind_of(evidence: TypeEvidence) -> Kind:
    """The coder that suits a column."""
    if evidence.words or not evidence.numbers:
        return "category"
    if evidence.has_fraction:
        return "float"
    if evidence.high - evidence.low > _WIDEST_INT_RANGE or evidence.magnitude >= 2**63:
        is_identifier = evidence.largest_with_exponent <= _WIDEST_INT_RANGE / 2
        return "category" if is_identifier else "float"
    return "category" if evidence.has_leading_zero else "int"


class ColumnProfile(Model):
    """What some rows of a column hold, and how they read as amounts and as times."""

    evidence: TypeEvidence
    amounts: FormatCounts = FormatCounts()
    times: FormatCounts = FormatCounts()
    # The values that are not missing.
    values: int = 0

    def merge(self, later: Self) -> "ColumnProfile":
        """The profile of these rows and of some later ones."""
        return ColumnProfile(
            evidence=self.evidence.merge(later.evidence),
            amounts=self.amounts.merge(later.amounts),
            times=self.times.merge(later.times),
            values=self.values + later.values,
        )


class ProfileResult(TaskResult):
    """One input shard's profile, by column."""

    columns: dict[str, ColumnProfile]


def needs_profile(config: ColumnConfig) -> bool:
    """Whether the data must say what kind a column is, or how it is spelt."""
    return config.code_type in (None, "double", *SPELT_KINDS)


def profile_shard(
    task: TaskContext,
    shard: Shard,
    reading: ReadSettings,
    configs: Sequence[ColumnConfig],
    exact: bool,
) -> ProfileResult:
    """Profile one shard's columns. With `exact`, any column of numbers may become decimals."""

    def profile(cells: Cells) -> dict[str, ColumnProfile]:
        is_good = cells.good_rows()
        return {config.name: _profile(cells, config, is_good, exact) for config in configs}

    names = [config.name for config in configs]
    return ProfileResult(columns=merged_by_name(map_cells(task, shard, reading, names, profile)))


def with_kinds(
    configs: Sequence[ColumnConfig], by_column: Mapping[str, ColumnProfile], *, exact: bool
) -> tuple[list[ColumnConfig], list[str]]:
    """The configurations with every kind and format filled in, and notes on doubtful choices."""
    chosen, notes = [], []
    for config in configs:
        if config.code_type is None:
            refuse_serial_dates(config.name, by_column[config.name].evidence)
            kind = _kind(config.name, by_column[config.name], exact)
            notes += _doubts(config.name, kind, by_column[config.name])
            config = config.model_copy(update={"code_type": kind})
        if config.code_type == "double":
            floor = floor_for(by_column[config.name].evidence.magnitude)
            config = config.model_copy(update={"floor": floor})
        if config.code_type in SPELT_KINDS:
            profile = by_column[config.name]
            config = (profile.times if config.code_type == "time" else profile.amounts).completed(
                config
            )
            # Plain numbers have the decimal mark that the reader found for the whole file.
            if len(profile.amounts.best) > 1 and config.places and profile.evidence.words:
                raise BadInput(
                    f"Column {config.name}: the points in amounts such as "
                    f"{profile.evidence.first_word_place} may be decimal marks, or may group "
                    "thousands. Set --decimal to a point or a comma."
                )
        chosen.append(config)
    return chosen, notes


def _kind(name: str, profile: ColumnProfile, exact: bool) -> Kind:
    evidence, amounts, times = profile.evidence, profile.amounts, profile.times
    kind = kind_of(evidence)
    if evidence.words:
        if times.most_fitted == profile.values and len(times.best) == 1:
            return "time"
        is_money = len(amounts.symbols) == 1 and is_currency(*amounts.symbols)
        # Every value must have the symbol, or the choice would depend on the blocks.
        if is_money and amounts.most_fitted == sum(amounts.symbols.values()) == profile.values:
            return "money"
        are_amounts = amounts.most_fitted == profile.values and not amounts.symbols
        # Codes have no fractions, so among such numbers a few words are bad values.
        if evidence.has_fraction and (are_amounts or evidence.words <= evidence.numbers):
            kind = "float"
        elif are_amounts and evidence.numbers and GROUPED.fullmatch(evidence.first_word):
            raise BadInput(
                f"Column {name} holds numbers, but the mark in {evidence.first_word_place} may "
                "group thousands or start decimals. Set --thousands or --decimal, or make the "
                "column a category in --columns."
            )
    if kind != "float" or not exact:
        return kind
    places = max((amounts.precision.get(mark, 0) for mark in amounts.best), default=0)
    fits = places <= _EXACT_DIGITS and evidence.magnitude < 10.0 ** (_EXACT_DIGITS - places) / 2
    return "decimal" if fits and amounts.most_fitted >= evidence.numbers else "double"


def _doubts(name: str, kind: Kind, profile: ColumnProfile) -> list[str]:
    evidence, word = profile.evidence, profile.evidence.first_word
    if kind != "category":
        return []
    if 2 * profile.times.most_fitted > profile.values:
        why = "not all values fit one format"
        if profile.times.most_fitted == profile.values:
            why = f"they may be {' or '.join(profile.times.best)}"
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


def _profile(cells: Cells, config: ColumnConfig, is_good: Mask, exact: bool) -> ColumnProfile:
    evidence = _evidence(cells, config.name, is_good)
    word, kind = evidence.first_word, config.code_type
    amounts = (parse_amount(word, mark) for mark in MARKS)
    has_symbol = any(amount and is_currency(amount.symbol) for amount in amounts)
    may_be_amounts = kind in ("decimal", "money") or (not kind and has_symbol)
    may_be_times = kind == "time" or (not kind and _LIKE_A_DATE.search(word))
    if not may_be_amounts and not may_be_times:
        profile = ColumnProfile(evidence=evidence, values=evidence.numbers + evidence.words)
        text, mark = cells.text(config.name), cells.marks(config.name)[0]
        if kind or not exact or not (evidence.numbers or parse_amount(word, mark)):
            return profile
        return profile.model_copy(update={"amounts": count_decimals(text, is_good, mark)})
    found, rows = distinct(cells.text(config.name))
    pairs = zip(found.to_pylist(), np.bincount(rows[is_good], minlength=len(found)), strict=True)
    counts = {text: int(count) for text, count in pairs if count and not is_missing(text)}
    present = list(counts), list(counts.values())
    profile = ColumnProfile(evidence=evidence, values=sum(present[1]))
    if may_be_amounts:
        formats = FormatCounts.of_amounts(*present, cells.marks(config.name))
        return profile.model_copy(update={"amounts": formats})
    return profile.model_copy(update={"times": FormatCounts.of_times(*present, config.format)})


def _evidence(cells: Cells, name: str, is_good: Mask) -> TypeEvidence:
    column = cells.values(name)
    if column.type == pa.string_view() and np.isinf(cells.numbers(column[:_PROBED_ROWS])).any():
        # Words are slow to rule out as numbers, so try each only once.
        words, rows = distinct(column)
        values = cells.numbers(words)[rows]
    else:
        values = cells.numbers(column)
    values = np.where(is_good, values, np.nan)
    evidence = TypeEvidence.of(column, values)
    place = cells.example(int(np.isinf(values).argmax()), name) if evidence.words else ""
    return evidence.model_copy(update={"first_word_place": place})
