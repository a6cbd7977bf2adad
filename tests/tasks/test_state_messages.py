"""Prefect's event feed, which `forget` cannot clean, gets none of the input's values."""

import json

import pytest

from shardmill import BadInput
from shardmill.tasks.state_messages import without_values
from tests.api import client, logs_of, wait_for
from tests.clicks import write_log


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("a.csv has no column 'user'.", "a.csv has no column 'user'."),
        (
            "a.csv, line 6, column it's: expected a number, found \"o'hara\". Mend it.",
            "a.csv, line 6, column it's: expected a number, found .... Mend it.",
        ),
        (
            "a.parquet, row 2, column id: 1e40 is too large for float32.",
            "a.parquet, row 2, column id: ... is too large for float32.",
        ),
        (
            "a.csv has the key 17.0 where b.csv has 17, so the join would miss it.",
            "a.csv spells one number in two ways. The log has them.",
        ),
    ],
)
def test_only_values_are_left_out(message, expected):
    assert without_values(message) == expected


def test_a_bad_value_is_in_the_error_and_the_log_but_in_no_event(ctr, tmp_path):
    log = write_log(tmp_path / "train.txt", 5)
    fields = log.read_text().splitlines()[0].split("\t")
    log.write_text(log.read_text() + "\t".join([fields[0], "a-private-key", *fields[2:]]) + "\n")

    state = ctr(log, return_state=True)

    with pytest.raises(BadInput, match="line 6, column I1: .* 'a-private-key'"):
        state.result()
    run_id = state.state_details.flow_run_id
    with client() as api:
        assert any("a-private-key" in each.message for each in logs_of(api, run_id))

        def failures():
            own = {"any_resource": {"id": [f"prefect.flow-run.{run_id}"]}}
            events = api.request("POST", "/events/filter", json={"filter": own}).json()["events"]
            failed = [json.dumps(each) for each in events if each["event"].endswith(".Failed")]
            return len(failed) > 1 and failed

        for event in wait_for(failures):
            assert "line 6, column I1" in event
            assert "a-private-key" not in event
