"""FuxiCTR's own `run_expid.py`, on an output as it is. Its model zoo is only in its repository."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml

from tests.sidecars import FOR_FUXICTR, write_events

SETTINGS = {
    "loss": "binary_crossentropy",
    "metrics": ["logloss", "AUC"],
    "task": "binary_classification",
    "optimizer": "adam",
    "learning_rate": 0.003,
    "batch_size": 256,
    "embedding_dim": 8,
    "epochs": 3,
    "seed": 0,
    "monitor": "AUC",
    "monitor_mode": "max",
    "num_workers": 0,
    "verbose": 0,
}
FILM = {"categorify": {"shared": "film", "layout": ["padding", "unseen", "tokens"]}}
NEXT_FILM = {
    "input": {"columns": ["user_id", "item_id", "rating", "timestamp"]},
    "time": {"column": "timestamp", "format": "unix", "ties": "input_order"},
    "split": {"last": {"valid": 1, "test": 1}, "key": "user_id"},
    "negatives": {"column": "item_id", "by": "user_id", "count": 1},
    "features": [
        {"columns": "item_id", "ops": [FILM]},
        {
            "columns": "item_id",
            "names": "history",
            "history": {"by": "user_id", "last": 10},
            "ops": [FILM],
            "pad_to": 10,
        },
        # A vector and text, which must not move the label from its place.
        {
            "columns": ["timestamp", "user_id"],
            "names": ["when", "who"],
            "ops": ["standardize"],
            "pack": "vector",
        },
        {"columns": "user_id", "ops": ["text"]},
    ],
    "output": {"format": "parquet", "whole_files": True, "sidecar": "fuxictr"},
}


@pytest.fixture
def python(named_in):
    """Runs Python with FuxiCTR on its path, and gives what it prints."""
    environment = os.environ | {"PYTHONPATH": named_in("FUXICTR_SOURCE")}
    return lambda *arguments: subprocess.check_output(
        [sys.executable, "-B", *map(str, arguments)], env=environment, text=True
    )


@pytest.fixture
def train(python, named_in, tmp_path):
    """Trains a model of the zoo on the output, and gives its AUC on the test split."""

    def train(folder, model, **settings):
        # A copy, since the script writes beside itself.
        copy = shutil.copytree(
            Path(named_in("FUXICTR_SOURCE"), "model_zoo", folder), tmp_path / "m"
        )
        splits = {f"{s}_data": f"{tmp_path}/out/{s}.parquet" for s in ("train", "valid", "test")}
        data = {"data_root": str(tmp_path), "data_format": "parquet", **splits}
        run = SETTINGS | {"model": model, "dataset_id": "out", "model_root": str(copy), **settings}
        (copy / "config/dataset_config.yaml").write_text(yaml.dump({"out": data}))
        (copy / "config/model_config.yaml").write_text(yaml.dump({"run": run}))
        python(copy / "run_expid.py", "--config", copy / "config", "--expid", "run")
        auc = float(re.findall(r"AUC: ([\d.]+)", (copy / "config.csv").read_text())[-1])
        print(f"{model}: AUC {auc:.3f}")
        return auc

    return train


@pytest.mark.parametrize(
    ("recipe", "table", "least"),
    # The Avazu sample repeats 500 rows, so its AUC shows only that the model recalls them.
    [("criteo-fuxictr", "criteo_10k.tsv", 0.7), ("avazu-fuxictr", "avazu_3k.csv", 0.9)],
)
def test_deepfm_learns_from_the_built_in_layouts(train, ctr, shared, recipe, table, least):
    ctr(shared / "data" / table, recipe=recipe)

    assert train("DeepFM/DeepFM_torch", "DeepFM", hidden_units=[64, 32]) > least


def test_din_learns_from_histories(train, ctr, shared, tmp_path):
    (tmp_path / "recipe.yaml").write_text(json.dumps(NEXT_FILM))
    ctr(shared / "data/ml-100k/ml-100k.inter", recipe=tmp_path / "recipe.yaml")

    fields = {"din_target_field": "item_id", "din_sequence_field": "history"}
    assert train("DIN", "DIN", dnn_hidden_units=[64, 32], **fields) > 0.8


def test_its_loader_finds_every_feature_and_label_and_shares_a_table(python, ctr, tmp_path):
    output = {"format": "parquet", "whole_files": True, "sidecar": "fuxictr"}
    (tmp_path / "recipe.yaml").write_text(json.dumps(FOR_FUXICTR | {"output": output}))
    ctr(write_events(tmp_path / "events.csv"), recipe=tmp_path / "recipe.yaml")
    [shard] = (tmp_path / "out").glob("*.parquet")
    program = f"""
import json
from fuxictr.features import FeatureMap
from fuxictr.pytorch.dataloaders.parquet_dataloader import ParquetDataLoader
from fuxictr.pytorch.layers import FeatureEmbeddingDict
features = FeatureMap("out", "")
features.load("{tmp_path}/out/feature_map.json", {{}})
[batch] = ParquetDataLoader(features, "{shard}", batch_size=1000, num_workers=0)
tables = FeatureEmbeddingDict(features, 4).embedding_layers
assert tables["history"] is tables["item"] is not tables["two_tags"]
print(json.dumps({{name: values.tolist() for name, values in batch.items()}}))
"""

    found = json.loads(python("-c", program))

    written = pd.read_parquet(shard).drop(columns=["title", "tags", "recent", "ids"])
    assert found == json.loads(json.dumps(written.to_dict("list"), default=lambda a: a.tolist()))
