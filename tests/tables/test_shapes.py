"""What a layout says of columns that do not hold one value a row."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardmill import BadInput
from shardmill.core.pool import WorkerPool
from shardmill.core.table import TableInput
from shardmill.storage import store
from shardmill.tables import scanning, sharding
from shardmill.tables.format import Wanted

OPTIONS = TableInput()
# Past the lines, and the bytes, that the reader parses to find the columns.
FILLER = [{"id": "x" * 1000, "price": 1, "tags": None}] * 5000


def described(path, *required):
    return scanning.describe(store.stat(str(path)), OPTIONS, Wanted(required))


def json_lines(tmp_path, records, pack=bytes):
    text = "\n".join(map(json.dumps, records))
    (tmp_path / "table").write_bytes(pack(text.encode()))
    return tmp_path / "table"


def test_parquet_gives_the_shapes_of_its_schema(tmp_path):
    vector = pa.array([[1.0, 2.0]], pa.list_(pa.float32(), 2))
    pq.write_table(pa.table({"a": [1], "b": [[1]], "c": vector, "d": [None]}), tmp_path / "t")

    assert described(tmp_path / "t").shapes == {"b": "list", "c": 2, "d": "unknown"}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_json_lines_are_searched_to_the_end(tmp_path, pack):
    decoy = {"id": '"price": [1]', "inner": {"price": [1]}, "void": None}
    path = json_lines(tmp_path, [*FILLER, decoy, {"tags": ["a"], "é/": [1], "late": 2}], pack)

    layout = described(path, "price", "tags", "é/", "late", "void")

    assert layout.shapes == {"tags": "list", "é/": "list", "void": "unknown"}
    file = store.stat(str(path))
    scan = scanning.scan(file, layout, OPTIONS, 1000, WorkerPool())
    types = {
        read().columns["tags"].type
        for shard in sharding.cut_into_shards("t", file, layout, scan, 1000, 0)
        for read in scanning.reader_of("jsonl", OPTIONS).read(shard, {"tags": 2})
    }
    assert types == {pa.list_(pa.string())}


def test_a_misspelt_key_is_refused_in_a_long_file(tmp_path):
    with pytest.raises(BadInput, match="no column 'prise'. Did you mean 'price'"):
        described(json_lines(tmp_path, FILLER), "id", "tags", "prise")


def test_a_key_that_a_long_file_leaves_out_gets_a_warning(tmp_path):
    layout = described(json_lines(tmp_path, FILLER), "id", "price", "coupon")

    assert layout.shapes == {"coupon": "unknown"}
    assert "has the key 'coupon'" in layout.notes[0]


def test_json_lines_with_as_many_keys_as_allowed_are_searched(tmp_path):
    wide = {f"价格_{number}": 1 for number in range(10_000)}
    path = json_lines(tmp_path, [wide, *[{"价格_1": "x" * 1000}] * 2500, {"价格_7": [1]}])

    assert described(path, *wide).shapes == {"价格_7": "list"}
