"""Writing from a parse cache gives the very files that reading the input again gives."""

import numpy as np
import pytest

from shardmill.engine.batch import RunMode
from shardmill.engine.write import writing
from shardmill.plan.plan import Plan
from shardmill.plugins.formats import lines
from shardmill.recipe.model import Recipe
from shardmill.stages.ctr import fit as fit_stage
from shardmill.stages.ctr.write import write, write_shards
from shardmill.stages.split import split_tables
from shardmill.storage import store
from tests.clicks import click_rows, modelled, published, read_all, stage, write_log
from tests.direct_run import DirectRun
from tests.stages.test_vocabulary import SETTINGS

RULES = [
    {},
    {"downsample": {"keep_negatives": 0.5}, "shuffle": {"seed": 1}},
    {"filter": [{"column": "n", "at_least": 10}], "output": {"format": "parquet"}},
]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(fit_stage, "PARSE_CACHE_ROWS", 1)


@pytest.fixture
def read_again(monkeypatch):
    """The shards that a write pass has read from the input."""
    names, original = [], writing.map_rows

    def noting(task, shard, *args):
        names.append(shard.name)
        return original(task, shard, *args)

    monkeypatch.setattr(writing, "map_rows", noting)
    return names


def table(path):
    """Over 256 tokens, lists, numbers that float32 would round, missing values and bad rows."""
    random = np.random.default_rng(0)

    def row(number):
        tokens = [f"{each % 700:x}" * (each % 4) for each in random.zipf(1.1, 3)]
        small = "x" if number % 97 == 5 else number % 50 or ""
        return f"{number % 2},{tokens[0]},{'|'.join(tokens[1:])},{small},{2**24 + number}\n"

    path.write_text("y,a,b,n,large\n" + "".join(map(row, range(3000))))
    return store.stat(str(path))


def outcome(folder, recipe, rows_per_shard=1300):
    run, plan, mode = DirectRun(folder, 2), Plan(recipe), RunMode(max_bad_rows=99)
    wanted = plan.wanted(labelled=True)
    tables = split_tables(run, [table(folder / "t.csv")], recipe.input, wanted, rows_per_shard)
    fitted, artifacts = fit_stage.fit(run, plan, tables.shards, mode)
    fitted = fitted.with_slots(0)
    written = write(run, tables.shards, fitted, mode, rows_per_shard, artifacts=artifacts)
    run.close()
    files = (file for result in written for file in result.files)
    counts = [(result.rows, result.dropped) for result in written]
    return [(file.name, file.checksum) for file in files], counts, fitted.to_json()


def recipe_with(settings, rules, *more):
    categorify = {"categorify": settings}
    features = [
        {"columns": "a", "ops": [categorify]},
        {"columns": "b", "ops": [{"split": "|"}, categorify]},
        {"columns": ["n", "large"], "ops": ["standardize", {"bucketize": 900}]},
        {"columns": "n", "names": "token", "ops": ["log_square", categorify, {"hash": 7}]},
        {"cross": ["a", "y"], "ops": [categorify]},
    ]
    return Recipe(label="y", features=[*features, *more], **rules)


@pytest.mark.parametrize("rules", RULES, ids=str)
@pytest.mark.parametrize("settings", [each for each in SETTINGS if "shared" not in each], ids=str)
def test_a_parse_cache_changes_no_byte(tmp_path, monkeypatch, read_again, settings, rules):
    recipe = recipe_with(settings, rules)
    rows_per_shard = 1300 if settings else 3000

    cached = outcome(tmp_path, recipe, rows_per_shard)

    assert not read_again
    assert not list(tmp_path.rglob("*.parsed"))
    monkeypatch.setattr(fit_stage, "PARSE_CACHE_ROWS", 10**9)
    assert cached == outcome(tmp_path, recipe, rows_per_shard)
    assert read_again


@pytest.mark.parametrize(
    "recipe",
    [
        recipe_with({}, {}, {"columns": "a", "names": "hashed", "ops": [{"hash": 5}]}),
        recipe_with({}, {"split": {"fractions": {"train": 0.6, "test": 0.4}}}),
        recipe_with({"shared": "all"}, {}),
    ],
    ids=["text", "split", "shared"],
)
def test_a_recipe_that_needs_its_text_reads_it_again(tmp_path, read_again, recipe):
    outcome(tmp_path, recipe)

    assert read_again == ["t_01", "t_02", "t_03"]


def test_a_lost_or_damaged_parse_cache_costs_only_a_read(ctr, tmp_path, monkeypatch, read_again):
    log, original = write_log(tmp_path / "train.txt", 90), writing.write_shards

    def spoiling(task, job, stems):
        if job.shards[0].name == "train_01":
            store.remove(job.parse_cache.uri)
        elif job.shards[0].name == "train_02" and store.exists(job.parse_cache.uri):
            with open(job.parse_cache.uri, "r+b") as file:
                file.seek(-100, 2)
                file.write(b"\1" * 50)
        return original(task, job, stems)

    monkeypatch.setattr(write_shards, "function", spoiling)
    ctr(log, rows_per_shard=30)

    assert sorted(read_again) == ["train_01", "train_02"]
    assert read_all(tmp_path / "out") == modelled(click_rows(90))


def test_the_cache_outlives_the_parse_caches(ctr, tmp_path):
    log, out = write_log(tmp_path / "train.txt", 90), tmp_path / "out"
    ctr(log, rows_per_shard=30)
    first = published(out)
    assert not list(out.rglob("*.parsed"))
    assert not ctr(log, rows_per_shard=30).ran

    (out / "train_02.tfrecord").unlink()

    assert stage(ctr(log, rows_per_shard=30).ran, "") == ["write train_02"]
    assert published(out) == first
