import json

import pytest

from shardmill import BadInput
from shardmill.deployments.loading import load_deployments
from shardmill.options import JOBS

GOOD = """\
deployments:
  - name: mine
    entrypoint: shardmill.flows.ctr.ctr
    schedules: [{cron: "0 2 * * *"}]
    parameters:
      inputs: /data/logs
      out: /data/out
"""


def test_every_job_ships_a_demo_and_no_schedule_is_on():
    shipped = load_deployments()

    assert {f"{job}-demo" for job in JOBS} <= {each.name for each in shipped}
    assert not any(schedule.active for each in shipped for schedule in each.all_schedules)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("out:", "outt:", r"line 7, deployments\[0\].parameters.outt: .*Did you mean 'out'"),
        ("/data/out", "out", "line 7, .*'out' is a relative path"),
        ("flows.ctr.ctr", "flows.ctr.crt", "line 3, .*Did you mean 'shardmill.flows.ctr.ctr'"),
        ("schedules", "shedules", "line 4, .*Did you mean 'schedules'"),
        ("      out", "\tout", "line 7: .*Indent with spaces"),
        ("      out", "      inputs", "line 7: 'inputs' is given twice"),
        ("/data/out", "s3://key:secret@bucket/out", "line 7, .*signature or password"),
        ("/data/logs", "https://127.0.0.1/d?sv=1&sig=x", "line 6, .*Secret block"),
        ("/data/out", "/data/{{ prefect.variables.day }}", "line 7, .*templates"),
        ("/data/out", "!!python/object/apply:os.getcwd []", "line 7: could not determine"),
        ("/data/logs", r'"/data/caf\udce9"', r"line 6, .*not UTF-8. Name its folder"),
        (GOOD, "", "line 1"),
    ],
)
def test_a_mistake_is_refused_with_its_line(tmp_path, old, new, message):
    (tmp_path / "prefect.yaml").write_text(GOOD.replace(old, new))

    with pytest.raises(BadInput, match=message):
        load_deployments(str(tmp_path / "prefect.yaml"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "clean.yaml").write_text(GOOD)
    (tmp_path / "windows.yaml").write_text(GOOD, encoding, newline="\r\n")

    assert load_deployments(str(tmp_path / "windows.yaml")) == load_deployments(
        str(tmp_path / "clean.yaml")
    )


def test_run_takes_a_deployments_parameters_here_and_now(cli, tmp_path):
    done = cli(
        "run",
        "ctr-demo",
        "-p",
        "inputs=[demo:60]",
        "-p",
        "out=here",
        "-p",
        "rows_per_shard=25",
        "--json",
    )
    misspelt = cli("run", "ctr/ctr-demo", "-p", "fromat=tsv")

    assert json.loads(done.stdout)["shards"] == 3
    assert (tmp_path / "here/manifest.json").exists()
    assert misspelt.returncode == 2
    assert "Did you mean 'format'?" in misspelt.stderr
