"""One key whose rows, let alone their histories, would not fit in the run's memory."""

import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import shardmill
from benchmarks.measure import measure

ROWS, LAST, HOUR = 30_000_000, 8, 3600
RECIPE = shardmill.Recipe(
    time={"column": "time", "format": "unix"},
    features=[
        {"columns": "time", "type": "int64"},
        {"columns": "item", "names": "items", "history": {"by": "user", "last": LAST}},
        {"columns": "item", "names": "n", "window": {"by": "user", "over": "1h", "take": "count"}},
    ],
    output={"format": "parquet"},
)


def test_a_crawler_in_random_order_keeps_to_memory(server, tmp_path):
    times = np.random.default_rng(0).permutation(ROWS)
    users = pa.repeat("crawler.example.org/bot", ROWS)
    pq.write_table(
        pa.table({"user": users, "item": times % 997, "time": times}),
        log := tmp_path / "log.parquet",
    )
    (recipe := tmp_path / "recipe.yaml").write_text(RECIPE.to_yaml())
    command = ["ctr", log, "--recipe", recipe, "--out", tmp_path / "out", "--memory", "1GB"]

    run = measure([sys.executable, "-m", "shardmill", *command])

    assert run.peak_bytes < 1e9
    seen = []
    for batch in shardmill.load(tmp_path / "out").batches("train", 200_000):
        time = batch["time"]
        assert np.array_equal(batch["n"], np.minimum(time, HOUR))
        for row in [*range(0, len(time), 500), *np.flatnonzero(time < LAST)]:
            earlier = np.arange(max(time[row] - LAST, 0), time[row])
            assert np.array_equal(batch["items"][row], earlier % 997)
        seen.append(time)
    assert np.array_equal(np.concatenate(seen), times)
