import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import shardmill
from shardmill import BadInput
from shardmill.cli.main import run
from shardmill.plugins.jobs.ctr.built_in import built_in_recipes
from shardmill.plugins.jobs.ctr.loading import load_recipe
from tests.clicks import COLUMNS
from tests.direct import encode
from tests.outside_package import environment

GOOD = """\
version: 1
label: click
features:
  - columns: [a, b]
    ops:
      - categorify: {min_count: 2}
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "categorify",
            "categorize",
            r"line 6, features\[0\].ops\[0\]: .*Did you mean 'categorify'",
        ),
        ("min_count", "mincount", "line 6, .*Did you mean 'min_count'"),
        ("min_count: 2", "order: frequent", "line 6, .*Did you mean 'frequency'"),
        ("min_count: 2", "min_count: 0", "line 6, .*greater than 0"),
        ("label", "lable", "line 2, .*Did you mean 'label'"),
        ("version: 1", "version: 4", "line 1, version: .*Upgrade shardmill"),
        ("[a, b]", "[a, a]", "line 4, .*'a' or its pack's name is taken"),
        ("[a, b]", "[" * 40 + "]" * 40, "past the limit of 32 levels"),
        ("[a, b]", "&x [*x]", "past the limit"),
        (GOOD, "- just\n- a list\n", "line 1"),
    ],
)
def test_a_mistake_is_reported_with_its_place(tmp_path, old, new, message):
    (tmp_path / "recipe.yaml").write_text(GOOD.replace(old, new))

    with pytest.raises(BadInput, match=message):
        load_recipe(str(tmp_path / "recipe.yaml"))


@pytest.mark.parametrize("name", built_in_recipes())
def test_a_recipe_survives_being_written_out(tmp_path, name):
    (tmp_path / "copy.yaml").write_text(load_recipe(name).to_yaml())

    assert load_recipe(str(tmp_path / "copy.yaml")) == load_recipe(name)


@pytest.mark.parametrize(
    ("name", "rows", "label", "total"),
    [
        ("criteo_10k.tsv", 10_000, "column_1", 2182),
        ("criteo_header_200.csv", 200, "label", 49),
        ("avazu_3k.csv", 2994, "click", 522),
        ("movielens_ratings_20k.csv", 20_000, "rating", None),
        ("adult_test.csv", 16_281, "column_15", 3846),
        ("census_income_200.csv", 200, "column_43", 12),
    ],
)
def test_real_tables_go_from_init_to_tensorflow(
    ctr, shared, tmp_path, capsys, name, rows, label, total
):
    table = shared / "data" / name
    assert run(["recipe", "init", str(table)]) == 0
    (tmp_path / "recipe.yaml").write_text(capsys.readouterr().out)

    ctr(table, recipe=tmp_path / "recipe.yaml")

    dataset = shardmill.load(tmp_path / "out")
    batch, *others = [each for s in dataset.splits for each in dataset.tf_dataset(s, 10**6)]
    labels = [value for each in (batch, *others) for value in each[label].numpy().tolist()]
    assert len(labels) == rows
    assert sum(labels) == (total or pd.read_csv(table)[label].sum())
    assert dataset.embedding_sizes
    for name, size in dataset.embedding_sizes.items():
        assert getattr(batch[name], "flat_values", batch[name]).numpy().max() < size


@pytest.fixture
def criteo(shared):
    path = shared / "data/criteo_10k.tsv"
    types = dict.fromkeys(COLUMNS[14:], str)
    return path, pd.read_csv(path, sep="\t", names=COLUMNS, dtype=types)


def test_the_torchrec_layout(ctr, criteo, tmp_path):
    path, frame = criteo

    ctr(path, recipe="criteo-torchrec", rows_per_shard=100)

    dense, sparse, labels = (
        np.load(tmp_path / f"out/criteo_10k_{n}.npy") for n in ("dense", "sparse", "labels")
    )
    assert [(a.shape[1], a.dtype) for a in (dense, sparse, labels)] == [
        (13, "f4"),
        (26, "i4"),
        (1, "i4"),
    ]
    np.testing.assert_allclose(dense, np.log(frame[COLUMNS[1:14]].fillna(0) + 3), rtol=1e-6)
    tokens = frame["C3"].fillna("00000000")
    common = tokens.where(tokens.map(tokens.value_counts()) >= 3)
    assert sparse[:, 2].tolist() == (pd.factorize(common)[0] + 2).tolist()


def test_the_later_torchrec_layout_shifts_all_counts_by_one_minimum(ctr, criteo, tmp_path):
    path, frame = criteo

    ctr(path, recipe="criteo-torchrec-min", rows_per_shard=3000)

    counts = frame[COLUMNS[1:14]].fillna(0).to_numpy()
    assert len(set(counts.min(axis=0))) > 1
    dense = np.load(tmp_path / "out/criteo_10k_dense.npy")
    np.testing.assert_allclose(dense, np.log(counts - counts.min() + 2), rtol=1e-6)
    lower = shardmill.load(tmp_path / "out").transform(
        frame[:1].assign(I1=-50).set_axis(load_recipe("criteo-torchrec-min").input.columns, axis=1)
    )
    assert lower["dense"][0, 0] == np.float32(np.log(2))


def test_the_nvtabular_layout(ctr, criteo, tmp_path):
    path, frame = criteo

    ctr(path, recipe="criteo-nvtabular")

    found = pd.read_parquet(tmp_path / "out/criteo_10k_01.parquet")
    assert list(found) == COLUMNS
    assert [found[name].dtype for name in ("label", "I2", "C3")] == ["i4", "f4", "i4"]
    counts = frame["I2"].fillna(0).clip(lower=0)
    np.testing.assert_allclose(found["I2"], (counts - counts.mean()) / counts.std(), rtol=1e-6)
    ranks = {token: 3 + at for at, token in enumerate(frame["C3"].value_counts().index)}
    assert found["C3"].tolist() == frame["C3"].map(ranks).fillna(1).tolist()
    assert f'name: "C3" max: {len(ranks) + 2} ' in (tmp_path / "out/schema.pbtxt").read_text()


def test_the_model_garden_layout(ctr, criteo, tmp_path):
    path, frame = criteo

    ctr(path, recipe="criteo-tf-ranking")

    found = pd.read_csv(tmp_path / "out/criteo_10k_01.tsv", sep="\t", names=COLUMNS)
    np.testing.assert_allclose(
        found["I2"], np.log1p(frame["I2"].fillna(0).clip(lower=0)), rtol=1e-6
    )
    tokens = frame["C3"].fillna("0").map(lambda token: str(int(token, 16) % 10**7))
    ranked = sorted(tokens.value_counts().items(), key=lambda pair: pair[::-1], reverse=True)
    assert found["C3"].tolist() == tokens.map({t: at for at, (t, _) in enumerate(ranked)}).tolist()


@pytest.mark.parametrize(
    ("recipe", "table", "label", "fields"),
    [
        ("criteo-fuxictr", "criteo_10k.tsv", "Label", 39),
        ("avazu-fuxictr", "avazu_3k.csv", "click", 24),
    ],
)
def test_the_fuxictr_layout(ctr, shared, tmp_path, recipe, table, label, fields):
    summary = ctr(shared / "data" / table, recipe=recipe)

    splits = [
        pd.read_parquet(tmp_path / f"out/{name}.parquet") for name in ("train", "valid", "test")
    ]
    described = json.loads((tmp_path / "out/feature_map.json").read_text())
    assert sum(map(len, splits)) == summary.manifest.inputs[0].rows
    assert (described["labels"], described["num_fields"]) == ([label], fields)
    for [(name, spec)] in (feature.items() for feature in described["features"]):
        assert (spec["padding_idx"], spec["oov_idx"]) == (0, spec["vocab_size"] - 1)
        assert set(splits[0][name]) | {spec["oov_idx"]} == set(range(1, spec["vocab_size"]))


def test_the_avazu_and_movielens_recipes(shared):
    avazu = encode(shared / "data/avazu_3k.csv", "avazu").columns
    films = encode(shared / "data/movielens_ratings_20k.csv", "movielens").splits

    assert (sum(avazu["label"]), np.shape(avazu["sparse_feature"])) == (522, (2994, 23))
    assert sum(sum(split["label"]) for split in films.values()) == 10_496
    genres = sum(np.count_nonzero(split["genres"]) for split in films.values())
    ratings = pd.read_csv(shared / "data/movielens_ratings_20k.csv")
    assert genres == (ratings["genres"].str.count(r"\|") + 1).sum()


PLUGIN = """
import json
from contextlib import contextmanager

import pyarrow.compute as pc

from shardmill.tables.format import Writer
from shardmill.recipe.op import Op


class Scale(Op):
    by: float

    def apply(self, column, context):
        return pc.multiply(column, self.by)


class Lines(Writer):
    def suffixes(self, names):
        return [".lines"]

    def encode(self, features):
        return "".join(f"{value}\\n" for value in features["x"][0].to_pylist()).encode()

    @contextmanager
    def open(self, files):
        yield files[0].write
"""
PLUGIN_PROJECT = """
[project]
name = "tiny-plugin"
version = "1"
entry-points."shardmill.ops".scale = "tiny_plugin:Scale"
entry-points."shardmill.formats".lines = "tiny_plugin:Lines"
"""


def test_an_installed_package_adds_an_op_and_a_format(cli, tmp_path):
    (tmp_path / "plugin").mkdir()
    (tmp_path / "plugin/tiny_plugin.py").write_text(PLUGIN)
    (tmp_path / "plugin/pyproject.toml").write_text(PLUGIN_PROJECT)
    install = "install --quiet --no-index --no-build-isolation --target site ./plugin"
    subprocess.run([sys.executable, "-m", "pip", *install.split()], cwd=tmp_path, check=True)
    (tmp_path / "table.csv").write_text("x\n1\n2.5\n")
    recipe = "features: [{columns: x, ops: [{scale: {by: 4}}]}]\noutput: {format: lines}"
    (tmp_path / "recipe.yaml").write_text(recipe)
    command = ["ctr", "table.csv", "--out", "out", "--recipe", "recipe.yaml"]

    without = cli(*command)
    done = cli(*command, env=environment(tmp_path / "site"))

    assert "unknown op 'scale'" in without.stderr
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "out/table_01.lines").read_text() == "4.0\n10.0\n"
