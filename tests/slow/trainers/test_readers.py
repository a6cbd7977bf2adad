"""The Model Garden's reader and Merlin's, each in a process of its own."""

import json
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

import shardmill
from tests.sidecars import EVERY_KIND, write_events

READ_WITH_MODEL_GARDEN = """
import json, sys
import numpy as np
from official.recommendation.ranking.configs.config import DataConfig
from official.recommendation.ranking.data.data_pipeline import CriteoTsvReader
settings = DataConfig(global_batch_size=500, is_training=False, sharding=False)
reader = CriteoTsvReader(sys.argv[1] + "/*.tsv", settings, 13, json.loads(sys.argv[2]))
features, labels = zip(*reader(None).as_numpy_iterator())
np.savez(
    sys.argv[3],
    label=np.concatenate(labels)[:, 0],
    dense_features=np.vstack([each["dense_features"] for each in features]),
    sparse_features=np.vstack(
        [np.column_stack([each["sparse_features"][str(n)] for n in range(26)]) for each in features]
    ),
)
"""
READ_WITH_MERLIN = """
import json, sys
from merlin.schema.io.tensorflow_metadata import TensorflowMetadata
schema = TensorflowMetadata.from_proto_text_file(sys.argv[1]).to_merlin_schema()
print(json.dumps({
    column.name: [
        column.dtype.name,
        column.is_list,
        column.is_ragged,
        column.value_count and column.value_count.max,
        column.int_domain and column.int_domain.max,
    ]
    for column in schema
}))
"""


def test_the_model_garden_reads_every_value(ctr, criteo, tmp_path):
    if not find_spec("official"):
        pytest.skip("needs tf-models-official")
    ctr(criteo, recipe="criteo-tf-ranking", rows_per_shard=3000)
    dataset = shardmill.load(tmp_path / "out")
    sizes = list(dataset.embedding_sizes.values())

    arguments = [tmp_path / "out", json.dumps(sizes), tmp_path / "read.npz"]
    subprocess.run([sys.executable, "-c", READ_WITH_MODEL_GARDEN, *arguments], check=True)

    [ours], theirs = dataset.batches(batch_size=10_000), np.load(tmp_path / "read.npz")
    for name, values in ours.items():
        np.testing.assert_array_equal(theirs[name], values)
    assert (theirs["sparse_features"] < sizes).all()


def test_merlin_knows_the_lists_and_types(named_in, ctr, tmp_path):
    command = [named_in("MERLIN_PYTHON"), "-c", READ_WITH_MERLIN, tmp_path / "out"]
    output = {"format": "parquet", "id_type": "int32", "sidecar": "merlin"}
    (tmp_path / "recipe.yaml").write_text(json.dumps(EVERY_KIND | {"output": output}))
    ctr(write_events(tmp_path / "events.csv"), recipe=tmp_path / "recipe.yaml")

    found = json.loads(subprocess.check_output(command).splitlines()[-1])

    sizes = shardmill.load(tmp_path / "out").embedding_sizes
    assert found["item"] == ["int32", False, False, None, 8]
    assert found["history"] == ["int32", True, False, 3, 8]
    assert found["recent"] == ["int32", True, True, 4, 8]
    assert found["tags"] == ["int32", True, True, None, sizes["tags"] - 1]
    assert found["vector"] == ["float32", True, False, 2, None]
    assert found["ids"] == ["int32", True, False, 2, sizes["c"] - 1]
