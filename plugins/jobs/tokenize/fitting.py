"""Fitting a coder from each shard's statistics."""

import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Self

import numpy as np

from shardmill.core.errors import BadInput
from shardmill.core.manifest import Receipt, StoredFile
from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.engine.table.rows import why_not_a_number
from shardmill.plugins.jobs.tokenize.cells import Cells, Reading, map_cells
from shardmill.plugins.jobs.tokenize.encode import Mask, Numbers, labels_of
from shardmill.plugins.jobs.tokenize.float_summary import FloatSummary
from shardmill.plugins.jobs.tokenize.tabular_tokens import ColumnCodes
from shardmill.plugins.jobs.tokenize.tabular_tokens.coders import MISSING, CategoryCode, Code
from shardmill.plugins.jobs.tokenize.tabular_tokens.column_codes import CODER_FILE, coder_json
from shardmill.plugins.jobs.tokenize.tabular_tokens.config import ColumnConfig, Kind
from shardmill.plugins.jobs.tokenize.tabular_tokens.digits import seen_digits
from shardmill.plugins.jobs.tokenize.tabular_tokens.fitting import (
    fit_category,
    fit_float,
    fit_int,
    revised,
)

MAX_LABELS = 1_000_000
STATISTICS_FILE = "statistics.npz"
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?")


@dataclass
class Statistics:
    """Per column, all that its coder depends on: labels, extremes, or a summary of floats."""

    labels: dict[str, set[str]] = field(default_factory=dict)
    extremes: dict[str, list[int]] = field(default_factory=dict)
    floats: dict[str, FloatSummary] = field(default_factory=dict)
    # The categories that a format with types stores as text.
    typed_as_text: set[str] = field(default_factory=set)

    def add(self, later: Self) -> None:
        self.typed_as_text |= later.typed_as_text
        for name, labels in later.labels.items():
            self.labels.setdefault(name, set()).update(labels)
            if len(self.labels[name]) > MAX_LABELS:
                raise BadInput(
                    f"Column {name} has more than {MAX_LABELS:,} different values, too many for a "
                    "category. Leave it out with --columns, or give it another code_type there."
                )
        for name, ends in later.extremes.items():
            ends = ends + self.extremes.get(name, [])
            self.extremes[name] = [min(ends), max(ends)]
        for name, summary in later.floats.items():
            self.floats[name] = self.floats[name].merge(summary) if name in self.floats else summary

    def to_bytes(self) -> bytes:
        labels = {name: sorted(found) for name, found in self.labels.items()}
        header = json.dumps(
            {
                "labels": labels,
                "extremes": self.extremes,
                "floats": list(self.floats),
                "text": sorted(self.typed_as_text),
            }
        )
        arrays: dict[str, Any] = {"header": np.frombuffer(header.encode(), np.uint8)}
        for number, summary in enumerate(self.floats.values()):
            arrays |= {f"{number}.{key}": array for key, array in summary.to_arrays().items()}
        np.savez(content := io.BytesIO(), **arrays)
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        parts: dict[str, dict[str, Any]] = {}
        for key, array in np.load(io.BytesIO(content), allow_pickle=False).items():
            owner, _, part = key.partition(".")
            parts.setdefault(owner, {})[part] = array
        header = json.loads(parts["header"][""].tobytes())
        return cls(
            {name: set(found) for name, found in header["labels"].items()},
            header["extremes"],
            {
                name: FloatSummary.from_arrays(parts[str(n)])
                for n, name in enumerate(header["floats"])
            },
            set(header["text"]),
        )


def observe_shard(
    task: TaskContext, shard: Shard, reading: Reading, kinds: Mapping[str, Kind | None], seed: int
) -> Receipt:
    def observe(cells: Cells) -> Statistics:
        numbers, is_good = _read_numbers(cells, reading, kinds)
        found = Statistics()
        for name, kind in kinds.items():
            if kind == "category":
                labels, rows = labels_of(cells.text(name))
                used = range(len(labels)) if is_good.all() else np.unique(rows[is_good])
                found.labels[name] = {labels[index] for index in used}
                if cells.is_typed_as_text(name):
                    found.typed_as_text.add(name)
            elif (counts := numbers[name].present & is_good).any():
                values = numbers[name].values[counts]
                if kind == "int":
                    found.extremes[name] = [int(values.min()), int(values.max())]
                else:
                    found.floats[name] = FloatSummary.of(
                        values, cells.rows.row_numbers[counts], seed
                    )
        return found

    total = Statistics()
    for block in map_cells(task, shard, reading, kinds, observe):
        total.add(block)
    task.write(STATISTICS_FILE, "work", total.to_bytes())
    return task.receipt()


def fit_coder(
    task: TaskContext, configs: Sequence[ColumnConfig], statistics: Sequence[StoredFile]
) -> Receipt:
    """Every digit has an id here; `keep_seen_digits` narrows the columns without `fillall`."""
    total = Statistics()
    for file in statistics:
        task.pool.check()
        total.add(Statistics.from_bytes(task.read(file)))
    codes, sampled = ColumnCodes(), {}
    for config in configs:
        codes.register(config.name, _fit(config, total))
        summary = total.floats.get(config.name)
        if summary and summary.is_sampled_for(config.transform):
            sampled[config.name] = [len(summary.sample), summary.size]
    task.write(CODER_FILE, "state", coder_json(codes))
    return task.receipt(sampled=sampled)


def find_digits(
    task: TaskContext, shard: Shard, reading: Reading, coder: StoredFile, names: Sequence[str]
) -> Receipt:
    """The digits that a shard shows at each position, which depend on the finished fit."""
    codes = load_coder(task, coder).column_codes
    kinds = {name: code.code_type for name, code in codes.items() if code.code_type != "category"}

    def find(cells: Cells) -> dict[str, Any]:
        numbers, is_good = _read_numbers(cells, reading, kinds)
        found = {}
        for name in names:
            code = codes[name]
            assert not isinstance(code, CategoryCode)
            steps = code.steps(numbers[name].values[numbers[name].present & is_good])
            found[name] = seen_digits(steps[steps >= 0], code.base, code.code_len)
        return found

    return task.receipt(digits=_united(map_cells(task, shard, reading, kinds, find)))


def keep_seen_digits(
    task: TaskContext, coder: StoredFile, found: Sequence[Mapping[str, Any]]
) -> Receipt:
    digits, narrowed = _united(found), ColumnCodes()
    for name, code in load_coder(task, coder).column_codes.items():
        narrowed.register(name, revised(code, seen_digits=digits[name]) if name in digits else code)
    task.write(CODER_FILE, "state", coder_json(narrowed))
    return task.receipt()


def load_coder(task: TaskContext, coder: StoredFile) -> ColumnCodes:
    return task.pool.shared(coder.checksum, lambda: ColumnCodes.load(coder.uri(task.root)))


def _read_numbers(
    cells: Cells, reading: Reading, kinds: Mapping[str, Kind | None]
) -> tuple[dict[str, Numbers], Mask]:
    """The numeric columns, and the rows that take part in the fit."""
    numbers = {
        name: cells.integers(name) if kind == "int" else cells.floats(name)
        for name, kind in kinds.items()
        if kind != "category"
    }
    if not reading.bad_values_are_missing:
        for name, column in numbers.items():
            cells.refuse(column.unreadable, name, why_not_a_number)
    return numbers, cells.good_rows()


def _fit(config: ColumnConfig, total: Statistics) -> Code:
    if labels := total.labels.get(config.name):
        is_text = config.name in total.typed_as_text
        return fit_category(config, sorted(labels) if is_text else _in_order(labels))
    if config.name in total.extremes:
        return fit_int(config, *total.extremes[config.name])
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


def _united(parts: Iterable[Mapping[str, Any]]) -> dict[str, list[list[int]]]:
    united: dict[str, list[list[int]]] = {}
    for part in parts:
        for name, positions in part.items():
            pairs = zip(united.get(name, positions), positions, strict=True)
            united[name] = [sorted({*left, *right}) for left, right in pairs]
    return united
