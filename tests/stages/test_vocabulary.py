"""Vocabularies in partitions give the very files that they give whole."""

from collections import Counter
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pyarrow.parquet as pq
import pytest

from shardmill import BadInput, ShardmillError
from shardmill.core.memory import bytes_in
from shardmill.core.pool import WorkerPool
from shardmill.core.registries import OPS
from shardmill.engine import state
from shardmill.engine.fit import partitions
from shardmill.engine.run_mode import RunMode
from shardmill.ops import VocabularyOp
from shardmill.options.ctr import CtrOptions
from shardmill.plan.plan import Plan
from shardmill.recipe.model import Recipe
from shardmill.recipe.op import IdSpace
from shardmill.stages.ctr import vocabulary
from shardmill.stages.split import split_tables
from shardmill.storage import store
from tests.clicks import published, stage, write_log
from tests.direct_run import DirectRun, fit, write

SETTINGS = [
    {},
    {"min_count": 3, "layout": ["padding", "unseen", "tokens"], "unseen_buckets": 5},
    {"min_count": 10**6},
    {"order": "frequency"},
    {"order": "frequency", "ties": "text_descending", "max_size": 150},
    {"max_size": 150},
    {"max_size": 150, "ties": "text_descending"},
    {"max_size": 10**6},
    {"shared": "both"},
]
RULES = [
    {},
    {"split": {"fractions": {"train": 0.6, "test": 0.4}}, "shuffle": {"seed": 1}},
    {"downsample": {"keep_negatives": 0.5}},
]


def table(path, seed):
    """Short and long tokens with a long tail, lists of them, and a column with no value."""
    random = np.random.default_rng(seed)

    def token():
        number = int(random.zipf(1.2)) % 900
        return "" if number == 3 else f"{number:x}" + "é" * (number % 7 == 0) * (number % 11)

    rows = (f"{n % 2},{token()},{token()[:3]}|{token()[:3]},\n" for n in range(1500))
    path.write_text("y,a,b,none\n" + "".join(rows))
    return store.stat(str(path))


@pytest.fixture
def tiny_partitions(monkeypatch):
    monkeypatch.setattr(vocabulary, "whole_bytes", lambda run: run.runner.memory and 6000)
    monkeypatch.setattr(partitions, "MERGE_ROWS", 64)
    monkeypatch.setattr(state, "GROUP_ROWS", 100)


def outcome(folder, recipe, memory, *, later=False):
    run, plan, mode = DirectRun(folder, 2), Plan(recipe), RunMode()
    run.runner.memory = memory

    def shards(seed):
        file, wanted = table(folder / f"{seed}.csv", seed), plan.wanted(labelled=True)
        return split_tables(run, [file], recipe.input, wanted, 400).shards

    rows = shards(0)
    fitted, artifacts = fit(run, plan, rows, mode)
    fitted = fitted.with_slots(0)
    if later:
        rows, mode = shards(1), replace(mode, samples=False, in_fit=False)
        artifacts = vocabulary.FitArtifacts()
    vocabulary_slices = vocabulary.for_each_task(run, rows, fitted, mode, artifacts)[
        0
    ].vocabulary_slices
    written = write(run, rows, fitted, mode, 400, artifacts=artifacts)
    files = [*fitted.files.values(), *(f for r in written for f in r.files if f.role == "shard")]
    return ({file.name: file.checksum for file in files}, fitted.to_json()), vocabulary_slices


def recipe_with(settings, rules):
    categorify = {"categorify": settings}
    features = [
        {"columns": ["a", "none"], "ops": [categorify]},
        {"columns": "b", "ops": [{"split": "|"}, categorify]},
    ]
    return Recipe(label="y", features=features, **rules)


@pytest.mark.usefixtures("tiny_partitions")
@pytest.mark.parametrize("rules", RULES, ids=str)
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_partitions_change_no_byte(tmp_path, settings, rules):
    recipe = recipe_with(settings, rules)

    assert outcome(tmp_path, recipe, 10**9)[0] == outcome(tmp_path, recipe, None)[0]


@pytest.mark.usefixtures("tiny_partitions")
def test_later_data_is_encoded_from_slices(tmp_path):
    recipe = recipe_with({"unseen_buckets": 3}, {})

    files, vocabulary_slices = outcome(tmp_path, recipe, 10**9, later=True)

    assert len(vocabulary_slices["a"]) > 1
    assert (files, {}) == outcome(tmp_path, recipe, None, later=True)


@pytest.mark.usefixtures("server")
def test_a_run_in_partitions_publishes_the_same_and_is_cached(ctr, tmp_path, monkeypatch):
    monkeypatch.setattr(vocabulary, "whole_bytes", lambda run: run.runner.memory and 20_000)
    rows = [[str(n % 2), *["1"] * 13, f"{n % 700:08x}", *["a"] * 25] for n in range(900)]
    log = write_log(tmp_path / "train.txt", rows)
    ctr(log, rows_per_shard=450)
    whole = published(tmp_path / "out")

    bounded = ctr(log, rows_per_shard=450, memory="100GB", workers=1)

    assert stage(bounded.ran, "rank") == ["rank C1"]
    assert stage(bounded.ran, "look-up C1 ") == ["look-up C1 1", "look-up C1 2"]
    assert published(tmp_path / "out") == whole
    assert not ctr(log, rows_per_shard=450, memory="100GB", workers=1).ran


def test_what_does_not_fit_is_refused_with_what_to_change():
    pool = WorkerPool(1, 10**11)
    pool.check()
    with pytest.raises(ShardmillError, match="`memory` is 100.0 GB. Raise it"):
        pool.require_room(10**11)
    with pytest.raises(ShardmillError, match="make the shards smaller"):
        WorkerPool(1, 10**6).check()


def test_sizes_are_read_as_people_write_them():
    sizes = [bytes_in(size) for size in ("2GB", "1.5 GiB", "2g", "1500MB")]

    assert sizes == [2 * 10**9, 3 << 29, 2 * 10**9, 15 * 10**8]


@pytest.mark.parametrize(
    ("option", "value", "advice"),
    [
        ("memory", "2", "with its unit"),
        ("memory", "200MB", "at least 1GB"),
        ("executor", "spark", "threads, dask, or a scheduler's address"),
        ("credentials", "My Keys", "Secret block's name"),
    ],
)
def test_a_wrong_option_says_what_to_give(option, value, advice):
    with pytest.raises(BadInput, match=advice):
        CtrOptions.parse({"inputs": "/in", "out": "/out", option: value})


class RarestFirst(VocabularyOp):
    """Another package's vocabulary: id 0 for unseen tokens, then the 40 rarest that recur."""

    first_token_id: ClassVar[int] = 1
    room: ClassVar[int] = 40
    ids_follow_rank: ClassVar[bool] = True

    def id_space(self, tokens):
        return IdSpace(size=tokens + 1, unseen=0, unseen_buckets=1)

    def admits(self, counts):
        return counts > 1

    def rank(self, tokens, counts, rows):
        return rows[np.argsort(counts[rows], kind="stable")]


@pytest.mark.usefixtures("tiny_partitions")
def test_another_vocabulary_op_is_built_in_partitions_too(tmp_path, monkeypatch):
    monkeypatch.setitem(OPS.built_in, "rarest_first", f"{__name__}:RarestFirst")
    recipe = Recipe(label="y", features=[{"columns": "a", "ops": ["rarest_first"]}])

    files, _ = outcome(tmp_path, recipe, 10**9)

    [ranked] = tmp_path.rglob("fitted/a.parquet")
    counts = Counter(row.split(",")[1] for row in (tmp_path / "0.csv").read_text().splitlines()[1:])
    recurring = [token for token, count in counts.items() if token and count > 1]
    assert pq.read_table(ranked)["token"].to_pylist() == sorted(recurring, key=counts.get)[:40]
    assert list(tmp_path.rglob("tables.arrows"))
    assert files == outcome(tmp_path, recipe, None)[0]
