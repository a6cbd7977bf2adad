"""Rows and fields that a delimited file could lose or misread in silence."""

import pytest

from shardmill import BadInput
from shardmill.core.table import TableInput
from shardmill.storage import store
from shardmill.tables.format import Wanted
from shardmill.tables.scanning import describe
from tests.direct import encode

COLUMNS = ["user", "ad", "click"]


def texts(content, *names, **reading):
    return encode(content, {"features": [{"columns": names, "ops": ["text"]}]}, **reading)


def numbers(content, *names, **reading):
    recipe = {"features": [{"columns": names, "ops": [{"clip": {"min": 0}}]}]}
    return encode(content, recipe, **reading).columns


@pytest.mark.parametrize(
    ("content", "ads"),
    [
        ("u1,ad7,true\nu2,ad8,false\nu3,ad9,false\n", ["ad7", "ad8", "ad9"]),
        ("u1,ad7,true\nu2,ad8,0\nu3,ad9,1\n", ["ad7", "ad8", "ad9"]),
        ("u1,ad7,1\nu2,ad,0\nu3,ad9,0\n", ["ad7", "ad", "ad9"]),
        ("u1,ad7,1\nuser,ad,0\nu3,ad9,0\n", ["ad7", "ad", "ad9"]),
        ("u1,ad,1\nu2,ad8,0\n", ["ad", "ad8"]),
        ("Clicks\n\nuser,ad,click\nu1,ad7,true\n", ["ad7"]),
        ("who,what,clicked\nu1,ad7,1\n", ["ad7"]),
    ],
)
def test_given_columns_lose_no_row_to_a_supposed_header(content, ads):
    assert texts(content, "ad", columns=COLUMNS).columns["ad"] == ads


@pytest.mark.parametrize(
    ("content", "kind"), [("who,what,did\nu1,ad7,true\n", "data"), ("a,b,c\nu,v,1\n", "a header")]
)
def test_a_doubtful_first_row_gets_a_warning(tmp_path, content, kind):
    (tmp_path / "t").write_text(content)

    layout = describe(store.stat(str(tmp_path / "t")), TableInput(columns=COLUMNS), Wanted(["ad"]))

    assert f"line 1 was read as {kind}" in layout.notes[0]


def test_text_after_a_closing_quote_makes_a_bad_row():
    content = 'x,y\n"Best deal,1\nb,0\nc,0\n"Great offer,0\ne,1\n"f" ,1\n'

    with pytest.raises(BadInput, match="line 2: text follows a closing quote"):
        texts(content, "x")
    skipped = texts(content, "x", max_bad_rows=1)
    assert skipped.columns["x"] == ["e", "f"]
    assert sum(skipped.dropped.values()) == 1


@pytest.mark.parametrize("filler", [0, 300])
def test_a_decimal_comma_in_one_column_does_not_settle_another(filler):
    content = "a,b\n" + '"1,2",7\n' * filler + '"1,2","1,234"\n'

    with pytest.raises(BadInput, match="column b: '1,234' may be a fraction or count thousands"):
        numbers(content, "a", "b")
    assert numbers(content, "a", "b", decimal=",")["b"][-1] == pytest.approx(1.234)
    assert numbers(content + '"1,2","0,5"\n', "a", "b")["b"][-2] == pytest.approx(1.234)


@pytest.mark.parametrize("filler", [1, 300, 30_000])
def test_a_point_among_whole_numbers_is_ambiguous_in_any_row(filler):
    content = "x;y\n" + "999;a\n" * filler + "1.234;a\n"

    with pytest.raises(BadInput, match="column x: '1.234' may be a fraction or count thousands"):
        numbers(content, "x")
    assert numbers(content, "x", thousands=".")["x"][-1] == 1234
    assert numbers(content + "2.5;a\n", "x")["x"][-2] == pytest.approx(1.234)


@pytest.mark.parametrize("rows_per_shard", [1, 100])
@pytest.mark.parametrize("pad", [0, 45, 46, 47])
def test_a_crlf_among_carriage_returns_is_a_line_end(rows_per_shard, pad):
    long = "d" * (pad + 1)
    content = f'x,y\ra,0\rb,0\rc,0\r{long},0\r\n"e\r,",0\r\nf,0\r\r\ng,0' + "\rh,0" * 6 + "\r\n"

    found = texts(content, "x", rows_per_shard=rows_per_shard).columns["x"]

    assert found == ["a", "b", "c", long, "e\r,", "f", "g", *"h" * 6]
