"""A short run of each fuzzer, and the cases that longer runs have found."""

import io
import math
import os
import re
import signal
import subprocess
import sys
from collections import Counter

import pyarrow as pa
import pytest

from shardmill import BadInput
from shardmill.kernels.times import second_of, seconds_of
from tests.fuzz import parsers
from tests.fuzz.campaign import Limits, supervised
from tests.table_writers import write_edited_sheet

FOUND = [("archive", 11), ("archive", 104272), ("avro", 830), ("avro", 1022338)]
FOUND += [("excel", 6), ("excel", 82)]


CHECKED = ["delimited", "numbers", "times", "tfrecord", "sequencefile"]


@pytest.mark.long
def test_our_own_parsers_stay_in_bounds_and_agree_with_their_twins():
    command = [sys.executable, "-m", "tests.fuzz", *CHECKED, "--cases", "300"]
    # Most of the time goes to compiling, which is quicker with no optimising.
    environment = os.environ | {"NUMBA_OPT": "0"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    assert done.returncode == 0, done.stdout + done.stderr
    assert re.findall(r"(\w+): 300 cases .*'read'", done.stdout) == CHECKED


@pytest.mark.parametrize(
    ("fault", "told"),
    [(signal.pause, "hangs"), (os.abort, "SIGABRT"), ([].pop, "IndexError")],
)
def test_a_hang_a_crash_and_an_error_are_told_with_their_seed(capfd, fault, told):
    def check(name, seed):
        return fault() if seed == 7 else "read"

    assert not supervised(check, "faulty", Limits(range(9), 60, hang_seconds=1))
    assert re.search(f"faulty, seed 7: .*{told}", capfd.readouterr().out, re.DOTALL)


@pytest.mark.parametrize(("name", "cases"), [("parquet", 200), ("snappy", 2000)])
def test_pages_are_decoded_as_other_libraries_decode_them(name, cases):
    outcomes = Counter(parsers.check(name, seed) for seed in range(cases))

    assert min(outcomes["read"], outcomes["refused"]) > cases / 5


@pytest.mark.parametrize(
    "name", sorted({*parsers.PARSERS} - {"json", "parquet", "sequencefile", "snappy"})
)
def test_damaged_input_gives_the_right_rows_or_a_refusal(name):
    assert {parsers.check(name, seed) for seed in range(30)} <= {"read", "refused"}


@pytest.mark.parametrize(("name", "seed"), FOUND)
def test_damage_that_once_gave_a_traceback_is_refused(name, seed):
    assert parsers.check(name, seed) == "refused"


def test_a_huge_row_number_is_refused_without_a_walk_up_to_it(tmp_path):
    write_edited_sheet(huge := io.BytesIO(), [["n"], [1]], b'<row r="2"', b'<row r="99999999999"')

    with pytest.raises(BadInput, match="skips to a row past 1,048,576"):
        parsers.rows_of(tmp_path, huge.getvalue())


def test_a_form_feed_at_the_end_of_a_libffm_line_is_a_space(tmp_path):
    rows = parsers.rows_of(tmp_path, b"1 0:3:1\f\n\f0 0:4:1\n", "libffm")

    assert [(row["label"], row["field_0"]) for row in rows] == [("1", ["3"]), ("0", ["4"])]


@pytest.mark.parametrize("text", ["25 Dec 2026 3:04 GMT+9900", "25 Dec 2026 3:" + "9" * 30])
def test_an_impossible_offset_or_minute_is_no_time(text):
    assert second_of(text, "iso") == math.inf


@pytest.mark.parametrize(("text", "pattern"), [("0000-02-28", "iso"), ("28/02/0000", "%d/%m/%Y")])
def test_the_year_zero_is_no_time_in_a_column_either(text, pattern):
    assert seconds_of(pa.array([text]), pattern).tolist() == [math.inf]


def test_a_row_of_totals_that_is_not_utf_8_is_refused(tmp_path):
    with pytest.raises(BadInput, match="looks like a row of totals"):
        parsers.rows_of(tmp_path, b"name,n\na,2\nb,3\nc,4\nTotal,9\xf9\n")
