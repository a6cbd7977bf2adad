"""Every flow from bucket to bucket on a Dask cluster, against the same run on local threads."""

import hashlib
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pkgutil import resolve_name
from threading import Barrier

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardmill import BadInput, ShardmillError
from shardmill.core.workspace import Workspace
from shardmill.options import JOBS
from shardmill.storage import store
from shardmill.tasks.connection import connected
from tests.api import client, wait_for
from tests.clicks import published, write_log

OPTIONS = {
    "ctr": {"rows_per_shard": 200},
    "tokenize": {"rows_per_shard": 200, "document_by": "card"},
    "bag": {"rows_per_shard": 200, "bags": 2, "write_files": True},
    "seqfile": {},
    "ood-text": {"limit": 100, "column": "phonemes", "pieces_from": "inputs"},
}


def in_bucket(stack, out):
    """As `published` is for a folder."""
    remote, folder = stack.filesystem(), out.removeprefix("s3://")
    return {
        path.removeprefix(f"{folder}/"): hashlib.sha256(remote.cat_file(path)).hexdigest()
        for path in remote.find(folder)
    }


def data_of(digests):
    """All that is published but the manifest and the report, which say where the input was."""
    left_out = re.compile(r"shardmill/|manifest\.json$|report\.html$")
    return {name: digest for name, digest in digests.items() if not left_out.search(name)}


def described(manifest, source):
    document = json.loads(manifest.to_json().decode().replace(str(source), "INPUT"))
    return document | {"files": [file for file in document["files"] if file["role"] != "report"]}


def test_the_stack_listens_on_loopback_alone(stack):
    for process in stack.processes:
        sockets = psutil.Process(process.pid).net_connections()
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}


@pytest.mark.parametrize("job", OPTIONS)
def test_a_cluster_between_buckets_gives_the_bytes_of_a_local_run(stack, tmp_path, job):
    flow, kind = JOBS[job].flow(), JOBS[job].options()
    (tmp_path / "in").mkdir()
    source = resolve_name(kind.demo_data)(str(tmp_path / "in"), 400)
    stack.filesystem().put(f"{tmp_path}/in/", f"raw/{job}/", recursive=True)
    url = source.replace(f"{tmp_path}/in", f"s3://raw/{job}")
    name, settled = ("/ood.txt", {}) if kind.out_is_file else ("", {"settle_seconds": 0})

    local = flow(source, f"{tmp_path}/out{name}", **OPTIONS[job], **settled)
    remote = flow(url, f"s3://shards/{job}{name}", **OPTIONS[job], executor=stack.address)
    again = flow(url, f"s3://shards/{job}{name}", **OPTIONS[job])

    assert remote.rows > 0
    assert data_of(in_bucket(stack, f"s3://shards/{job}")) == data_of(published(tmp_path / "out"))
    assert described(remote.manifest, url) == described(local.manifest, source)
    assert (remote.ran, remote.cached) == (local.ran, [])
    assert (again.ran, again.manifest) == ([], remote.manifest)


@pytest.fixture
def disturbed(stack, ctr, tmp_path, request):
    """Runs the click-log flow, calls `disturb` amid its writing, and compares the output."""
    log = write_log(tmp_path / "train.txt", 300)
    stack.filesystem().put_file(str(log), "raw/faults/train.txt")
    ctr(log, rows_per_shard=50)
    out = f"s3://shards/{request.node.name}"

    def written():
        return [key for key in store.children(Workspace(out).records_uri) if "write" in key]

    def run(disturb):
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(
                ctr, "s3://raw/faults/train.txt", out, rows_per_shard=50, executor=stack.address
            )
            wait_for(lambda: running.done() or written())
            assert 0 < len(written()) < 6
            disturb()
            running.result(120)
        assert data_of(in_bucket(stack, out)) == data_of(published(tmp_path / "out"))

    return run


def test_a_killed_worker_changes_nothing(stack, disturbed):
    disturbed(stack.workers[0].kill)


def test_credentials_come_from_a_block_and_are_shown_nowhere(stack, ctr, tmp_path, monkeypatch):
    from prefect.blocks.system import Secret
    from prefect.logging.handlers import APILogWorker

    options = {"key": stack.key, "secret": stack.secret, "endpoint_url": stack.endpoint}
    with connected():
        Secret(value={"s3": options}).save("bucket")
        Secret(value={"s3": options | {"secret": "outdated"}}).save("outdated")
    stack.filesystem().put_file(str(write_log(tmp_path / "log", 20)), "raw/block/log")
    log, out = "s3://raw/block/log", "s3://shards/block"

    # The block wins over the good keys in the environment.
    with pytest.raises(ShardmillError, match="Check the storage's credentials"):
        ctr(log, out, credentials="outdated")
    with pytest.raises(BadInput, match="no Secret block named 'absent'"):
        ctr(log, out, credentials="absent")
    # A local cluster's workers inherit this environment, so only the block can let them in.
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "outdated")
    assert ctr(log, out, credentials="bucket", executor="dask", workers=1).rows == 20

    APILogWorker.drain_all()
    with client() as api:
        records = api.read_logs(), api.read_flow_runs(), api.read_task_runs(), api.read_artifacts()
    remote = stack.filesystem()
    files = [remote.cat_file(path) for path in remote.find("shards/block")]
    logs = [worker.log() for worker in stack.workers]
    assert all(records)
    assert stack.secret not in repr([records, files, logs])


def test_bad_input_on_a_worker_is_one_message(stack, ctr, tmp_path):
    log = write_log(tmp_path / "log", 5)
    stack.filesystem().pipe_file("raw/bad/log", log.read_bytes() + b"1\tx\n")
    stack.filesystem().pipe_file("raw/bad/empty", b"")

    with pytest.raises(BadInput, match="s3://raw/bad/log, line 6"):
        ctr("s3://raw/bad", "s3://shards/bad", executor=stack.address)


def test_a_second_run_is_kept_out_of_a_bucket(stack, ctr, tmp_path):
    out = "s3://shards/busy"
    with Workspace(out).locked(), pytest.raises(ShardmillError, match="Another run is writing"):
        ctr(write_log(tmp_path / "log", 5), out)
    assert not store.exists(Workspace(out).lock_uri)


def test_of_runs_that_start_at_once_only_one_gets_the_bucket(stack):
    runs = 6
    together, all_tried = Barrier(runs, timeout=60), Barrier(runs, timeout=60)

    def gets_it(_):
        together.wait()
        try:
            with Workspace("s3://shards/race").locked():
                all_tried.wait()
        except ShardmillError:
            all_tried.wait()
            return False
        return True

    with ThreadPoolExecutor(runs) as pool:
        assert sum(pool.map(gets_it, range(runs))) == 1


def test_a_worker_converts_parquet_with_the_blocks_credentials(stack, tmp_path, monkeypatch):
    from prefect.blocks.system import Secret

    options = {"key": stack.key, "secret": stack.secret, "endpoint_url": stack.endpoint}
    with connected():
        Secret(value={"s3": options}).save("texts")
    flow, source, out = JOBS["ood-text"].flow(), "s3://raw/texts/part.parquet", "s3://shards/texts"
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "outdated")

    for word in ("first", "other"):
        pq.write_table(pa.table({"inputs": [word]}), tmp_path / "part.parquet")
        stack.filesystem().put_file(str(tmp_path / "part.parquet"), source)
        done = flow(source, f"{out}/ood.txt", credentials="texts", executor=stack.address)

        assert done.ran[0] == "convert train"
        assert stack.filesystem().cat_file(f"{out}/ood.txt") == f"{word}|anything\n".encode()


def test_removing_takes_a_name_as_it_stands(stack):
    for name in ("day[12]/a", "day1/a", "day[12]x"):
        store.write_bytes(f"s3://raw/names/{name}", b"x")

    store.remove("s3://raw/names/day[12]")

    assert stack.filesystem().find("raw/names") == ["raw/names/day1/a", "raw/names/day[12]x"]


def test_workers_read_a_presigned_url(stack, ctr, tmp_path):
    log, out = write_log(tmp_path / "train.txt", 100), "s3://shards/presigned"
    remote = stack.filesystem()
    remote.put_file(str(log), "raw/presigned/train.txt")
    url = remote.url("raw/presigned/train.txt")
    signature = re.search(r"Signature=([^&]+)", url)[1]
    ctr(log, rows_per_shard=50)

    summary = ctr(url, out, rows_per_shard=50, executor=stack.address)

    assert data_of(in_bucket(stack, out)) == data_of(published(tmp_path / "out"))
    files = [remote.cat_file(path) for path in remote.find("shards/presigned")]
    assert signature not in repr([summary, files, [each.log() for each in stack.workers]])
