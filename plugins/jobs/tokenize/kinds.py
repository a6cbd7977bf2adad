"""Choosing int, float or category for a column, from all of its values."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from shardmill.core.manifest import TaskResult
from shardmill.core.table import MAX_QUOTED_CHARACTERS, Shard
from shardmill.core.task_context import TaskContext
from shardmill.engine.statistics.mergeable import merged_by_name
from shardmill.engine.table.evidence import Evidence
from shardmill.engine.table.numerals import DECORATED
from shardmill.plugins.jobs.tokenize.cells import Cells, Reading, map_cells
from shardmill.plugins.jobs.tokenize.encode import Mask, distinct
from shardmill.plugins.jobs.tokenize.tabular_tokens.config import ColumnConfig, Kind

# Nine digits in base 100, less what the floats that measure it may have lost.
_WIDEST_INT_RANGE = 1e18 - 1e4
_PROBED_ROWS = 32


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


class SurveyResult(TaskResult):
    """One input shard's evidence, by column."""

    evidence: dict[str, Evidence]


def survey_shard(
    task: TaskContext, shard: Shard, reading: Reading, names: Sequence[str]
) -> SurveyResult:
    """Gather the evidence of one shard's columns."""

    def survey(cells: Cells) -> dict[str, Evidence]:
        is_good = cells.good_rows()
        return {name: _evidence(cells, name, is_good) for name in names}

    return SurveyResult(evidence=merged_by_name(map_cells(task, shard, reading, names, survey)))


def with_kinds(
    configs: Sequence[ColumnConfig], by_column: Mapping[str, Evidence]
) -> tuple[list[ColumnConfig], list[str]]:
    """The configurations with every kind filled in, and notes on doubtful choices."""
    chosen, notes = [], []
    for config in configs:
        if config.code_type is None:
            evidence = by_column[config.name]
            config = config.model_copy(update={"code_type": kind_of(evidence)})
            word = evidence.first_word
            is_decorated = len(word) < MAX_QUOTED_CHARACTERS and DECORATED.fullmatch(word)
            if is_decorated or 0 < evidence.words <= evidence.numbers:
                notes.append(
                    f"Column {config.name} looks numeric, but became a category because of "
                    f"{evidence.first_word_place}. If that is wrong, set --missing, --decimal or "
                    "--thousands, or give its kind in --columns."
                )
        chosen.append(config)
    return chosen, notes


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
