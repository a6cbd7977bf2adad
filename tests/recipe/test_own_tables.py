"""What recipes need for a team's own tables: labels, joins, splits, items and text."""

import numpy as np
import pytest
import yaml

import shardmill
from shardmill import BadInput, Recipe
from tests.direct import encode, one_column
from tests.serverless import as_rows, rows_in, run_job

MIND = {
    "input": {"columns": ["id", "user", "time", "history", "shown"]},
    "explode": "shown",
    "derive": [
        {"column": "shown", "name": "item", "ops": {"extract": "(.*)-"}},
        {"column": "shown", "name": "clicked", "ops": {"extract": r"-(\d)$"}},
    ],
    "label": "clicked",
    "features": [{"columns": ["user", "item"], "ops": "text"}],
}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def inputs(shared):
    return shared / "inputs"


def changed(path, **keys):
    return yaml.safe_load(path.read_text()) | keys


def column(out, name, split=None):
    return [row[name] for row in rows_in(out, split)]


def test_several_labels(inputs, out):
    run_job(inputs / "two-labels/log.csv", out, recipe=inputs / "two-labels/recipe.yaml")

    assert (column(out, "click"), column(out, "buy")) == ([1, 1, 0], [0, 1, 0])
    assert [feature["type"] for feature in shardmill.load(out).schema] == ["int64"] * 3


@pytest.mark.parametrize("label", ["click", ["click", "buy"]])
def test_a_target_encoding_for_each_target(inputs, out, label):
    features = [
        {
            "columns": "user",
            "names": f"by_{target}",
            "ops": {"target_encode": {"target": target, "smoothing": 0}},
        }
        for target in ("click", "buy")
    ]

    run_job(inputs / "two-labels/log.csv", out, recipe={"label": label, "features": features})

    served = as_rows(shardmill.load(out).transform({"user": ["a", "b"]}))
    assert served == [{"by_click": 1, "by_buy": 0.5}, {"by_click": 0, "by_buy": 0}]
    assert (
        run_job(inputs / "two-labels/log.csv", out, recipe=inputs / "two-labels/target.yaml").rows
        == 3
    )


def test_a_mistake_in_one_of_several_labels_is_one_line(tmp_path, out):
    (tmp_path / "r.yaml").write_text("label: [a, {colum: b}]\nfeatures: [{columns: x}]\n")

    with pytest.raises(
        BadInput, match=r"label\[1\].colum: unknown name 'colum'. Did you mean"
    ) as refusal:
        run_job(tmp_path / "r.yaml", out, recipe=tmp_path / "r.yaml")
    assert "\n" not in str(refusal.value)


def test_joins_on_several_keys_and_on_other_names(inputs, out):
    folder = inputs / "join-keys"
    join = [
        {"path": str(folder / "prices.csv"), "on": ["item", "shop"], "columns": "band"},
        {"path": str(folder / "items.csv"), "on": "item", "right_on": "id", "columns": "genre"},
    ]
    assert run_job(folder / "log.csv", out, recipe=folder / "recipe.yaml").rows == 2
    with pytest.raises(BadInput, match="no column 'item'.*give it as `right_on`"):
        run_job(folder / "log.csv", out, recipe=folder / "other_name.yaml")

    run_job(
        folder / "log.csv",
        out,
        recipe={"join": join, "features": [{"columns": ["band", "genre"], "ops": "text"}]},
    )

    expected = [{"band": "low", "genre": "jazz"}, {"band": "high", "genre": "jazz"}]
    assert rows_in(out) == expected
    assert as_rows(shardmill.load(out).transform({"item": [1, 1], "shop": ["x", "y"]})) == expected


def test_a_given_vocabulary_is_kept_and_never_grows(inputs, out, tmp_path):
    folder = inputs / "given-vocabulary"
    run_job(folder / "log.csv", out, recipe=folder / "recipe.yaml", append=True)
    (tmp_path / "more.csv").write_text("item,click\nplum,1\n")

    run_job(tmp_path / "more.csv", out, recipe=folder / "recipe.yaml", append=True)

    assert column(out, "item") == [1, 0, 3, 3]


def test_a_vocabulary_file_lies_beside_its_recipe_and_is_read_again(inputs, out, tmp_path):
    recipe, log = tmp_path / "r.yaml", inputs / "given-vocabulary/log.csv"
    recipe.write_text("features: [{columns: item, ops: {categorify: {vocabulary: items.txt}}}]")

    for tokens, ids in (("\ufefffig\r\napple\r\n", [1, 3, 0]), ("pear", [2, 0, 2])):
        (tmp_path / "items.txt").write_text(tokens, encoding="utf-8")
        run_job(log, out, recipe=recipe)
        assert column(out, "item") == ids
    (tmp_path / "items.txt").write_text("a\nb\na\n")
    with pytest.raises(BadInput, match="items.txt, line 3: 'a' is empty or a repeat"):
        run_job(log, out, recipe=recipe)


def test_files_named_like_splits_are_not_trained_on_and_can_be_the_splits(inputs, out):
    folder = inputs / "ready-made-splits"
    with pytest.raises(BadInput, match="test.csv is named as held-out data"):
        run_job(folder / "data", out, recipe=folder / "recipe.yaml")
    everything = changed(folder / "recipe.yaml", split={"files": {"train": "*"}})
    assert run_job(folder / "data", out, recipe=everything).manifest.details["splits"] == {
        "train": 4
    }

    split = {"files": {"validation": "valid*", "test": "test*"}}
    summary = run_job(folder / "data", out, recipe=changed(folder / "recipe.yaml", split=split))

    assert summary.notes == []
    assert [column(out, "user", name) for name in ("train", "validation", "test")] == [
        [0, 1],
        [3],
        [3],
    ]


def test_a_column_names_the_split():
    recipe = {"split": {"column": "part"}, "features": [{"columns": "x"}]}
    found = encode({"x": [1, 2, 3, 4], "part": ["train", "Val", "test", "dev"]}, recipe)
    assert found.splits == {"train": {"x": [1]}, "validation": {"x": [2, 4]}, "test": {"x": [3]}}

    with pytest.raises(
        BadInput, match="'0' names no split. Say which it is under the split's `values`"
    ):
        encode({"x": [1], "part": [0]}, recipe)
    recipe["split"]["values"] = {"train": [0, 1], "holdout": 2}
    assert encode({"x": [1, 2], "part": [2, 0]}, recipe).splits == {
        "train": {"x": [2]},
        "holdout": {"x": [1]},
    }


def test_a_row_for_each_item_shown(inputs, out):
    run_job(inputs / "impression-lists/behaviors.tsv", out, recipe=MIND)

    found = [tuple(row.values()) for row in rows_in(out)]
    assert found == [
        (1, "U1", "N3"),
        (0, "U1", "N4"),
        (0, "U2", "N3"),
        (0, "U2", "N5"),
        (1, "U2", "N1"),
    ]
    assert as_rows(shardmill.load(out).transform({"user": "U1", "item": "N9"})) == [
        {"user": "U1", "item": "N9"}
    ]


def test_minds_impressions(shared, out):
    history = {"columns": "history", "ops": [{"split": " "}, "categorify"]}

    run_job(
        shared / "data/mind/behaviors.tsv",
        out,
        recipe=MIND | {"features": [*MIND["features"], history]},
    )

    assert (len(column(out, "clicked")), sum(column(out, "clicked"))) == (122, 5)
    assert sum(map(len, {row["user"]: row["history"] for row in rows_in(out)}.values())) == 121


def test_exploded_lists_pair_up_and_no_row_vanishes_uncounted():
    table = {
        "a": [[1, 2], [], [3], [4, 5]],
        "b": [["x", "y"], None, ["z", "w"], ["u", "v"]],
        "k": list("pqrs"),
    }
    recipe = {
        "explode": ["a", "b"],
        "features": [{"columns": "a"}, {"columns": ["b", "k"], "ops": "text"}],
    }

    found = encode(table, recipe, max_bad_rows=1)

    assert found.columns == {"a": [1, 2, 4, 5], "b": list("xyuv"), "k": list("ppss")}
    assert found.dropped == {"with no items": 1, "bad": 1}
    with pytest.raises(
        BadInput, match="row 3, column b: its 2 items do not pair up with those of a"
    ):
        encode(table, recipe)


def test_an_impression_stays_in_one_split_and_its_items_are_drawn_apart():
    table = {"k": list(range(40)), "y": ["0 0 0 0 0 1"] * 40}
    recipe = {"explode": "y", "label": "y", "features": [{"columns": "k"}], "shuffle": {}}
    recipe |= {
        "split": {"fractions": {"train": 0.5, "test": 0.5}},
        "downsample": {"keep_negatives": 0.5},
    }

    found = encode(table, recipe)

    assert found == encode(table, recipe, rows_per_shard=7)
    assert not set(found.splits["train"]["k"]) & set(found.splits["test"]["k"])
    assert len(set(np.unique(found.splits["train"]["k"], return_counts=True)[1])) > 2


def test_ids_spelt_as_floats_are_refused_and_cured(inputs, out, tmp_path):
    folder = inputs / "ids-spelt-as-floats"
    days = [folder / "day_1.csv", folder / "day_2.csv"]
    with pytest.raises(BadInput, match=r"Column user has both 17 and 17\.0.*`whole_number`"):
        run_job(days, out, recipe=folder / "recipe.yaml")
    with pytest.raises(BadInput, match=r"day_2\.csv has the key \d+\.0 where"):
        run_job(days, out, recipe=folder / "join.yaml")
    run_job(days[0], tmp_path / "fit", recipe=folder / "recipe.yaml")
    with pytest.raises(BadInput, match=r"it has 17\.0 where the fit has 17,"):
        run_job(days[1], tmp_path / "later", fitted=tmp_path / "fit")
    run_job(days, out, recipe={"features": [{"columns": "user", "ops": ["text", "categorify"]}]})
    assert column(out, "user")[:3] == [0, 1, 2]

    features = [{"columns": "user", "ops": ["whole_number", "categorify"]}]
    assert run_job(days, out, recipe={"features": features}).notes == []
    assert column(out, "user") == [0, 1, 0, 2, 1]
    join = [{"path": str(folder / "users.csv"), "on": "user", "columns": "city"}]
    recipe = {
        "derive": [{"column": "user", "ops": "whole_number"}],
        "join": join,
        "features": [{"columns": "city", "ops": "text"}],
    }
    assert run_job(days, out, recipe=recipe).notes == []
    assert column(out, "city") == ["north", "south", "north", "", "south"]


@pytest.mark.parametrize(
    ("op", "given", "expected"),
    [
        ("lower", ["ÄbC", "ΟΔΟΣ", "İ", ""], ["äbc", "οδοσ", "i", ""]),
        ("normalize_text", ["e\u0301", "ﬁ  １\u00a0x", "é"], ["é", "fi 1 x", "é"]),
        ({"normalize_text": {"strip_accents": True}}, ["Crème", "हिन्दी"], ["Creme", "हिन्दी"]),
        (
            "whole_number",
            ["17.0", "+17", "-3,00", "007", "1.5", "1.000", "a"],
            ["17", "17", "-3", "007", "1.5", "1.000", "a"],
        ),
        ({"extract": r"(\d+)-(\d+)"}, ["a 12-34 56-78", "none", ""], ["12", "", ""]),
        ({"extract": r"\d+"}, ["a\n12 34"], ["12"]),
        ({"extract": r"^b|c$"}, ["ab", "bc", "ac"], ["", "b", "c"]),
    ],
)
def test_ops_on_text(op, given, expected):
    assert one_column(given, [op]) == expected


def test_a_pattern_that_does_not_compile_is_a_mistake_in_the_recipe():
    with pytest.raises(ValueError, match="missing \\)"):
        Recipe(features=[{"columns": "x", "ops": {"extract": "(a"}}])


def test_keras_follows_derived_columns_joins_and_padding_at_the_start(out, tmp_path):
    import tensorflow as tf

    (tmp_path / "side.csv").write_text("a,b,c\n1,i,x|y\n")
    (tmp_path / "log.csv").write_text("id,b\nid-1,İ\nid-2,ΟΣ\n", encoding="utf-8")
    recipe = {
        "derive": [
            {"column": "id", "name": "a", "ops": {"extract": r"\d"}},
            {"column": "b", "ops": "lower"},
        ],
        "join": [{"path": str(tmp_path / "side.csv"), "on": ["a", "b"], "columns": "c"}],
        "features": [
            {"columns": "b", "ops": {"categorify": {"vocabulary": ["οσ", "i"]}}},
            {"columns": "c", "ops": [{"split": "|"}, "categorify"], "pad_to": 3, "pad_at": "start"},
        ],
    }
    run_job(tmp_path / "log.csv", out, recipe=recipe)

    found = shardmill.load(out).keras_preprocessor()(
        {"id": tf.constant(["id-1", "id-2"]), "b": tf.constant(["İ", "ΟΣ"])}
    )

    expected = [{"b": 1, "c": [4, 0, 1]}, {"b": 0, "c": [4, 4, 4]}]
    assert (
        as_rows({name: values.numpy() for name, values in found.items()})
        == rows_in(out)
        == expected
    )
