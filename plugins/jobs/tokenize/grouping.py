"""Which document each row belongs to, and gathering a document's rows from all input shards."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.core.base import Model
from shardmill.core.manifest import StoredFile, TaskResult
from shardmill.core.task_context import TaskContext
from shardmill.engine.exchange import Partition, read_sorted
from shardmill.engine.key_runs import BlockRuns
from shardmill.kernels.buffers import Array, column_of, text_of
from shardmill.kernels.fingerprint import fingerprints, uniform_draws
from shardmill.kernels.times import seconds_of
from shardmill.plugins.jobs.tokenize.cells import Cells
from shardmill.plugins.jobs.tokenize.tabular_tokens.coders import (
    INT64,
    CategoryCode,
    Code,
    FloatCode,
)

_ORDER = [(name, "ascending") for name in ("draw", "key", "place", "row")]


class Grouping(Model):
    """How rows form documents. With `partitions`, a key's rows are gathered wherever they lie."""

    document_by: str | None = None
    sort_by: str | None = None
    partitions: int | None = None
    is_split: bool = False
    seed: int = 0

    def draws(self, cells: Cells) -> Array:
        """For each row, a number from 0 to 1 that depends on the seed and its document alone."""
        if self.document_by:
            return uniform_draws(
                fingerprints(text_of(cells.text(self.document_by))), self.seed, "document"
            )
        return uniform_draws(cells.rows.row_numbers.astype(np.uint64), self.seed, "document")


def places_in_document(cells: Cells, name: str, code: Code | None) -> Array:
    """Integers in the order of a column's numbers or times. Missing values come last."""
    if code and not isinstance(code, CategoryCode | FloatCode):
        exact = cells.coded_as(code)
        return np.where(exact.present, exact.values, INT64[-1])
    floats = cells.floats(name)
    values, words = np.where(floats.present, floats.values, np.nan), floats.unreadable
    if words.any():
        values[words] = seconds_of(cells.text(name).cast(pa.large_string()).filter(words), "iso")
        why = "--sort-by takes numbers or times, found {!r}. Give the column a code_type".format
        cells.refuse(np.isinf(values), name, why)
    # A float's bits sort as an integer's do, once those of negative ones are flipped.
    bits = (values + 0.0).view(np.int64)
    return np.where(np.isnan(values), INT64[-1], np.where(bits < 0, bits ^ INT64[-1], bits))


def addressed(
    ids: Array, keys: pa.Array, draws: Array, places: Array, rows: Array, partitions: int
) -> tuple[pa.Table, Array]:
    """Rows of ids for the exchange, and their partitions.

    A partition is a range of draws, so the order of documents is the same for any number of them.
    """
    row_type = pa.binary(ids.shape[1] * ids.itemsize)
    table = pa.table(
        {
            "draw": column_of(draws),
            "key": keys,
            "place": column_of(places),
            "row": column_of(rows),
            "ids": pa.Array.from_buffers(row_type, len(ids), [None, pa.py_buffer(ids)]),
        }
    )
    return table, (draws * partitions).astype(np.int64)


def gathered(
    task: TaskContext, partition: Partition, dtype: str
) -> Iterator[tuple[Array, BlockRuns, Array]]:
    """A partition's rows of ids by document, in blocks, with their documents and draws."""

    def order(table: pa.Table) -> Array:
        return np.asarray(pc.sort_indices(table, _ORDER)).astype(np.int64)

    for table in read_sorted(task, partition, order):
        rows = table["ids"].combine_chunks()
        content = np.frombuffer(rows.buffers()[1], dtype)
        width = rows.type.byte_width // content.itemsize
        ids = content[rows.offset * width :][: len(rows) * width].reshape(-1, width).copy()
        yield ids, BlockRuns.of(table["key"].combine_chunks()), table["draw"].to_numpy()
        task.advance(len(table) / partition.rows)


def count_keys(task: TaskContext, files: Sequence[StoredFile]) -> TaskResult:
    """Count the distinct keys of all documents, by their draws."""
    draws = np.concatenate([np.frombuffer(task.read(file), np.float64) for file in files])
    draws.sort()
    return TaskResult(rows=int(np.count_nonzero(draws[1:] != draws[:-1])) + 1)
