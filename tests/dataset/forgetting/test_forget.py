import gzip
import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardmill import BadInput, Recipe
from shardmill.cli import main
from shardmill.flows.forget import forget
from tests.api import artifacts_of, client, run_id_in
from tests.clicks import published
from tests.days import FEATURES, Days, day_rows
from tests.serverless import as_rows, rows_in, run_and_kill, run_forget, run_job

GONE = ["user03x", "user07x"]
CATEGORIFY = [{"categorify": {"shared": "item"}}]
OVER_TIME = {
    "sessions": {"by": "user", "gap": "1h"},
    "features": [
        {"columns": "n", "type": "int64"},
        {"columns": ["user", "session"], "ops": "categorify"},
        {"columns": "item", "ops": CATEGORIFY},
        {"columns": "user", "names": "user_count", "ops": "count_encode"},
        {"cross": ["item", "user"], "names": "both", "ops": "categorify"},
        {
            "columns": "item",
            "names": "seen",
            "history": {"by": "user", "last": 3},
            "ops": CATEGORIFY,
        },
        {
            "columns": "user",
            "names": "fans",
            "history": {"by": "item", "last": 3},
            "ops": "categorify",
        },
        {"columns": "click", "names": "rate", "window": {"by": "session", "take": "mean"}},
    ],
}


def traces(folder, keys):
    """The files in which a key can be read, also through Parquet's compression."""
    found = []
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        content = path.read_bytes()
        if content.startswith(b"PAR1"):
            content += str(pq.read_table(path).to_pylist()).encode()
        found += [str(path.relative_to(folder))] * any(key.encode() in content for key in keys)
    return found


def others(days, rows, keys=GONE):
    return {n: row for n, row in rows.items() if days.raw[n]["user"] not in keys}


@pytest.mark.parametrize(
    ("format", "rules"),
    [
        ("tfrecord", {}),
        ("parquet", {"shuffle": {}, "output": {"shared_ids": True}}),
        ("npy", {"split": {"latest": {"valid": "1d"}}}),
        ("tsv", {}),
    ],
)
def test_the_keys_rows_go_and_all_others_stay_as_they_were(tmp_path, format, rules):
    days = Days(tmp_path, **rules)
    days.write(1)
    days.add(2, 3, format=format, grow=True)
    before, inputs = days.rows(), published(days.inputs)
    assert traces(days.out, GONE)
    result = run_forget(days.out, "user", GONE)

    assert days.rows() == others(days, before)
    assert (result.rows, result.manifest.dropped) == (552, {"forgotten": 48})
    assert (traces(days.out, GONE), published(days.inputs)) == ([], inputs)
    assert "Erased 2 keys and 48 rows" in result.notes[0]
    assert "inputs are untouched" in result.notes[-1]


def test_the_keys_are_not_admitted_again_and_their_ids_retire(tmp_path):
    days, options = Days(tmp_path), {"keep": "2", "grow": True, "reuse_ids": True}
    days.add(1, **options)
    retired = days.ids("user")[GONE[0]]
    run_forget(days.out, "user", GONE)
    for day in (2, 3, 4):
        days.write(day, user=lambda row: row["user"] if row["n"] % 25 < 8 else f"u{row['n']}")
        result = days.run(**options)

    assert result.manifest.dropped == {"forgotten": 32}
    assert not any(retired & ids for ids in days.ids("user").values())
    days.run(append=False)
    assert not set(GONE) & days.ids("user").keys()
    assert traces(days.out, GONE) == []


def test_pasts_crosses_sessions_and_other_keys_histories_forget_too(tmp_path):
    days = Days(tmp_path, **OVER_TIME, time={"column": "time", "format": "unix", "lateness": 0})
    days.add(1, 2, grow=True)
    before = days.rows()
    fans = pq.read_table(days.out / "fitted/fans.parquet").to_pydict()
    ids = {id for token, id in zip(fans["token"], fans["id"], strict=True) if token in GONE}
    unseen = json.loads((days.out / "fitted/state.json").read_text())["steps"]["fans"]["ids"][
        "unseen"
    ]
    request = {"user": GONE[0], "item": "item11x"}
    assert as_rows(days.load().transform([request | {"n": 0}]))[0]["seen"]
    (days.inputs / "day01.csv").unlink()  # so the histories cannot be computed again
    result = run_forget(days.out, "user", GONE)

    assert any("go on counting forgotten keys' events" in note for note in result.notes)
    assert any(ids & set(row["fans"]) for row in others(days, before).values())
    assert days.rows() == {
        n: row | {"fans": [unseen if id in ids else id for id in row["fans"]]}
        for n, row in others(days, before).items()
    }
    assert traces(days.out, GONE) == []
    assert as_rows(days.load().transform([request | {"n": 0}]))[0]["seen"] == []
    assert days.add(3, grow=True).rows == 552


def test_other_keys_histories_become_those_of_a_log_that_never_had_the_keys(tmp_path):
    days = Days(tmp_path, **OVER_TIME)
    days.add(1, 2, grow=True)
    run_forget(days.out, "user", GONE)

    left = [row for row in days.raw.values() if row["user"] not in GONE]
    tokens = days.load().tokens("fans", range(days.load().embedding_sizes["fans"]))
    for row, written in zip(left, days.rows().values(), strict=True):
        fans = [r["user"] for r in left if r["item"] == row["item"] and r["n"] < row["n"]]
        assert tokens[written["fans"]].tolist() == fans[-3:]


def test_a_dataset_that_an_earlier_release_set_aside_forgets_too(tmp_path):
    days = Days(tmp_path)
    days.add(1)
    shutil.copytree(days.out, tmp_path / "old", ignore=shutil.ignore_patterns(".shardmill"))
    shutil.move(tmp_path / "old", days.out / ".replaced/1")
    run_forget(days.out, "user", GONE)

    assert traces(days.out, GONE) == []
    assert len(rows_in(days.out / ".replaced/1")) == 184


def test_rejects_side_tables_and_replaced_copies_forget_too(tmp_path):
    side = tmp_path / "users.csv"
    side.write_text("user,age\n" + "".join(f"user{at:02}x,{20 + at}\n" for at in range(25)))
    join = [{"path": str(side), "on": "user", "columns": "age"}]
    days = Days(tmp_path, join=join, features=[*FEATURES, {"columns": "age"}])
    days.add(1)
    (days.inputs / "day01.csv").unlink()
    days.write(2, price=lambda row: "dear" if row["n"] in (2003, 2004) else row["price"])
    days.run(append=False, on_bad_row="skip")
    assert {path.split("/")[0] for path in traces(days.out, GONE)} >= {".publications", "rejects"}
    run_forget(days.out, "user", GONE)

    assert traces(days.out, GONE) == []
    [rejects] = days.out.glob("rejects/*")
    withheld, kept = map(json.loads, rejects.read_text().splitlines())
    assert (withheld["line"], "user04x" in kept["text"]) == (5, True)
    assert days.load(publication=1).rows == 184
    days.add(3, on_bad_row="skip", grow=True)
    assert traces(days.out, GONE) == []


def test_a_key_leaves_several_columns_that_share_a_vocabulary(tmp_path):
    people = {"columns": ["user", "seller"], "ops": [{"categorify": {"shared": "people"}}]}
    days = Days(tmp_path, features=[FEATURES[0], people])
    days.write(1, seller=lambda row: f"user{row['n'] % 7:02}x")
    days.run()
    before = days.rows()
    run_forget(days.out, ["user", "Seller"], GONE)

    kept = {n for n, row in days.raw.items() if not {row["user"], row["seller"]} & set(GONE)}
    assert days.rows() == {n: before[n] for n in kept}
    assert traces(days.out, GONE) == []


def test_an_input_that_only_loses_the_keys_rows_stays_the_day_it_was(tmp_path):
    days = Days(tmp_path)
    days.add(1, 2)
    run_forget(days.out, "user", GONE)
    days.write(1, [row for row in day_rows(1) if row["user"] not in GONE][::-1])

    assert days.add(3, grow=True).rows == 3 * 184
    days.write(2, [row for row in day_rows(2) if row["user"] not in [*GONE, "user00x"]])
    with pytest.raises(BadInput, match="day02.csv has changed"):
        days.run()


def test_exports_and_other_outputs_inside_the_folder_forget_too(tmp_path):
    days = Days(tmp_path)
    days.add(1)
    run_job(days.inputs, days.out / "small", recipe=days.recipe)
    (days.out / "small.yaml").unlink()
    assert main.run(["export", str(days.out), "--to", str(days.out / "models/features.onnx")]) == 0
    assert {path.split("/")[0] for path in traces(days.out, GONE)} >= {"models", "small"}
    result = run_forget(days.out, "user", GONE)

    assert traces(days.out, GONE) == []
    assert len(rows_in(days.out / "small")) == 184
    assert any("shardmill export" in note for note in result.notes)


@pytest.mark.usefixtures("server")
def test_earlier_runs_pages_forget_too(ctr, tmp_path):
    (tmp_path / "log.csv").write_text("user,click\nzelda,1\nbo,0\nzelda,0\ncy,1\nbo,1\n")
    (tmp_path / "keys").write_text("zelda\n")
    run_id = run_id_in(ctr(tmp_path / "log.csv", label="click").run_url)
    with client() as api:
        before = artifacts_of(api, run_id)
        forget(out=tmp_path / "out", column="user", values=tmp_path / "keys")
        after = artifacts_of(api, run_id)

    assert "zelda" in str(before)
    assert after
    assert "zelda" not in str(after)


@pytest.mark.usefixtures("server")
def test_a_run_whose_message_quotes_a_key_is_deleted(ctr, tmp_path):
    def runs():
        with client() as api:
            return [r for r in api.read_flow_runs(sort="START_TIME_DESC", limit=50) if is_ours(r)]

    def is_ours(run):
        return str(run.parameters.get("out")) == str(tmp_path / "out")

    (tmp_path / "log.csv").write_text("user,click\nzelda,1\nbo,0\nzelda,zelda\ncy,1\n")
    (tmp_path / "keys").write_text("zelda\n")
    recipe = Recipe(label="click", features=[{"columns": "user", "ops": "categorify"}])
    with pytest.raises(BadInput, match="zelda"):
        ctr(tmp_path / "log.csv", recipe=recipe)
    ctr(tmp_path / "log.csv", recipe=recipe, on_bad_row="skip")
    assert sorted(run.state_name for run in runs()) == ["Completed", "Failed"]
    forget(out=tmp_path / "out", column="user", values=tmp_path / "keys")

    assert [run.state_name for run in runs()] == ["Completed", "Completed"]


def test_a_proposed_recipe_quotes_no_key_afterwards(tmp_path):
    days = Days(tmp_path)
    days.recipe = None
    days.add(1, label=["click"])
    assert "recipe.yaml" in traces(days.out, ["user00x"])
    run_forget(days.out, "user", ["user00x"])

    assert traces(days.out, ["user00x"]) == []
    assert not any("as you have edited" in note for note in days.add(2).notes)


@pytest.mark.parametrize(
    ("features", "cause"),
    [
        ([{"columns": "user", "ops": [{"hash": 100}]}], "Hashed ids"),
        ([{"columns": "user", "ops": ["lower", "categorify"]}], "as the only op"),
        ([{"columns": ["user", "item"], "ops": CATEGORIFY}], "other columns share"),
        (
            [*FEATURES, {"cross": ["user", "item"], "ops": ["lower", "categorify"]}],
            "an op changes a cross",
        ),
        ([{"columns": "item", "ops": "categorify"}], "No feature is made from"),
    ],
)
def test_what_cannot_be_exact_is_refused(tmp_path, features, cause):
    days = Days(tmp_path, features=features)
    days.add(1)
    before = published(days.out)
    with pytest.raises(BadInput, match=cause):
        run_forget(days.out, "user", GONE)
    assert published(days.out) == before


def test_a_key_that_was_once_unseen_needs_the_unseen_rows_to_go(tmp_path):
    days = Days(tmp_path)
    days.add(1, 2, 3, max_unseen=1)  # the third day's last two items find no spare id
    days.add(4, grow=True)
    run_forget(days.out, "item", ["item4x"])
    with pytest.raises(BadInput, match="--also-unseen"):
        run_forget(days.out, "item", ["item31x"])
    run_forget(days.out, "item", ["item31x"], also_unseen=True)

    lost = {(n // 1000, days.raw[n]["item"]) for n in days.raw.keys() - days.rows().keys()}
    assert lost == {(1, "item4x"), (3, "item30x"), (3, "item31x"), (4, "item31x")}


@pytest.mark.parametrize(
    "content",
    [
        b"user03x\nuser07x",
        b"\xef\xbb\xbfuser03x\r\n\r\n user07x \r\nuser03x\r\n",
        b'User\n"user03x"\n"user07x"\n',
        b"Requests in May\n\nasked;user\n2026-05-01;user03x\n2026-05-02;user07x\n",
        gzip.compress(b"user03x\nuser07x\n"),
        pa.table({"user": GONE}),
    ],
)
def test_keys_are_read_as_people_save_them(tmp_path, content):
    days, path = Days(tmp_path), tmp_path / "keys"
    days.add(1)
    path.write_bytes(content) if isinstance(content, bytes) else pq.write_table(content, path)
    result = run_forget(days.out, "user", path)
    assert (result.rows, len(result.notes)) == (184, 2)


def test_keys_in_another_encoding_need_it_named(tmp_path):
    days, path = Days(tmp_path), tmp_path / "keys"
    days.add(1)
    path.write_text("user03x\nuser07x\n", "utf-16")
    with pytest.raises(BadInput, match="set `encoding` to utf-16"):
        run_forget(days.out, "user", path)
    assert run_forget(days.out, "user", path, encoding="utf-16").rows == 184


@pytest.mark.parametrize("content", ["", "id,asked\nuser03x,today\n", "user03x\ttoday\n"])
def test_a_file_whose_keys_are_unclear_is_refused(tmp_path, content):
    days = Days(tmp_path)
    days.add(1)
    (tmp_path / "keys").write_text(content)
    with pytest.raises(BadInput, match="one key on each line|is empty"):
        run_forget(days.out, "user", tmp_path / "keys")


def test_keys_follow_the_recipes_spelling_and_an_unknown_one_gets_a_warning(tmp_path):
    days = Days(tmp_path, derive=[{"column": "user", "ops": "lower"}])
    days.write(1, day_rows(1, user=lambda row: row["user"].upper()))
    days.run()
    result = run_forget(days.out, "user", ["USER03X", "user07x", "nobody"])

    assert result.rows == 184
    assert "1 had no id" in result.notes[1]
    assert "erased from" in run_forget(days.out, "user", GONE).notes[0]


@pytest.mark.parametrize(("stored", "given"), [("{}.0", "{}"), ("{}", "{}.0")])
def test_a_whole_number_is_one_key_with_or_without_its_zero(tmp_path, stored, given):
    days, key = Days(tmp_path), 987_654_303
    numbered = {"user": lambda row: stored.format(987_654_300 + row["n"] % 25)}
    days.write(1, [*day_rows(1, **numbered), day_rows(1)[0] | {"n": 999, "user": "guest"}])
    days.run()

    assert run_forget(days.out, "user", [given.format(key)]).rows == 193
    assert traces(days.out, [str(key)]) == []
    assert "already" in run_forget(days.out, "user", [given.format(key)]).notes[0]


def test_a_damaged_shard_is_not_written_again(tmp_path):
    days = Days(tmp_path)
    days.add(1, format="tsv")
    [shard] = days.out.glob("*.tsv")
    shard.write_bytes(shard.read_bytes().replace(b"1000", b"1001"))
    with pytest.raises(BadInput, match="Nothing was changed"):
        run_forget(days.out, "user", GONE)


@pytest.mark.parametrize("changes", range(5, 100, 22))
def test_a_kill_leaves_the_old_rows_or_the_new_and_a_second_run_finishes(tmp_path, changes):
    days = Days(tmp_path)
    days.add(1, 2)
    before = days.rows()
    run_and_kill(changes, run_forget, out=days.out, column="user", values=GONE)

    assert days.rows() in (before, others(days, before))
    run_forget(days.out, "user", GONE)
    assert (days.rows(), traces(days.out, GONE)) == (others(days, before), [])
