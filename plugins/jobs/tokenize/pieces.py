"""Encoding one shard into a piece: its rows of ids, and the sizes of its documents.

Each row is followed by the id that ends a row or a document. A piece always ends a document,
because only `documents.py`, which sees the next piece, can tell whether that one goes on.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from shardmill.core.manifest import Receipt, StoredFile
from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.engine.table.rejects import BAD_ROWS, Rejects
from shardmill.engine.table.rows import why_not_a_number
from shardmill.plugins.formats.megatron import id_type
from shardmill.plugins.jobs.tokenize import encode
from shardmill.plugins.jobs.tokenize.cells import Cells, Reading, map_cells
from shardmill.plugins.jobs.tokenize.documents import IDS_FILE, SIZE_TYPE, SIZES_FILE, RowFormat
from shardmill.plugins.jobs.tokenize.encode import Encoded, Mask
from shardmill.plugins.jobs.tokenize.fitting import load_coder
from shardmill.plugins.jobs.tokenize.tabular_tokens import ColumnCodes
from shardmill.plugins.jobs.tokenize.tabular_tokens.coders import CategoryCode, Code, IntCode
from shardmill.plugins.jobs.tokenize.tally import Tally

_OR_AS_MISSING = ", or use --on-bad-value missing"
_CAUSES = {
    encode.OUT_OF_RANGE: "{} is outside the range that the coder was fitted for. Fit on this data",
    encode.UNSEEN: "the coder was not fitted with the category {!r}. Fit on this data",
    encode.NO_MISSING_ID: "the value is missing, and the column has no id for that. "
    "Fit it with hasnan, or as a category on data that has missing values",
}


class _Block(NamedTuple):
    ids: NDArray[Any]
    # For each row but the first, whether it starts a document.
    starts: Mask
    # Of the first and the last row, or None if every row is a document.
    keys: tuple[str, str] | None
    tallies: dict[str, Tally]


def row_format(codes: ColumnCodes) -> RowFormat:
    dtype = id_type(codes.vocab_size + 2).str
    return RowFormat(width=sum(codes.sizes) + 1, dtype=dtype, eod=codes.vocab_size)


def encode_shard(
    task: TaskContext, shard: Shard, reading: Reading, coder: StoredFile, document_by: str | None
) -> Receipt:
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
    tallies = dict.fromkeys(codes.columns, Tally())
    starts, first_key, last = [], None, None
    with task.create(IDS_FILE, "work") as file:
        for block in blocks:
            tallies = {name: tally.merge(block.tallies[name]) for name, tally in tallies.items()}
            if not len(block.ids):
                continue
            continues = bool(last and last.keys and block.keys and last.keys[1] == block.keys[0])
            if last:
                last.ids[-1, -1] = layout.eor if continues else layout.eod
                file.write(last.ids.data)
            elif block.keys:
                first_key = block.keys[0]
            starts += [np.array([not continues]), block.starts]
            last = block
        if last:
            file.write(last.ids.data)
    sizes = np.diff(np.flatnonzero(np.concatenate([*starts, [True]])))
    task.write(SIZES_FILE, "work", sizes.astype(SIZE_TYPE).tobytes())
    rejects.save(task, shard.name)
    return task.receipt(
        int(sizes.sum()),
        {BAD_ROWS: len(rejects)},
        documents=len(sizes),
        head_rows=int(sizes[:1].sum()),
        keys=[first_key, last.keys[1]] if last and last.keys else None,
        tallies={name: tally.model_dump() for name, tally in tallies.items()},
    )


def _encode_block(
    cells: Cells, codes: ColumnCodes, reading: Reading, document_by: str | None
) -> _Block:
    layout = row_format(codes)
    slots = np.empty((layout.width, len(cells.rows)), layout.dtype)
    outs = np.split(slots, np.cumsum(codes.sizes))
    encoded = {
        name: _encode_column(cells, code, out, reading)
        for (name, code), out in zip(codes.column_codes.items(), outs, strict=False)
    }
    is_good = cells.good_rows()
    tallies = {name: _tally(cells, name, column, is_good) for name, column in encoded.items()}
    ids = np.ascontiguousarray((slots if is_good.all() else slots[:, is_good]).T)
    starts, keys = np.ones(max(len(ids) - 1, 0), np.bool_), None
    if document_by and len(ids):
        key = cells.text(document_by).cast("large_string").filter(is_good)
        starts = pc.not_equal(key[1:], key[:-1]).to_numpy(zero_copy_only=False)
        first, last = (xxhash.xxh3_128_hexdigest(key[end].as_buffer()) for end in (0, -1))
        keys = first, last
    ids[:, -1] = layout.eod
    ids[:-1, -1][~starts] = layout.eor
    return _Block(ids, starts, keys, tallies)


def _encode_column(cells: Cells, code: Code, out: NDArray[Any], reading: Reading) -> Encoded:
    if isinstance(code, CategoryCode):
        encoded = encode.encode_labels(code, cells.text(code.name), out)
    else:
        read = cells.integers if isinstance(code, IntCode) else cells.floats
        encoded = encode.encode_numbers(code, read(code.name), out)
    has_missing_id = encode.missing_ids(code) is not None
    for finding, mask in encoded.findings.items():
        if finding in encode.REFUSALS and not (has_missing_id and reading.bad_values_are_missing):
            cause = _CAUSES.get(finding, "") + _OR_AS_MISSING * has_missing_id
            cells.refuse(mask, code.name, cause.format if finding in _CAUSES else why_not_a_number)
    return encoded


def _tally(cells: Cells, name: str, encoded: Encoded, is_good: Mask) -> Tally:
    found = {finding: mask & is_good for finding, mask in encoded.findings.items()}
    found = {finding: mask for finding, mask in found.items() if mask.any()}
    errors = np.zeros(1) if encoded.errors is None else encoded.errors * is_good
    worst = int(errors.argmax())
    return Tally(
        counts={finding: int(mask.sum()) for finding, mask in found.items()},
        first={finding: cells.example(int(mask.argmax()), name) for finding, mask in found.items()},
        worst_error=float(errors[worst]),
        worst_at=cells.example(worst, name) if errors[worst] else None,
    )
