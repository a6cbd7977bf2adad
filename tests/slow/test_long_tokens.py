"""A vocabulary with over 2 GiB of text, as 60 million UUIDs have. This needs 10 GB of memory."""

import shardmill
from shardmill.cli.main import run
from tests.serverless import rows_in, run_job

TOKENS = 22_000
RECIPE = {"features": [{"columns": "t", "ops": "categorify"}]}


def token(number):
    return f"{number:08}" + "x" * 100_000


def test_it_is_fitted_and_served_and_refused_by_onnx_alone(tmp_path, capsys):
    log, out = tmp_path / "log.csv", tmp_path / "out"
    with log.open("w") as file:
        file.write("t,y\n")
        file.writelines(f"{token(number)},1\n" for number in range(TOKENS))

    run_job(log, out, recipe=RECIPE)

    ids = [row["t"] for row in rows_in(out)]
    assert ids == list(range(ids[0], ids[0] + TOKENS))
    assert shardmill.load(out).transform({"t": [token(TOKENS - 1)]})["t"].tolist() == ids[-1:]
    assert run(["export", str(out), "--to", str(tmp_path / "model.onnx")]) == 2
    assert "over 2 GB" in capsys.readouterr().err
