import json
import subprocess
import sys

import pytest

from shardmill.cli.main import COMMANDS, run
from tests.clicks import click_rows, modelled, write_log


@pytest.fixture
def out(ctr, tmp_path):
    return ctr(write_log(tmp_path / "train.txt", 10), rows_per_shard=6).out


def test_inspect_shows_schema_counts_and_first_rows(out, capsys):
    expected = modelled(click_rows(10))
    rows = [dict(zip(expected, row, strict=True)) for row in zip(*expected.values(), strict=True)]

    for count in (3, 8):
        assert run(["inspect", out, "--json", "--rows", str(count)]) == 0
        shown = json.loads(capsys.readouterr().out)
        assert shown["first_rows"] == rows[:count]

    assert [shard["rows"] for shard in shown["shards"]] == [6, 4]
    assert shown["schema"][2] == {"name": "sparse_feature", "type": "int64", "shape": [26]}
    assert run(["inspect", out]) == 0
    assert "train_02.tfrecord" in capsys.readouterr().out


def test_verify_finds_one_changed_byte(out, tmp_path, capsys):
    assert run(["verify", out]) == 0
    shard = tmp_path / "out/train_02.tfrecord"
    shard.write_bytes(shard.read_bytes()[:-1] + bytes([shard.read_bytes()[-1] ^ 1]))
    (tmp_path / "out/fitted/C1.parquet").unlink()

    assert run(["verify", out]) == 1
    said = capsys.readouterr().out
    assert "train_02.tfrecord does not match its checksum" in said
    assert "C1.parquet is missing" in said


def test_a_later_format_version_is_refused(out, tmp_path, capsys):
    manifest = tmp_path / "out/manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))

    assert run(["inspect", out]) == 2
    assert "Upgrade shardmill" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("crt", "Did you mean 'ctr'?"),
        ("ctr in", "--out: Field required"),
        ("ctr --out o", "INPUT: Field required"),
        ("ctr in --out o --row-per-shard 3", "Did you mean '--rows-per-shard'?"),
        ("ctr in --out o --workers 0", "--workers: Input should be greater than or equal to 1"),
        ("ctr in --out o --on-bad-row skp", "Did you mean 'skip'?"),
        ("ctr nowhere.txt --out o", "nowhere.txt does not exist"),
        ("ctr demo:5 --out o --recipe critoe", "Did you mean 'criteo'?"),
        ("ctr demo:5 --out caf\udce9", r"caf\xe9 is not a UTF-8 path"),
        ("run ctr-dmeo", "Did you mean 'ctr-demo'?"),
        ("verify .", "has no manifest.json"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(
    arguments, message, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)

    assert run(arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_help_inspect_and_mistakes_import_nothing_heavy(out):
    script = f"""
import contextlib, sys
from shardmill.cli.main import run
for command in {list(COMMANDS)}:
    with contextlib.suppress(SystemExit):
        run([command, "--help"])
assert (run(["inspect", {out!r}]), run(["ctr", "--workers", "x"])) == (0, 2)
assert not {{"prefect", "numba", "pyarrow", "numpy"}} & set(sys.modules)
"""

    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )

    assert done.returncode == 0, done.stderr


def test_inspect_shows_an_input_table_as_it_is_read(tmp_path, capsys):
    (tmp_path / "t.jsonl").write_text('{"user": "é", "tags": ["a"]}\n{"user": "b", "tags": []}\n')
    (tmp_path / "t.bin").write_bytes(bytes(range(128, 256)))

    assert run(["inspect", str(tmp_path / "t.jsonl"), "--json", "--rows", "1"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["format"], found["first_rows"]) == ("jsonl", [{"user": "é", "tags": ["a"]}])
    assert run(["inspect", str(tmp_path / "t.bin")]) == 2
