"""Running an exported model in another process, where nothing of shardmill can be imported."""

import subprocess
from pathlib import Path

import numpy as np

import shardmill
from shardmill.cli.main import run
from tests.serverless import run_job

HERE = Path(__file__).parent
TOKENS = [f"C{n}" for n in range(1, 27)]
COUNTS = [f"I{n}" for n in range(1, 14)]
FEATURES = [
    {"columns": COUNTS, "ops": [{"bucketize": 1000}], "pack": "ids"},
    {"columns": TOKENS, "ops": ["categorify"], "pack": "ids"},
    {"columns": COUNTS, "names": "S1..S13", "ops": ["standardize"], "pack": "numbers"},
]


def check_runtime(command, folder):
    """Check that a command, given a model and rows, prints the shards' features."""
    random = np.random.default_rng(0)
    words = ["", "é", "日本語", *(f"{n:08x}" for n in range(40))]
    counts = random.choice(["", *map(str, range(-2, 3000))], (200, 13))
    lines = [COUNTS + TOKENS, *np.c_[counts, random.choice(words, (200, 26))]]
    table, model = folder / "rows.tsv", folder / "model.onnx"
    table.write_text("".join("\t".join(line) + "\n" for line in lines), encoding="utf-8")
    run_job(table, folder / "out", recipe={"features": FEATURES, "output": {"shared_ids": True}})
    assert run(["export", str(folder / "out"), "--to", str(model)]) == 0

    done = subprocess.run([*command, model, table], capture_output=True, text=True, check=False)

    assert done.returncode == 0, done.stderr
    printed = (line.split() for line in done.stdout.splitlines())
    [shards] = shardmill.load(folder / "out").batches()
    assert {name: list(map(float, values)) for name, *values in printed} == {
        f"features.{name}": values.ravel().tolist() for name, values in shards.items()
    }
