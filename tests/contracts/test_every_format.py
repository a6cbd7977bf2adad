"""What every output format must do, by our reader and by its owner's."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from shardmill import BadInput
from shardmill.core.task_context import TaskContext
from shardmill.tables.format import WRITERS
from shardmill.tables.schema import arrow_schema
from shardmill.tables.shard_files import shard_files

RANDOM = np.random.default_rng(0)
# Ids that float32 would round, of every varint length, and floats of every size.
IDS = np.array([0, 2**24 + 1, -1, -(2**62), 2**63 - 1, *(2**bit - 1 for bit in range(63))] * 5)
FLOATS = (RANDOM.normal(size=len(IDS)) * 10.0 ** RANDOM.integers(-37, 37, len(IDS))).astype("f4")
SMALL = np.arange(len(IDS)) ** 3
EXPECTED = {"id": IDS.tolist(), "x": FLOATS.tolist(), "pair": np.c_[SMALL, SMALL[::-1]].tolist()}


def written(folder, format_name, features):
    task = TaskContext(str(folder), "work")
    with shard_files(task, format_name) as files:
        for start in range(0, len(IDS), 300):
            part = {n: [c.slice(start, 300) for c in columns] for n, columns in features.items()}
            files.write("s", files.encode(part))
    suffixes = WRITERS.find(format_name)().suffixes(list(features))
    return [str(folder / f"work/s{suffix}") for suffix in suffixes], arrow_schema(files.schema)


def read_by_tensorflow(uris):
    import tensorflow as tf

    found = {}
    for record in tf.data.TFRecordDataset(uris, "GZIP" * uris[0].endswith(".gz")):
        for name, feature in tf.train.Example.FromString(record.numpy()).features.feature.items():
            found.setdefault(name, []).append(
                list(getattr(feature, feature.WhichOneof("kind")).value)
            )
    return found


def read_by_owner(format_name, uris):
    if format_name == "parquet":
        matrices = [np.vstack(column) for _, column in pd.read_parquet(uris[0]).items()]
    elif format_name == "npy":
        matrices = list(map(np.load, uris))
    elif format_name == "tsv":
        frame = pd.read_csv(uris[0], sep="\t", header=None)
        matrices = [frame[[0]].to_numpy(), frame[[1]].to_numpy("f4"), frame[[2, 3]].to_numpy()]
    else:
        matrices = [np.array(read_by_tensorflow(uris)[name]) for name in EXPECTED]
    return dict(zip(EXPECTED, (matrix.squeeze().tolist() for matrix in matrices), strict=True))


@pytest.mark.parametrize("format_name", WRITERS.built_in)
def test_numbers_come_back_exactly(tmp_path, format_name):
    features = {"id": [IDS], "x": [FLOATS], "pair": [SMALL, SMALL[::-1]]}

    uris, schema = written(
        tmp_path, format_name, {n: list(map(pa.array, c)) for n, c in features.items()}
    )

    assert read_by_owner(format_name, uris) == EXPECTED
    batches = WRITERS.find(format_name)().read(uris, schema)
    assert pa.Table.from_batches(batches).to_pydict() == EXPECTED


@pytest.mark.parametrize("format_name", WRITERS.built_in)
def test_text_and_lists_come_back_or_are_refused(tmp_path, format_name):
    rows = range(len(IDS))
    columns = {"é" * 80: ["ü" * n for n in rows], "list": [list(range(n % 200)) for n in rows]}
    features = {name: [pa.array(values)] for name, values in columns.items()}
    if WRITERS.find(format_name).fixed_numbers_only:
        with pytest.raises(BadInput, match="cannot hold"):
            written(tmp_path, format_name, features)
        return

    uris, schema = written(tmp_path, format_name, features)

    batches = WRITERS.find(format_name)().read(uris, schema)
    assert pa.Table.from_batches(batches).to_pydict() == columns
    if format_name != "parquet":
        texts = [[text.encode()] for text in columns["é" * 80]]
        assert read_by_tensorflow(uris) == {"é" * 80: texts, "list": columns["list"]}


@pytest.mark.parametrize("format_name", WRITERS.built_in)
def test_doubles_come_back_exactly(tmp_path, format_name):
    doubles = RANDOM.normal(size=len(IDS)) * 10.0 ** RANDOM.integers(-150, 150, len(IDS))
    features = {"id": [IDS], "x": [FLOATS], "pair": [doubles, doubles[::-1]]}
    expected = EXPECTED | {"pair": np.c_[doubles, doubles[::-1]].tolist()}

    uris, schema = written(
        tmp_path, format_name, {n: list(map(pa.array, c)) for n, c in features.items()}
    )

    by_owner = read_by_owner(format_name, uris)
    if format_name.startswith("tfrecord"):
        by_owner["pair"] = np.array(by_owner["pair"], np.int64).view(np.float64).tolist()
    assert by_owner == expected
    batches = WRITERS.find(format_name)().read(uris, schema)
    assert pa.Table.from_batches(batches).to_pydict() == expected
