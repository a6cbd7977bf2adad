"""Many small shards share fits and Prefect tasks, and are still cached and retried one by one."""

import pytest

from shardmill.engine.write import writing
from shardmill.tables import scanning
from shardmill.tasks import bundles
from tests.serverless import rows_in, run_and_kill, run_job

SHARDS = 66
RECIPE = "label: y\nfeatures: [{columns: n}, {columns: u, ops: categorify}]\n"


@pytest.fixture
def given(tmp_path):
    # Padded, or the file would be one of those that share tasks for being small.
    rows = (
        f"{7 if n == 99 else n % 2},{n},u{n * n % 31},{'x' * 6000}\n" for n in range(3 * SHARDS)
    )
    (log := tmp_path / "log.csv").write_text("y,n,u,pad\n" + "".join(rows))
    (recipe := tmp_path / "recipe.yaml").write_text(RECIPE)
    options = {"rows_per_shard": 3, "on_bad_row": "skip", "workers": 2}
    return {"inputs": log, "out": tmp_path / "out", "recipe": recipe, **options}


@pytest.mark.parametrize("rules", ["", "split: {fractions: {train: 0.7, test: 0.3}}\n"])
def test_the_rows_are_those_of_one_shard_and_are_parsed_once(given, rules, tmp_path, monkeypatch):
    given["recipe"].write_text(RECIPE + rules)
    run_job(**given | {"out": tmp_path / "one", "rows_per_shard": 1000})
    read, reads_of = [], scanning.reads_of
    monkeypatch.setattr(scanning, "reads_of", lambda s, *a: read.append(s.rows) or reads_of(s, *a))

    many = run_job(**given)

    assert [name for name in many.ran if name.startswith("fit")] == ["fit log_01 to log_66"]
    assert read == [3 * SHARDS]
    assert many.manifest.dropped == {"bad": 1}
    for split in ["train", "test"] if rules else [None]:
        assert rows_in(given["out"], split) == rows_in(tmp_path / "one", split)


def test_a_killed_run_keeps_the_shards_that_it_has_written(given):
    assert run_and_kill(200, **given | {"workers": 1})

    resumed = [name for name in run_job(**given).ran if name.startswith("write")]

    assert 0 < len(resumed) < SHARDS
    assert (SHARDS - len(resumed)) % bundles.MOST_CALLS
    assert [row["n"] for row in rows_in(given["out"])] == [n for n in range(3 * SHARDS) if n != 99]


def test_only_the_shard_that_failed_or_was_lost_is_written_again(given, ctr, monkeypatch):
    attempts, write = [], writing._write_each

    def failing_once(task, job, stems):
        attempts.append(job.shards[0].name)
        if attempts[-1] == "log_20" and attempts.count("log_20") == 1:
            raise ConnectionError
        return write(task, job, stems)

    monkeypatch.setattr(writing, "_write_each", failing_once)
    first = ctr(**given)
    assert (len(attempts), first.cached) == (SHARDS + 1, [])

    (given["out"] / "log_40.tfrecord").unlink()
    assert ctr(**given).ran == ["write log_40"]

    # As for a run with fewer shards, whose tasks Prefect itself looks up.
    monkeypatch.setattr("shardmill.tasks.runner.bundled", list)
    last = ctr(**given)
    assert (last.ran, last.manifest) == ([], first.manifest)
