import json
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from tests.published import publish
from tests.slow.trainers.launching import torchrun

SCRIPT = Path(__file__).with_name("resumable_training.py")
# An epoch has 101 steps, of which the last is short.
ROWS = 60_007
WEIGHTS = np.linspace(-2, 2, 8)


def examples(rows):
    random = np.random.default_rng(rows[0])
    x = random.normal(size=(len(rows), 8)).astype(np.float32)
    labels = (x @ WEIGHTS + random.logistic(size=len(rows)) > 0).astype(np.int64)
    return {"row": rows, "x": pa.FixedSizeListArray.from_arrays(x.ravel(), 8), "label": labels}


def rows_by_step(folder, ranks):
    logs = (path.read_text().splitlines() for path in folder.glob(f"rank-*-of-{ranks}.jsonl"))
    steps = {}
    for step, _, rows in sorted(json.loads(line) for log in logs for line in log):
        steps.setdefault(step, []).extend(rows)
    return steps


def test_a_killed_run_resumes_on_more_ranks_with_the_rows_of_an_unbroken_one(tmp_path):
    pytest.importorskip("torch")
    data, unbroken, broken = (tmp_path / name for name in ("data", "unbroken", "broken"))
    publish(data, list(map(examples, np.array_split(np.arange(ROWS), 3))))
    unbroken.mkdir()
    broken.mkdir()

    with torchrun(1, SCRIPT, data, unbroken, 0) as launcher:
        assert launcher.wait(280) == 0
    with torchrun(2, SCRIPT, data, broken, 2, 47) as launcher:
        deadline = time.monotonic() + 280
        while not (broken / "hanging").exists():
            assert launcher.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.1)
    with torchrun(3, SCRIPT, data, broken, 0) as launcher:
        assert launcher.wait(280) == 0

    expected = rows_by_step(unbroken, 1)
    before, after = rows_by_step(broken, 2), rows_by_step(broken, 3)
    first, second = ([r for s in range(at, at + 101) for r in expected[s]] for at in (1, 102))
    assert sorted(first) == sorted(second) == list(range(ROWS))
    assert first != second
    # Steps 41 to 47 came after the checkpoint, so their updates were lost with the processes.
    assert before == {step: expected[step] for step in range(1, 48)}
    assert after == {step: expected[step] for step in range(41, 203)}
    weights = [json.loads((each / "weights.json").read_text()) for each in (unbroken, broken)]
    np.testing.assert_allclose(weights[1], weights[0], rtol=1e-9)
    np.testing.assert_allclose(weights[0], WEIGHTS, atol=0.2)
