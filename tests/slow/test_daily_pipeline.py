import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import shardmill
from tests.api import client, wait_for
from tests.days import FEATURES, RECIPE, Days


@pytest.fixture
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.calls.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls, server.url = [], f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_schedule_holds_a_broken_day_alerts_and_goes_on(background, webhook, tmp_path):
    from examples import alert_on_held_day

    days = Days(tmp_path)
    days.write(1)
    recipe = shardmill.Recipe(**RECIPE | {"features": FEATURES[1:]})
    (tmp_path / "recipe.yaml").write_text(recipe.to_yaml())
    (tmp_path / "prefect.yaml").write_text(f"""
deployments:
  - name: every-night
    entrypoint: shardmill.flows.ctr.ctr
    concurrency_limit: {{limit: 1, collision_strategy: CANCEL_NEW}}
    schedules: [{{interval: 10}}]
    parameters:
      inputs: [{days.inputs}]
      out: {days.out}
      recipe: {tmp_path}/recipe.yaml
      append: true
      grow: true
      keep: 30
      max_drift: 0.4
""")

    def rows():
        manifest = days.out / "manifest.json"
        return manifest.exists() and json.loads(manifest.read_text())["rows"]

    with client() as api, background(sys.executable, "-m", "shardmill", "serve", "prefect.yaml"):
        automation = alert_on_held_day.main(webhook.url)
        for day in (1, 2, 3):
            days.write(day)
            wait_for(lambda day=day: rows() == 200 * day)
        assert webhook.calls == []

        days.write(4, price=lambda row: row["price"] * 100)
        assert "day04.csv, column price" in wait_for(lambda: webhook.calls)[0]
        [failed, *_] = wait_for(
            lambda: [r for r in api.read_flow_runs() if r.deployment_id and r.state.is_failed()]
        )
        assert "Nothing was published" in failed.state.message
        assert (failed.auto_scheduled, rows()) == (True, 600)

        days.write(4)
        wait_for(lambda: rows() == 800)
        api.delete_deployment(failed.deployment_id)
        api.delete_automation(automation.id)
    assert days.load().publication == 4


def test_a_model_follows_the_ids_from_day_to_day(server, shared, tmp_path):
    torch = pytest.importorskip("torch")
    from examples import daily_training

    generator = shared / "tools/make_events.py"
    subprocess.run([sys.executable, generator, tmp_path / "days", "400000", "20"], check=True)
    log = daily_training.main(tmp_path / "days", tmp_path / "out")

    assert [day["rows"] for day in log] == [20_000] * 20
    assert log[-1]["items"] > log[0]["items"]
    assert log[-1]["loss"] < log[0]["loss"]

    dataset = shardmill.load(tmp_path / "out")
    model = daily_training.Model(dataset.embedding_sizes)
    before, reused = model.tables["item"].detach().clone(), dataset.id_changes(19)["item"].reused
    model.follow(dataset, since=19)
    changed = torch.nonzero((model.tables["item"] != before).any(1)).ravel()
    assert changed.tolist() == reused.tolist() != []
