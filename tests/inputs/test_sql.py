"""A query's result, from a real PostgreSQL on loopback."""

from functools import partial

import pytest
from adbc_driver_postgresql import dbapi

from shardmill import BadInput
from shardmill.storage.remote import storage_options
from tests.inputs import RECIPE, numbers, run, with_column
from tests.postgres import PASSWORD

SERIES = "SELECT n, n % 2 AS y FROM generate_series({}, {}) AS n ORDER BY n".format


@pytest.fixture
def database(postgres, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    return postgres


def execute(database, statement):
    with dbapi.connect(database, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.execute(statement)


def test_a_result_is_sharded_cached_and_appended_to_by_its_content(database, out):
    job = partial(run, database, out, rows_per_shard=2)

    assert [shard.rows for shard in job(query=SERIES(1, 3)).manifest.shards] == [2, 1]
    assert not job(query=SERIES(1, 3)).ran
    for query in (SERIES(4, 5), SERIES(4, 5), SERIES(1, 3).lower()):
        job(query=query, append=True)

    assert numbers(out) == [1, 2, 3, 4, 5]


def test_a_changed_result_is_read_anew_but_not_appended(database, out):
    execute(database, f"CREATE TABLE log AS {SERIES(1, 2)}")
    job = partial(run, database, out, query="SELECT * FROM log")
    assert any("no ORDER BY" in note for note in job().notes)
    execute(database, "INSERT INTO log VALUES (3, 1)")

    with pytest.raises(BadInput, match="query-.* has changed since its rows were published"):
        job(append=True)
    job()
    assert numbers(out) == [1, 2, 3]


def test_numeric_is_exact(database, out):
    query = f"SELECT 1 AS n, true AS y, {2**60 + 1}::numeric AS big"

    run(database, out, with_column("big"), query=query)

    assert numbers(out, "more") == [2**60 + 1]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        (None, "Say which rows to read with --query"),
        ("SELECT * FROM absent", '"absent" does not exist'),
        ("SELECT 1 / (90000 - n) AS n FROM generate_series(1, 90000) n", "division by zero"),
        ("CREATE TABLE made (n int)", "read-only"),
        (SERIES(1, 0), "No rows"),
    ],
)
def test_a_bad_query_is_explained(database, out, query, cause):
    with pytest.raises(BadInput, match=cause):
        run(database, out, query=query)


def test_a_password_comes_from_the_credentials_and_is_never_stored_or_shown(postgres, out):
    with storage_options({"postgresql": {"password": PASSWORD}}):
        run(postgres, out, query=SERIES(1, 2))
    assert not any(b"s3cret" in file.read_bytes() for file in out.rglob("*") if file.is_file())

    with (
        storage_options({"postgresql": {"password": "wr0ng"}}),
        pytest.raises(BadInput, match="password authentication failed") as refusal,
    ):
        run(postgres, out, query=SERIES(1, 2))
    assert "wr0ng" not in str(refusal.value)
    for address in (postgres.replace("mill@", "mill:wr0ng@"), f"{postgres}?password=wr0ng"):
        with pytest.raises(BadInput, match="may not hold a password") as refusal:
            run(address, out, query=SERIES(1, 2))
        assert "wr0ng" not in str(refusal.value)


@pytest.mark.parametrize(
    ("value", "kind", "expected"),
    [
        ("12.34::money", "float64", 12.34),
        ("ARRAY[0.5::money, (-7)::money]", "float64", [0.5, -7]),
        ("4000000000::oid", "int64", 4_000_000_000),
        ("ARRAY[4294967295::oid, 1::oid]", "int64", [2**32 - 1, 1]),
        ("ARRAY[1.25::numeric]", "float64", [1.25]),
        ("'192.0.2.1'::inet", "text", "192.0.2.1"),
        ("NULL::inet", "text", ""),
        ("'{192.0.2.1,2001:db8::/32}'::inet[]", "text", ["192.0.2.1", "2001:db8::/32"]),
        ("lpad('f', 32, '0')::uuid", "text", "00000000-0000-0000-0000-00000000000f"),
        ("point(1, 2)", "text", "(1,2)"),
        ("'36 hours'::interval", "text", "36:00:00"),
    ],
)
def test_a_value_is_what_psql_shows(database, out, value, kind, expected):
    query = f'SELECT n % 2 AS y, n, {value} AS "a ""b" FROM generate_series(1, 3) n ORDER BY -n;'
    feature = {"columns": 'a "b', "names": "v"} | {"ops" if kind == "text" else "type": kind}

    run(database, out, RECIPE | {"features": [*RECIPE["features"], feature]}, query=query)

    assert (numbers(out), numbers(out, "v")) == ([3, 2, 1], [expected] * 3)


def test_enums_are_text_and_a_record_with_raw_fields_is_refused(database, out):
    execute(database, "CREATE TYPE size AS ENUM ('S', 'L')")
    execute(database, "CREATE TYPE visit AS (address inet, n int)")
    recipe = RECIPE | {"features": [{"columns": ["one", "many"], "ops": "text"}]}

    run(database, out, recipe, query="SELECT 1 y, 'L'::size one, '{S,L}'::size[] many")

    assert (numbers(out, "one"), numbers(out, "many")) == (["L"], [["S", "L"]])
    with pytest.raises(BadInput, match=r"Select them one by one, as in \(v\).address"):
        run(database, out, query="SELECT 1 y, 1 n, ROW('192.0.2.1', 1)::visit v")


@pytest.mark.parametrize("ending", [" -- the first three", ";\n"])
def test_a_query_may_end_in_a_comment_or_a_semicolon(database, out, ending):
    assert run(database, out, query=SERIES(1, 3) + ending).rows == 3
