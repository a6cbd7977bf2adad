"""A mistake in an expression is reported with its place, before any row is read."""

import pickle
import re
import time

import pytest

import shardmill
from shardmill import BadInput, Recipe
from shardmill.plan.plan import Plan
from shardmill.plugins.jobs.ctr.loading import load_recipe
from tests.back_ends import from_shards
from tests.serverless import run_job

# Its one row is bad, so a run that reads rows fails for another reason.
TABLE = "price,brand,at\nnone,acme,never\n"


def refusal(folder, recipe):
    (folder / "log.csv").write_text(TABLE)
    (folder / "r.yaml").write_text(recipe)
    with pytest.raises(BadInput) as caught:
        run_job(folder / "log.csv", folder / "out", recipe=folder / "r.yaml")
    return str(caught.value)


@pytest.mark.parametrize(
    ("sql", "problem", "blamed"),
    [
        ("price + prise", "has no column 'prise'. Did you mean 'price'", "prise"),
        ("price + lowr(brand)", "no function 'lowr'.*Did you mean 'lower'", "lowr"),
        ("price + sum(price)", "no function 'sum'", "sum"),
        ("price + __import__('os')", "not supported", "__import__"),
        ("price + lower(brand)", "expected a number, found text", "lower"),
        ("price + (price > 1)", "expected a number, found a condition", "price > 1"),
        ("CASE WHEN price > 1 THEN 2 ELSE 'no' END", "expected a whole number, found text", "'no'"),
        ("price > 1 AND 2 * price", "expected a condition, found a number", "2 *"),
        ("price * 2 = 'x'", "expected a number, found text", "'x'"),
        ("price > '10'", "as a number or as text", "'10'"),
        ("price = 9007199254740993", "exact only below 2\\^53", "900"),
        ("concat(brand, 1 / price)", "many spellings", "1 /"),
        ("1 + list_contains(brand, 'a')::INT", "expected a column of lists", "brand"),
        ("1 + date_diff('week', at, at)", "the unit must be", "date_diff"),
        ("brand LIKE price", "expected a pattern in quotes", "price"),
        ("1 + price::UUID", "nothing is cast to UUID", "price"),
        ("1 + nullif(price, 1, 2)", "nullif has too many arguments", "nullif"),
        ("price +", "missing beside '\\+'", "+"),
        ("1 + (price", "expecting \\)", "price"),
        ("price brand", "unexpected 'brand'", "brand"),
        ("brand = 'acme", "not closed", "'acme"),
        ("price; DROP TABLE t", "';' has no place", ";"),
        ("price + (SELECT 1)", "'SELECT' has no place", "SELECT"),
        ("1 + 2", "depends on no column", "1"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, sql, problem, blamed):
    message = refusal(tmp_path, f'features: [{{expr: "{sql}", names: f}}, {{columns: price}}]')

    assert re.search(problem, message), message
    assert f"at character {sql.index(blamed) + 1} of `{sql}`" in message


@pytest.mark.parametrize(
    ("rules", "problem"),
    [
        ('filter: [{expr: "price + 1"}]', "A filter: expected a condition"),
        ('filter: [{expr: "half > 1"}]', "no column 'half'.*see no feature"),
        ('filter: [{expr: "price > 1", at_least: 2}]', "`expr` goes with no other test"),
        ('label: {expr: "price > 1"}', "needs a `name`"),
        ('label: {name: y, expr: "-lower(brand)"}', "Label y: expected a number"),
        ('derive: [{expr: "price + 1"}]', "needs a `name`"),
        ('derive: [{name: a, expr: "lower(brand)"}, {name: b, expr: "a + 1"}]', "found text"),
        ('derive: [{name: a, expr: "b + 1"}, {name: b, expr: "price"}]', "makes it only later"),
        ('time: at\nfilter: [{expr: "at - 5 > 0"}]', "holds times, not numbers"),
    ],
)
def test_row_rules_are_checked_too(tmp_path, rules, problem):
    features = 'features: [{expr: "price / 2", names: half}'
    features += ", {columns: a}]" if "name: a" in rules else "]"

    assert re.search(problem, refusal(tmp_path, f"{rules}\n{features}"))


@pytest.mark.parametrize(
    "sql",
    [
        "(" * 2000 + "x" + ")" * 2000,
        "NOT " * 2000 + "x",
        "- " * 4000 + "x",
        "x" + "+x" * 4000,
        "x" + " + x" * 1_000_000,
        "date(" * 19 + "x" + ")" * 19,
        "array[" * 19 + "x" + "]" * 19,
        "CAST(x AS " + "STRUCT<a " * 500 + "INT" + ">" * 500 + ")",
        "CASE WHEN " * 500 + "x" + " THEN 1 END" * 400,
    ],
    ids=lambda sql: sql[:12],
)
def test_an_expression_past_the_limits_is_refused_quickly(sql):
    Recipe(features=[{"expr": "x + 1", "names": "warm"}])
    start = time.process_time()

    with pytest.raises(ValueError, match="nested|chained|up to 10,000|no function|no place"):
        Recipe(features=[{"expr": sql, "names": "f"}])
    assert time.process_time() - start < 2


def test_expressions_at_the_limits_run_and_pickle(tmp_path):
    (tmp_path / "log.csv").write_text("x,y\n1,a\n300,b\n")
    nested = "x"
    for _ in range(10):
        nested = f"nullif(least({nested}, 999), 0)"
    features = [
        {"expr": "x" + " + x" * 110, "names": "f0"},
        {
            "expr": "CASE x " + " ".join(f"WHEN {n} THEN {-n}" for n in range(400)) + " END",
            "names": "f1",
        },
        {"expr": nested, "names": "f2"},
    ]
    # Each names the two before it, which as a tree would have a billion nodes.
    features += [{"expr": f"greatest(f{n - 1}, f{n - 2})", "names": f"f{n}"} for n in range(3, 45)]
    run_job(tmp_path / "log.csv", tmp_path / "out", recipe={"features": features})

    found = from_shards(tmp_path / "out")
    assert [found[name] for name in ("f0", "f1", "f44")] == [[111, 33300], [-1, -300], [1, 300]]
    assert shardmill.load(tmp_path / "out").transform({"x": 2})["f44"].tolist() == [2]
    assert pickle.loads(pickle.dumps(Plan(Recipe(features=features)))).outputs[1].node.expr.columns


def test_a_recipe_with_an_expression_is_written_as_version_2(tmp_path):
    plain, computed = (
        Recipe(features=[each]) for each in ({"columns": "x"}, {"expr": "-x", "names": "y"})
    )
    (tmp_path / "r.yaml").write_text(computed.to_yaml())

    assert "version: 1" in plain.to_yaml()
    assert "version: 2" in computed.to_yaml()
    assert load_recipe(str(tmp_path / "r.yaml")) == computed
    with pytest.raises(ValueError, match="up to version 3"):
        Recipe(version=4, features=[{"columns": "x"}])


@pytest.mark.parametrize(
    "sql", ["ended - began", "ended > began", "ended <= coalesce(began, ended)"]
)
def test_long_whole_numbers_that_a_double_cannot_tell_apart_make_a_bad_row(sql, tmp_path):
    log, began = tmp_path / "log.csv", 1_700_000_000_000_000_000
    log.write_text(f"began,ended\n5,6\n{began},{began + 1}\n")

    def run(expr):
        run_job(log, tmp_path / "out", recipe={"features": [{"expr": expr, "names": "x"}]})
        return from_shards(tmp_path / "out")["x"]

    with pytest.raises(BadInput, match=r"line 3, column \w+: expected a number below 2\^53"):
        run(sql)
    assert run("CAST(ended AS DOUBLE) - began") == [1, 0]
