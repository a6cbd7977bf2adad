"""The jobs, with a web server or a bucket that gives the least it can."""

import json
import os
import time
from pkgutil import resolve_name

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardmill import ShardmillError
from shardmill.options import JOBS
from shardmill.tasks.connection import connected
from tests.api import client
from tests.clicks import write_log

SIGNATURE = "f00dfacef00dface"
QUERY = f"X-Amz-Credential=key%2Fs3&X-Amz-Signature={SIGNATURE}"


@pytest.fixture
def block(server, storage):
    """The name of a Secret block that leads to the stand-in."""
    from prefect.blocks.system import Secret

    with connected():
        # An earlier test's server may have had the same port.
        name = f"s3-{storage.server_port}"
        Secret(value={"s3": storage.s3_options}).save(name, overwrite=True)
    return name


def one_input_file(job, folder):
    folder.mkdir()
    if job == "ood-text":
        table = pa.table({"inputs": [f"Sentence {number}." for number in range(40)]})
        pq.write_table(table, folder / "texts.parquet")
    else:
        resolve_name(JOBS[job].options().demo_data)(str(folder), 40)
    return max((path for path in folder.rglob("*") if path.is_file()), key=os.path.getsize)


def run(job, source, folder, **options):
    out = folder / "ood.txt" if job == "ood-text" else folder
    return JOBS[job].flow()(str(source), str(out), **options)


def data_of(summary):
    files = summary.manifest.files
    return summary.rows, {file.name: file.checksum for file in files if file.role == "shard"}


def only_signed_gets(request):
    return None if (request.command, request.query) == ("GET", QUERY) else 403


@pytest.mark.parametrize("job", JOBS)
def test_a_signed_url_and_an_unlistable_object_read_as_the_file_does(job, storage, block, tmp_path):
    file = one_input_file(job, tmp_path / "in")
    os.utime(file, (0, 0))
    storage.objects[key := f"b/{file.name}"] = file.read_bytes()
    storage.may_list = False

    local = run(job, file, tmp_path / "local")
    from_bucket = run(job, f"s3://{key}", tmp_path / "bucket", credentials=block)
    storage.intercept = only_signed_gets
    signed = run(job, f"{storage.url}/{key}?{QUERY}", tmp_path / "signed")

    assert local.rows > 0
    assert data_of(signed) == data_of(from_bucket) == data_of(local)
    stored = [path.read_bytes() for path in (tmp_path / "signed").rglob("*") if path.is_file()]
    with client() as api:
        flow_run = api.read_flow_run(signed.run_url.rpartition("/")[2])
    assert SIGNATURE not in repr([signed, stored, flow_run])


def test_an_expired_signature_is_not_shown(storage, cli):
    storage.intercept = lambda request: 403

    done = cli("ctr", f"{storage.url}/b/log.txt?{QUERY}", "--out", "out")

    assert done.returncode != 0
    assert f"{storage.url}/b/log.txt: HTTP 403 Forbidden" in done.stderr
    assert SIGNATURE not in done.stdout + done.stderr


@pytest.mark.parametrize("last_modified", [None, "Sun, 09 Sep 2001 01:46:40 GMT"])
def test_without_an_etag_a_change_of_the_same_size_is_found(storage, ctr, tmp_path, last_modified):
    storage.has_etags, storage.last_modified = False, last_modified
    url, log = f"{storage.url}/b/log.txt?download=true", write_log(tmp_path / "log.txt", 20)
    storage.objects["b/log.txt"] = log.read_bytes()
    first = ctr(url)

    log.write_bytes(b"".join(reversed(log.read_bytes().splitlines(keepends=True))))
    storage.objects["b/log.txt"] = log.read_bytes()

    assert data_of(first) != data_of(ctr(url)) == data_of(ctr(log, tmp_path / "local"))
    assert [file.uri for file in first.manifest.inputs] == [f"{storage.url}/b/log.txt"]


def test_a_rerun_downloads_no_shard_though_copies_get_new_etags(storage, block, ctr, tmp_path):
    storage.copies_change_etags, storage.has_conditions = True, False
    log = write_log(tmp_path / "log.txt", 20)
    (shard,) = ctr(log, "s3://b/out", credentials=block).manifest.shards
    key = f"b/out/{shard.name}"
    content = storage.objects[key]
    storage.requests.clear()

    assert ctr(log, "s3://b/out", credentials=block).ran == []
    assert ("GET", key) not in storage.requests

    storage.objects[key] = bytes(len(content))
    ctr(log, "s3://b/out", credentials=block)
    assert storage.objects[key] == content


def test_a_run_that_loses_its_lease_publishes_nothing(storage, block, ctr, tmp_path):
    lock = "b/out/.shardmill/lock"
    theirs = json.dumps({"holder": "second", "token": "second", "until": time.time() + 600})

    def take_over_during_the_write(request):
        if request.command == "PUT" and request.key.endswith(".tfrecord"):
            storage.objects[lock] = theirs.encode()

    storage.intercept = take_over_during_the_write
    with pytest.raises(ShardmillError, match="stalled"):
        ctr(write_log(tmp_path / "log.txt", 20), "s3://b/out", credentials=block)

    assert storage.objects[lock] == theirs.encode()
    assert [key for key in storage.objects if "/.shardmill/" not in key] == []
