import numpy as np
import pandas as pd
import pytest

from shardmill import BadInput
from shardmill.engine import exchange
from shardmill.engine.write import shuffling
from tests.direct import encode

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "row": np.arange(4000),
        "y": (RANDOM.random(4000) < 0.2).astype(int),
        "user": RANDOM.integers(300, size=4000).astype(str),
        "day": pd.Timestamp("2026-01-01") + pd.to_timedelta(RANDOM.integers(30, size=4000), "D"),
    }
)


def encoded(rows_per_shard=1500, features=(), **rules):
    recipe = {"label": "y", "features": [{"columns": "row"}, *features], **rules}
    return encode(dict(FRAME), recipe, rows_per_shard=rows_per_shard)


def test_filters_are_pandas_queries_and_count_their_drops():
    rules = [{"column": "row", "at_least": 10, "below": 3000}, {"column": "user", "not_in": [7, 8]}]
    expected = FRAME.query("10 <= row < 3000 and user not in ['7', '8']")

    found = encoded(filter=rules)

    assert found.columns["row"] == expected["row"].tolist()
    assert found.dropped == {"filtered": 4000 - len(expected)}
    with pytest.raises(BadInput, match="No rows"):
        encoded(
            filter=[{"column": "row", "below": 0}],
            features=[{"columns": "user", "ops": "categorify"}],
        )


def test_downsampling_weighs_the_negatives_that_it_keeps():
    found, other = (encoded(downsample={"keep_negatives": 0.25, "seed": seed}) for seed in (1, 2))

    kept = pd.DataFrame(found.columns)
    assert kept["y"].sum() == FRAME["y"].sum()
    assert kept["weight"].tolist() == np.where(kept["y"], 1, 4).tolist()
    assert kept["weight"].sum() == pytest.approx(4000, rel=0.08)
    assert found.dropped == {"down-sampled": 4000 - len(kept)}
    assert other.columns["row"] != found.columns["row"]


def test_fractions_partition_the_rows_and_statistics_come_from_train():
    features = [{"columns": "row", "names": "z", "ops": "standardize"}]

    found = encoded(
        split={"fractions": {"train": 0.6, "validation": 0.3, "test": 0.1}}, features=features
    )

    rows = {name: split["row"] for name, split in found.splits.items()}
    assert sorted(row for split in rows.values() for row in split) == list(range(4000))
    shares = [len(rows[name]) / 4000 for name in ("train", "validation", "test")]
    assert shares == pytest.approx([0.6, 0.3, 0.1], abs=0.025)
    assert found.steps["z"].facts["shift"] == pytest.approx(np.mean(rows["train"]), rel=1e-12)


def test_a_key_never_spans_splits():
    found = encoded(split={"fractions": {"train": 0.5, "test": 0.5}, "key": "user"})

    train, test = (set(FRAME["user"][found.splits[name]["row"]]) for name in ("train", "test"))

    assert not train & test
    assert min(len(train), len(test)) > 100


def test_a_time_split_cuts_where_each_starts():
    found = encoded(
        split={"time": "day", "starts": {"validation": "2026-01-20", "test": "2026-01-25"}}
    )

    expected = FRAME.query("'2026-01-20' <= day < '2026-01-25'")["row"].tolist()

    assert found.splits["validation"]["row"] == expected


def test_the_shuffle_is_global_seeded_and_blind_to_shards(monkeypatch):
    whole = encoded(10_000, shuffle={"seed": 5}).columns["row"]
    monkeypatch.setattr(shuffling, "BUCKET_ROWS", 300)
    monkeypatch.setattr(exchange, "SCATTER_BYTES", 1)

    assert encoded(700, shuffle={"seed": 5}).columns["row"] == whole
    assert encoded(700, shuffle={"seed": 6}).columns["row"] != whole
    assert sorted(whole) == list(range(4000))
    assert abs(np.corrcoef(whole, range(4000))[0, 1]) < 0.05


def test_large_ids_pass_the_shuffle_unchanged():
    ids = list(range(2**24, 2**24 + 50))
    op = {"hash": {"method": "hex", "buckets": 2**31}}
    recipe = {"shuffle": {}, "features": [{"columns": "x", "ops": op}]}

    assert sorted(encode({"x": [f"{id:x}" for id in ids]}, recipe).columns["x"]) == ids


def test_a_join_is_pandas_left_merge(shared, tmp_path):
    ratings = pd.read_csv(shared / "data/movielens_ratings_20k.csv")
    join = {"path": str(shared / "data/movielens_movies.csv"), "on": "movieId", "columns": "title"}
    recipe = {"join": [join], "features": [{"columns": "title", "ops": "text"}]}

    found = encode({"movieId": [*ratings["movieId"], -5]}, recipe).columns["title"]

    assert found == [*ratings["title"].str.strip(" "), ""]
    (tmp_path / "twice.csv").write_text("movieId,title\n1,A\n1,B\n")
    with pytest.raises(BadInput, match="line 3, column movieId: the key '1' occurs twice"):
        encode({"movieId": [1]}, recipe | {"join": [join | {"path": str(tmp_path / "twice.csv")}]})
