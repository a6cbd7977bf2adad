"""A proposed recipe pads lists for the formats that need it, and never cuts one unasked."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardmill import BadInput
from shardmill.plugins.jobs.ctr.sampling import SAMPLE_ROWS
from tests.serverless import rows_in, run_job

LONG = [n + 0.5 for n in range(70)]


def write_log(path, rows, last):
    """Short lists of numbers, and then one more."""
    lists = [[0.5, n % 5 + 1.5, 2.5][: n % 2 + 2] for n in range(rows)] + [last]
    clicks = [n // 2 % 2 for n in range(len(lists))]
    if path.suffix == ".parquet":
        pq.write_table(pa.table({"click": clicks, "scores": lists}), path, row_group_size=10_000)
    else:
        lines = (f"{y},{'|'.join(map(str, own))}\n" for y, own in zip(clicks, lists, strict=True))
        path.write_text("".join(["click,scores\n", *lines]))
    return path


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_a_long_list_past_the_sample_is_written_whole(tmp_path, name):
    log = write_log(tmp_path / name, SAMPLE_ROWS + 20_000, LONG)

    run_job(log, tmp_path / "out", label="click", format="npy")

    assert rows_in(tmp_path / "out")[-1]["scores"] == LONG


def test_a_longer_list_of_a_later_day_is_refused_until_the_recipe_says_what_to_keep(tmp_path):
    out, settings = tmp_path / "out", {"label": "click", "format": "npy", "append": True}
    run_job(write_log(tmp_path / "day1.csv", 100, [0.5]), out, **settings)
    later = write_log(tmp_path / "day2.csv", 100, LONG)

    with pytest.raises(BadInput, match="day2.csv: scores has a list of 70 items.* room for 50"):
        run_job(later, out, **settings)
    recipe = out / "recipe.yaml"
    recipe.write_text(recipe.read_text().replace("pad_to: 50", "pad_to: 50\n    keep: first"))
    run_job(later, out, accept="day2.csv", **settings)

    assert rows_in(out)[-1]["scores"] == LONG[:50]


def test_a_longer_list_in_test_data_is_refused_until_there_is_room(tmp_path):
    train, out = write_log(tmp_path / "first.csv", 100, [0.5]), tmp_path / "out"
    later = write_log(tmp_path / "later.csv", 100, LONG)
    run_job(train, out, label="click", format="npy")

    with pytest.raises(BadInput, match="scores has a list of 70 items"):
        run_job(later, tmp_path / "test", fitted=out)
    recipe = out / "recipe.yaml"
    recipe.write_text(recipe.read_text().replace("pad_to: 50", "pad_to: 70"))
    run_job(train, out, label="click")
    run_job(later, tmp_path / "test", fitted=out)

    assert rows_in(tmp_path / "test")[-1]["scores"] == LONG
