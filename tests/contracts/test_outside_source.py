"""Another package's source, found through its entry point."""

import json
import sys

import pyarrow.parquet as pq
import pytest

from shardmill import BadInput
from tests.outside_package import install
from tests.serverless import rows_in, run_job

RECIPE = {"features": [{"columns": "n", "type": "int64"}]}


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(folder := install(tmp_path))
    yield folder
    for name in [name for name in sys.modules if name.partition(".")[0] == "ledgers"]:
        del sys.modules[name]


@pytest.fixture
def shelf(tmp_path, site):
    (tmp_path / "loose.csv").write_text("n\n3\n4\n")

    def write(**editions):
        (tmp_path / "shelf").write_text(json.dumps(editions))
        return f"shelf://{tmp_path}/shelf"

    return write


def numbers(out):
    return [row["n"] for row in rows_in(out)]


def test_it_gives_fetched_rows_and_existing_files_and_takes_an_option(shelf, tmp_path):
    location, out = (
        shelf(a=[{"n": [9]}], b=[{"n": [1, 2]}, f"{tmp_path}/loose.csv"]),
        tmp_path / "o",
    )
    result = run_job(location, out, recipe=RECIPE)

    assert numbers(out) == [1, 2, 3, 4]
    assert result.manifest.inputs[0].uri == f"{location}/part0"
    assert "Read edition b." in result.notes
    run_job(location, out, recipe=RECIPE, snapshot="a")
    assert numbers(out) == [9]


def test_rows_are_fetched_again_only_for_a_new_version(shelf, tmp_path):
    out = tmp_path / "out"
    run_job(shelf(a=[{"n": [1, 2]}]), out, recipe=RECIPE)

    assert not run_job(shelf(a=[{"n": [5, 6]}]), out, recipe=RECIPE).ran
    run_job(shelf(b=[{"n": [5, 6]}]), out, recipe=RECIPE)
    assert numbers(out) == [5, 6]


@pytest.mark.parametrize(
    ("given", "cause"), [({"snapshot": "z"}, "no edition z"), ({"query": "x"}, "--query is for")]
)
def test_its_refusal_and_an_option_that_it_does_not_take_stop_the_run(
    shelf, tmp_path, given, cause
):
    with pytest.raises(BadInput, match=cause):
        run_job(shelf(a=[{"n": [1]}]), tmp_path / "out", recipe=RECIPE, **given)


def test_two_sources_that_claim_a_location_are_refused(shelf, site, tmp_path):
    with (site / "ledgers-1.dist-info/entry_points.txt").open("a") as entry_points:
        entry_points.write("rack = ledgers.shelf:ShelfSource\n")
    with pytest.raises(BadInput, match="rack and shelf both claim"):
        run_job(shelf(a=[{"n": [1]}]), tmp_path / "out", recipe=RECIPE)


def test_bag_reads_it_too(shelf, server, tmp_path):
    from shardmill.flows.bag import bag

    bag(shelf(a=[{"n": list(range(20))}]), tmp_path / "out", bags=1, write_files=True)

    sides = [
        pq.read_table(path)["n"].to_pylist() for path in tmp_path.glob("out/[!.]*/**/*.parquet")
    ]
    assert sorted(n for side in sides for n in side) == list(range(20))
