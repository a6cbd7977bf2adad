"""Encoding one input shard into rows of ids, and the sizes of its documents.

Each row is followed by the id that ends a row or a document. A shard always ends a document,
because only `documents.py`, which sees the next shard, can tell whether that one continues it.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.core.manifest import StoredFile, TaskResult
from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.engine.exchange import Partition, Scattered, scatter
from shardmill.engine.key_runs import BlockRuns, RunCounter
from shardmill.kernels.buffers import Array
from shardmill.plugins.formats.megatron import id_type
from shardmill.plugins.jobs.tokenize import encode
from shardmill.plugins.jobs.tokenize.cells import Cells, ReadSettings, map_cells, why_unreadable
from shardmill.plugins.jobs.tokenize.documents import Documents, RowFormat
from shardmill.plugins.jobs.tokenize.encode import EncodedColumn, Mask
from shardmill.plugins.jobs.tokenize.findings import ColumnFindings
from shardmill.plugins.jobs.tokenize.fitting import load_coder
from shardmill.plugins.jobs.tokenize.grouping import (
    Grouping,
    addressed,
    gathered,
    places_in_document,
)
from shardmill.plugins.jobs.tokenize.tabular_tokens import ColumnCodes
from shardmill.plugins.jobs.tokenize.tabular_tokens.coders import CategoryCode, Code
from shardmill.tables.mergeable import merged_by_name
from shardmill.tables.rejects import BAD_ROWS, Rejects

_IDS_FILE, _DRAWS_FILE = "ids", "draws"
_OR_AS_MISSING = ", or use --on-bad-value missing"
_CAUSES = {
    encode.OUT_OF_RANGE: "{} is outside the range that the coder was fitted for. Fit on this data",
    encode.UNSEEN: "the coder was not fitted with the category {!r}. Fit on this data, or with "
    "--min-count, which keeps an id for unseen ones",
    encode.TOO_FINE: "{} is finer than the column's coder can hold. Give the column another "
    "code_type in --columns, or use --on-bad-value nearest to cut it short",
    encode.NO_DIGIT_ID: "{} has a digit that the coder has no id for. Fit it with fillall, or use "
    "--on-bad-value nearest to take the nearest digit",
    encode.NO_MISSING_ID: "the value is missing, and the column has no id for that. "
    "Fit it with hasnan, or as a category on data that has missing values",
}


class _EncodedBlock(NamedTuple):
    """One block's good rows as ids. `keys` and `draws` are there if the grouping needs them."""

    ids: NDArray[Any]
    findings: dict[str, ColumnFindings]
    keys: pa.Array | None
    draws: Array | None
    places: Array
    rows: Array


class EncodeResult(TaskResult):
    """An input shard's ids, in documents or sent to be gathered, and what encoding found."""

    documents: Documents | None = None
    sent: Scattered | None = None
    findings: dict[str, ColumnFindings] = {}


def row_format(codes: ColumnCodes) -> RowFormat:
    """How a coder's rows of ids are laid out."""
    dtype = id_type(codes.vocab_size + 2).str
    return RowFormat(width=sum(codes.sizes) + 1, dtype=dtype, eod=codes.vocab_size)


def encode_shard(
    task: TaskContext, shard: Shard, reading: ReadSettings, coder: StoredFile, grouping: Grouping
) -> EncodeResult:
    """Write an input shard's rows of ids to a work file."""
    codes = load_coder(task, coder)
    rejects = Rejects(reading.max_bad_rows)
    findings: dict[str, ColumnFindings] = {}
    rows = 0

    def blocks() -> Iterator[_EncodedBlock]:
        nonlocal findings, rows
        names = [*codes.columns, *filter(None, [grouping.document_by, grouping.sort_by])]
        encode_block = partial(_encode_block, codes=codes, reading=reading, grouping=grouping)
        for block in map_cells(task, shard, reading, names, encode_block, rejects):
            findings, rows = merged_by_name([findings, block.findings]), rows + len(block.ids)
            if len(block.ids):
                yield block

    documents = sent = None
    if partitions := grouping.partitions:
        parts = (
            addressed(b.ids, b.keys, np.asarray(b.draws), b.places, b.rows, partitions)
            for b in blocks()
        )
        sent = scatter(task, "ids.arrows", partitions, parts)
    else:
        in_runs = ((block.ids, _runs(block), block.draws) for block in blocks())
        documents = _write_documents(task, in_runs, row_format(codes))
    rejects.save(task, shard.name)
    dropped = {BAD_ROWS: len(rejects)}
    return EncodeResult(
        rows=rows, dropped=dropped, documents=documents, sent=sent, findings=findings
    )


def gather_documents(task: TaskContext, partition: Partition, layout: RowFormat) -> EncodeResult:
    """Write the rows that were sent to one partition, a document after another."""
    blocks = gathered(task, partition, layout.dtype)
    return EncodeResult(rows=partition.rows, documents=_write_documents(task, blocks, layout))


def _runs(block: _EncodedBlock) -> BlockRuns:
    if block.keys is None:
        return BlockRuns(np.ones(len(block.ids), np.int64))
    return BlockRuns.of(block.keys)


def _write_documents(
    task: TaskContext,
    blocks: Iterator[tuple[Array, BlockRuns, Array | None]],
    layout: RowFormat,
) -> Documents:
    counter, rows, last, draws = RunCounter(), 0, None, []
    with task.create(_IDS_FILE, "work") as file:
        for ids, runs, row_draws in blocks:
            ends = np.cumsum(runs.sizes) - 1
            ids[:, -1] = layout.eor
            ids[ends, -1] = layout.eod
            continues = counter.add(runs)
            if row_draws is not None:
                draws.append(row_draws[ends[int(continues) :]])
            if last is not None:
                last[-1, -1] = layout.eor if continues else layout.eod
                file.write(last.data)
            rows, last = rows + len(ids), ids
        if last is not None:
            file.write(last.data)
    if draws:
        task.write(_DRAWS_FILE, "work", np.concatenate(draws).tobytes())
    return Documents(
        rows=rows,
        ids=task.file(_IDS_FILE),
        runs=counter.save(task),
        draws=task.file(_DRAWS_FILE) if draws else None,
    )


def _encode_block(
    cells: Cells, codes: ColumnCodes, reading: ReadSettings, grouping: Grouping
) -> _EncodedBlock:
    layout = row_format(codes)
    slots = np.empty((layout.width, len(cells.rows)), layout.dtype)
    slots[-1] = layout.eod
    outs = np.split(slots, np.cumsum(codes.sizes))
    encoded = {
        name: _encode_column(cells, code, out, reading)
        for (name, code), out in zip(codes.column_codes.items(), outs, strict=False)
    }
    places = rows = cells.rows.row_numbers
    if sort_by := grouping.sort_by:
        places = places_in_document(cells, sort_by, codes.column_codes.get(sort_by))
    is_good = cells.good_rows()
    good = slice(None) if is_good.all() else is_good
    keys = draws = None
    if grouping.document_by:
        keys = cells.text(grouping.document_by).cast("large_string").filter(is_good)
    if grouping.document_by or grouping.is_split:
        draws = grouping.draws(cells)[good]
    findings = {name: _summed_up(cells, name, column, is_good) for name, column in encoded.items()}
    ids = np.ascontiguousarray(slots[:, good].T)
    return _EncodedBlock(ids, findings, keys, draws, places[good], rows[good])


def _encode_column(
    cells: Cells, code: Code, out: NDArray[Any], reading: ReadSettings
) -> EncodedColumn:
    if isinstance(code, CategoryCode):
        encoded = encode.encode_labels(code, cells.text(code.name), out)
    else:
        encoded = encode.encode_numbers(code, cells.coded_as(code), out)
        if not reading.takes_nearest:
            encoded = encode.without_approximations(code, encoded, out)
    has_missing_id = encode.missing_ids(code) is not None
    for finding, mask in encoded.findings.items():
        if finding in encode.REFUSALS and not (has_missing_id and reading.bad_values_are_missing):
            if finding in _CAUSES:
                cause = _CAUSES[finding] + (_OR_AS_MISSING if has_missing_id else "")
                cells.refuse(mask, code.name, cause.format)
            elif not isinstance(code, CategoryCode):
                cells.refuse(mask, code.name, why_unreadable(code))
    return encoded


def _summed_up(cells: Cells, name: str, encoded: EncodedColumn, is_good: Mask) -> ColumnFindings:
    found = {finding: mask & is_good for finding, mask in encoded.findings.items()}
    found = {finding: mask for finding, mask in found.items() if mask.any()}
    errors = np.zeros(1) if encoded.errors is None else encoded.errors * is_good
    worst = int(errors.argmax())
    return ColumnFindings(
        counts={finding: int(mask.sum()) for finding, mask in found.items()},
        first={finding: cells.example(int(mask.argmax()), name) for finding, mask in found.items()},
        worst_error=float(errors[worst]),
        worst_at=cells.example(worst, name) if errors[worst] else None,
    )
