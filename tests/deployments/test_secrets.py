"""A signed URL never stays in what Prefect stores of a deployment or its runs."""

from uuid import uuid4

import httpx
import pytest
from prefect.blocks.system import Secret
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.flow_engine import run_flow

from shardmill import BadInput
from shardmill.options import JOBS
from shardmill.storage import urls
from shardmill.tasks.credentials import Credentials
from tests.clicks import write_log
from tests.deployments.test_registering import PARAMETERS, served  # noqa: F401

SIGNED = "https://127.0.0.1/day_1?X-Amz-Expires=60&X-Amz-Signature=s3cret"


@pytest.mark.parametrize(
    "secret",
    [{"inputs": ["/a", SIGNED]}, {"recipe": SIGNED}, {"out": "s3://key:s3cret@bucket/out"}],
)
def test_the_server_refuses_it_in_a_run_and_in_a_deployment(served, secret):  # noqa: F811
    served.start()

    with pytest.raises(httpx.HTTPStatusError, match="Secret block"):
        served.api.create_flow_run_from_deployment(served.id, parameters=secret)
    with pytest.raises(httpx.HTTPStatusError, match="Secret block"):
        served.api.update_deployment(served.id, DeploymentUpdate(parameters=PARAMETERS | secret))


def test_a_query_that_is_no_secret_is_admitted(served):  # noqa: F811
    inputs = ["https://127.0.0.1:8080/a@b?download=true&design=2"]

    assert served.start(parameters=PARAMETERS | {"inputs": inputs}).parameters["inputs"] == inputs


def test_one_that_got_past_the_server_is_refused_and_taken_out(served):  # noqa: F811
    served.start()
    served.edit(enforce_parameter_schema=False)
    run = served.api.create_flow_run_from_deployment(served.id, parameters={"inputs": [SIGNED]})

    state = run_flow(JOBS["ctr"].flow(), run, parameters=run.parameters, return_type="state")

    assert "Secret block" in state.message
    assert "s3cret" not in served.api.read_flow_run(run.id).model_dump_json()
    served.edit(parameters=PARAMETERS | {"inputs": [SIGNED]}, enforce_parameter_schema=False)
    with pytest.raises(BadInput, match="`inputs` in the UI"):
        served.start()


@pytest.mark.parametrize(
    ("given", "whole"),
    [
        ("", "?X-Amz-Expires=60&X-Amz-Signature=a%2Fb"),
        ("?id=7", "?id=7&sig=abc"),
        ("?id=7", "?api_key=abc&id=7"),
    ],
)
def test_a_block_gives_the_signature_of_an_address(served, given, whole):  # noqa: F811
    served.start()
    address, block = f"https://127.0.0.1/{uuid4().hex}", uuid4().hex
    Secret(value={"signed_urls": [address + whole]}).save(block)
    (uri,) = JOBS["ctr"].options().parse(PARAMETERS | {"inputs": address + given}).inputs

    with Credentials(block, "run").in_use():
        assert urls.whole(uri) == address + whole


def test_a_deployments_run_reads_a_signed_url_from_its_block(served, storage, tmp_path):  # noqa: F811
    storage.objects["b/log.txt"] = write_log(tmp_path / "log.txt", 20).read_bytes()
    storage.intercept = lambda request: None if "sig=s3cret" in request.path else 403
    address, block = f"{storage.url}/b/log.txt", uuid4().hex
    Secret(value={"signed_urls": [f"{address}?sig=s3cret"]}).save(block)
    served.start(parameters={"inputs": [address], "out": f"{tmp_path}/out", "credentials": block})
    run = served.api.create_flow_run_from_deployment(served.id)

    state = run_flow(JOBS["ctr"].flow(), run, parameters=run.parameters, return_type="state")

    assert state.message.startswith("20 rows")
    assert "s3cret" not in served.api.read_flow_run(run.id).model_dump_json()
