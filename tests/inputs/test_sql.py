"""A query's result, from a real PostgreSQL on loopback."""

from functools import partial

import pytest
from adbc_driver_postgresql import dbapi

from shardmill import BadInput
from shardmill.core.remote import storage_options
from tests.inputs import numbers, run, with_column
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
        ("SELECT point(1, 2) AS n", "n::text"),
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


def test_money_comes_with_a_warning_that_it_is_in_cents(database, out):
    summary = run(database, out, query="SELECT 12.34::money AS n, 1 AS y ORDER BY n")

    assert numbers(out) == [1234]
    assert [note for note in summary.notes if "'n' is money" in note]


@pytest.mark.parametrize("ending", [" -- the first three", ";\n"])
def test_a_query_may_end_in_a_comment_or_a_semicolon(database, out, ending):
    assert run(database, out, query=SERIES(1, 3) + ending).rows == 3
