import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import shardmill
from shardmill import BadInput
from shardmill.tables.format import WRITERS
from tests.clicks import COLUMNS, click_rows, modelled, write_log
from tests.recipes import EVERY_OP


def raw_rows(count, seed):
    random = np.random.default_rng(seed)
    times = pd.to_datetime(random.integers(0, 3 * 10**9, count), unit="s")
    return pd.DataFrame(
        {
            "y": random.integers(2, size=count),
            "n": random.choice(["", "?", " 7 ", *map(str, random.normal(5, 20 + seed, 40))], count),
            "t": random.choice(["", *"abcdefgé"[: 5 + 3 * seed]], count),
            "u": ["|".join(random.choice(list("abz "), random.integers(4))) for _ in range(count)],
            "hex": random.choice(["", "FFFFFFFF", "0123456789abcdef0123", "a"], count),
            "when": random.choice(["", *map(str, random.integers(0, 2 * 10**9, 40))], count),
            "iso": times.tz_localize("UTC").tz_convert("Asia/Kolkata").astype(str),
            "local": times.strftime("%d.%m.%y %H:%M"),
        }
    ).astype(str)


def as_lists(batch):
    def listed(values):
        if hasattr(values, "to_list"):
            return values.to_list()
        items = np.asarray(values).tolist()
        return [
            i.decode() if isinstance(i, bytes) else getattr(i, "tolist", lambda i=i: i)()
            for i in items
        ]

    return {name: listed(values) for name, values in batch.items()}


@pytest.fixture(scope="module")
def every_op(server, tmp_path_factory):
    from shardmill.flows.ctr import ctr

    folder = tmp_path_factory.mktemp("every_op")
    (folder / "side.csv").write_text("t,size,colour\na,1.5,red\nb,,blue\n")
    dates = [
        {
            "columns": column,
            "names": f"{column}_{part}",
            "ops": {"date_part": {"part": part, "format": spelling}},
        }
        for column, spelling in (("iso", "iso"), ("local", "%d.%m.%y %H:%M"))
        for part in ("year", "month", "day", "weekday", "weekend", "hour", "minute")
    ]
    recipe = shardmill.Recipe(
        input={"missing": "?"},
        label="y",
        join=[{"path": str(folder / "side.csv"), "on": "t", "columns": ["size", "colour"]}],
        features=[
            *EVERY_OP,
            *dates,
            {"columns": "size"},
            {"columns": "colour", "ops": "categorify"},
        ],
    )
    ctr(raw_rows(200, 0), folder / "fit", recipe=recipe)
    (folder / "side.csv").unlink()
    ctr(raw_rows(100, 1), folder / "later", fitted=folder / "fit", format="parquet")
    [later] = shardmill.load(folder / "later").batches()
    del later["y"]
    return folder, as_lists(later)


def test_transform_gives_exactly_the_batch_features(every_op):
    folder, expected = every_op
    dataset, rows = shardmill.load(folder / "fit"), raw_rows(100, 1)

    assert as_lists(dataset.transform(rows)) == expected
    assert as_lists(dataset.transform(rows.to_dict("records"))) == expected
    first = {name: values[:1] for name, values in expected.items()}
    assert as_lists(dataset.transform(dict(rows.iloc[0]))) == first
    assert as_lists(dataset.transform(rows[:0])) == {name: [] for name in expected}


def test_transform_names_what_is_wrong(every_op):
    dataset, rows = shardmill.load(every_op[0] / "fit"), raw_rows(3, 1)

    with pytest.raises(BadInput, match="no column 'when'. Did you mean 'wen'"):
        dataset.transform(rows.rename(columns={"when": "wen"}))
    with pytest.raises(BadInput, match="row 2, column n: expected a finite number, found 'many'"):
        dataset.transform(rows.assign(n=[1, "many", None]))


def test_keras_layers_give_them_too_and_survive_saving(every_op, tmp_path):
    import keras
    import tensorflow as tf

    folder, expected = every_op
    model = shardmill.load(folder / "fit").keras_preprocessor()
    inputs = {name: tf.constant(raw_rows(100, 1)[name].tolist()) for name in model.input}
    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "saved", verbose=False)

    assert as_lists(model(inputs)) == expected
    assert as_lists(keras.saving.load_model(tmp_path / "model.keras")(inputs)) == expected
    saved = tf.saved_model.load(tmp_path / "saved")
    assert as_lists(saved.serve(inputs)) == expected


@pytest.mark.parametrize("name", ["fit", "later"])
def test_tf_data_equals_the_numpy_batches_with_text_and_lists(every_op, name):
    dataset = shardmill.load(every_op[0] / name)

    found = list(map(as_lists, dataset.tf_dataset(batch_size=64)))

    assert found == list(map(as_lists, dataset.batches(batch_size=64)))


@pytest.mark.parametrize("format_name", WRITERS.built_in)
def test_batches_cross_shards_in_every_format(ctr, tmp_path, format_name):
    ctr(write_log(tmp_path / "train.txt", 25), format=format_name, rows_per_shard=13)
    dataset, expected = shardmill.load(tmp_path / "out"), modelled(click_rows(25))

    batches = list(map(as_lists, dataset.batches(batch_size=10)))
    pairs = dataset.tf_dataset(batch_size=10, label="label")

    assert batches == [{n: v[at : at + 10] for n, v in expected.items()} for at in (0, 10, 20)]
    assert [as_lists({**features, "label": label}) for features, label in pairs] == batches
    with pytest.raises(BadInput, match="no rows in a split 'test'"):
        dataset.batches("test")


def test_a_fresh_process_serves_with_neither_prefect_nor_tensorflow(ctr, tmp_path):
    rows = click_rows(20)
    ctr(write_log(tmp_path / "train.txt", rows))
    (tmp_path / "train.txt").unlink()
    script = f"""
import sys, shardmill
dataset = shardmill.load("out")
print(dataset.transform({dict(zip(COLUMNS, rows[7], strict=True))})["sparse_feature"][0].tolist())
assert len(next(dataset.batches())["label"]) == 20
assert not {{"prefect", "tensorflow"}} & set(sys.modules)
"""

    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)

    assert printed.strip() == str(modelled(rows)["sparse_feature"][7])
