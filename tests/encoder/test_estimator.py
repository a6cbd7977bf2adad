"""`Encoder` as scikit-learn expects it, and what it refuses."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

from shardmill import BadInput, Encoder, Recipe
from tests.encoder.test_against_shards import CLICKS, ITEM, events

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
OVER_TIME = {"label": "click", "time": {"column": "time", "format": "unix"}, "features": [CLICKS]}


@pytest.fixture(scope="module")
def frame():
    return events(600).to_pandas().drop(columns="seen").sort_values("time")


def test_the_checks_of_scikit_learn():
    results = check_estimator(Encoder(), on_skip=None)

    # That one runs only where SciPy was started for other array libraries.
    others = [each["check_name"] for each in results if each["status"] != "passed"]
    assert others == ["check_array_api_input"]
    assert len(results) > 40


def test_a_pipeline_learns_the_signal_and_never_sees_the_label(frame):
    pipeline = make_pipeline(Encoder(label="click"), DecisionTreeClassifier(random_state=0))
    signal = frame.assign(click=frame["user"].str[-1].isin(list("123")).astype(int))

    for table in (signal, signal.drop(columns="click")):
        assert cross_val_score(pipeline, table, signal["click"], cv=3).min() > 0.9
    # Here the label is noise, so only a leak could predict it.
    assert cross_val_score(pipeline, frame, frame["click"], cv=3, scoring="roc_auc").max() < 0.65


def test_target_encoding_keeps_a_rows_own_label_out(frame):
    recipe = {"label": "click", "features": [{"columns": "id", "ops": "target_encode"}]}

    found = Encoder(recipe).fit_transform(frame[["id"]], frame["click"])

    assert abs(np.corrcoef(found["id"], frame["click"])[0, 1]) < 0.2


def test_windows_cross_validate_by_time_and_refuse_to_see_the_future(frame):
    pipeline, y = make_pipeline(Encoder(OVER_TIME), LogisticRegression()), frame["click"]

    assert np.isfinite(cross_val_score(pipeline, frame, y, cv=TimeSeriesSplit(3))).all()
    with pytest.raises(BadInput, match="would see the future.*TimeSeriesSplit"):
        cross_val_score(pipeline, frame, y, cv=KFold(3), error_score="raise")


def test_windows_need_a_time_to_go_on_and_a_known_order_to_begin(frame):
    recipe = {"features": [CLICKS]}
    with pytest.raises(BadInput, match="has times in its column time"):
        Encoder(recipe).fit(frame)
    encoder = Encoder(recipe | {"order": "input"}).fit(frame[:300])
    with pytest.raises(BadInput, match="Without a `time`"):
        encoder.transform(frame[300:])


def test_rows_never_part_from_their_labels_or_predictions(frame):
    rule = {"filter": [{"column": "price", "present": True}]}
    recipe = {"label": "click", "features": [ITEM]} | rule
    with pytest.raises(BadInput, match="`y` would not fit"):
        Encoder(recipe).fit_transform(frame, frame["click"])

    assert Encoder(recipe).fit(frame).transform(frame).index.equals(frame.index)
    with pytest.raises(BadInput, match="predictions would not fit"):
        Encoder(OVER_TIME | rule).fit(frame[:300]).transform(frame[300:])


@pytest.mark.parametrize(
    ("arguments", "change", "message"),
    [
        ({"label": "clik"}, {}, "The table has no column 'clik'. Did you mean 'click'"),
        ({"label": "click", "recipe": "criteo"}, {}, "only one of"),
        ({"label": "click"}, {"click": 1}, "is 1 in all 600 rows"),
        ({"recipe": {"feature": []}}, {}, "Did you mean 'features'"),
        (
            {"recipe": {"features": [{"columns": "price", "ops": "log"}]}},
            {"price": [1, 2, "many", *range(597)]},
            "The table, row 3, column price: expected a finite number.*Mend or drop that row",
        ),
    ],
)
def test_a_mistake_is_named(frame, arguments, change, message):
    with pytest.raises(BadInput, match=message):
        Encoder(**arguments).fit(frame.assign(**change))


def test_a_column_that_is_left_out_is_warned_of(frame):
    with pytest.warns(UserWarning, match="Column bought is left out, since it gives the label"):
        names = (
            Encoder(label="click").fit(frame.assign(bought=frame["click"])).get_feature_names_out()
        )

    assert "item" in names
    assert not {"bought", "click"} & set(names)


def test_a_file_with_no_header_takes_the_recipes_names():
    rows = pd.DataFrame([[at % 2, *[at] * 13, *[f"t{at % 3}"] * 26] for at in range(6)])

    encoder = Encoder("criteo")
    found = encoder.fit_transform(rows)

    assert list(found) == ["dense_feature", "sparse_feature"]
    first_ids = np.stack(found["sparse_feature"])[:, 0]
    assert encoder.tokens("C1", first_ids).tolist() == ["t0", "t1", "t2"] * 2


def test_a_pickle_names_no_private_class_and_a_later_one_is_refused(frame):
    encoder = Encoder(Recipe(**OVER_TIME)).fit(frame)

    assert b"shardmill." not in pickle.dumps(encoder)
    assert clone(pickle.loads(pickle.dumps(encoder))).recipe == encoder.recipe
    state = encoder.__getstate__()
    state["_learnt"]["format_version"] += 1
    with pytest.raises(BadInput, match="Upgrade shardmill"):
        Encoder().__setstate__(state)


def test_a_fit_needs_no_prefect_and_no_folder(tmp_path):
    program = """
import sys, pyarrow, shardmill
table = pyarrow.table({"item": list("abab"), "click": [0, 1, 1, 0]})
print(shardmill.Encoder(label="click").fit_transform(table).to_pydict(), "prefect" in sys.modules)
"""
    places = dict.fromkeys(["HOME", "TMPDIR", "SHARDMILL_HOME"], str(tmp_path))
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | places, capture_output=True, text=True
    )

    assert done.stdout == "{'item': [0, 1, 0, 1]} False\n", done.stderr
    assert not list(tmp_path.iterdir())
