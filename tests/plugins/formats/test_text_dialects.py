"""Text that is not plain CSV: other delimiters, escapes, libffm and nested JSON."""

import csv
import io
import json

import numpy as np
import pyarrow as pa
import pytest

import shardmill
from shardmill import BadInput
from shardmill.core.table import TableInput
from shardmill.plugins.formats import lines
from shardmill.plugins.formats.row_text import read_row_text
from shardmill.storage import store
from shardmill.tables import scanning
from shardmill.tables.format import Wanted
from shardmill.tables.values import Notation, as_integers, as_numbers
from tests.direct import encode
from tests.serverless import rows_in, run_job


def texts(content, *names, **reading):
    recipe = {"features": [{"columns": names, "ops": ["text"]}], "output": {"format": "parquet"}}
    return encode(content, recipe, **reading).columns


@pytest.mark.parametrize("name", ["users.csv", "comma.csv"])
def test_backslash_quotes(shared, name):
    path = shared / "inputs/backslash-quotes" / name

    assert texts(path, "place", escape="\\")["place"] == ['oldtown, "n/a", nowhere', "newtown"]
    with pytest.raises(BadInput, match="line 2: .*Set `escape`"):
        texts(path, "place")


def test_double_colons(shared, tmp_path):
    folder = shared / "inputs/double-colon-dat"

    run_job(folder / "movies.dat", tmp_path / "out", recipe=folder / "recipe.yaml")

    assert [len(row["genres"]) for row in rows_in(tmp_path / "out")] == [2, 1, 1]
    assert texts(folder / "movies.dat", "column_2")["column_2"][1] == "Saga: Part Two (1991)"
    assert texts(folder / "ratings.dat", "column_4")["column_4"][0] == "978300760"


def test_a_hash_sign_before_the_header(shared):
    path = shared / "inputs/hash-sign-header/books.csv"

    assert texts(path, "book", "pages") == {"book": ["1", "2"], "pages": ["200", "350"]}
    assert texts(path, "# book") == {"# book": ["1", "2"]}


def test_what_numpy_saves(tmp_path):
    np.savetxt(tmp_path / "t", [[1, 200], [30, 4]], fmt="%5d", header="book pages")

    assert texts(tmp_path / "t", "book", "pages") == {"book": ["1", "30"], "pages": ["200", "4"]}


@pytest.mark.parametrize(
    ("written", "reading"),
    [
        ({"delimiter": "\t"}, {}),
        ({"delimiter": "\t", "quoting": csv.QUOTE_ALL}, {}),
        ({"delimiter": " ", "quoting": csv.QUOTE_ALL}, {}),
        ({"escapechar": "\\", "doublequote": False}, {"escape": "\\"}),
        ({"delimiter": "§"}, {"delimiter": "§", "quoted": True}),
    ],
)
def test_what_the_csv_module_writes_is_read_back(monkeypatch, written, reading):
    monkeypatch.setattr(lines, "CHUNK_BYTES", 7)
    values = [
        "a\tb",
        'say "x"',
        '"',
        "two\nlines",
        "c,  d",
        "e\\",
        "é§",
        "a long value, past a view",
    ]
    file = io.StringIO()
    csv.writer(file, **written).writerows([["n", "x"], *enumerate(values)])

    assert texts(file.getvalue(), "x", rows_per_shard=3, **reading)["x"] == values


def test_one_quoted_title_does_not_make_tabs_quoted():
    assert texts('n\tx\n1\t"Hi"\n2\t"A" b\n3\tc\n', "x")["x"] == ['"Hi"', '"A" b', "c"]


def test_one_column_is_not_cut_into_words():
    assert texts("x\nRoute 66\nRoute 1\nRoute 2\n", "x")["x"][0] == "Route 66"
    assert texts("New York\nSan Jose\n", "column_1", header=False)["column_1"][0] == "New York"


def test_a_bad_row_among_runs_of_spaces_has_its_line():
    with pytest.raises(BadInput, match="line 4: expected 2 fields, found 3"):
        texts("x  y\n1   2\n\n 3 4 5\n6\t7\n", "x", delimiter="whitespace")


@pytest.mark.parametrize(
    ("text", "decimal", "value"),
    [
        ("1,234.75", ".", 1234.75),
        ("-1,234,567", ".", -1234567),
        ("1'234", ".", 1234),
        ("1.234,75", ",", 1234.75),
        ("NaN", ".", np.nan),
        ("nan", ",", np.nan),
        ("1,234", ".", np.inf),
        ("1,23.5", ".", np.inf),
        ("1.234", ",", np.inf),
        ("1.234,75", ".", np.inf),
    ],
)
def test_a_number_is_read_if_it_has_one_reading(text, decimal, value):
    np.testing.assert_equal(as_numbers(pa.array([text]), Notation(decimal=decimal))[0], [value])


def test_a_long_grouped_integer_stays_exact():
    column = pa.array(["9,007,199,254,740,993"])

    assert as_integers(column, as_numbers(column)[0])[0].tolist() == [2**53 + 1]


def test_a_file_of_grouped_numbers_needs_no_option():
    recipe = {"features": [{"columns": "x", "ops": [{"fill": -1}]}]}

    assert encode("x;y\n1.234,75;a\nNaN;b\n", recipe).columns["x"] == [1234.75, -1]
    assert encode("x;y\n1,234.75;a\n2;b\n", recipe).columns["x"] == [1234.75, 2]


def test_libffm_has_a_list_for_each_field(shared):
    found = texts(shared / "inputs/libffm-text/train.ffm", "label", "field_0_value", "field_2")

    assert found["label"] == ["1", "0", "0"]
    assert found["field_0_value"] == [["0.5"], [], ["0.25"]]
    assert found["field_2"] == [["40"], ["40"], ["41", "42"]]


def test_a_bad_libffm_item_is_named():
    with pytest.raises(BadInput, match="line 4: '1:7' does not fit"):
        texts("1 0:3:1\n\n0 0:4:1\n0 0:4:1 1:7\n", "field_0")


def test_nested_json(shared):
    folder = shared / "inputs/nested-json"

    assert texts(folder / "sessions.jsonl", "events.item")["events.item"] == [["7", "8"], ["7"]]
    assert texts(folder / "reviews.jsonl", "style.size")["style.size"] == ["M", "L", ""]


def test_a_list_of_objects_is_found_past_the_sample():
    rows = [{"a": {"b": 1}}] * 2500 + [{"a": [{"b": 2}, {}]}, {"a": []}, {"a.b": 3}]

    found = texts("".join(json.dumps(row) + "\n" for row in rows), "a.b")["a.b"]

    assert found[-4:] == [["1"], ["2", ""], [], ["3"]]


def test_keras_reads_numbers_as_the_shards_do(tmp_path):
    import tensorflow as tf

    written = ["1,234.75", "1,234,567", "1'234", "NaN"]
    (tmp_path / "t.csv").write_text("x;y\n" + "".join(f"{text};a\n" for text in written))
    recipe = {"features": [{"columns": "x", "ops": [{"fill": -1}]}]}
    run_job(tmp_path / "t.csv", tmp_path / "out", recipe=recipe)
    layer = shardmill.load(tmp_path / "out").keras_preprocessor()

    served = layer({"x": tf.constant(written)})["x"].numpy().tolist()

    assert served == [row["x"] for row in rows_in(tmp_path / "out")] == [1234.75, 1234567, 1234, -1]
    with pytest.raises(tf.errors.InvalidArgumentError, match="1,234"):
        layer({"x": tf.constant(["1,234"])})


def test_rows_with_escapes_are_copied_as_they_were_written(tmp_path):
    rows = [b'1::"a\\"\nb"\n', b"2::c\\::d\n"]
    (tmp_path / "t").write_bytes(b"n::x\n" + b"".join(rows))
    file = store.stat(str(tmp_path / "t"))
    options = TableInput(delimiter="::", escape="\\", quoted=True)
    shard = scanning.first_shard(file, scanning.describe(file, options, Wanted()), options, 10)

    [read] = read_row_text(shard, "utf-8", bare=False)

    assert read().joined(np.array([1, 0])).tobytes() == rows[1] + rows[0]
