"""Each table's times are read in their own format, and no row or request is at the wrong time."""

import time
from datetime import UTC, date, datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill
from shardmill import BadInput
from tests.fuzz.parsers import nanoseconds_of
from tests.serverless import rows_in, run_job

MARCH = [datetime(2025, 3, day, tzinfo=UTC) for day in (1, 3, 5)]
LOG_TIMES = [datetime(2025, 3, day, 12, tzinfo=UTC) for day in (2, 3, 6)]
SPELLINGS = {
    "iso": datetime.isoformat,
    "unix": lambda moment: str(int(moment.timestamp())),
    "unix_ms": lambda moment: str(1000 * int(moment.timestamp())),
    "excel": lambda moment: str(moment.timestamp() / 86_400 + 25_569),
    "%d.%m.%Y %H": lambda moment: moment.strftime("%d.%m.%Y %H"),
}


@pytest.fixture
def prices(tmp_path):
    """The prices that the log's three rows are joined with."""

    def joined(log_format, since, **join):
        pq.write_table(
            pa.table({"item": ["a"] * 3, "since": since, "price": [10, 20, 30]}),
            tmp_path / "p.parquet",
        )
        lines = [f"a,{SPELLINGS[log_format](moment)}\n" for moment in LOG_TIMES]
        (tmp_path / "log.csv").write_text("".join(["item,at\n", *lines]))
        join |= {
            "path": str(tmp_path / "p.parquet"),
            "on": "item",
            "as_of": "since",
            "columns": "price",
        }
        recipe = {
            "time": {"column": "at", "format": log_format},
            "join": [join],
            "features": [{"columns": "price"}],
        }
        run_job(tmp_path / "log.csv", tmp_path / "out", recipe=recipe)
        return [row["price"] for row in rows_in(tmp_path / "out")]

    return joined


@pytest.mark.parametrize("log_format", SPELLINGS)
def test_typed_times_and_iso_text_need_no_format_beside_any_log(prices, log_format):
    days = [date(2025, 3, day) for day in (1, 3, 5)]

    for since in (MARCH, days, list(map(str, days))):
        assert prices(log_format, since) == [10, 20, 30]


@pytest.mark.parametrize("side_format", SPELLINGS)
def test_a_side_table_may_have_another_format_than_the_log(prices, side_format):
    since = list(map(SPELLINGS[side_format], MARCH))

    assert prices("unix_ms", since, time_format=side_format) == [10, 20, 30]


@pytest.mark.parametrize(
    ("log_format", "side_format"),
    [("unix_ms", "unix"), ("unix", "unix_ms"), ("unix", "excel"), ("iso", "unix")],
)
def test_times_that_cannot_be_on_one_clock_are_refused(prices, log_format, side_format):
    with pytest.raises(BadInput, match="`time_format`"):
        prices(log_format, list(map(SPELLINGS[side_format], MARCH)))


def test_a_request_with_no_time_is_at_the_present(prices, tmp_path):
    prices("iso", [*MARCH[:2], datetime(2190, 1, 1, tzinfo=UTC)])
    assert shardmill.load(tmp_path / "out").transform({"item": "a"})["price"] == [20]

    now = int(time.time())
    (tmp_path / "log.csv").write_text(f"user,at\nann,{now - 7000}\nann,{now - 6000}\n")
    windows = [
        {"columns": "user", "names": over, "window": {"by": "user", "over": over, "take": "count"}}
        for over in ("1h", "1d")
    ]
    recipe = {"time": {"column": "at", "format": "unix"}, "features": windows}
    run_job(tmp_path / "log.csv", tmp_path / "recent", recipe=recipe)
    served = shardmill.load(tmp_path / "recent").transform({"user": "ann"})
    assert (served["1h"], served["1d"]) == ([0], [2])


@pytest.mark.parametrize("times", [["2025-03-02 10:00", "2025-03-01 09:00"], [20, 10]], ids=str)
@pytest.mark.parametrize(
    "rules",
    [
        {"features": [{"columns": "item", "ops": "text", "history": {"by": "user", "last": 2}}]},
        {"split": {"last": {"test": 1}, "key": "user"}},
        {"group": {"by": "user", "last": 2}},
    ],
    ids=["history", "last", "group"],
)
def test_a_rule_that_needs_an_order_is_told_it_where_the_table_has_times(tmp_path, rules, times):
    (log := tmp_path / "log.csv").write_text(f"user,item,ts\nann,b,{times[0]}\nann,a,{times[1]}\n")
    recipe = {"features": [{"columns": "item", "ops": "text"}]} | rules

    with pytest.raises(BadInput, match=r"`time: ts`, or `order: input`"):
        run_job(log, tmp_path / "out", recipe=recipe)
    log.write_text("user,item,note,note\nann,a,x,y\nann,b,y,z\n")
    assert run_job(log, tmp_path / "out", recipe=recipe).rows


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_times_that_no_feature_reads_are_found_in_any_format(tmp_path, suffix):
    frame = pd.DataFrame({"user": ["ann", "ann"], "seen": MARCH[1::-1], "tags": [[1], [2, 3]]})
    log = tmp_path / f"log.{suffix}"
    if suffix == "parquet":
        frame.to_parquet(log)
    else:
        frame.to_json(log, orient="records", lines=True, date_format="iso")
    window = {"columns": "user", "names": "n", "window": {"by": "user", "take": "count"}}

    with pytest.raises(BadInput, match="`time: seen`"):
        run_job(log, tmp_path / "out", recipe={"features": [window]})


def test_a_time_with_an_endless_exponent_is_the_number_that_it_rounds_to():
    texts = ["1e-" + "9" * 30, "0e" + "9" * 30, "1e" + "9" * 30, "1.5e3"]

    assert nanoseconds_of(texts, "unix") == [0, 0, None, 1500 * 10**9]
