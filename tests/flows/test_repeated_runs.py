"""However a job is run again, no row is lost, doubled or stale."""

import gzip
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill
from shardmill import BadInput, Recipe
from shardmill.cli.main import run as command
from shardmill.core.manifest import read_manifest
from shardmill.core.workspace import Workspace
from shardmill.flows.rollback import rollback
from shardmill.options import JOBS
from shardmill.storage import store
from tests.clicks import published, read_all

FEATURES = [{"columns": "n"}, {"columns": "u", "ops": ["categorify"]}]
RECIPE = Recipe(label="y", features=FEATURES)


@pytest.fixture
def days(tmp_path):
    (tmp_path / "days").mkdir()
    return tmp_path / "days"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(ctr, days):
    return lambda inputs=days, **options: ctr(inputs, **{"recipe": RECIPE} | options)


def day(folder, number, name=None, rows=2):
    """Day 3 holds the rows 30 and 31."""
    path = folder / (name or f"day{number}.csv")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        "n,u,y\n" + "".join(f"{10 * number + n},u{n},{int(n < 2)}\n" for n in range(rows))
    )
    return path


def numbers(folder):
    return sorted(read_all(folder)["n"])


def said(summary, text):
    return [note for note in summary.notes if text in note]


def test_rows_that_cannot_be_rebuilt_are_set_aside(run, days, out):
    first = day(days, 1)
    run(append=True)
    before = shardmill.load(out).fingerprint
    first.unlink()
    day(days, 2)

    summary = run()

    assert numbers(out) == [20, 21]
    assert shardmill.load(out, publication=1).fingerprint == before
    assert said(summary, "kept as publication 1")
    assert "kept as publication 1" in (out / "report.html").read_text()
    for number in (3, 4):
        day(days, number)
        run(append=True, keep_publications=1)
    assert shardmill.load(out, publication=1).to_pandas()["n"].tolist() == [10, 11]


def test_nothing_is_set_aside_while_the_inputs_hold_every_row(run, days, out):
    first = day(days, 1)
    run()
    day(days, 1, rows=3)
    day(days, 2)
    run(format="parquet")
    first.with_suffix(".gz").write_bytes(gzip.compress(first.read_bytes()))
    first.unlink()
    run(keep_publications=1)

    assert numbers(out) == [10, 11, 12, 20, 21]
    assert not list(out.glob(".publications/**/*.*"))


@pytest.mark.parametrize("job", ["tokenize", "bag", "seqfile", "ood-text"])
def test_every_job_sets_aside_what_it_cannot_rebuild(inline, job, tmp_path):
    options = JOBS[job].options()
    out = tmp_path / ("lines.txt" if options.out_is_file else "out")

    def run(rows):
        given = options.demo_parameters | {options.positional: f"demo:{rows}", "out": out}
        return JOBS[job].flow()(**given)

    old = run(300).manifest
    assert not said(run(300), "kept as publication")
    new = run(200)
    assert said(new, "kept as publication 1")

    for number, expected in ((1, old), (2, new.manifest)):
        rollback(out, to=number)
        assert read_manifest(str(out)).shards == expected.shards
        assert command(["verify", str(out)]) == 0


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_text('{"format_')])
def test_a_lost_manifest_is_restored_from_its_copy(run, days, out, harm):
    first = day(days, 1)
    run(append=True)
    first.unlink()
    day(days, 2)
    harm(out / "manifest.json")

    summary = run(append=True)

    assert numbers(out) == [10, 11, 20, 21]
    assert said(summary, "restored from its copy")


@pytest.mark.parametrize("also", [".shardmill/manifest.json", ".shardmill"])
def test_without_any_manifest_nothing_is_deleted(run, days, out, also):
    first = day(days, 1)
    run(append=True)
    first.unlink()
    day(days, 2)
    for name in ("manifest.json", also):
        store.remove(str(out / name))
    before = published(out)

    with pytest.raises(BadInput, match="choose another output"):
        run(append=True)
    assert published(out) == before


@pytest.mark.parametrize("append", [False, True])
def test_a_compressed_or_moved_day_is_not_added_again(run, days, out, tmp_path, append):
    first = day(days, 1)
    run(append=append)
    (days / "day1.csv.gz").write_bytes(gzip.compress(first.read_bytes()))

    assert said(run(append=append), f"{first}.gz has the same content as {first}")
    run(days.rename(tmp_path / "moved"), append=append)
    assert numbers(out) == [10, 11]


@pytest.mark.parametrize("job", ["tokenize", "bag", "seqfile"])
def test_every_job_reads_a_copied_file_once(inline, job, days, out):
    if job == "seqfile":
        first = days / "a.seq"
        shardmill.write_sequence_file(first, [("1", b"x"), ("2", b"y")])
    else:
        first = day(days, 1)
    shutil.copy(first, days / f"z{first.suffix}")

    summary = JOBS[job].flow()(days, out, settle_seconds=0)

    assert summary.rows == 2
    assert said(summary, "has the same content as")


def test_a_link_to_a_day_is_read_once(run, days, out):
    for number in (1, 2):
        (days / "current.csv").unlink(missing_ok=True)
        (days / "current.csv").symlink_to(day(days, number))
        summary = run(append=True)

    assert [file.name for file in summary.manifest.shards] == [
        "day1_01.tfrecord",
        "day2_01.tfrecord",
    ]
    assert said(summary, "current.csv is the same file as")


def test_a_rotated_log_is_a_new_input(run, days, out):
    first = day(days, 1, "app.log")
    run(append=True)
    first.rename(days / "app.log.1")
    day(days, 2, "app.log")

    run(append=True)

    assert numbers(out) == [10, 11, 20, 21]


def test_a_corrected_header_is_a_change(run, days):
    first = day(days, 1)
    first.write_text("n,u,y\n1,2,1\n")
    run(append=True)
    first.write_text("u,n,y\n1,2,1\n")

    with pytest.raises(BadInput, match="day1.csv has changed"):
        run(append=True)


@pytest.mark.parametrize("empty", ["", "n,u,y\n"])
def test_an_empty_day_is_added_once_it_is_filled(run, days, out, empty):
    day(days, 1)
    for number in (2, 3):
        (days / f"day{number}.csv").write_text(empty)
        assert said(run(append=True), f"day{number}.csv has no rows")
    day(days, 2)
    day(days, 3)

    run(append=True)

    assert numbers(out) == [10, 11, 20, 21, 30, 31]


def test_frames_are_appended_by_their_content(run, out):
    for number in (1, 2, 1, 3):
        summary = run(pd.DataFrame({"n": [number], "u": "a", "y": 1}), append=True)

    assert numbers(out) == [1, 2, 3]
    assert [file.name[:-12] for file in summary.manifest.shards] == [
        "dataframe",
        "dataframe-2",
        "dataframe-3",
    ]


def test_new_rows_and_requests_use_the_current_side_table(run, days, out, tmp_path):
    side = tmp_path / "users.csv"
    join = [{"path": str(side), "on": "u", "columns": "age"}]
    recipe = Recipe(label="y", join=join, features=[*FEATURES, {"columns": "age"}])
    side.write_text("u,age\nu0,30\n")
    day(days, 1, rows=1)
    run(recipe=recipe, append=True)
    side.write_text("u,age\nu0,30\nu1,41\n")
    day(days, 2)
    run(recipe=recipe, append=True)
    side.write_text("u,age\nu0,30\nu1,41\nu9,59\n")
    run(recipe=recipe, append=True)

    assert read_all(out)["age"] == [30, 30, 41]
    assert read_all(out)["u"] == [0, 0, 3]
    assert shardmill.load(out).transform({"n": 0, "u": "u9"})["age"].tolist() == [59]
    side.unlink()
    assert said(run(recipe=recipe, append=True), "its fitted copy was used")


def test_a_filter_applies_to_data_encoded_with_fitted_state(run, days, out, tmp_path):
    day(days, 1, rows=4)
    run(out=tmp_path / "fit")
    recipe = Recipe(label="y", filter=[{"column": "n", "above": 11}], features=FEATURES)

    summary = run(recipe=recipe, fitted=tmp_path / "fit")

    assert read_all(out) == {"y": [0, 0], "n": [12, 13], "u": [2, 3]}
    assert summary.manifest.dropped == {"filtered": 2}


@pytest.mark.parametrize("absent", ["dax*.csv", "day[2].csv"])
def test_an_input_that_matches_nothing_is_refused(run, days, absent):
    with pytest.raises(BadInput) as refusal:
        run([day(days, 1), days / absent])

    assert str(days / absent) in str(refusal.value)


def test_only_notes_are_taken_for_notes(run, days, out):
    for number, name in enumerate(["desktop.csv", "license.plates.csv", "manifest.tsv"], 1):
        day(days, number, name, rows=1)
    for name in ("README", "LICENSE.txt", "desktop.ini", "_late.csv", "_SUCCESS"):
        (days / name).write_text("no rows")

    summary = run()

    assert numbers(out) == [10, 20, 30]
    assert len(said(summary, "not read")) == 4


@pytest.mark.parametrize(
    ("log", "kind", "inputs"),
    [
        (".hoodie/hoodie.properties", "Hudi", ""),
        ("_delta_log/0.json", "Delta", "data/*.parquet"),
        ("metadata/v1.metadata.json", "Iceberg", "data"),
    ],
)
def test_a_table_with_superseded_files_is_refused(run, days, log, kind, inputs):
    for name in ("data", Path(log).parent):
        (days / name).mkdir()
    (days / log).write_text("{}")
    pq.write_table(pa.table({"n": [1], "u": ["a"], "y": [1]}), days / "data/0.parquet")

    with pytest.raises(BadInput, match=f"{days} is a table in {kind}'s format"):
        run(days / inputs)


def zero(path):
    status = path.stat()
    path.write_bytes(bytes(status.st_size))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize(
    ("append", "rules"),
    [
        (False, {}),
        (True, {}),
        (True, {"split": {"fractions": {"train": 0.5, "test": 0.5}}}),
        (True, {"shuffle": {}}),
    ],
)
def test_running_again_after_verify_repairs_a_shard(run, days, out, capsys, append, rules):
    options = {"recipe": Recipe(label="y", features=FEATURES, **rules), "append": append}
    first = day(days, 1, rows=8)
    run(**options, rows_per_shard=3)
    day(days, 2, rows=8)
    day(days, 3, rows=8)
    last = run(**options, rows_per_shard=5).manifest.shards[-1]
    before = published(out)
    if append:
        first.unlink()
    zero(out / last.name)

    assert command(["verify", str(out)]) == 1
    assert "Run the job again" in capsys.readouterr().out
    run(**options, rows_per_shard=100 if append else 5)
    assert published(out) == before


def test_a_damaged_shard_whose_input_is_gone_is_refused_and_kept(run, days, out):
    first = day(days, 1)
    day(days, 2)
    run(append=True)
    first.unlink()
    (out / "day1_01.tfrecord").write_bytes(b"cut")

    with pytest.raises(BadInput, match="day1_01.tfrecord is missing or damaged"):
        run(append=True)
    assert (out / "day1_01.tfrecord").read_bytes() == b"cut"


def test_what_a_manifest_names_is_on_disk_before_it_is(run, days, out, monkeypatch):
    day(days, 1)
    synced, checked, fsync, replace = set(), [], os.fsync, os.replace

    def recording(descriptor):
        synced.add(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    def checking(source, target):
        if target == str(out / "manifest.json"):
            files = json.loads(Path(source).read_text())["files"]
            paths = [out / file.get("staged_at", file["name"]) for file in files]
            needed = [Path(source), *paths, *(path.parent for path in paths)]
            checked.append([path for path in needed if path.stat().st_ino not in synced])
        replace(source, target)

    monkeypatch.setattr(os, "fsync", recording)
    monkeypatch.setattr(os, "replace", checking)
    run()

    assert checked == [[], []]


def test_unsynced_work_is_checked_after_a_restart(run, days, out, monkeypatch):
    day(days, 1)
    with monkeypatch.context() as patch:
        patch.setattr(Workspace, "publish", mock.Mock(side_effect=BadInput("power cut")))
        with pytest.raises(BadInput, match="power cut"):
            run()
    [shard] = out.glob(".shardmill/tasks/write*/*.tfrecord")
    zero(shard)
    monkeypatch.setattr("shardmill.tasks.cache._boot", lambda: "the next boot")

    assert run().ran == ["write day1_01"]
    assert numbers(out) == [10, 11]


@pytest.mark.parametrize("content", ["", '{"files": [{"na', "[]"])
def test_damaged_lists_in_the_work_folder_cost_only_time(run, days, out, content):
    day(days, 1)
    run(append=True)
    day(days, 2)
    for name in ("ledger.json", "inputs.json"):
        (out / ".shardmill" / name).write_text(content)

    run(append=True)

    assert numbers(out) == [10, 11, 20, 21]


def test_an_old_shard_is_still_ours_after_a_kill_and_a_lost_ledger(run, days, out, monkeypatch):
    first = day(days, 1)
    run()
    first.rename(days / "other.csv")
    with monkeypatch.context() as patch:
        patch.setattr(Workspace, "_place", mock.Mock(side_effect=BadInput("killed")))
        with pytest.raises(BadInput, match="killed"):
            run()
    (out / ".shardmill/ledger.json").unlink()

    summary = run(append=True)

    assert [path.name for path in out.glob("*.tfrecord")] == ["other_01.tfrecord"]
    assert "stale" not in summary.manifest.details


def test_a_file_name_that_is_not_utf8_is_read(run, days, out):
    day(days, 1, os.fsdecode("m\xe4rz.csv".encode("latin-1")))

    run(append=True)
    summary = run(append=True)

    assert [file.name for file in summary.manifest.shards] == ["m_rz_01.tfrecord"]
    assert numbers(out) == [10, 11]


@pytest.mark.parametrize("format", ["tfrecord", "npy"])
def test_long_names_of_columns_and_files_are_no_obstacle(run, days, out, format):
    names = ["\u5217" * 30 + end for end in "ab"]
    stem = "d" * 250 if format == "tfrecord" else "day"
    (days / f"{stem}.csv").write_text(f"{','.join(names)},y\na,b,1\nc,b,0\n", encoding="utf-8")

    run(recipe=Recipe(label="y", features=[{"columns": names, "ops": "categorify"}]), format=format)

    served = shardmill.load(out).transform(dict.fromkeys(names, "c"))
    assert [served[name].tolist() for name in names] == [[1], [2]]
    assert [read_all(out)[name] for name in names] == [[0, 1], [0, 0]]


@pytest.mark.parametrize("inputs", ["", "**/*"])
def test_another_output_among_the_inputs_is_left_out(run, days, out, inputs):
    run(day(days, 1), out=days / "shards", format="parquet")

    summary = run(days / inputs)

    assert numbers(out) == [10, 11]
    assert said(summary, "another run's output")


@pytest.mark.long
def test_random_histories_lose_and_double_no_row():
    # In a process of its own, since it forks.
    command = [sys.executable, "-m", "tests.fuzz.repeated_runs", "--sequences", "10"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["steps"]["kill (append) landed"] > 0
