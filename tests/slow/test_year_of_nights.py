"""The shipped nightly deployment, run as a schedule would, on a year of ordinary days."""

import re

import shardmill
from tests import traffic
from tests.serverless import rows_in

DAYS = 365


def test_no_ordinary_day_is_held_and_every_broken_one_is(cli, ctr, tmp_path):
    logs, out, recipe = tmp_path / "logs", tmp_path / "out", tmp_path / "recipe.yaml"
    logs.mkdir()
    recipe.write_text(shardmill.Recipe(**traffic.RECIPE).to_yaml())
    parameters = {"inputs": logs, "out": out, "recipe": recipe, "settle_seconds": 0}
    command = ["run", "ctr-nightly", *(f"-p{name}={value}" for name, value in parameters.items())]

    # A process for each night would only add its start-up.
    for day in range(DAYS - 1):
        traffic.write_day(logs, day)
        ctr(logs, recipe=recipe, **traffic.nightly_parameters())
    for broken, message in traffic.BREAKS.values():
        traffic.write_day(logs, DAYS - 1, broken(DAYS - 1))
        held = cli(*command)
        assert held.returncode == 1
        assert re.search(message, held.stderr)
    traffic.write_day(logs, DAYS - 1)

    assert cli(*command).returncode == 0
    assert len(rows_in(out)) == sum(len(traffic.rows_of(day)) for day in range(DAYS))
