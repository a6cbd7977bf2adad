"""Encoding one input shard into rows of ids, and the sizes of its documents.

Each row is followed by the id that ends a row or a document. A shard always ends a document,
because only `documents.py`, which sees the next shard, can tell whether that one continues it.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.core.manifest import StoredFile
from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.engine.key_runs import BlockRuns, RunCounter
from shardmill.engine.statistics.mergeable import merged_by_name
from shardmill.engine.table.rejects import BAD_ROWS, Rejects
from shardmill.engine.table.rows import why_not_a_number
from shardmill.plugins.formats.megatron import id_type
from shardmill.plugins.jobs.tokenize import encode
from shardmill.plugins.jobs.tokenize.cells import Cells, Reading, map_cells
from shardmill.plugins.jobs.tokenize.documents import IDS_FILE, EncodeResult, RowFormat
from shardmill.plugins.jobs.tokenize.encode import EncodedColumn, Mask
from shardmill.plugins.jobs.tokenize.findings import ColumnFindings
from shardmill.plugins.jobs.tokenize.fitting import load_coder
from shardmill.plugins.jobs.tokenize.tabular_tokens import ColumnCodes
from shardmill.plugins.jobs.tokenize.tabular_tokens.coders import CategoryCode, Code, IntCode

_OR_AS_MISSING = ", or use --on-bad-value missing"
_CAUSES = {
    encode.OUT_OF_RANGE: "{} is outside the range that the coder was fitted for. Fit on this data",
    encode.UNSEEN: "the coder was not fitted with the category {!r}. Fit on this data",
    encode.NO_MISSING_ID: "the value is missing, and the column has no id for that. "
    "Fit it with hasnan, or as a category on data that has missing values",
}


class _EncodedBlock(NamedTuple):
    """One block's good rows as ids."""

    ids: NDArray[Any]
    documents: BlockRuns
    findings: dict[str, ColumnFindings]


def row_format(codes: ColumnCodes) -> RowFormat:
    """How a coder's rows of ids are laid out."""
    dtype = id_type(codes.vocab_size + 2).str
    return RowFormat(width=sum(codes.sizes) + 1, dtype=dtype, eod=codes.vocab_size)


def encode_shard(
    task: TaskContext, shard: Shard, reading: Reading, coder: StoredFile, document_by: str | None
) -> EncodeResult:
    """Write an input shard's rows of ids to a work file."""
    codes = load_coder(task, coder)
    layout = row_format(codes)
    rejects = Rejects(reading.max_bad_rows)
    blocks = map_cells(
        task,
        shard,
        reading,
        [*codes.columns, *filter(None, [document_by])],
        lambda cells: _encode_block(cells, codes, reading, document_by),
        rejects,
    )
    findings: dict[str, ColumnFindings] = {}
    documents, rows, last = RunCounter(), 0, None
    with task.create(IDS_FILE, "work") as file:
        for block in blocks:
            findings = merged_by_name([findings, block.findings])
            if not len(block.ids):
                continue
            continues = documents.add(block.documents)
            if last is not None:
                last[-1, -1] = layout.eor if continues else layout.eod
                file.write(last.data)
            rows, last = rows + len(block.ids), block.ids
        if last is not None:
            file.write(last.data)
    rejects.save(task, shard.name)
    dropped = {BAD_ROWS: len(rejects)}
    return EncodeResult(
        rows=rows, dropped=dropped, documents=documents.save(task), findings=findings
    )


def _encode_block(
    cells: Cells, codes: ColumnCodes, reading: Reading, document_by: str | None
) -> _EncodedBlock:
    layout = row_format(codes)
    slots = np.empty((layout.width, len(cells.rows)), layout.dtype)
    outs = np.split(slots, np.cumsum(codes.sizes))
    encoded = {
        name: _encode_column(cells, code, out, reading)
        for (name, code), out in zip(codes.column_codes.items(), outs, strict=False)
    }
    is_good = cells.good_rows()
    findings = {name: _summed_up(cells, name, column, is_good) for name, column in encoded.items()}
    ids = np.ascontiguousarray((slots if is_good.all() else slots[:, is_good]).T)
    if document_by and len(ids):
        documents = BlockRuns.of(cells.text(document_by).cast("large_string").filter(is_good))
        ids[:, -1] = layout.eor
        ids[np.cumsum(documents.sizes) - 1, -1] = layout.eod
    else:
        documents = BlockRuns(np.ones(len(ids), np.int64))
        ids[:, -1] = layout.eod
    return _EncodedBlock(ids, documents, findings)


def _encode_column(cells: Cells, code: Code, out: NDArray[Any], reading: Reading) -> EncodedColumn:
    if isinstance(code, CategoryCode):
        encoded = encode.encode_labels(code, cells.text(code.name), out)
    else:
        read = cells.integers if isinstance(code, IntCode) else cells.floats
        encoded = encode.encode_numbers(code, read(code.name), out)
    has_missing_id = encode.missing_ids(code) is not None
    for finding, mask in encoded.findings.items():
        if finding in encode.REFUSALS and not (has_missing_id and reading.bad_values_are_missing):
            cause = _CAUSES.get(finding, "") + (_OR_AS_MISSING if has_missing_id else "")
            cells.refuse(mask, code.name, cause.format if finding in _CAUSES else why_not_a_number)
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
