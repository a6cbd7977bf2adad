"""The example's model learns from our ids, and under the masks samples only valid rows."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from shardmill.plugins.jobs.tokenize.demo import write_payments

EXAMPLE = Path(__file__).resolve().parents[3] / "examples/tabular_language_model.py"


def test_a_model_trained_from_scratch_samples_a_thousand_valid_rows(cli, tmp_path):
    pytest.importorskip("transformers")
    table = write_payments(str(tmp_path), 20_000)
    flags = ["--document-by", "card", "--floats", "exact", "--validation", "0.05"]
    cli("tokenize", table, "--out", "tokens", *flags, check=True)

    def sample(name, *flags):
        command = [sys.executable, EXAMPLE, "tokens", "--out", f"{name}.npy", *flags]
        printed = subprocess.check_output(command, cwd=tmp_path, text=True)
        before, after = map(float, re.findall(r"loss \w+: (\S+)", printed))
        assert after < before / 2
        done = cli(
            "detokenize", f"{name}.npy", "--coder", "tokens", "--out", f"{name}.csv", "--json"
        )
        print(printed, done.stdout)
        return json.loads(done.stdout)

    masked, free = sample("masked"), sample("free", "--no-masks")

    real, sampled = pd.read_csv(table), pd.read_csv(tmp_path / "masked.csv")
    assert masked["rows"] == len(sampled) == 1000
    assert free["rows"] < 1000
    assert list(sampled) == list(real)
    for name in real:
        values = sampled[name].dropna()
        if pd.api.types.is_numeric_dtype(real[name]):
            assert values.between(real[name].min(), real[name].max()).all(), name
        else:
            assert values.isin(real[name]).all(), name
