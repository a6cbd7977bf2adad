"""A number is written as the input has it, or the recipe is asked what to do."""

import json
import math

import numpy as np
import pytest

import shardmill
from shardmill import BadInput, ShardmillError
from shardmill.dataset.transform import Transformer
from shardmill.engine.state import fitted_from_json
from tests.days import FEATURES, Days
from tests.serverless import rows_in, run_job

TABLE = "shop,stock\na,0\nb,\nc,3\n"


@pytest.fixture
def written(tmp_path):
    def column(table=TABLE, format=None, **feature):
        (tmp_path / "log.csv").write_text(table)
        recipe = {"features": [{"columns": "stock", **feature}]}
        run_job(tmp_path / "log.csv", tmp_path / "out", recipe=recipe, format=format)
        return [row["stock"] for row in rows_in(tmp_path / "out")]

    return column


@pytest.mark.parametrize("feature", [{}, {"type": "int64"}, {"ops": "log"}], ids=str)
def test_zeros_beside_missing_values_need_a_fill(written, feature):
    with pytest.raises(BadInput, match=r"Column stock: .* `fill: nan`"):
        written(**feature)


def test_missing_values_without_zeros_and_a_fill_of_zero_need_no_more(written):
    assert written("shop,stock\na,1\nb,\n") == [1, 0]
    assert written(ops=[{"fill": 0}]) == [0, 0, 3]


@pytest.mark.parametrize("format", ["tfrecord", "parquet", "tsv", "npy"])
@pytest.mark.parametrize("type", [None, "float64"])
def test_fill_nan_keeps_them_apart_in_shards_and_requests(written, tmp_path, format, type):
    shards = written(format=format, type=type, ops=[{"fill": "nan"}])
    served = shardmill.load(tmp_path / "out").transform({"stock": [0, None, 3]})["stock"]

    np.testing.assert_array_equal([np.ravel(shards), served], [[0, math.nan, 3]] * 2)


def test_fill_nan_goes_with_windows_and_with_a_feature_that_older_shards_lack(tmp_path):
    window = {"by": "user", "take": "mean"}
    rate = {"columns": "click", "names": "rate", "window": window, "ops": {"fill": "nan"}}
    days = Days(tmp_path, features=[*FEATURES, rate])
    days.add(1)
    days.recipe["features"].append({"columns": "price", "names": "raw", "ops": {"fill": "nan"}})
    days.add(2, accept="raw")
    rows = days.rows()

    assert [n for n, row in rows.items() if math.isnan(row["rate"])] == list(range(1000, 1025))
    assert [n for n, row in rows.items() if math.isnan(row["raw"])] == list(range(1000, 1200))


def test_after_text_fill_nan_is_the_word(written):
    assert written(ops=["text", {"fill": "nan"}]) == ["0", "nan", "3"]


def test_state_of_version_2_that_filled_text_with_nan_still_gives_text():
    recipe = {"features": [{"columns": "stock", "ops": [{"fill": "nan"}]}]}
    plan = {"input": {}, "features": {"stock": {"kind": "text"}}}
    state = {"format_version": 2, "recipe": recipe, "plan": plan, "steps": {}, "slots": {}}
    fitted = fitted_from_json("state.json", json.dumps(state), "", {}, [])

    assert Transformer(fitted)({"stock": ["7", None]})["stock"].tolist() == ["7", "nan"]


def test_the_first_day_with_a_missing_value_beside_zeros_is_held(tmp_path):
    days = Days(tmp_path, features=[{"columns": "price"}])
    days.write(1, price=lambda row: row["n"] % 3)
    days.run()
    days.write(2, price=lambda row: row["n"] % 3 if row["n"] % 50 else "")

    with pytest.raises(ShardmillError, match="column price: it has both zeros and missing"):
        days.run()


@pytest.mark.parametrize(
    "feature",
    [
        {"ops": {"clip": {"min": 0}}},
        {"history": {"by": "shop", "last": 2}},
        {"window": {"by": "shop", "take": "max"}},
    ],
    ids=str,
)
def test_whole_numbers_of_the_input_are_not_rounded_unasked(written, feature):
    table = "shop,stock\na,16777217\na,16777217\n"

    with pytest.raises(BadInput, match="float32 would change"):
        written(table, **feature)
    assert np.ravel(written(table, type="float64", **feature)[1]) == [16777217]


def test_a_number_beyond_its_type_is_a_bad_row(written):
    with pytest.raises(BadInput, match=r"line 3, column stock: -4e\+38 is too large for float32"):
        written("shop,stock\na,1.5\nb,-4e38\n")
    assert written("shop,stock\na,1.5\nb,-4e38\n", type="float64") == [1.5, -4e38]


def test_a_join_that_matches_nothing_is_refused(tmp_path):
    (side := tmp_path / "users.csv").write_text("user,age\nUSER00X,30\n")
    join = [{"path": str(side), "on": "user", "columns": "age"}]
    days = Days(tmp_path, join=join, features=[{"columns": "age"}])
    days.write(1, count=10)

    with pytest.raises(BadInput, match=r"users\.csv matched none of its rows"):
        days.run(append=False)
