"""Random expressions give DuckDB's values and nulls, in every back end."""

import json
import math
import os

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill
from shardmill import BadInput
from shardmill.expressions.sql import lower_sql
from shardmill.expressions.sql_types import Named
from shardmill.expressions.sql_values import SqlType
from tests.back_ends import SERVING, from_keras, from_onnx, from_shards, listed
from tests.random_expressions import MACROS, Generator, Sql, random_table
from tests.serverless import run_job

SEEDS = range(int(os.environ.get("SHARDMILL_TEST_RECIPES", 2)))
EXPRESSIONS, ROWS = 16, 60


def drawn(generator):
    """Expressions that depend on some column. Text also gets one that tells NULL from ''."""
    found = []
    while len(found) < EXPRESSIONS:
        sql = generator.any(depth=3)
        try:
            lower_sql(sql.ours, lambda name: Named(is_list=None), SqlType.TEXT)
        except BadInput as error:
            if "depends on no column" not in str(error):
                raise
        else:
            found.append(sql)
    return found


def in_duckdb(table, expressions):
    """Each expression's values as features have them: NaN or '' for NULL, and 1 for true."""
    with duckdb.connect(config={"threads": 1}) as database:
        database.execute(MACROS)
        database.register("given", table)
        query = f"SELECT {', '.join(each.theirs for each in expressions)} FROM given"
        result = database.execute(query)
        are_text = [str(column[1]) == "VARCHAR" for column in result.description]
        columns = zip(*result.fetchall(), strict=True)
    return [
        [
            value or "" if is_text else math.nan if value is None else float(value)
            for value in column
        ]
        for column, is_text in zip(columns, are_text, strict=True)
    ]


def run_on(folder, table, expressions, expected, *, is_typed=True):
    """Run a recipe with a feature for each expression, on Parquet or on JSON Lines of text."""
    features = [
        {"expr": sql.ours, "names": f"f{at}"}
        | (
            {"ops": "text"}
            if isinstance(values[0], str)
            else {"ops": {"fill": "nan"}, "type": "float64"}
        )
        for at, (sql, values) in enumerate(zip(expressions, expected, strict=True))
    ]
    if is_typed:
        pq.write_table(table, path := folder / "rows.parquet")
    else:
        rows = (
            {name: v if v is None or isinstance(v, list) else str(v) for name, v in row.items()}
            for row in table.to_pylist()
        )
        (path := folder / "rows.jsonl").write_text("".join(json.dumps(r) + "\n" for r in rows))
    run_job(path, folder / "out", recipe={"features": features, "output": {"format": "parquet"}})
    return folder / "out"


def assert_same(found, expected, expressions, where):
    for at, sql in enumerate(expressions):
        np.testing.assert_array_equal(found[f"f{at}"], expected[at], f"{where}: {sql.ours}")


@pytest.mark.parametrize("for_onnx", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_random_expressions_equal_duckdbs(seed, for_onnx, tmp_path):
    table, expressions = random_table(seed, ROWS), drawn(Generator(f"{seed} {for_onnx}", for_onnx))
    expected, rows = in_duckdb(table, expressions), table.to_pylist()
    out = run_on(tmp_path, table, expressions, expected, is_typed=seed % 2 == 0)

    assert_same(from_shards(out), expected, expressions, "shards")
    exported = from_onnx if for_onnx else from_keras
    assert_same(exported(out, rows), expected, expressions, exported.__name__)
    transformer = shardmill.load(out).transformer()
    assert_same(listed(transformer(table)), expected, expressions, "a table")
    texts = [{n: v if v is None or type(v) is list else str(v) for n, v in r.items()} for r in rows]
    assert_same(listed(transformer(texts)), expected, expressions, "dicts")
    for at in range(0, ROWS, 6):
        context = {name: texts[at][name] for name in table.column_names[at % 3 :: 2]}
        others = {name: value for name, value in texts[at].items() if name not in context}
        found = listed(transformer([others] * 2, context=context))
        assert_same(found, [[each[at]] * 2 for each in expected], expressions, "a context")


def test_logarithms_and_powers_equal_duckdbs_but_for_the_last_bit(tmp_path):
    forms = ["ln(x)", "power(x, y)", "power(x, 0)", "power(x, 2)", "power(1, y)", "x ^ 0.5"]
    expressions = [Sql(f"2 * {form}", f"2 * finite({form})") for form in forms]
    table = random_table(7, ROWS)
    expected = in_duckdb(table, expressions)
    expected = [np.where(np.abs(each) > 1e150, np.nan, each) for each in expected]
    out = run_on(tmp_path, table, expressions, expected)

    served = [back_end(out, table.select(["x", "y"]).to_pylist()) for back_end in SERVING.values()]
    for found in (from_shards(out), *served):
        np.testing.assert_allclose([*found.values()], expected, rtol=1e-14)


def test_numbers_beside_a_half_are_rounded_as_duckdb_does(tmp_path):
    places = (0, 1, 2, 4, 12, -1)
    halves = np.concatenate([(np.arange(-300, 300, 7) + 0.5) / 10.0**n for n in places])
    table = pa.table({"x": np.r_[halves, np.nextafter(halves, 0), 1e140]})
    expressions = [Sql(*[f"round(x, {n})"] * 2) for n in places[:-1]]
    expected = in_duckdb(table, expressions)
    out = run_on(tmp_path, table, expressions, expected)

    assert_same(from_shards(out), expected, expressions, "shards")
    for name, back_end in SERVING.items():
        assert_same(back_end(out, table.to_pylist()), expected, expressions, name)
