"""The cache policy. It rests on private parts of Prefect: these fail if one of them changes."""

from types import SimpleNamespace

import pytest
from prefect.results import ResultStore

from shardmill import ShardmillError
from shardmill.core.manifest import TaskResult
from shardmill.core.workspace import Workspace
from shardmill.storage import store
from shardmill.tasks.cache import SERIALIZER, IntactFiles, Record, RemoteRecords
from shardmill.tasks.credentials import Credentials

KEY = "write.1.key"


def record_is_kept(workspace, result_type=TaskResult):
    config = SimpleNamespace(credentials=Credentials())
    call = SimpleNamespace(
        key=KEY, workspace=workspace, config=config, task=SimpleNamespace(result_type=result_type)
    )
    assert IntactFiles().compute_key(None, {"call": call}, {}) == KEY
    return store.exists(store.join(workspace.records_uri, KEY))


@pytest.fixture
def workspace(tmp_path):
    """A remote output with one record, which Prefect itself has written."""
    workspace = Workspace(f"memory:/{tmp_path}")
    storage = RemoteRecords(folder=workspace.records_uri, credentials=Credentials())
    results = ResultStore(result_storage=storage, serializer=SERIALIZER)
    results.write(Record.of([TaskResult()], workspace.root).model_dump_json(), key=KEY)
    return workspace


def test_prefect_stores_a_record_under_its_key_and_as_we_read_it(workspace):
    assert store.children(workspace.records_uri) == [KEY]
    assert record_is_kept(workspace)


@pytest.mark.parametrize(
    "content", [b"", b"\xff", b"[]", b"[" * 10**5, b'{"metadata": 1}'], ids=len
)
def test_a_damaged_record_is_a_miss(workspace, content):
    store.write_bytes(store.join(workspace.records_uri, KEY), content)

    assert not record_is_kept(workspace)


@pytest.mark.parametrize("error", [AttributeError("a bug"), ShardmillError("an outage")])
def test_another_error_is_raised_and_costs_no_record(workspace, monkeypatch, error):
    def fail(uri):
        raise error

    monkeypatch.setattr(store, "read_bytes", fail)

    with pytest.raises(type(error)):
        record_is_kept(workspace)
    assert store.children(workspace.records_uri) == [KEY]


def test_a_record_is_read_as_the_result_that_its_task_declares(workspace):
    class Counted(TaskResult):
        queries: int

    assert not record_is_kept(workspace, Counted)
