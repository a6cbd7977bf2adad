"""A negative is a row that could have happened."""

import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill import BadInput
from shardmill.kernels.draws import draw_distinct
from tests.serverless import rows_in, run_job

ITEMS = [f"i{n}" for n in range(25)]
NEGATIVES = {"column": "item", "by": "user", "count": 3}
TEXTS = [{"columns": ["user", "item", "brand", "city", "slot"], "ops": "text"}]


def log_of(count=400):
    """The item decides brand, weight and tags, the user the city, and nothing the slot."""
    draw = random.Random(0)
    pairs = [(draw.randrange(80), draw.randrange(len(ITEMS))) for _ in range(count)]
    return [
        {
            "n": n,
            "user": f"u{user}",
            "item": ITEMS[item],
            "brand": f"b{item % 6}" if item else "",
            "weight": item / 10 + 0.1,
            "tags": [f"t{tag}" for tag in range(item % 3)],
            "city": f"c{user % 4}",
            "slot": f"s{draw.randrange(3)}",
        }
        for n, (user, item) in enumerate(pairs)
    ]


@pytest.fixture
def written(tmp_path):
    def rows(log, features=TEXTS, negatives=None, rows_per_shard=150, **rules):
        table = pa.Table.from_pylist(log)
        table = table.set_column(4, "weight", table["weight"].cast(pa.float32()))
        pq.write_table(table, tmp_path / "log.parquet")
        features = [{"columns": "n", "type": "int64"}, *features]
        recipe = {"negatives": NEGATIVES | (negatives or {}), "features": features, **rules}
        run_job(
            tmp_path / "log.parquet", tmp_path / "out", recipe=recipe, rows_per_shard=rows_per_shard
        )
        return rows_in(tmp_path / "out")

    return rows


def test_what_describes_the_item_follows_it_and_the_rest_stays(written, tmp_path):
    log = log_of()
    (makers := tmp_path / "makers.csv").write_text(
        "brand,maker\n" + "".join(f"b{n},m{n}\n" for n in range(6))
    )
    features = [
        *TEXTS,
        {"columns": "weight", "type": "float64"},
        {"columns": ["tags", "maker"], "ops": "text"},
    ]
    rows = written(log, features, join=[{"path": str(makers), "on": "brand", "columns": "maker"}])

    of_item = {row["item"]: row for row in log}
    assert Counter(row["label"] for row in rows) == {1: 400, 0: 1200}
    for row in rows:
        item, event = of_item[row["item"]], log[row["n"]]
        assert (row["brand"], row["tags"]) == (item["brand"], item["tags"])
        assert (row["weight"], row["maker"]) == (
            float(np.float32(item["weight"])),
            item["brand"].replace("b", "m"),
        )
        assert (row["city"], row["slot"]) == (event["city"], event["slot"])
    assert rows == written(
        log,
        features,
        rows_per_shard=1000,
        join=[{"path": str(makers), "on": "brand", "columns": "maker"}],
    )


def test_a_column_that_only_mostly_goes_with_the_item_is_refused_until_it_is_placed(written):
    log = [row | {"brand": "sold"} if row["n"] > 360 else row for row in log_of()]

    with pytest.raises(BadInput, match=r"column brand mostly goes with item.*`item_columns`"):
        written(log)
    rows = written(log, negatives={"item_columns": []})
    assert all(row["brand"] == log[row["n"]]["brand"] for row in rows)
    rows = written(log, negatives={"item_columns": "brand"})
    assert "sold" not in {row["brand"] for row in rows if not row["label"]}


def test_a_window_by_a_column_that_follows_the_item_is_refused(written):
    window = {"columns": "n", "names": "seen", "window": {"by": "brand", "take": "count"}}

    with pytest.raises(BadInput, match="draws other values of brand"):
        written(log_of(), [{"columns": "item", "ops": "text"}, window])


def test_no_negative_is_in_the_rows_own_list_however_that_is_spelt(written):
    log = [
        row | {"before": " ".join(random.Random(row["user"]).sample(ITEMS, 9)).upper()}
        for row in log_of(120)
    ]
    shared = {"categorify": {"shared": "items"}}
    features = [
        {"columns": "item", "ops": ["lower", shared]},
        {"columns": "before", "ops": [{"split": " "}, "lower", shared]},
    ]

    negatives = [row for row in written(log, features) if not row["label"]]
    assert len(negatives) == 360
    assert not any(row["item"] in row["before"] for row in negatives)


@pytest.mark.parametrize("draw", ["uniform", "popularity"])
def test_a_row_gets_each_unmet_item_once_at_most(written, draw):
    log = log_of(100)
    rows = written(log, negatives={"count": 30, "draw": draw})

    for event in log:
        unmet = {r["item"] for r in log} - {r["item"] for r in log if r["user"] == event["user"]}
        drawn = [row["item"] for row in rows if row["n"] == event["n"] and not row["label"]]
        assert sorted(drawn) == sorted(unmet)


@given(
    st.lists(
        st.tuples(st.integers(1, 9), st.booleans(), st.integers(0, 2**64 - 1)),
        min_size=1,
        max_size=20,
    )
)
def test_the_kernel_draws_as_from_a_list_that_loses_each_drawn_item(items):
    weights, are_met, chances = (list(each) for each in zip(*items, strict=True))
    line = [item for item, weight in enumerate(weights) for _ in range(weight) if not are_met[item]]
    expected = []
    while line:
        expected.append(line[chances[len(expected)] % len(line)])
        line = [item for item in line if item != expected[-1]]

    met, drawn = np.flatnonzero(are_met), np.empty(len(expected), np.int64)
    running = np.r_[0, np.cumsum(np.array(weights)[met])]
    bounds = np.array([0]), np.array([len(met)]), np.array([0, len(drawn)])
    draw_distinct(np.cumsum(weights), met, running, *bounds, np.array(chances, np.uint64), drawn)
    assert drawn.tolist() == expected
