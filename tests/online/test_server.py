"""`shardmill online`, as a client sees it."""

import json

import onnx
import pyarrow as pa
import pytest
from onnx.parser import parse_model

from shardmill.cli.main import run
from tests.days import FEATURES, Days, day_rows
from tests.online.replay import replay
from tests.online.server import health_once, online, post

ARROW = "application/vnd.apache.arrow.stream"
COUNT = {"columns": "click", "names": "rows", "window": {"by": "user", "take": "count"}}
MEAN = {"columns": "price", "names": "mean", "window": {"by": "item", "take": "mean"}}
SEEN = {"columns": "n", "names": "seen", "type": "int64", "history": {"by": "user", "last": 2}}
ASKED = {"context": {"user": "user03x"}, "rows": [{"n": 0, "item": "new", "price": 1}]}
MODEL = """
<ir_version: 9, opset_import: ["": 20]>
twice (float[N, 1] rows) => (float[N, 1] score) { score = Add(rows, rows) }
"""


@pytest.fixture
def days(tmp_path):
    days = Days(tmp_path, features=[*FEATURES, COUNT, MEAN | {"ops": {"fill": "nan"}}, SEEN])
    days.add(1, grow=True)
    return days


def test_a_day_with_repeats_disorder_a_kill_and_a_publication(tmp_path):
    """The slow suite plays a whole day, on Redis too."""
    replay(tmp_path, None, count=2000, step=3600)


def test_json_arrow_a_token_and_bad_requests(days):
    with online(days.out, SHARDMILL_TOKEN="s3cret") as client:
        assert client.post("/features", json=ASKED).status_code == 401
        assert client.get("/metrics", headers={"authorization": "Bearer no"}).status_code == 401
        assert client.get("/health").json() == {"status": "ok", "publication": 1, "behind": False}
        assert "/features" in client.get("/openapi.json").json()["paths"]
        assert "swagger" in client.get("/docs").text
        client.headers["authorization"] = "Bearer s3cret"

        def as_arrow(path, table):
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as stream:
                stream.write(table)
            return client.post(
                path, content=sink.getvalue().to_pybytes(), headers={"content-type": ARROW}
            )

        assert as_arrow("/events", pa.Table.from_pylist(day_rows(2))).json()["added"] == 200
        good = day_rows(3)[3]
        for path, body, status, cause in (
            ("/events", {"events": [good, good | {"price": "dear"}]}, 400, "column price"),
            ("/events", {"event": [good]}, 400, "`events`"),
            ("/events", {"events": [good, 7]}, 400, "events"),
            ("/events", {"events": [{}] * 100_001}, 413, "100,000 rows"),
            ("/events", b" " * (17 << 20), 413, "16 MB"),
            ("/features", b"[" * 100_000, 400, "JSON"),
            ("/features", b"\xff", 400, "JSON"),
            ("/features", {"rows": [{"user": "a"}]}, 400, "no column"),
            ("/features", ASKED | {"context": {"user": {"a": []}}}, 400, "user"),
        ):
            response = client.post(path, content=body if type(body) is bytes else json.dumps(body))
            assert (response.status_code, cause in response.json()["error"]) == (status, True), body
        refused = client.post("/features", content=b"no", headers={"content-type": ARROW})
        assert "no Arrow stream" in refused.json()["error"]

        answer = post(client, "/features", **ASKED)
        found = answer["features"]
        assert (found["rows"], found["mean"], found["seen"]) == ([16], [None], [[2153, 2178]])
        assert post(client, "/features", rows=[])["features"]["rows"] == []
        rows = pa.Table.from_pylist(
            ASKED["rows"], metadata={"context": json.dumps(ASKED["context"])}
        )
        table = pa.ipc.open_stream(as_arrow("/features", rows).content).read_all()
        assert table.drop_columns("mean").to_pydict() | {"mean": [None]} == found
        assert table.schema.metadata == {b"publication": b"1"}
        metrics = client.get("/metrics").text
        assert "shardmill_unseen_share 0.5\n" in metrics
        assert 'shardmill_request_seconds_count{path="/events",status="413"} 2.0' in metrics
        assert "shardmill_newest_event_age_seconds " in metrics


def test_a_model_scores_and_is_never_given_ids_that_it_lacks(days, tmp_path):
    onnx.save(parse_model(MODEL), model := tmp_path / "model.onnx")
    with online(days.out, "--model", model) as client:
        assert post(client, "/score", **ASKED) == {"scores": [16], "publication": 1}
        for headers in ({"origin": "https://example.com"}, {"host": "example.com"}):
            assert client.post("/score", json=ASKED, headers=headers).status_code == 403

        days.write(2, size=lambda row: 1)
        days.recipe["features"].append({"columns": "size", "window": {"by": "user", "take": "max"}})
        days.run(grow=True)
        health_once(client, publication=2)
        assert post(client, "/events", events=day_rows(3))["added"] == 200
        assert post(client, "/score", **ASKED) == {"scores": [48], "publication": 2}

        days.write(3, size=lambda row: 1)
        days.run(grow=True)
        health_once(client, publication=2, behind=True)
        assert post(client, "/score", **ASKED) == {"scores": [48], "publication": 2}


def test_what_cannot_be_served_safely_is_refused_at_once(days, tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("SHARDMILL_TOKEN", raising=False)
    onnx.save(parse_model(MODEL.replace("rows", "row")), model := tmp_path / "model.onnx")

    assert run(["online", str(days.out), "--host", "0.0.0.0"]) == 2
    assert "Set SHARDMILL_TOKEN" in capsys.readouterr().err
    assert run(["online", str(days.out), "--model", str(model)]) == 2
    assert "Did you mean 'rows'" in capsys.readouterr().err
