"""From a table and its label to shards, with no recipe written by hand."""

import json
import re
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill
from shardmill import BadInput
from shardmill.cli.launch import render
from shardmill.cli.main import run
from shardmill.plugins.jobs.ctr.guessing import guess
from shardmill.tables.values import PLAIN
from tests.serverless import rows_in, run_job

LOG = "user,price,tags,clicked\nann,1.5,a|b,1\nbo,2.5,b,0\nann,4,c|a,0\n"


@pytest.fixture
def init(capsys):
    def proposed(path, *flags):
        assert run(["recipe", "init", str(path), "--json", *flags]) == 0
        result = json.loads(capsys.readouterr().out)
        return result | {"uses": {each["column"]: each["use"] for each in result["decisions"]}}

    return proposed


@pytest.fixture
def shards(init, tmp_path):
    """The columns that a table gives, by its label or else by `recipe init`."""

    def columns(path, label=None, **options):
        if not label:
            options["recipe"] = tmp_path / "recipe.yaml"
            options["recipe"].write_text(init(path)["recipe"])
        run_job(path, tmp_path / "out", label=label, **options)
        rows = rows_in(tmp_path / "out")
        return {name: [row[name] for row in rows] for name in rows[0]}

    return columns


@pytest.fixture
def table(tmp_path):
    def written(content, name="log.csv"):
        (tmp_path / name).write_text(content)
        return tmp_path / name

    return written


def distinct(values):
    return len({item for each in values for item in (each if isinstance(each, list) else [each])})


def items(lists):
    return sum(map(len, lists))


FFM_FIELDS = [f"field_{number}" for number in range(18)]


@pytest.mark.parametrize(
    ("name", "label", "rows", "facts", "amounts"),
    [
        (
            "ml-100k/ml-100k.inter",
            "rating",
            100_000,
            {"user_id": (distinct, 943), "item_id": (distinct, 1682), "rating": (distinct, 5)},
            [],
        ),
        ("ml-100k/ml-100k.item", None, 1682, {"class": (distinct, 19)}, []),
        ("ml-100k/ml-100k.user", None, 943, {"user_id": (distinct, 943)}, []),
        (
            "diginetica_views.csv",
            None,
            500,
            {"sessionId": (distinct, 94), "itemId": (distinct, 398)},
            ["timeframe"],
        ),
        (
            "taobao_ad_train.csv",
            "clk",
            100,
            # One more id is that of a missing brand.
            {"clk": (sum, 4), "userid": (distinct, 24), "brand": (distinct, 65 + 1)},
            ["price"],
        ),
        ("taobao_ad_test.csv", "clk", 100, {}, ["price"]),
        ("mind/behaviors.tsv", None, 5, {"column_4": (items, 121), "column_5": (items, 122)}, []),
        ("mind/news.tsv", None, 344, {}, []),
        ("amazon_din.txt", "column_5", 100, {"column_5": (sum, 48), "column_1": (items, 742)}, []),
        ("iprec_train.jsonl", "label", 51, {"label": (sum, 17), "user_items": (items, 294)}, []),
        (
            "movielens_ratings_20k.csv",
            "rating",
            20_000,
            {"userId": (distinct, 133), "movieId": (distinct, 4721)},
            [],
        ),
    ],
)
def test_a_real_log_gives_its_facts(shards, shared, tmp_path, name, label, rows, facts, amounts):
    found = shards(shared / "data" / name, label)

    assert {len(values) for values in found.values()} == {rows}
    for column, (measure, expected) in facts.items():
        assert measure(found[column]) == expected, column
    features = json.loads((tmp_path / "out/manifest.json").read_text())["details"]["recipe"]
    bucketed = [f["columns"][0] for f in features["features"] if "bucketize" in str(f.get("ops"))]
    assert bucketed == amounts


def test_real_libffm_keeps_every_item(shards, shared):
    found = shards(shared / "data/criteo_libffm.txt", "label")

    assert (len(found["label"]), sum(found["label"])) == (200, 48)
    assert sum(items(found[name]) for name in FFM_FIELDS) == 3508
    assert found["field_17_value"][0] == [0.5]


def test_libffm_through_init(shards, shared):
    found = shards(shared / "inputs/libffm-text/train.ffm")

    assert found["label"] == [1, 0, 0]
    assert found["field_2"] == [[0], [0], [1, 2]]


def test_ids_are_not_bucketed(init, shared):
    folder = shared / "inputs/init-buckets-ids"
    ids = dict.fromkeys(["user", "item", "brand"], "categorify")

    assert init(folder / "log.csv")["uses"] == {"click": "label", **ids}
    typed = init(folder / "log.inter", "--label", "item_id")["uses"]
    assert typed == {"item_id": "label", "user_id": "categorify", "rating": "bucketize"}


def test_lists_are_split(shards, shared):
    found = shards(shared / "inputs/init-misses-lists/log.tsv")

    assert [distinct(found[name]) for name in ("genres", "history", "clicks")] == [3, 4, 3]


def test_a_marker_is_listed(shards, shared, tmp_path):
    prices = shards(shared / "inputs/init-recipe-stops-on-marker/items.tsv")["price"]

    assert len(prices) == 61
    assert 'missing: ["—"]' in (tmp_path / "recipe.yaml").read_text()


def test_rows_that_are_not_utf8_are_reported(init, shared):
    found = init(shared / "inputs/init-hides-latin1/users.csv")

    [note] = found["notes"]
    assert re.match("1 of the first 3 rows .*line 3: .*not UTF-8.*--encoding", note)
    assert "label" not in found["uses"].values()


@pytest.mark.parametrize(
    ("name", "rows", "column"), [("sessions", 2, "events.item"), ("reviews", 3, "style.size")]
)
def test_nested_columns_are_proposed(init, shared, name, rows, column):
    found = init(shared / f"inputs/nested-json/{name}.jsonl")

    assert f"first {rows} rows" in found["recipe"]
    assert next(d for d in found["decisions"] if d["column"] == column)["why"].startswith("nested")


@pytest.mark.parametrize("name", ["log.csv", "bare.csv"])
def test_a_refusal_says_that_the_default_is_criteos(shared, tmp_path, name):
    with pytest.raises(BadInput, match="default is Criteo's.*--label.*shardmill recipe init"):
        run_job(shared / "inputs/no-recipe-message" / name, tmp_path / "out")


def test_lists_in_brackets_and_of_numbers(shards, table):
    content = "a\tb\tc:float_seq\ty\n[1, 2]\t['x', 'y z']\t0.5 2\t1\n[]\t['y z']\t3\t0\n"

    found = shards(table(content), "y")

    assert found == {"y": [1, 0], "a": [[0, 1], []], "b": [[0, 1], [1]], "c": [[0.5, 2], [3]]}


@pytest.mark.parametrize(
    "values",
    [
        ["New York", "San Jose", "New York", "Oslo"],
        ["It was fine; we would go there again", "Too loud, and the soup was cold"],
        ["12 Main St", "4 High Rd", "12 High St"],
    ],
)
def test_names_and_prose_are_not_lists(values):
    assert not guess("x", values, PLAIN).is_list


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("ann,tea\nbo,jam\ncy,ale\n", "line 1 was read as a header"),
        ("a;b,c\n1;2,x\n3;4,y\n", "',' would fit as well"),
        (",a,b\n0,x,u\n1,y,v\n", "no name for column 1"),
        ('{"a": "x", "b": [[1], [2]]}\n', "Column b is left out"),
        ("a,price\nx,1.5 kg\ny,2 lb\n", "Column price looks numeric"),
        ("a,day\nx,01/02/2024\ny,03/04/2024\n", "%d/%m/%Y or %m/%d/%Y"),
    ],
)
def test_a_doubt_is_said_and_the_recipe_still_runs(init, shards, table, content, note):
    assert note in " ".join(init(table(content))["notes"])
    assert shards(table(content))


def test_rows_without_a_label_are_counted(table, tmp_path):
    result = run_job(table(LOG + "cy,3,a,\ndi,3,a,NA\n"), tmp_path / "out", label="clicked")

    assert (result.rows, result.manifest.dropped) == (3, {"filtered": 2})
    assert "2 of the first 5 rows have no clicked" in result.notes[0]


def test_typed_columns(shards, tmp_path):
    columns = {
        "user": [2**60 + 1, 2**60 + 2, 2**60 + 1],
        "seen_at": [datetime(2024, 1, 1, 5), datetime(2024, 1, 2, 5), None],
        "vector": [[0.5, 1.0], [2.0, 3.0], [4.0, 5.0]],
        "image": [b"\xff\xd8", b"\xff", b""],
        "clicked": [True, False, True],
    }
    pq.write_table(pa.table(columns), tmp_path / "log.parquet")

    found = shards(tmp_path / "log.parquet", "clicked")

    assert set(found) == {"clicked", "user", "seen_at_weekday", "seen_at_hour", "vector"}
    assert (found["clicked"], found["user"]) == ([1, 0, 1], [0, 1, 0])
    assert found["vector"] == columns["vector"]


def test_lists_are_padded_for_a_format_that_needs_it(table, tmp_path):
    result = run_job(table(LOG), tmp_path / "out", label="clicked", format="npy")

    assert "Column tags is padded to 50 items" in result.notes[0]
    assert {len(row["tags"]) for row in rows_in(tmp_path / "out")} == {50}


def test_several_labels(shards, table):
    found = shards(table("user,click,buy\na,1,-1\nb,1,1\nc,0,-1\n"), ["click", "buy"])

    assert (found["click"], found["buy"]) == ([1, 1, 0], [0, 1, 0])


def test_a_column_that_only_a_later_file_has_is_named(table, tmp_path):
    files = [table("u,y\na,1\nb,0\n", "1.csv"), table("u,v,y\na,c,1\n", "2.csv")]

    assert "Column v is left out" in run_job(files, tmp_path / "out", label="y").notes[0]


def test_an_edited_recipe_is_used_and_never_replaced(table, tmp_path):
    out, saved = tmp_path / "out", tmp_path / "out/recipe.yaml"
    run_job(table(LOG), out, label="clicked")
    run_job(table(LOG.replace("user", "who")), out, label="clicked")
    assert "columns: who" in saved.read_text()
    edited = saved.read_text().replace("columns: who", "columns: who\n    names: person")
    saved.write_text(edited)

    run_job(tmp_path / "log.csv", out, label="clicked")
    assert "person" in rows_in(out)[0]
    with pytest.raises(BadInput, match="has the label clicked, not price"):
        run_job(tmp_path / "log.csv", out, label="price")
    run_job(tmp_path / "log.csv", out, recipe=saved)
    run_job(table("1" + "\t1" * 39 + "\n", "criteo.tsv"), out)
    assert saved.read_text() == edited


@pytest.mark.parametrize("label", ["clicked", None])
def test_an_append_reuses_the_recipe(table, tmp_path, label):
    first = run_job(table(LOG), tmp_path / "out", label="clicked", append=True)
    # Alone, this day would get no `split`.
    day = table("user,price,tags,clicked\nbo,2,c,1\n", "day.csv")

    later = run_job(day, tmp_path / "out", label=label, append=True)

    assert [row["tags"] for row in rows_in(tmp_path / "out")] == [[0, 1], [1], [2, 0], [2]]
    assert later.manifest.details["decisions"] == first.manifest.details["decisions"]


def test_the_saved_recipe_is_no_input(table, tmp_path):
    table(LOG)

    assert [run_job(tmp_path, tmp_path, label="clicked").rows for _ in range(2)] == [3, 3]


def test_a_label_does_not_go_with_a_recipe(table, tmp_path):
    with pytest.raises(BadInput, match="names its own label"):
        run_job(table(LOG), tmp_path / "out", label="clicked", recipe="avazu")


def test_the_command_shows_each_decision(cli, table, tmp_path):
    done = cli("ctr", table(LOG), "--label", "clicked", "--out", "out", "--json")

    assert done.returncode == 0, done.stderr
    printed = render(json.loads(done.stdout))
    assert "tags     split, categorify  lists, split by '|'" in printed
    assert f"edit {tmp_path}/out/recipe.yaml" in printed
    assert "Proposed recipe" in (tmp_path / "out/report.html").read_text()
    assert shardmill.load(tmp_path / "out").splits == {"train": 3}
