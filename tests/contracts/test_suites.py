"""Every built-in passes the shipped suites, and each suite catches the faults that it is for."""

import gzip
import json
import os
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from shardmill import Recipe
from shardmill.core.registries import OPS, READERS, WRITERS
from shardmill.ops import Collector, FittedOp, IdSpace, Kind, Op, State, Statistic
from shardmill.plugins.formats.parquet import Parquet, ParquetReader
from shardmill.testing import check_op, check_reader, check_writer
from tests import table_writers
from tests.recipes import EVERY_OP, NOT_IN_KERAS

FLAT = {"n": [5, None, 7, 8, 9], "t": ["a", "é", None, "longer than twelve bytes", "e"]}
NESTED = FLAT | {"l": [None, None, [1, 2], [], [3]]}
FEATURES = Recipe(label="y", features=EVERY_OP + NOT_IN_KERAS).features
EXAMPLES = [named.op for feature in FEATURES for named in feature.ops]


def write_json_lines(path):
    rows = pa.table(NESTED).to_pylist()
    path.write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))


FILES = {
    "delimited": (lambda p: p.write_text(f"n,t\n5,a\n,é\n7,\n8,{FLAT['t'][3]}\n9,e\n"), FLAT),
    "jsonl": (write_json_lines, NESTED),
    "parquet": (lambda path: pq.write_table(pa.table(NESTED), path, row_group_size=2), NESTED),
    "arrow": (lambda path: feather.write_feather(pa.table(NESTED), path, chunksize=2), NESTED),
    "orc": (lambda path: table_writers.write_orc(path, pa.table(NESTED)), NESTED),
    "avro": (lambda path: table_writers.write_avro(path, pa.table(NESTED)), NESTED),
    "tfrecord": (lambda path: table_writers.write_tfrecord(path, pa.table(FLAT)), FLAT),
    "excel": (lambda path: table_writers.write_excel(path, pa.table(FLAT)), FLAT),
    "libffm": (
        lambda path: path.write_text("1 0:4:1 1:7:0.5\n0 0:9:1 0:2:1\n1 1:3:2\n"),
        {"label": [1, 0, 1], "field_0": [[4], [9, 2], []]},
    ),
    "letor": (
        lambda path: path.write_text("1 qid:4 1:0.5\n0 qid:4 2:1\n2 qid:9 1:3 7:1\n"),
        {"label": [1, 0, 2], "qid": [4, 4, 9], "highest_index": [1, 2, 7]},
    ),
}


@pytest.mark.parametrize("name", OPS.built_in)
def test_built_in_ops_pass(name):
    examples = [op for op in EXAMPLES if type(op) is OPS.find(name)]

    assert examples
    for op in examples:
        check_op(op)


@pytest.mark.parametrize("name", READERS.built_in)
def test_built_in_readers_pass(tmp_path, name):
    write, expected = FILES[name]
    write(tmp_path / "table")

    check_reader(READERS.find(name), tmp_path / "table", expected)


@pytest.mark.parametrize("name", WRITERS.built_in)
def test_built_in_writers_pass(name):
    check_writer(WRITERS.find(name))


class Centres(Op):
    def apply(self, column, context):
        return pc.subtract(column, pc.min(column))


class DropsMissing(Op):
    def apply(self, column, context):
        return column.filter(pc.is_finite(column))


class MisstatesItsKind(Op):
    gives: ClassVar[Kind] = Kind.TEXT

    def apply(self, column, context):
        return column


class LeavesItsIds(Op):
    @property
    def ids(self):
        return IdSpace(size=3)

    def apply(self, column, context):
        return pa.array(context.row_numbers)


class RefusesUnannounced(Op):
    def apply(self, column, context):
        context.refuse(np.asarray(column) < 0, str)
        return column


class ForgetfulCount(Collector):
    rows = 0

    def add(self, column, context):
        self.rows += len(column)

    def absorb(self, table):
        self.rows = table["rows"][0].as_py()

    def table(self):
        return pa.table({"rows": [self.rows]})


class RowCount(Statistic):
    def collector(self):
        return ForgetfulCount()


class MergesBadly(FittedOp):
    def statistic(self):
        return RowCount()

    def fit(self, gathered):
        return State(gathered.to_pylist()[0])

    def bind(self, state):
        return lambda column, context: pc.add(column, state.facts["rows"])


@pytest.mark.parametrize(
    ("op", "promise"),
    [
        (Centres, "A row alone"),
        (DropsMissing, "Each value has one result"),
        (MisstatesItsKind, "Text is declared"),
        (LeavesItsIds, "No id is outside"),
        (RefusesUnannounced, "An op that refuses"),
        (MergesBadly, "Any sharding"),
    ],
)
def test_a_faulty_op_fails(op, promise):
    with pytest.raises(AssertionError, match=promise):
        check_op(op())


class StartsAtTheTop(ParquetReader):
    def batches_from(self, uri, columns, row):
        return super().batches_from(uri, columns, 0)


class IgnoresShards(ParquetReader):
    def scan(self, file, layout, rows_per_shard, pool):
        return super().scan(file, layout, 1000, pool)


class HidesLists(ParquetReader):
    def describe(self, file, wanted):
        return super().describe(file, wanted).model_copy(update={"shapes": {}})


class ClaimsEverything(ParquetReader):
    @classmethod
    def detects(cls, file, head, options):
        return True


class CrashesOnDamage(ParquetReader):
    def schema(self, uri):
        with open(uri, "rb") as file:
            return {b"PAR1": super().schema}[file.read()[-4:]](uri)


@pytest.mark.parametrize(
    ("reader", "promise"),
    [
        (StartsAtTheTop, "hold the file's values"),
        (IgnoresShards, "No block crosses"),
        (HidesLists, "declared shape"),
        (ClaimsEverything, "A CSV file is left"),
        (CrashesOnDamage, "A cut file"),
    ],
)
def test_a_faulty_reader_fails(tmp_path, reader, promise):
    pq.write_table(pa.table(NESTED), tmp_path / "table")

    with pytest.raises(AssertionError, match=promise):
        check_reader(reader, tmp_path / "table", NESTED)


class RoundsDoubles(Parquet):
    def encode(self, features):
        rounded = [c.cast("f4").cast("f8") for c in features.get("double", ())]
        return super().encode({**features, "double": rounded} if rounded else features)


class StampsItsFiles(Parquet):
    def open(self, files):
        files[0].write(os.urandom(8))
        return super().open(files)


@pytest.mark.parametrize(
    ("writer", "promise"), [(RoundsDoubles, "come back exactly"), (StampsItsFiles, "equal bytes")]
)
def test_a_faulty_writer_fails(writer, promise):
    with pytest.raises(AssertionError, match=promise):
        check_writer(writer)
