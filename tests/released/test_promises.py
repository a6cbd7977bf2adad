"""What a release's manual showed, and what users stored with it, must work in later ones."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import shardmill
from shardmill.cli.main import run
from shardmill.dataset.membership import read_description, read_membership
from tests.released.surface import PINNED, surface
from tests.serverless import rows_in, run_job, run_rollback

RELEASES = sorted(Path(__file__).with_name("outputs").glob("*"))


def plain(batch):
    return {name: pd.Series(list(values)).astype(str).tolist() for name, values in batch.items()}


def with_a_past(folder):
    if not (folder / "events").exists():
        return {}
    request = {"t": "a", "n": 1, "when": 12 * 10**7}
    return {"events": plain(shardmill.load(folder / "events").transform(request))}


def contents_of(folder):
    dataset, bags = shardmill.load(folder / "ctr"), read_description(str(folder / "bag"))
    return with_a_past(folder) | {
        "ctr": plain(next(dataset.batches())),
        "served": plain(dataset.transform(pd.read_csv(folder / "table.csv", dtype=str))),
        "seqfile": next(shardmill.load(folder / "seqfile").batches())["label"].tolist(),
        "coder": shardmill.TabularTokenizer(str(folder / "tokenize/coder.json")).ids_to_text(
            np.fromfile(next(folder.glob("tokenize/*.bin")), np.uint16).tolist()
        ),
        "bag": read_membership(
            str(folder / "bag"), 0, "train", 0, bags.rows, rows=bags.rows
        ).tolist(),
    }


def test_the_public_surface_is_the_pinned_one():
    assert set(surface()) == set(PINNED.read_text().splitlines())


def test_there_is_a_stored_release():
    assert RELEASES


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_stored_outputs_open_whole(release):
    manifests = list(release.glob("*/*manifest.json"))

    assert len(manifests) >= 5
    assert {
        run([command, str(path)]) for path in manifests for command in ("verify", "inspect")
    } == {0}
    assert contents_of(release) == json.loads((release / "contents.json").read_text())


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_stored_recipe_and_dataset_can_be_appended_to(ctr, release, tmp_path):
    shutil.copytree(release / "ctr", tmp_path / "out")

    header, *rows = (release / "table.csv").read_text().splitlines(keepends=True)
    (tmp_path / "next.csv").write_text("".join([header, *reversed(rows)]))
    inputs = [release / "table.csv", tmp_path / "next.csv"]

    summary = ctr(inputs, recipe=release / "recipe.yaml", append=True)

    assert summary.rows == 24
    assert [file.name for file in summary.manifest.shards] == [
        "table_01.tfrecord",
        "next_01.tfrecord",
    ]


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_stored_shards_go_through_the_loader_and_stored_state_serves(release, tmp_path):
    stored = json.loads((release / "contents.json").read_text())
    dataset = shardmill.load(shutil.copytree(release / "ctr", tmp_path / "out"))
    requests = pd.read_csv(release / "table.csv", dtype=str).to_dict("records")

    ranks = [dataset.loader(shuffle=True, batch_size=4, rank=n, world_size=2) for n in (0, 1)]
    shuffled = [value for rank in ranks for batch in rank for value in plain(batch)["modulo"]]

    assert sorted(shuffled) == sorted(stored["ctr"]["modulo"])
    assert shuffled != stored["ctr"]["modulo"]
    assert plain(dataset.transformer()(requests)) == stored["served"]


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
@pytest.mark.parametrize("name", ["ctr", "events"])
def test_a_stored_dataset_can_be_appended_to_and_rolled_back(release, tmp_path, name):
    name = name if (release / name).exists() else "ctr"
    out = shutil.copytree(release / name, tmp_path / "out")
    stored = shardmill.load(out)
    rows, table = rows_in(out), pd.read_csv(release / "table.csv", dtype=str)
    later = table.assign(when=table.when.astype(int) + 12 * 10**7)
    served = plain(stored.transform(later)) | {"month": None}
    later.to_csv(tmp_path / "next.csv", index=False)
    recipe = json.loads((out / "fitted/state.json").read_text())["recipe"]
    recipe = release / "recipe.yaml" if name == "ctr" else recipe

    assert run_job(tmp_path / "next.csv", out, recipe=recipe, append=True, grow=True).rows == 24
    assert shardmill.load(out, publication=1).fingerprint == stored.fingerprint
    run_rollback(out, 1)

    assert (rows_in(out), shardmill.load(out).publication) == (rows, 3)
    # Only the later months have got ids, which they keep.
    assert plain(shardmill.load(out).transform(later)) | {"month": None} == served
    assert run(["verify", str(out)]) == 0
