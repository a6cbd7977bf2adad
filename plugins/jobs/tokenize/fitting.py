"""Fitting a coder from each shard's statistics."""

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import Annotated, Self

import numpy as np
from pydantic import PlainSerializer

from shardmill.core.base import Model
from shardmill.core.manifest import StoredFile, TaskResult
from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.errors import BadInput
from shardmill.plugins.jobs.tokenize.cells import Cells, ReadSettings, map_cells, why_unreadable
from shardmill.plugins.jobs.tokenize.encode import Mask, Numbers, labels_of
from shardmill.plugins.jobs.tokenize.float_summary import FloatSummary
from shardmill.plugins.jobs.tokenize.tabular_tokens import ColumnCodes
from shardmill.plugins.jobs.tokenize.tabular_tokens.coders import (
    MISSING,
    AnyNumberCode,
    CategoryCode,
    Code,
)
from shardmill.plugins.jobs.tokenize.tabular_tokens.column_codes import CODER_FILE, coder_json
from shardmill.plugins.jobs.tokenize.tabular_tokens.config import ColumnConfig
from shardmill.plugins.jobs.tokenize.tabular_tokens.digits import seen_digits
from shardmill.plugins.jobs.tokenize.tabular_tokens.fitting import (
    fit_category,
    fit_float,
    fit_int,
    revised,
)
from shardmill.recipe.statistics.numbers import Extremes
from shardmill.tables.mergeable import merged, merged_by_name
from shardmill.tables.numerals import PLAIN_DECIMAL

MAX_LABELS = 1_000_000
STATISTICS_FILE = "statistics.json"
# A leading zero makes a label a code, which is ordered as text.
_PLAIN_NUMBER = re.compile(f"(?!-?0[0-9]){PLAIN_DECIMAL['.']}")
_Names = Annotated[set[str], PlainSerializer(sorted)]


class Statistics(Model):
    """All that each column's coder depends on: labels, extremes, or a summary of floats."""

    labels: dict[str, Counter[str]] = {}
    extremes: dict[str, Extremes] = {}
    floats: dict[str, FloatSummary] = {}
    # The categories that a format with types stores as text.
    typed_as_text: _Names = set()
    booleans: _Names = set()

    def merge(self, later: Self) -> Self:
        """Add the statistics of later rows, in place."""
        self.typed_as_text.update(later.typed_as_text)
        self.booleans.update(later.booleans)
        for name, labels in later.labels.items():
            self.labels.setdefault(name, Counter()).update(labels)
            if len(self.labels[name]) > MAX_LABELS:
                raise BadInput(
                    f"Column {name} has more than {MAX_LABELS:,} different values, too many for a "
                    "category. Leave it out with --columns, or give it another code_type there."
                )
        self.extremes.update(merged_by_name([self.extremes, later.extremes]))
        self.floats.update(merged_by_name([self.floats, later.floats]))
        return self


class FoundDigits(Model):
    """The digits that occur at each position of a column's code."""

    positions: list[list[int]]

    def merge(self, later: Self) -> Self:
        """Add the digits of later rows."""
        pairs = zip(self.positions, later.positions, strict=True)
        return type(self)(positions=[sorted({*left, *right}) for left, right in pairs])


class DigitsResult(TaskResult):
    """One input shard's digits, by column."""

    digits: dict[str, FoundDigits]


class CoderResult(TaskResult):
    """A coder's file, with the rows used and the rows in all for each scaler fitted on a sample."""

    sampled: dict[str, tuple[int, int]] = {}


def summarize_shard(
    task: TaskContext,
    shard: Shard,
    reading: ReadSettings,
    configs: Sequence[ColumnConfig],
    seed: int,
) -> TaskResult:
    """Write an input shard's `Statistics` to a work file."""
    kinds = {config.name: config.code_type for config in configs}
    numeric = [config for config in configs if config.code_type != "category"]

    def summarize(cells: Cells) -> Statistics:
        numbers, is_good = _read_numbers(cells, reading, numeric)
        found = Statistics()
        for name, kind in kinds.items():
            if kind == "category":
                labels, rows = labels_of(cells.text(name))
                found.labels[name] = tally = Counter[str]()
                uses = np.bincount(rows if is_good.all() else rows[is_good], minlength=len(labels))
                for index in np.flatnonzero(uses).tolist():
                    tally[labels[index]] += int(uses[index])
                if cells.is_boolean(name):
                    found.booleans.add(name)
                if cells.is_typed_as_text(name):
                    found.typed_as_text.add(name)
            elif (include_mask := numbers[name].present & is_good).any():
                values = numbers[name].values[include_mask]
                if kind != "float":
                    found.extremes[name] = Extremes.of(values)
                else:
                    found.floats[name] = FloatSummary.of(
                        values, cells.rows.row_numbers[include_mask], seed
                    )
        return found

    total = merged(map_cells(task, shard, reading, kinds, summarize))
    task.write(STATISTICS_FILE, "work", total.model_dump_json().encode())
    return TaskResult()


def fit_coder(
    task: TaskContext, configs: Sequence[ColumnConfig], statistics: Sequence[StoredFile]
) -> CoderResult:
    """Fit a coder in which every digit has an id, from all shards' statistics."""
    total = Statistics()
    for file in statistics:
        task.pool.check()
        total.merge(Statistics.model_validate_json(task.read(file)))
    codes, sampled = ColumnCodes(), {}
    for config in configs:
        codes.register(config.name, _fit(config, total))
        summary = total.floats.get(config.name)
        if summary and summary.is_sampled_for(config.transform):
            sampled[config.name] = len(summary.sample), summary.size
    task.write(CODER_FILE, "state", coder_json(codes))
    return CoderResult(sampled=sampled)


def find_digits(
    task: TaskContext, shard: Shard, reading: ReadSettings, coder: StoredFile, names: Sequence[str]
) -> DigitsResult:
    """The digits that a shard shows at each position, which depend on the finished fit."""
    codes = load_coder(task, coder).column_codes
    numeric = {name: code for name, code in codes.items() if not isinstance(code, CategoryCode)}

    def find(cells: Cells) -> dict[str, FoundDigits]:
        numbers, is_good = _read_numbers(cells, reading, list(numeric.values()))
        found = {}
        for name in names:
            code = numeric[name]
            steps = code.steps(numbers[name].values[numbers[name].present & is_good])
            digits = seen_digits(steps[steps >= 0], code.base, code.code_len)
            found[name] = FoundDigits(positions=digits)
        return found

    return DigitsResult(digits=merged_by_name(map_cells(task, shard, reading, numeric, find)))


def keep_seen_digits(
    task: TaskContext, coder: StoredFile, found: Sequence[DigitsResult]
) -> CoderResult:
    """Narrow the columns without `fillall` to the digits that were found."""
    digits, narrowed = merged_by_name(each.digits for each in found), ColumnCodes()
    for name, code in load_coder(task, coder).column_codes.items():
        if name in digits:
            code = revised(code, seen_digits=digits[name].positions)
        narrowed.register(name, code)
    task.write(CODER_FILE, "state", coder_json(narrowed))
    return CoderResult()


def load_coder(task: TaskContext, coder: StoredFile) -> ColumnCodes:
    """The coder in a file, loaded once for all the tasks of a stage."""
    return task.pool.shared(coder.checksum, lambda: ColumnCodes.load(coder.uri(task.root)))


def _read_numbers(
    cells: Cells, reading: ReadSettings, columns: Sequence[ColumnConfig | AnyNumberCode]
) -> tuple[dict[str, Numbers], Mask]:
    """The numeric columns, and the rows that take part in the fit."""
    numbers = {column.name: cells.coded_as(column) for column in columns}
    if not reading.bad_values_are_missing:
        for column in columns:
            cells.refuse(numbers[column.name].unreadable, column.name, why_unreadable(column))
    return numbers, cells.good_rows()


def _fit(config: ColumnConfig, total: Statistics) -> Code:
    if counts := total.labels.get(config.name):
        labels = sorted(counts) if config.name in total.typed_as_text else _in_order(set(counts))
        code = fit_category(config, {label: counts[label] for label in labels})
        is_boolean = config.name in total.booleans and set(counts) <= {"true", "false", MISSING}
        return revised(code, is_boolean=True) if is_boolean else code
    if config.name in total.extremes:
        return fit_int(config, *total.extremes[config.name].bounds.tolist())
    if config.name in total.floats:
        return fit_float(config, total.floats[config.name].to_fit())
    raise BadInput(
        f"Column {config.name} has no values to fit on: all are missing or in bad rows. "
        "Check the input, or leave the column out with --columns."
    )


def _in_order(labels: set[str]) -> list[str]:
    """As NeMo orders a column that pandas has read: numbers by value, text by code point."""
    if all(map(_PLAIN_NUMBER.fullmatch, present := labels - {MISSING})):
        return [*sorted(sorted(present), key=Decimal), *labels & {MISSING}]
    return sorted(labels)
