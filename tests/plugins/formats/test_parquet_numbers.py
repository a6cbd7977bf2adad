"""Our Parquet pages, as Arrow and fastparquet read them."""

import tempfile

import fastparquet
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill.core.task_context import TaskContext
from shardmill.kernels.matrices import packed
from shardmill.plugins.formats import parquet, parquet_numbers
from shardmill.tables.shard_files import shard_files


def read_back(features, batch_rows):
    rows = len(next(iter(features.values()))[0])
    with tempfile.TemporaryDirectory() as folder:
        with shard_files(TaskContext(folder, "work"), "parquet") as files:
            for at in range(0, rows, batch_rows):
                part = {n: [c.slice(at, batch_rows) for c in each] for n, each in features.items()}
                files.write("s", files.encode(part))
        file = pq.ParquetFile(f"{folder}/work/s.parquet")
        assert file.metadata.created_by == "shardmill"
        table = file.read()
        # fastparquet takes a dot in a list's name for a path, whoever wrote the file.
        names = [name for name in features if "." not in name]
        with open(f"{folder}/work/s.parquet", "rb") as again:
            frame = fastparquet.ParquetFile(again).to_pandas(names)
        assert frame.to_dict("list") == table.select(names).to_pydict()
        return table, file.metadata


def as_table(features):
    return pa.table({name: packed(columns) for name, columns in features.items()})


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_differences_of_every_width_come_back(dtype):
    random, limits = np.random.default_rng(0), np.iinfo(dtype)
    whole = random.integers(limits.min, limits.max, 300, dtype)
    features = {f"by {shift}": [pa.array(whole >> shift)] for shift in range(limits.bits)}
    features["ends"] = [pa.array(np.array([limits.min, limits.max, 0] * 100, dtype))]
    features["same"] = [pa.array(np.full(300, -7, dtype))]

    assert read_back(features, 300)[0] == as_table(features)


@pytest.mark.parametrize(
    ("bits", "encodings"),
    [(27, {"DELTA_BINARY_PACKED"}), (28, {"DELTA_BINARY_PACKED", "PLAIN"})],
)
def test_only_the_pages_of_widely_spread_ids_are_plain(bits, encodings):
    ids = np.random.default_rng(0).integers(0, 1 << bits, 1000)
    features = {"ids": [pa.array(np.concatenate([ids % 10, ids, ids % 10]))]}

    table, metadata = read_back(features, 1000)

    assert table == as_table(features)
    assert set(metadata.row_group(0).column(0).encodings) == {"RLE", *encodings}


@settings(max_examples=60)
@given(
    rows=st.integers(1, 400),
    width=st.integers(1, 27),
    batch_rows=st.integers(20, 400),
    page_values=st.integers(20, 600),
)
def test_any_shape_comes_back(rows, width, batch_rows, page_values):
    matrix = np.random.default_rng(rows).integers(0, 1 << 25, (width, rows))
    features = {
        dtype: [pa.array(column.astype(dtype)) for column in matrix]
        for dtype in ("int64", "int32", "float32", "float64")
    }
    features["é.list"] = [pa.FixedSizeListArray.from_arrays(pa.array(matrix[0]), 1)]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parquet_numbers, "PAGE_VALUES", page_values)
        patch.setattr(parquet, "ROW_GROUP_BYTES", 9000)
        table, metadata = read_back(features, batch_rows)

    assert table == as_table(features)
    assert sum(metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)) == rows


@settings(max_examples=60)
@given(
    lists=st.lists(st.lists(st.integers(0, 1 << 25), max_size=12), min_size=1, max_size=60),
    batch_rows=st.integers(1, 60),
    page_values=st.integers(1, 100),
)
def test_lists_of_any_lengths_come_back(lists, batch_rows, page_values):
    kinds = (pa.int64(), pa.int32(), pa.float64())
    features = {str(kind): [pa.array(lists, pa.list_(kind))] for kind in kinds}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parquet_numbers, "PAGE_VALUES", page_values)
        table, _ = read_back(features, batch_rows)

    assert table == as_table(features)
