import numpy as np
import pytest

from shardmill import BadInput
from tests.days import FEATURES, RECIPE, Days
from tests.serverless import as_rows, rows_in

LAYOUTS = [{}, {"output": {"shared_ids": True}}]


def only_ids(days, column):
    found = days.ids(column)
    assert all(len(ids) == 1 for ids in found.values())
    ids = {token: min(ids) for token, ids in found.items()}
    assert len(set(ids.values())) == len(ids)
    return ids


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_vocabulary_grows_and_no_id_moves(tmp_path, layout):
    days = Days(tmp_path, **layout)
    days.add(1, grow=True)
    first, size = days.rows(), days.load().embedding_sizes
    days.add(*range(2, 8), grow=True)

    dataset, items, users = days.load(), only_ids(days, "item"), only_ids(days, "user")
    table = "all" if layout else "item"
    assert len(items) == 44
    assert {n: row for n, row in days.rows().items() if n in first} == first
    assert size[table] <= max(items.values()) < dataset.embedding_sizes[table]
    if layout:
        prices = {row["price"] for row in days.rows().values()}
        assert not set(items.values()) & (set(users.values()) | prices)
    served = dataset.transform([days.raw[7019] | {"n": 0}])
    assert served["item"].tolist() == [items["item47x"]]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_idle_ids_are_reused_and_the_record_names_each_change(tmp_path, layout):
    days, table = Days(tmp_path, **layout), "all" if layout else "item"
    options = {"keep": "2", "grow": True, "reuse_ids": True}
    days.add(1, **options)
    holders, reused = {id: token for token, id in only_ids(days, "item").items()}, 0
    for day in range(2, 13):
        days.add(day, **options)
        now = {id: token for token, id in only_ids(days, "item").items()}
        changes = days.load().id_changes(since=day - 1)[table]

        assert changes.new.tolist() == sorted(now.keys() - holders.keys())
        assert changes.reused.tolist() == sorted(
            id for id in now.keys() & holders.keys() if now[id] != holders[id]
        )
        assert changes.size == days.load().embedding_sizes[table]
        holders |= now
        reused += len(changes.reused)
    assert reused == 64 - len(holders)
    assert len(holders) <= 36  # of 64 items in all


@pytest.mark.parametrize("keep", ["3", "3d"])
def test_old_days_expire_and_stay_out_though_their_files_remain(tmp_path, keep):
    days = Days(tmp_path)
    days.add(*range(1, 7), keep=keep, grow=True)
    result = days.run(keep=keep)

    assert (days.days_kept(), result.rows) == ([4, 5, 6], 600)
    assert "Nothing new" in result.notes[-1]
    assert len(list(days.out.glob("day*.tfrecord"))) == 3
    assert '"is_pinned":true' not in (days.out / ".publications/5.json").read_text()


def test_a_reader_outlives_the_next_publication(tmp_path):
    days = Days(tmp_path)
    days.add(1, 2, keep="2", grow=True)
    reader, expected = days.load(), rows_in(days.out)
    batches = reader.batches(batch_size=50)
    rows = as_rows(next(batches))
    days.add(3, keep="2", grow=True)

    assert rows + [row for batch in batches for row in as_rows(batch)] == expected
    assert (
        as_rows(reader.transform([days.raw[3019]]))[0]["item"]
        not in only_ids(days, "item").values()
    )


def test_load_selects_the_days_since_a_publication(tmp_path):
    days = Days(tmp_path)
    days.add(1, 2, 3, grow=True)

    assert days.load().publication == 3
    later = days.load(since=1)
    assert later.rows == 400
    assert np.concatenate([batch["n"] for batch in later.batches()]).min() == 2000
    assert (days.load(since=3).rows, list(days.load(since=3).batches())) == (0, [])
    with pytest.raises(BadInput, match="no publication 4 yet"):
        days.load(since=4)


def test_a_dataset_fitted_anew_refuses_an_earlier_publication(tmp_path):
    days = Days(tmp_path)
    days.add(1, 2)
    days.add(3, append=False)

    assert days.load().publication == 3
    with pytest.raises(BadInput, match="train afresh"):
        days.load().id_changes(since=2)


def test_the_last_day_is_for_validation_until_the_next_one_comes(tmp_path):
    days = Days(tmp_path, split={"latest": {"valid": "1d"}})
    days.write(1)
    days.add(2)
    assert (days.days_kept("train"), days.days_kept("valid")) == ([1], [2])
    days.add(3)

    assert (days.days_kept("train"), days.days_kept("valid")) == ([1, 2], [3])
    assert days.load(since=1).splits == {"train": 200, "valid": 200}


@pytest.mark.parametrize("format", ["tfrecord", "parquet", "npy"])
def test_a_new_feature_that_is_accepted_is_missing_in_old_days(tmp_path, format):
    days = Days(tmp_path)
    days.add(1, format=format)
    before = days.rows()
    added = [{"columns": "user", "names": "again", "ops": "categorify"}]
    days.recipe = RECIPE | {"features": FEATURES + added}
    days.add(2, format=format, accept="again")

    missing = as_rows(days.load().transform([days.raw[1000] | {"user": ""}]))[0]["again"]
    rows = days.rows()
    assert {n: rows[n] for n in before} == {n: r | {"again": missing} for n, r in before.items()}
    assert len({row["again"] for n, row in rows.items() if n not in before} - {missing}) == 25
