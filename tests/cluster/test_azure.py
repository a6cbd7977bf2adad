"""Azure URLs with a Secret block, against Azurite on loopback."""

import base64
import hashlib
import os
import shutil
import socket
from contextlib import suppress

import pytest

from shardmill.storage import store
from shardmill.storage.lease import leased, require_held
from shardmill.storage.remote import storage_options
from shardmill.tasks.connection import connected
from tests.api import wait_for
from tests.clicks import published, write_log
from tests.cluster.stack import HOST, Process, free_ports

ACCOUNT = "tests"


@pytest.fixture(scope="module")
def azure(server, tmp_path_factory):
    """The container `data`, which the block `azure` gives access to."""
    from adlfs import AzureBlobFileSystem
    from prefect.blocks.system import Secret

    if not (azurite := shutil.which("azurite-blob")):
        pytest.skip("needs Azurite on the PATH: see docs/contributing.md")
    (port,), key = free_ports(1), base64.b64encode(os.urandom(32)).decode()
    command = [azurite, "--blobHost", HOST, "--blobPort", port, "--disableTelemetry"]
    process = Process(
        tmp_path_factory.mktemp("azurite"),
        [*command, "--inMemoryPersistence", "--skipApiVersionCheck"],
        os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{key}"},
    )
    endpoint = f"http://{HOST}:{port}/{ACCOUNT}"
    options = {
        "connection_string": f"AccountName={ACCOUNT};AccountKey={key};BlobEndpoint={endpoint}"
    }

    def is_listening():
        with suppress(OSError), socket.create_connection((HOST, port)):
            return True
        return False

    try:
        wait_for(is_listening)
        remote = AzureBlobFileSystem(**options, use_listings_cache=False)
        remote.mkdir("data")
        with connected():
            Secret(value={"az": options}).save("azure")
        with storage_options({"az": options}):
            yield remote
    finally:
        process.kill()


@pytest.mark.parametrize("root", ["az://data", f"abfss://data@{ACCOUNT}.dfs.core.windows.net"])
def test_a_glob_and_an_output_work_under_each_kind_of_url(azure, ctr, tmp_path, root):
    log, name = write_log(tmp_path / "day_0.txt", 20), root.partition(":")[0]
    azure.put_file(str(log), "data/logs/day_0.txt")
    ctr(log)

    first, again = (ctr(f"{root}/logs/*.txt", f"{root}/{name}", credentials="azure") for _ in "12")

    assert [file.uri for file in first.manifest.inputs] == [f"{root}/logs/day_0.txt"]
    (shard,) = first.manifest.shards
    content = azure.cat_file(f"data/{name}/{shard.name}")
    assert hashlib.sha256(content).hexdigest() == published(tmp_path / "out")[shard.name]
    assert again.ran == []
    assert not azure.exists(f"data/{name}/.shardmill/lock")


def test_a_lapsed_lease_is_taken_over(azure):
    store.write_bytes(lock := "az://data/lock", b'{"holder": "killed", "token": "", "until": 0}')

    with leased(lock, "next", "out") as killed:
        require_held(lock)
    assert killed == "killed"
