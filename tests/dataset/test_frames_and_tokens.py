"""A split as a DataFrame, and ids back to their tokens."""

import numpy as np
import pytest

import shardmill
from shardmill import BadInput
from tests.serverless import as_rows, rows_in, run_job

ITEMS = {"columns": "item", "ops": "categorify"}
TAGS = {"columns": "tags", "ops": [{"split": "|"}, "categorify"]}


def write_day(path, items):
    rows = (f"{item},{'|'.join('xyz'[: at % 4])},{at}\n" for at, item in enumerate(items))
    path.write_text("item,tags,n\n" + "".join(rows))
    return path


@pytest.mark.parametrize("output_format", ["tfrecord", "parquet", "npy", "tsv"])
def test_a_frame_has_the_rows_of_its_split(output_format, tmp_path):
    recipe = {
        "features": [ITEMS, TAGS | {"pad_to": 2}, {"columns": "n"}],
        "split": {"fractions": {"train": 0.5, "test": 0.5}},
    }
    day, out = write_day(tmp_path / "a.csv", "abcde" * 8), tmp_path / "out"
    run_job(day, out, recipe=recipe, format=output_format, rows_per_shard=15)
    dataset = shardmill.load(out)

    frames = [dataset.to_pandas(), dataset.to_pandas("test")]

    assert sorted(n for frame in frames for n in frame["n"]) == list(range(40))
    assert as_rows(frames[1].to_dict("list")) == rows_in(out, "test")
    shard = next(out.glob("test*"))
    shard.write_bytes(shard.read_bytes()[:-1] + b"?")
    with pytest.raises(BadInput, match="does not match its checksum"):
        dataset.to_pandas("test")


def test_ids_give_their_tokens_after_a_shared_range_has_grown(tmp_path):
    recipe = {
        "features": [ITEMS, TAGS, {"columns": "item", "names": "hashed", "ops": {"hash": 5}}],
        "output": {"shared_ids": True},
    }
    days, out = [["a", "b", "", "é"], [*"abcdefgh"]], tmp_path / "out"
    for number, items in enumerate(days):
        run_job(
            write_day(tmp_path / f"{number}.csv", items), out, recipe=recipe, append=True, grow=True
        )
    dataset = shardmill.load(out)
    frame = dataset.to_pandas()

    assert dataset.tokens("item", frame["item"]).tolist() == ["a", "b", None, "é", *"abcdefgh"]
    assert [list(each) for each in dataset.tokens("tags", frame["tags"])] == [
        list("xyz"[: at % 4]) for at in range(12)
    ]
    assert dataset.tokens("item", np.array([[0, 1], [1, 0]])).tolist() == [["a", "b"], ["b", "a"]]
    assert dataset.tokens("item", 1) == "b"
    assert dataset.tokens("item", dataset.transform({"item": "new", "tags": ""})["item"]) == [None]
    for feature, ids, message in [
        ("item", frame["tags"][1], "item has no id"),
        ("item", [-1], "item has no id -1"),
        ("item", [0.5], "whole numbers"),
        ("hashed", frame["hashed"], "no vocabulary"),
        ("items", [0], "Did you mean 'item'"),
    ]:
        with pytest.raises(BadInput, match=message):
            dataset.tokens(feature, ids)
