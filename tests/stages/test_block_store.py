"""With the block store, each block is parsed once, and the files are those of parsing it again."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardmill.core.workspace import Workspace
from shardmill.engine import batch
from shardmill.engine.blocks.store import BlockStore
from shardmill.engine.write import writing
from shardmill.errors import BadInput
from shardmill.plugins.formats import lines
from shardmill.stages.ctr import pipeline
from shardmill.stages.ctr.write import write_shards
from shardmill.tables import scanning
from tests.clicks import click_rows, modelled, published, read_all, stage, write_log
from tests.serverless import run_forget, run_job
from tests.stages.test_vocabulary import SETTINGS

ROWS = 3000
STORES = {
    "none": lambda run: None,
    "memory": lambda run: BlockStore(None, 1 << 30),
    "disk": lambda run: BlockStore(run.workspace.blocks_uri, 0),
    # Room for the first shard and little else.
    "too small": lambda run: BlockStore(None, 60_000),
}
TIME = {"time": {"column": "t", "format": "unix"}}
FRACTIONS = {"fractions": {"train": 0.6, "test": 0.4}}
RULES = {
    "plain": {},
    "sampled": {"downsample": {"keep_negatives": 0.5}, "shuffle": {"seed": 1}},
    "filtered": {"filter": [{"column": "n", "at_least": 10}, {"expr": "a <> '1'"}]},
    "split": {"split": FRACTIONS},
    "split by key": {"split": FRACTIONS | {"key": "c"}},
    "split by time": {"split": {"time": "t", "time_format": "unix", "starts": {"test": 2 * 10**5}}},
    "latest": TIME | {"split": {"latest": {"test": "1d"}}},
    "exploded": {"explode": {"columns": "b", "separator": "|"}, "split": FRACTIONS},
    "derived": {"derive": [{"name": "a", "expr": "a || c"}]},
    "core": TIME | {"core": {"c": 3}},
    "negatives": TIME | {"negatives": {"column": "a", "by": "c", "count": 2}},
}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 16_000)


@pytest.fixture
def parsed(monkeypatch):
    """How often each block has been read from the input, by its shard's name and first row."""
    counts, original = Counter(), scanning.reads_of

    def counting(shard, *args):
        counts.update((shard.name, block.first_row) for block in shard.blocks)
        return original(shard, *args)

    monkeypatch.setattr(scanning, "reads_of", counting)
    return counts


@pytest.fixture
def log(tmp_path):
    """Over 256 tokens, lists, numbers that float32 would round, missing values and bad rows."""
    random = np.random.default_rng(0)

    def row(number):
        a, c, *b = (f"{each % 700:x}" * (each % 8) for each in random.zipf(1.1, 4))
        small = "x" if number % 970 == 5 else number % 50 or ""
        label = "maybe" if number == 2001 else number % 2
        fields = label, a, "|".join(b), c.upper() if number % 3 else c, small, 2**24 + number
        return ",".join(map(str, (*fields, 100 * number)[: 3 if number == 1500 else None])) + "\n"

    (tmp_path / "t.csv").write_text("y,a,b,c,n,large,t\n" + "".join(map(row, range(ROWS))))
    return tmp_path / "t.csv"


def recipe_with(settings, rules, *more):
    categorify = {"categorify": settings}
    own = {"categorify": {name: value for name, value in settings.items() if name != "shared"}}
    features = [
        {"columns": "a", "ops": [categorify]},
        {"columns": "c", "ops": ["lower", {"fill": "none"}, categorify]},
        {"columns": "c", "names": "hashed", "ops": [{"hash": 5}]},
        {"columns": "c", "names": "counted", "ops": ["count_encode", "standardize"]},
        {"columns": "a", "names": "rate", "ops": ["target_encode"]},
        {"columns": "b", "ops": [{"split": "|"}, own]},
        {"columns": ["n", "large"], "ops": ["standardize", {"bucketize": 900}]},
        {"columns": "n", "names": "token", "ops": ["log_square", own, {"hash": 7}]},
        {"cross": ["a", "y"], "ops": [own]},
    ]
    return {"label": "y", "features": [*features, *more], **rules}


@pytest.fixture
def outcome(tmp_path, monkeypatch, parsed):
    """The checksum of every file that a run publishes with one of the `STORES`."""

    def run(log, recipe, store, **options):
        monkeypatch.setattr(pipeline, "block_store", STORES[store])
        parsed.clear()
        options = {"rows_per_shard": 1300, "workers": 2, "on_bad_row": "skip"} | options
        manifest = run_job(log, tmp_path / store, recipe=recipe, **options).manifest
        assert not list(tmp_path.rglob("blocks"))
        files = {file.name: file.checksum for file in manifest.files if file.role != "report"}
        return files, manifest.dropped

    return run


def times_parsed(parsed):
    return {count for (name, _), count in parsed.items() if name.startswith("t_")}


@pytest.mark.parametrize("rules", RULES)
def test_each_block_is_parsed_once_and_no_byte_changes(log, outcome, parsed, rules):
    recipe = recipe_with({}, RULES[rules])
    expected = outcome(log, recipe, "none")
    assert min(times_parsed(parsed)) > 2

    assert outcome(log, recipe, "disk") == expected
    assert times_parsed(parsed) == {1}


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("rows_per_shard", [1300, ROWS])
def test_ids_of_codes_are_those_of_their_tokens(log, outcome, settings, rows_per_shard):
    recipe = recipe_with(settings, RULES["split"])

    stored = outcome(log, recipe, "memory", rows_per_shard=rows_per_shard)

    assert stored == outcome(log, recipe, "none", rows_per_shard=rows_per_shard)


def test_a_store_with_room_for_some_shards_changes_no_byte(log, outcome, parsed):
    recipe = recipe_with({"shared": "all"}, RULES["split"])

    assert outcome(log, recipe, "none") == outcome(log, recipe, "too small")
    assert len(times_parsed(parsed)) == 2


def test_histories_windows_and_joins_parse_once(log, tmp_path, outcome, parsed):
    side = tmp_path / "side.csv"
    side.write_text("a,brand\n" + "".join(f"{n:x},b{n % 7}\n" for n in range(0, 700, 2)))
    items = {"categorify": {"shared": "items"}}
    features = [
        {"columns": "a", "ops": [items]},
        {"columns": "a", "names": "past", "history": {"by": "c", "last": 3}, "ops": [items]},
        {"columns": "y", "names": "rate", "window": {"by": "a", "over": "1d", "take": "mean"}},
        {"columns": "brand", "ops": ["categorify"]},
    ]
    join = [{"path": str(side), "on": "a", "columns": ["brand"]}]
    recipe = TIME | {"label": "y", "features": features, "join": join}

    assert outcome(log, recipe, "none") == outcome(log, recipe, "disk")
    assert times_parsed(parsed) == {1}


def test_typed_columns_and_lists_parse_once(tmp_path, outcome, parsed):
    rows = range(ROWS)
    columns = {
        "y": [row % 3 == 0 for row in rows],
        "id": [None if row % 11 == 0 else 2**60 + row % 300 for row in rows],
        "price": pa.array([row / 7 for row in rows], "float32"),
        "tags": [[f"t{n}" for n in range(row % 4)] for row in rows],
        "t": pa.array([row * 100 for row in rows], pa.timestamp("s")),
    }
    pq.write_table(pa.table(columns), log := tmp_path / "t.parquet")
    features = [
        {"columns": ["id", "tags"], "ops": ["categorify"]},
        {"columns": "id", "names": "exact", "type": "int64"},
        {"columns": "price", "ops": ["standardize"]},
        {"columns": "t", "names": "hour", "ops": [{"date_part": "hour"}]},
    ]
    recipe = {"label": "y", "features": features, "time": {"column": "t"}, "split": FRACTIONS}

    assert outcome(log, recipe, "none") == outcome(log, recipe, "disk")
    assert times_parsed(parsed) == {1}


def test_a_later_day_grows_the_vocabulary_from_codes(log, tmp_path, outcome, parsed):
    header, *rows = log.read_text().splitlines(keepends=True)
    (first := tmp_path / "first.csv").write_text("".join([header, *rows[:1400]]))
    log.write_text("".join([header, *rows[1400:]]))
    recipe, options = recipe_with({"shared": "all"}, {}), {"append": True, "grow": True}
    results = []
    for store in ("none", "disk"):
        outcome(first, recipe, store, **options)
        results.append(outcome(log, recipe, store, **options))

    assert results[0] == results[1]
    assert times_parsed(parsed) == {1}


def test_an_op_on_text_sees_each_token_once_and_the_write_loads_no_vocabulary(
    log, outcome, monkeypatch
):
    seen, run = Counter(), batch.Batch._run

    def counting(self, node, scope, columns):
        seen[type(node.op).__name__] += scope.size
        return run(self, node, scope, columns)

    monkeypatch.setattr(batch.Batch, "_run", counting)
    features = [
        {"columns": "a", "ops": ["categorify"]},
        {"columns": "a", "names": "hashed", "ops": [{"hash": 5}]},
    ]
    outcome(log, {"label": "y", "features": features}, "disk", rows_per_shard=ROWS)

    distinct = {line.split(",")[1] for line in log.read_text().splitlines()[1:]}
    assert seen == {"Hash": len(distinct)}


def test_a_value_that_a_later_op_refuses_is_named_with_its_line(log, outcome):
    features = [{"columns": "a", "ops": ["categorify", {"hash": {"buckets": 5, "method": "hex"}}]}]
    features += [{"columns": "b", "ops": [{"hash": {"buckets": 5, "method": "hex"}}]}]
    messages = []
    for store in ("none", "disk"):
        with pytest.raises(BadInput, match=r"line \d+, column b: expected hex") as error:
            outcome(log, {"label": "y", "features": features}, store, on_bad_row="stop")
        messages.append(str(error.value))

    assert messages[0] == messages[1]


def test_no_file_keeps_a_forgotten_key_that_a_later_day_brings(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "block_store", STORES["disk"])
    recipe = {"label": "y", "features": [{"columns": "user", "ops": ["categorify"]}]}
    for day in (1, 2):
        users = [f"user{row % (7 + day)}" for row in range(40)] + ["erased-person"]
        text = "".join(f"{row % 2},{user}\n" for row, user in enumerate(users))
        (path := tmp_path / f"day{day}.csv").write_text(f"y,user\n{text}")
        run_job(path, tmp_path / "out", recipe=recipe, append=True, grow=True)
        if day == 1:
            run_forget(tmp_path / "out", "user", ["erased-person"])

    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert files
    assert not [path for path in files if b"erased-person" in path.read_bytes()]


@pytest.mark.usefixtures("server")
def test_a_lost_or_damaged_file_costs_only_a_read(ctr, tmp_path, monkeypatch, parsed):
    monkeypatch.setattr(pipeline, "block_store", STORES["disk"])
    log, original, spoilt = write_log(tmp_path / "train.txt", 90), writing.write_shards, set()

    def spoiling(task, job, stems):
        name = writing.Pass(task, job.shards, job.fitted.plan, job.mode, keeps=False).name
        path, shard = tmp_path / Workspace(task.root).blocks_uri / name, job.shards[0].name
        if shard == "train_01":
            path.unlink()
        elif shard == "train_02" and shard not in spoilt:
            path.write_bytes(b"\1" * 50 + path.read_bytes()[50:])
        spoilt.add(shard)
        return original(task, job, stems)

    monkeypatch.setattr(write_shards, "function", spoiling)
    ctr(log, rows_per_shard=30)

    assert [parsed[f"train_0{at + 1}", 30 * at] for at in range(3)] == [2, 2, 1]
    assert read_all(tmp_path / "out") == modelled(click_rows(90))


@pytest.mark.usefixtures("server")
def test_the_cache_outlives_the_block_store(ctr, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "block_store", STORES["disk"])
    log, out = write_log(tmp_path / "train.txt", 90), tmp_path / "out"
    ctr(log, rows_per_shard=30)
    first = published(out)
    assert not ctr(log, rows_per_shard=30).ran

    (out / "train_02.tfrecord").unlink()

    assert stage(ctr(log, rows_per_shard=30).ran, "") == ["write train_02"]
    assert published(out) == first
