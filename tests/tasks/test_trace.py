"""The timeline that `trace` writes."""

import json
from collections import Counter

import pytest

from shardmill import BadInput
from shardmill.flows.ctr import ctr


def spans_in(path):
    events = json.loads(path.read_text())["traceEvents"]
    threads = {each["tid"] for each in events if each["ph"] == "M"}
    spans = [each for each in events if each["ph"] == "X"]
    assert {each["tid"] for each in spans} == threads
    return sorted(spans, key=lambda each: each["ts"])


def test_tasks_and_blocks_lie_within_their_stages(server, tmp_path):
    trace = tmp_path / "traces/run.json"

    summary = ctr("demo:900", tmp_path / "out", rows_per_shard=300, workers=2, trace=trace)

    spans = spans_in(trace)
    stages = {each["name"]: each for each in spans if each["cat"] == "stage"}
    assert list(stages) == ["start-up", "split", "fit", "merge", "write", "publish"]
    assert sorted(each["name"] for each in spans if each["cat"] == "task") == sorted(summary.ran)
    assert Counter(each["name"] for each in spans if each["cat"] == "block")["write"] >= 3
    for each in spans:
        stage = stages.get(each["name"].split()[0], each)
        assert stage["ts"] <= each["ts"] <= each["ts"] + each["dur"] <= stage["ts"] + stage["dur"]

    again = ctr("demo:900", tmp_path / "out", rows_per_shard=300, workers=2, trace=trace)
    assert not again.ran
    assert not [each for each in spans_in(trace) if each["cat"] == "task"]


def test_a_failed_run_has_its_trace_and_no_other_file_is_replaced(server, tmp_path):
    (log := tmp_path / "log.csv").write_text(text := "a,b\n1,2\n")

    with pytest.raises(BadInput, match="exists and is no trace"):
        ctr(log, tmp_path / "out", trace=log, settle_seconds=0)
    with pytest.raises(BadInput, match="no column|expected"):
        ctr(log, tmp_path / "out", trace=tmp_path / "run.json", settle_seconds=0)

    assert log.read_text() == text
    assert "split" in [each["name"] for each in spans_in(tmp_path / "run.json")]
