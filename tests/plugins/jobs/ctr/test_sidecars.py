"""What the sidecars say. The trainers themselves read them in tests/slow/trainers."""

import json

import pytest

from shardmill import BadInput
from shardmill.stages.ctr import pipeline
from tests.serverless import run_forget, run_job
from tests.sidecars import EVERY_KIND, FOR_FUXICTR, write_events


@pytest.fixture
def run(tmp_path):
    def run(name, recipe=EVERY_KIND, **output):
        recipe = recipe | {"output": {"format": "parquet", **output}}
        summary = run_job(
            write_events(tmp_path / "events.csv"), tmp_path / "my data", recipe=recipe
        )
        return (tmp_path / "my data" / name).read_text(), " ".join(summary.notes)

    return run


def specs_in(text):
    return {name: spec for each in json.loads(text)["features"] for name, spec in each.items()}


def test_the_feature_map_has_each_width_and_table_and_only_what_fuxictr_takes(run):
    text, warnings = run("feature_map.json", FOR_FUXICTR, sidecar="fuxictr")

    items = {"source": "", "padding_idx": 0, "oov_idx": 1, "vocab_size": 9}
    assert json.loads(text) == {
        "dataset_id": "my data",
        "num_fields": 5,
        "total_features": 9 + 1 + 5,
        "input_length": 1 + 3 + 1 + 2 + 2 + 1,
        "labels": ["click", "like"],
        "features": [
            {"item": items | {"type": "categorical"}},
            {"history": items | {"type": "sequence", "max_len": 3, "share_embedding": "item"}},
            {"price": {"source": "", "type": "numeric"}},
            {"vector": {"source": "", "type": "embedding", "pretrain_dim": 2}},
            {"two_tags": items | {"type": "sequence", "max_len": 2, "vocab_size": 5}},
            {"weight": {"source": "", "type": "meta"}},
        ],
    }
    for name in ("title", "tags", "recent", "ids"):
        assert f"leaves out {name}, since" in warnings


def test_ids_in_one_range_share_one_table(run):
    features = [*EVERY_KIND["features"][:2], {"columns": "user", "ops": [{"hash": 6}]}]
    recipe = EVERY_KIND | {"features": features}

    specs = specs_in(run("feature_map.json", recipe, sidecar="fuxictr", shared_ids=True)[0])

    assert specs["user"]["share_embedding"] == "item"
    assert specs["item"]["vocab_size"] == specs["user"]["vocab_size"] == 9 + 6


@pytest.mark.parametrize(
    ("recipe", "shared_ids", "padded"),
    [(EVERY_KIND, False, "hashed .* the id 5"), (FOR_FUXICTR, True, "two_tags .* the id 9")],
)
def test_padding_that_fuxictr_would_take_for_items_is_refused(run, recipe, shared_ids, padded):
    with pytest.raises(BadInput, match=f"{padded}, .* `padding` first in its `layout`"):
        run("feature_map.json", recipe, sidecar="fuxictr", shared_ids=shared_ids)


def test_keys_can_be_forgotten_in_an_earlier_dataset_with_such_padding(run, tmp_path, monkeypatch):
    features = [{"columns": "user", "ops": "categorify"}, EVERY_KIND["features"][4]]
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(pipeline, "require_readable_padding", lambda fitted: None)
        run("feature_map.json", {"label": "click", "features": features}, sidecar="fuxictr")

    assert run_forget(tmp_path / "my data", "user", [0]).rows == 160
    assert list(specs_in((tmp_path / "my data/feature_map.json").read_text())) == ["user"]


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
