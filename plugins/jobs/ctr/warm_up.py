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
    ids = tokens.add(text_of(rows.text("x")))
    for kind in (np.uint8, np.uint16):
        codes, order = frozen(np.zeros(1, kind)), np.zeros(2, np.uint32)
        compact.count_codes(codes, np.zeros(1, np.int64), order, 0, order[:0])
    tokens.tokens()
    histograms.uniform_buckets(numbers, np.array([0.0, ROWS]), 0.0, ids)
    histograms.tally_ids(frozen(ids.copy()), (0, 0), 0, np.zeros(histograms.BINS, np.int64), ids)
    TFRecord().encode({"x": [column_of(ids)]})
