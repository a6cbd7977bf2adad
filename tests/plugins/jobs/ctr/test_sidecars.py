"""What the sidecars say. The trainers themselves read them in tests/slow/trainers."""

import json

import pytest

from tests.sidecars import EVERY_KIND, write_events


@pytest.fixture
def run(ctr, tmp_path):
    def run(name, **output):
        recipe = EVERY_KIND | {"output": {"format": "parquet", **output}}
        (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
        events = write_events(tmp_path / "events.csv")
        summary = ctr(events, tmp_path / "my data", recipe=tmp_path / "recipe.yaml")
        return (tmp_path / "my data" / name).read_text(), " ".join(summary.notes)

    return run


def test_the_feature_map_has_each_width_and_table_and_only_what_fuxictr_takes(run):
    text, warnings = run("feature_map.json", sidecar="fuxictr")

    items = {"source": "", "padding_idx": 0, "oov_idx": 1, "vocab_size": 9}
    assert json.loads(text) == {
        "dataset_id": "my data",
        "num_fields": 5,
        "total_features": 9 + 1 + 6,
        "input_length": 1 + 3 + 1 + 2 + 2 + 1,
        "labels": ["click", "like"],
        "features": [
            {"item": items | {"type": "categorical"}},
            {"history": items | {"type": "sequence", "max_len": 3, "share_embedding": "item"}},
            {"price": {"source": "", "type": "numeric"}},
            {"vector": {"source": "", "type": "embedding", "pretrain_dim": 2}},
            {"hashed": {"source": "", "type": "sequence", "max_len": 2, "vocab_size": 6}},
            {"weight": {"source": "", "type": "meta"}},
        ],
    }
    for name in ("title", "tags", "recent", "ids"):
        assert f"leaves out {name}, since" in warnings
    assert "hashed is not padded with 0" in warnings


def test_ids_in_one_range_share_one_table(run):
    text, _ = run("feature_map.json", sidecar="fuxictr", shared_ids=True)

    specs = {name: spec for each in json.loads(text)["features"] for name, spec in each.items()}
    assert specs["hashed"]["share_embedding"] == "item"
    assert specs["item"]["vocab_size"] == specs["hashed"]["vocab_size"] == 9 + 6


def test_the_merlin_schema_counts_the_values_of_lists(run):
    text, _ = run("schema.pbtxt", sidecar="merlin")

    entries = {entry.split('"')[1]: entry for entry in text.split("feature {")[1:]}
    counts = {
        name: entry.split("value_count { ")[1].split(" }")[0]
        for name, entry in entries.items()
        if "value_count" in entry
    }
    assert counts == {
        "history": "min: 3 max: 3",
        **dict.fromkeys(["vector", "hashed", "ids"], "min: 2 max: 2"),
        "tags": "min: 0",
        "recent": "min: 0 max: 4",
    }
    tagged = {
        tag: [name for name, entry in entries.items() if f'tag: "{tag}"' in entry]
        for tag in ("target", "continuous")
    }
    assert tagged == {"target": ["click", "like"], "continuous": ["price", "vector"]}
