"""The scans that a command begins before its run."""

import json
import threading
from queue import SimpleQueue

import pytest

from shardmill import BadInput
from shardmill.options.ctr import CtrOptions
from shardmill.stages.ctr.head_start import head_start
from shardmill.tables import scanning
from tests.serverless import rows_in, run_job

ROWS = 9000
RECIPE = "label: y\nfeatures: [{columns: n}]\n"


@pytest.fixture
def given(tmp_path):
    """The options of a run on a file that is large enough to be scanned early."""
    (tmp_path / "in").mkdir()
    rows = (f"{n % 2},{n},{'x' * 1000}\n" for n in range(ROWS))
    (tmp_path / "in/log.csv").write_text("y,n,text\n" + "".join(rows))
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    paths = {"inputs": tmp_path / "in", "out": tmp_path / "out", "recipe": tmp_path / "recipe.yaml"}
    return paths | {"workers": 2, "settle_seconds": 0, "rows_per_shard": 4000}


@pytest.fixture
def scans(monkeypatch):
    """For each scan that has ended, whether it was an early one."""
    ended, scan = SimpleQueue(), scanning.scan

    def recording(*arguments):
        try:
            return scan(*arguments)
        finally:
            ended.put(threading.current_thread().name == "early scans")

    monkeypatch.setattr(scanning, "scan", recording)
    return ended


def test_the_split_task_takes_the_scan_over_and_is_cached_with_it(given, scans, tmp_path):
    with head_start(CtrOptions.parse(given)):
        assert scans.get(timeout=60)
        early = run_job(**given)

    assert scans.empty()
    assert "split log.csv" in early.ran
    usual = run_job(**given | {"out": tmp_path / "usual"}).manifest
    assert (early.manifest.inputs, early.manifest.shards) == (usual.inputs, usual.shards)
    assert [row["n"] for row in rows_in(given["out"])] == list(range(ROWS))
    assert not run_job(**given).ran


@pytest.mark.parametrize("change", [{"workers": 1}, {"memory": "2GB"}, {"recipe": "absent.yaml"}])
def test_no_scan_begins_without_a_spare_core_free_memory_and_a_recipe(given, change):
    with head_start(CtrOptions.parse(given | change)):
        assert "early scans" not in [thread.name for thread in threading.enumerate()]


def test_a_file_that_changes_after_its_early_scan_is_scanned_again(given, scans):
    with head_start(CtrOptions.parse(given)):
        assert scans.get(timeout=60)
        with (given["inputs"] / "log.csv").open("a") as log:
            log.write(f"1,{ROWS},x\n")

        assert run_job(**given).rows == ROWS + 1


def test_the_task_reports_what_an_early_scan_has_refused(given, scans):
    with (given["inputs"] / "log.csv").open("a") as log:
        log.write('1,2,"x\n')

    with head_start(CtrOptions.parse(given)):
        assert scans.get(timeout=60)
        with pytest.raises(BadInput, match=f"log.csv, line {ROWS + 2}: a quote opens"):
            run_job(**given)


def test_a_command_scans_during_its_start_up(given, cli, tmp_path):
    flags = [f"--{name.replace('_', '-')}={given[name]}" for name in given.keys() - {"inputs"}]

    done = cli("ctr", given["inputs"], *flags, "--trace", "trace.json", "--json", cold=True)

    assert "split log.csv" in json.loads(done.stdout)["ran"]
    spans = {e["name"]: e for e in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]}
    assert spans["scan log.csv"]["ts"] < spans["start-up"]["dur"]
