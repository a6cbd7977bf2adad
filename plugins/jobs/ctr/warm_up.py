"""Compiling the main job's kernels ahead of their use, while a first run waits for its server."""

import tempfile

import numpy as np

from shardmill.core.table import TableInput
from shardmill.core.task_context import TaskContext
from shardmill.kernels import compact, histograms, token_table
from shardmill.kernels.buffers import column_of, frozen, text_of, values_of
from shardmill.plugins.formats.tfrecord import TFRecord
from shardmill.storage import store
from shardmill.tables import scanning
from shardmill.tables.format import Wanted
from shardmill.tables.rows import Rows

# Enough distinct tokens to make a table grow.
ROWS = 1000


def warm_up() -> None:
    """Run each kernel once, on a small table."""
    options = TableInput()
    with tempfile.TemporaryDirectory() as folder:
        uri = store.join(folder, "table.csv")
        store.write_bytes(uri, b"x\n" + b"".join(b"%d\n" % row for row in range(ROWS)))
        file = store.stat(uri)
        layout = scanning.describe(file, options, Wanted(["x"]))
        shard = scanning.first_shard(file, layout, options, ROWS)
        assert shard
        list(
            scanning.map_rows(TaskContext(folder, folder), shard, options, ["x"], _use_each_kernel)
        )


def _use_each_kernel(rows: Rows) -> None:
    numbers, tokens = values_of(rows.numbers("x")), token_table.TokenTable()
    codes, ids = tokens.codes(text_of(rows.text("x"))), np.empty(ROWS, np.int64)
    counts, order = np.zeros((2, ROWS + 1), np.uint32)
    compact.count_codes(codes, counts, order, 0, order[:0])
    compact.narrow_floats(numbers, np.empty(ROWS, np.float32))
    compact.picked_strings(tokens.tokens(), codes)
    bins, tagged = np.zeros(histograms.BINS, np.int64), np.empty(ROWS, np.uint64)
    histograms.tag_ids(frozen(order[:ROWS]), (0, 0), tagged)
    histograms.tally_codes(tagged, codes, 0, bins, ids)
    histograms.uniform_buckets(numbers, np.array([0.0, ROWS]), 0.0, ids)
    histograms.tally_ids(frozen(ids.copy()), (0, 0), 0, bins, ids)
    TFRecord().encode({"x": [column_of(ids)]})
