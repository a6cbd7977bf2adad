"""A row's features depend on that row alone, for every op and every format of table."""

import csv
import json
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill import Recipe
from shardmill.core.registries import READERS
from shardmill.dataset.transform import Transformer
from shardmill.engine.run_mode import RunMode
from shardmill.plan.plan import Plan
from shardmill.stages.split import split_tables
from shardmill.storage import store
from tests import table_writers
from tests.direct import read_back
from tests.direct_run import DirectRun, fit, write
from tests.recipes import EVERY_OP, NOT_IN_KERAS

TYPES = {"y": pa.int64(), "n": pa.float64(), "id": pa.int64(), "when": pa.int64()}
TYPES |= {"t": pa.string(), "u": pa.string(), "hex": pa.string(), "tags": pa.list_(pa.string())}
FEATURES = [
    *EVERY_OP,
    *NOT_IN_KERAS,
    {"columns": "id", "type": "int64"},
    {"columns": "n", "names": "wide", "type": "float64"},
    {"columns": "id", "names": "filled", "ops": [{"fill": 0}, {"hash": 1000}]},
]
LISTS = [
    {"columns": "tags", "ops": "categorify"},
    {"columns": "tags", "names": "padded", "ops": {"hash": 9}, "pad_to": 2},
]
rows = st.fixed_dictionaries(
    {
        "y": st.integers(0, 1),
        "n": st.none() | st.floats(-1e9, 1e9) | st.integers(-3, 9).map(float),
        "id": st.none() | st.integers(-(2**63), 2**63 - 1),
        "when": st.none() | st.integers(0, 2 * 10**9),
        "t": st.none() | st.text("abc", max_size=2),
        "u": st.none() | st.text("abc|", max_size=5),
        "hex": st.none() | st.text("09afF", max_size=20),
        "tags": st.none() | st.lists(st.sampled_from("abc"), max_size=3),
    }
)
TRAINING = [
    {
        "y": n % 2,
        "n": n * 1.5,
        "id": n,
        "when": n * 10**7,
        "t": "aab"[n % 3],
        "u": "a|b",
        "hex": "f",
        "tags": ["a", "b"],
    }
    for n in range(12)
]


def write_delimited(path, table):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(
            file, [name for name in TYPES if name != "tags"], extrasaction="ignore"
        )
        writer.writeheader()
        writer.writerows(table)


def as_arrow(table):
    # As files made by pandas are: a column with no value has no type either.
    columns = {name: [row[name] for row in table] for name in TYPES}
    return pa.table(
        {n: pa.array(v, TYPES[n] if v.count(None) < len(v) else None) for n, v in columns.items()}
    )


def write_arrow(path, table):
    with pa.ipc.new_file(str(path), as_arrow(table).schema) as writer:
        writer.write_table(as_arrow(table))


def typed(table):
    return pa.Table.from_pylist(table, pa.schema(TYPES))


def write_tfrecord(path, table):
    # Its floats are single, so doubles go as text.
    exact = [row | {"n": None if row["n"] is None else repr(row["n"])} for row in table]
    table_writers.write_tfrecord(path, pa.Table.from_pylist(exact))


def write_excel(path, table):
    # A cell's number has 15 digits, so longer ones go as text.
    names = [name for name in TYPES if name != "tags"]
    cells = [[None if row[name] is None else str(row[name]) for name in names] for row in table]
    table_writers.write_sheets(path, Sheet1=[names, *cells])


WRITE = {
    "delimited": write_delimited,
    "jsonl": lambda path, table: path.write_text("".join(json.dumps(row) + "\n" for row in table)),
    "parquet": lambda path, table: pq.write_table(as_arrow(table), path),
    "arrow": write_arrow,
    "orc": lambda path, table: table_writers.write_orc(path, typed(table)),
    "avro": lambda path, table: table_writers.write_avro(path, typed(table)),
    "tfrecord": write_tfrecord,
    "excel": write_excel,
}


def shards_of(run, format_name, table, plan, rows_per_shard):
    path = Path(tempfile.mkdtemp(dir=run.workspace.root), "table")
    WRITE[format_name](path, table)
    files, wanted = [store.stat(str(path))], plan.wanted(labelled=True)
    return split_tables(run, files, plan.recipe.input, wanted, rows_per_shard).shards


@pytest.fixture(scope="module", params=WRITE)
def fitted(request, tmp_path_factory):
    run = DirectRun(tmp_path_factory.mktemp("fit"), workers=2)
    features = FEATURES if request.param in ("delimited", "excel") else FEATURES + LISTS
    plan = Plan(Recipe(label="y", features=features, output={"format": "parquet"}))
    state = fit(run, plan, shards_of(run, request.param, TRAINING, plan, 5), RunMode())[
        0
    ].with_slots(0)
    yield request.param, run, state, Transformer(state)
    run.close()


def test_every_format_of_table_is_tried():
    assert set(READERS.built_in) - {"letor", "libffm"} == set(
        WRITE
    )  # LETOR's features are not columns


@settings(max_examples=15)
@given(table=st.lists(rows, min_size=1, max_size=8), rows_per_shard=st.integers(1, 8))
def test_a_row_is_encoded_alike_in_any_company(fitted, table, rows_per_shard):
    format_name, run, state, transform = fitted
    shards = shards_of(run, format_name, table, state.plan, rows_per_shard)

    written = write(run, shards, state, RunMode(samples=False, in_fit=False), rows_per_shard)

    found = read_back(run.workspace.root, state.recipe, written)[None]
    del found["y"]

    def listed(features):
        return {
            n: [v.tolist() if hasattr(v, "tolist") else v for v in c] for n, c in features.items()
        }

    alone = [listed(transform(row)) for row in table]
    assert found == {name: [each[name][0] for each in alone] for name in alone[0]}
    assert found == listed(transform(table))
