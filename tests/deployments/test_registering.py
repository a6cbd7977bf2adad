"""What a restart of `serve` keeps. Edits are the requests that the UI makes."""

import json
from uuid import uuid4

import pytest
from prefect.client.schemas.actions import DeploymentUpdate, WorkPoolCreate
from prefect.client.schemas.schedules import CronSchedule

from shardmill import BadInput
from shardmill.cli.main import run as command
from shardmill.deployments.deploying import deploy as deploy_all
from shardmill.deployments.loading import Deployment
from shardmill.deployments.registering import LAST_SERVED, for_prefect, register
from shardmill.options import JOBS
from tests.api import client

NIGHTLY = {"cron": "0 2 * * *", "timezone": "Europe/Berlin", "active": False}
PARAMETERS = {"inputs": ["/data/in"], "out": "/data/out", "append": True}
PULL = [{"prefect.deployments.steps.set_working_directory": {"directory": "/work"}}]


class Served:
    """A deployment of its own. It is paused, so that no schedule starts a run."""

    def __init__(self, api):
        self.api, self.name = api, uuid4().hex

    def file(self, **changes):
        said = {"paused": True, "parameters": PARAMETERS, "schedules": [NIGHTLY], "tags": ["a"]}
        entrypoint = JOBS["ctr"].entrypoint
        return Deployment(**{"name": self.name, "entrypoint": entrypoint} | said | changes)

    def start(self, for_workers=False, **changes):
        self.id, self.kept, _ = register(self.api, self.file(**changes), for_workers=for_workers)
        return self.api.read_deployment(self.id)

    def edit(self, **changes):
        self.api.update_deployment(self.id, DeploymentUpdate(**changes))


@pytest.fixture
def served(server):
    with client() as api:
        yield (served := Served(api))
        api.delete_deployment(served.id)


def schedules(deployment):
    return {(s.schedule.cron, s.schedule.timezone, s.active) for s in deployment.schedules}


def test_the_uis_edits_stay_until_the_file_changes_that_very_setting(served):
    served.start(concurrency_limit=1)
    mine = {"inputs": ["/mine/in"], "out": "/mine/out", "append": True, "workers": 3}
    served.edit(parameters=mine, tags=["b"], description="Mine", concurrency_limit=5)

    again = served.start(concurrency_limit=1)
    assert (again.parameters, again.tags, again.description) == (mine, ["b"], "Mine")
    assert again.global_concurrency_limit.limit == 5
    assert {"parameters.out", "limit", "tags.a"} < set(served.kept)
    assert "parameters.append" not in served.kept

    new = {"inputs": ["/data/in"], "out": "/new/out", "format": "tsv"}
    changed = served.start(parameters=new, tags=["a", "c"], concurrency_limit=2)
    assert changed.parameters == new | {"inputs": ["/mine/in"], "workers": 3}
    assert (sorted(changed.tags), changed.description) == (["b", "c"], "Mine")
    assert changed.global_concurrency_limit.limit == 2


def test_parameters_typed_the_usual_way_reach_the_server_in_their_declared_types(served):
    typed = {"inputs": "/data/in", "keep": 30, "missing": [-1], "workers": "2", "label": "y"}
    file = {
        "parameters": PARAMETERS | typed | {"out": "~/out", "rows_per_shard": ""},
        "schedules": [NIGHTLY | {"parameters": {"keep": 7}}],
    }
    declared = {"inputs": ["/data/in"], "keep": "30", "missing": ["-1"], "workers": 2}

    for live in (served.start(**file), served.start(**file)):
        assert live.parameters == PARAMETERS | declared | {"label": ["y"], "out": "~/out"}
        assert live.schedules[0].parameters == {"keep": "7"}


def test_a_pause_in_the_ui_stays(served):
    served.start(paused=False)
    served.edit(paused=True)

    assert served.start(paused=False).paused


def test_schedules_merge_setting_by_setting(served):
    (shipped,) = served.start().schedules
    in_tokyo = CronSchedule(cron="0 2 * * *", timezone="Asia/Tokyo")
    served.api.update_deployment_schedule(served.id, shipped.id, active=True, schedule=in_tokyo)
    served.api.create_deployment_schedules(served.id, [(CronSchedule(cron="0 9 * * *"), True)])
    added = ("0 9 * * *", None, True)

    assert schedules(served.start()) == {("0 2 * * *", "Asia/Tokyo", True), added}
    later = NIGHTLY | {"cron": "0 3 * * *"}
    assert schedules(served.start(schedules=[later])) == {("0 3 * * *", "Asia/Tokyo", True), added}
    noon = {"cron": "0 12 * * *"}
    assert schedules(served.start(schedules=[noon, later])) == {
        ("0 12 * * *", None, True),
        ("0 3 * * *", "Asia/Tokyo", True),
        added,
    }
    assert schedules(served.start(schedules=[])) == {added}


@pytest.mark.parametrize("rule", [NIGHTLY, {"interval": 3600}, {"rrule": "FREQ=DAILY"}])
def test_a_schedule_deleted_in_the_ui_returns_only_when_the_file_changes_it(served, rule):
    (first,) = served.start(schedules=[rule]).schedules
    assert served.kept == []
    (edited,) = served.start(schedules=[rule | {"parameters": {"workers": 1}}]).schedules
    assert (edited.id, edited.parameters) == (first.id, {"workers": 1})
    served.api.delete_deployment_schedule(served.id, first.id)

    assert served.start(schedules=[rule | {"parameters": {"workers": 1}}]).schedules == []
    assert served.kept == ["schedules"]
    assert len(served.start(schedules=[rule]).schedules) == 1


def test_a_trigger_is_made_again_only_when_the_file_changes_it(served):
    def automations(event):
        served.start(triggers=[{"type": "event", "expect": [event]}])
        return served.api.read_resource_related_automations(f"prefect.deployment.{served.id}")

    (first,), (same,), (other,) = automations("one"), automations("one"), automations("two")

    assert first.id == same.id
    assert other.trigger.expect == {"two"}


def test_a_deployment_of_the_last_release_keeps_its_edits_and_loses_its_nulls(served):
    served.id = for_prefect(served.file()).apply()
    served.edit(parameters=PARAMETERS | {"out": "/mine"})
    nulls = {"recipe": None, "workers": 2}
    served.api.create_deployment_schedules(
        served.id, [(CronSchedule(cron="0 9 * * *"), True)], parameters=nulls
    )

    now = served.start()

    assert now.parameters["out"] == "/mine"
    assert sorted((each.parameters for each in now.schedules), key=len) == [{}, {"workers": 2}]


def test_a_later_releases_record_is_refused(served):
    schema = served.start().parameter_openapi_schema
    served.edit(parameter_openapi_schema=schema | {LAST_SERVED: {"format_version": 99}})

    with pytest.raises(BadInput, match="Upgrade shardmill"):
        served.start()


@pytest.mark.parametrize("job", JOBS)
def test_the_form_stores_no_null_and_the_server_admits_one(served, job):
    options = JOBS[job].options()
    required = {options.positional: ["/in"] if job != "ood-text" else "/in", "out": "/out"}
    live = served.start(entrypoint=JOBS[job].entrypoint, parameters=required)
    fields = live.parameter_openapi_schema["properties"]
    nulls = {name: None for name, field in options.model_fields.items() if field.default is None}

    run = served.api.create_flow_run_from_deployment(served.id, parameters=nulls)
    served.api.delete_flow_run(run.id)

    assert nulls
    assert not any("default" in fields[name] for name in nulls)
    assert all("enum" in field["anyOf"][0] for field in fields.values() if "anyOf" in field)
    assert all("must be absolute" in fields[name]["description"] for name in required)
    assert options.parse(required | nulls) == options.parse(required)


@pytest.fixture
def pool(served):
    served.api.create_work_pool(WorkPoolCreate(name=served.name, type="process"))
    return served.name


def test_deploying_for_workers_keeps_the_uis_edits(served, pool, tmp_path, capsys):
    def deploy(variables, **parameters):
        said = {"work_pool": {"name": pool, "job_variables": variables}}
        file = served.file(**said, parameters=PARAMETERS | parameters)
        listed = [file.model_dump(mode="json", exclude_unset=True)]
        (tmp_path / "d.yaml").write_text(json.dumps({"pull": PULL, "deployments": listed}))
        assert command(["deploy", str(tmp_path / "d.yaml")]) == 0
        return served.api.read_deployment_by_name(f"ctr/{served.name}")

    first = deploy({"cpu": 1, "image": "a"})
    served.id = first.id
    served.edit(parameters=PARAMETERS | {"out": "/mine"}, job_variables={"cpu": 8, "image": "a"})
    served.api.create_deployment_schedules(served.id, [(CronSchedule(cron="0 9 * * *"), True)])
    again = deploy({"cpu": 1, "image": "b"}, workers=2)

    assert (first.work_pool_name, first.job_variables) == (pool, {"cpu": 1, "image": "a"})
    assert (again.work_pool_name, again.pull_steps) == (pool, PULL)
    assert again.parameters == PARAMETERS | {"out": "/mine", "workers": 2}
    assert again.job_variables == {"cpu": 8, "image": "b"}
    assert schedules(again) == {("0 2 * * *", "Europe/Berlin", False), ("0 9 * * *", None, True)}
    assert "keeps the UI's settings for parameters.out" in capsys.readouterr().out
    assert served.start().work_pool_name is None


def test_a_record_of_version_1_still_merges(served, pool):
    schema = served.start().parameter_openapi_schema
    old = schema | {LAST_SERVED: schema[LAST_SERVED] | {"format_version": 1}}
    served.edit(parameter_openapi_schema=old, parameters=PARAMETERS | {"out": "/mine"})

    live = served.start(for_workers=True, work_pool={"name": pool})

    assert (live.work_pool_name, live.parameters["out"]) == (pool, "/mine")


@pytest.mark.parametrize(
    ("said", "message"),
    [
        ({}, "has no work pool"),
        ({"work_pool": {"name": "absent"}}, "prefect work-pool create absent"),
        ({"work_pool": {"name": "absent"}, "build": [{"step": {}}]}, "does not run"),
    ],
)
def test_what_no_worker_could_run_is_not_deployed(server, said, message):
    with pytest.raises(BadInput, match=message):
        deploy_all([Served(None).file(**said)])
