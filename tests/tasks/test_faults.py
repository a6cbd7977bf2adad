import errno
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks import kill_runs
from benchmarks.measure import measure
from shardmill import BadInput, ShardmillError
from shardmill.core.manifest import read_manifest, verify
from shardmill.core.output_file import OutputFile
from shardmill.core.workspace import Workspace
from shardmill.errors import Stopped
from shardmill.stages.ctr.fit import gather_statistics
from shardmill.stages.ctr.write import write_shards
from shardmill.storage import store
from tests.api import client, wait_for
from tests.clicks import click_rows, published, stage, write_log


@pytest.fixture
def log(tmp_path):
    return write_log(tmp_path / "train.txt", 90)


@pytest.fixture
def clean(ctr, log, tmp_path):
    ctr(log, tmp_path / "clean", rows_per_shard=30)
    return published(tmp_path / "clean")


def interfere(monkeypatch, stage, before):
    """Call `before(task, shard)` ahead of each shard's real work. Gives the shards tried."""
    original, tried = stage.function, []

    def interfering(task, given, *args):
        [shard] = getattr(given, "shards", given)
        tried.append(shard.name)
        before(task, shard)
        return original(task, given, *args)

    monkeypatch.setattr(stage, "function", interfering)
    return tried


def test_a_transient_error_retries_its_shard_alone(ctr, log, clean, tmp_path, monkeypatch):
    def fail_twice(task, shard):
        if shard.name == "train_02" and tried.count(shard.name) <= 2:
            raise OSError(errno.EIO, "Input/output error")

    tried = interfere(monkeypatch, write_shards, fail_twice)
    ctr(log, rows_per_shard=30)

    assert sorted(tried) == ["train_01", *["train_02"] * 3, "train_03"]
    assert published(tmp_path / "out") == clean


def test_bad_input_is_not_retried_and_a_rerun_redoes_its_file_alone(ctr, tmp_path, monkeypatch):
    for day in range(1, 5):
        write_log(tmp_path / f"days/day_{day}", [*click_rows(3, day), *[["1", "x"]] * (day == 4)])
    tried = interfere(monkeypatch, gather_statistics, lambda task, shard: None)

    with pytest.raises(BadInput, match="day_4, line 4"):
        ctr(tmp_path / "days")
    assert tried.count("day_4_01") == 1
    write_log(tmp_path / "days/day_4", 3)

    assert ctr(tmp_path / "days").ran[:3] == ["split day_4", "fit day_4_01", "merge state"]


def test_a_full_disk_is_announced_and_loses_no_shard(ctr, log, clean, tmp_path, monkeypatch):
    original = OutputFile.write

    def filling(file, content):
        if file.name.endswith("train_03.tfrecord"):
            raise OSError(errno.ENOSPC, "No space left on device", file.name)
        return original(file, content)

    with monkeypatch.context() as patch:
        patch.setattr(OutputFile, "write", filling)
        with pytest.raises(ShardmillError, match="No space left on device. Free some space"):
            ctr(log, rows_per_shard=30, workers=1)
    monkeypatch.setattr(Workspace, "free_bytes", lambda self: 2000)
    summary = ctr(log, rows_per_shard=30)

    assert "may need about 24.3 kB" in summary.notes[0]
    assert "has 2.0 kB free" in summary.notes[0]
    assert summary.ran == ["write train_03"]
    assert published(tmp_path / "out") == clean


def test_cancelling_in_the_ui_stops_a_terminal_run(ctr, log, clean, tmp_path, monkeypatch):
    from prefect.runtime import flow_run
    from prefect.states import Cancelling

    runs = []

    def cancel_and_work_on(task, shard):
        if shard.name == "train_02":
            runs.append(flow_run.id)
            with client() as api:
                api.set_flow_run_state(flow_run.id, Cancelling())
            task.pool.stopping.wait(60)

    with monkeypatch.context() as patch:
        interfere(patch, write_shards, cancel_and_work_on)
        with pytest.raises(Stopped):
            ctr(log, rows_per_shard=30, workers=1)

    with client() as api:
        assert api.read_flow_run(runs[0]).state.name == "Cancelled"
    assert ctr(log, rows_per_shard=30).ran == ["write train_02", "write train_03"]
    assert published(tmp_path / "out") == clean


def test_ctrl_c_stops_a_run_with_no_traceback(ctr, tmp_path):
    log = write_log(tmp_path / "train.txt", 400)
    arguments = ["ctr", log, "--out", tmp_path / "out", "--rows-per-shard", "1"]
    command = [sys.executable, "-m", "shardmill", *map(str, arguments)]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_for(lambda: list(tmp_path.glob("out/.shardmill/records/fit*")))
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=60)[1]

    assert process.returncode == 130
    assert said.splitlines()[1:] == ["shardmill: Stopped. The same command resumes the run."]
    assert len(list(tmp_path.glob("out/.shardmill/records/fit*"))) < 400


@pytest.mark.long
def test_killed_runs_resume_byte_identical(server, warm, tmp_path, monkeypatch):
    # Only the runs that are killed need be processes of their own.
    start = len(kill_runs.shardmill())
    monkeypatch.setattr(kill_runs, "measure", lambda command: measure([warm, *command[start:]]))

    trials = kill_runs.run_trials(tmp_path, kills=2, rows=6000, seed=1, stages=("fit", "write"))

    assert [trial.problems for trial in trials] == [[]] * 2
    assert any(trial.was_killed for trial in trials)


def test_the_manifest_names_a_whole_dataset_wherever_publishing_dies(ctr, tmp_path, monkeypatch):
    old, new = (
        write_log(tmp_path / name / "train.txt", click_rows(rows, rows))
        for name, rows in (("old", 30), ("new", 20))
    )
    out = tmp_path / "out"
    ctr(old, rows_per_shard=10)
    seen = set()

    def checking(original):
        def check_then_change(*args, **kwargs):
            if threading.current_thread() is threading.main_thread():
                manifest = read_manifest(str(out))
                assert not any(verify(file, str(out)) for file in manifest.files)
                seen.add(manifest.rows)
            return original(*args, **kwargs)

        return check_then_change

    for change in ("place", "remove", "write_bytes"):
        monkeypatch.setattr(store, change, checking(getattr(store, change)))
    ctr(new, rows_per_shard=10)

    assert seen == {30, 20}
    assert sorted(path.stem for path in out.glob("*.tfrecord")) == ["train_01", "train_02"]


def test_a_second_run_on_one_folder_is_turned_away(ctr, log, clean, tmp_path, monkeypatch):
    working, may_go_on = threading.Event(), threading.Event()
    interfere(monkeypatch, gather_statistics, lambda *_: working.set() or may_go_on.wait(60))

    with ThreadPoolExecutor() as pool:
        first = pool.submit(ctr, log, rows_per_shard=30)
        working.wait(60)
        try:
            with pytest.raises(ShardmillError, match="Another run is writing"):
                ctr(log, rows_per_shard=7)
        finally:
            may_go_on.set()
        first.result()

    assert published(tmp_path / "out") == clean


def test_files_that_we_did_not_write_are_never_removed(ctr, log, tmp_path):
    out = tmp_path / "out"
    ctr(log, rows_per_shard=30)
    for name in ("train_03.tfrecord", "train_04.tfrecord", "fitted/notes.txt"):
        (out / name).unlink(missing_ok=True)
        (out / name).write_text("mine")

    ctr(log, rows_per_shard=45)
    with pytest.raises(BadInput, match=r"train_03\.tfrecord exists and shardmill did not write it"):
        ctr(log, rows_per_shard=20)

    names = ("train_03.tfrecord", "train_04.tfrecord", "fitted/notes.txt")
    assert [(out / name).read_text() for name in names] == ["mine"] * 3


def test_a_record_that_names_another_serializer_is_never_loaded(ctr, log, tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    ctr(log, rows_per_shard=45)
    planted, cut = sorted((tmp_path / "out/.shardmill/records").glob("write*"))
    record = json.loads(planted.read_text())
    record["metadata"]["serializer"] = {"type": "pickle"}
    record["result"] = b64encode(pickle.dumps(Planted())).decode()
    planted.write_text(json.dumps(record))
    cut.write_text(cut.read_text()[:50])

    assert stage(ctr(log, rows_per_shard=45).ran, "write") == ["write train_01", "write train_02"]
    assert not (tmp_path / "ran").exists()
