"""A dataset that an earlier release appended to reads the same, and takes its next night."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

import shardmill
from shardmill.cli.main import run
from tests.released.store_nightly import (
    DAY,
    NIGHTLY,
    NIGHTS,
    contents_of,
    plain,
    rows_of,
    write_day,
)
from tests.serverless import rows_in, run_job

STORED = sorted(Path(__file__).parent.glob("outputs/*/nightly.json"))


@pytest.fixture(params=STORED, ids=lambda path: path.parent.name)
def release(request, tmp_path):
    """A copy of a release's outputs, since serving writes indexes beside them."""
    return shutil.copytree(request.param.parent, tmp_path / "release")


def test_this_release_has_one():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]

    assert project["version"].startswith(f"{STORED[-1].parent.name}.")


def test_it_reads_the_same(release):
    out, stored = release / "nightly", json.loads((release / "nightly.json").read_text())
    loader = shardmill.load(out).loader(batch_size=4, shuffle=True)
    loader.load_state_dict(stored["state"])

    assert contents_of(out) == stored["read"]
    assert [plain(batch) for batch in loader] == stored["batches"]
    for number, fingerprint in enumerate(stored.get("fingerprints", []), 1):
        earlier = shardmill.load(out, publication=number)
        assert (earlier.fingerprint, len(earlier.to_pandas())) == (fingerprint, 5 * number)
    assert {run([command, str(out)]) for command in ("verify", "log", "audit")} == {0}


def test_its_bootstrap_has_as_many_draws_as_queries(release):
    drawn = next(shardmill.load(release / "bootstrap").batches(bag=0, side="train"))["row"]
    counts = (release / "bootstrap/bag-0.counts").read_bytes()

    assert drawn.tolist() == [row for row, count in enumerate(counts) for _ in range(count)]


def test_its_next_night_needs_no_old_input_and_keeps_a_forgotten_user_out(release, tmp_path):
    recipe = json.loads((release / "nightly.yaml").read_text())
    # Where it kept a copy of recent rows, one row comes late.
    late = [("bo", "i3", NIGHTS * DAY + 90, 1)] if "lateness" in recipe["time"] else []
    write_day(inputs := tmp_path / "inputs", NIGHTS + 1, late + rows_of(NIGHTS + 1))
    shutil.copyfile(release / "nightly.yaml", inputs / "recipe.yaml")

    run_job(inputs / "days", release / "nightly", recipe=inputs / "recipe.yaml", **NIGHTLY)

    log = late + [row for day in range(1, NIGHTS + 2) for row in rows_of(day)]
    span = 2 * DAY if late else 10 * DAY
    expected = {
        time: sum(
            click for other, _, at, click in log if other == user and time - span <= at < time
        )
        for user, _, time, _ in log
        if user != "cy" and time >= 2 * DAY
    }
    assert {row["time"]: row["clicks"] for row in rows_in(release / "nightly")} == expected
