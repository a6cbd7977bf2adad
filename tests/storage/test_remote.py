"""What S3 and web servers answer, and what the store makes of it."""

import time
from types import SimpleNamespace

import pytest
import tenacity

from shardmill import ShardmillError
from shardmill.core.inputs import find_inputs
from shardmill.storage import remote, store
from shardmill.storage.remote import options_for, storage_options


@pytest.fixture
def waits(monkeypatch):
    """The pauses between retries, which take no real time."""
    waits = []
    clock = SimpleNamespace(sleep=waits.append, monotonic=lambda: time.monotonic() + sum(waits))
    monkeypatch.setattr(tenacity, "time", clock)
    monkeypatch.setattr(tenacity.nap, "time", clock)
    return waits


@pytest.fixture(params=["s3", "http"])
def uri(request, storage):
    storage.objects["b/rows.csv"] = b"a,b\n" * 100
    return "s3://b/rows.csv" if request.param == "s3" else f"{storage.url}/b/rows.csv"


def found(location):
    return [file.uri for file in find_inputs([location]).files]


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_store_is_asked_again_at_growing_uneven_intervals(storage, uri, waits, status):
    storage.intercept = lambda request: status if len(waits) < 8 else None

    assert found(uri) == [uri]
    assert waits[0] <= waits[1] <= waits[2] <= waits[3] <= waits[4]
    assert len(set(waits)) == 8


@pytest.mark.parametrize(
    ("status", "is_retried"), [(429, True), (503, True), (401, False), (403, False)]
)
def test_a_failure_gives_its_real_status(storage, uri, waits, status, is_retried):
    storage.intercept = lambda request: status

    with pytest.raises(ShardmillError, match=f"HTTP {status} "):
        found(uri)
    assert bool(waits) == is_retried


def test_a_request_that_fails_after_an_hour_is_still_repeated(waits):
    def upload():
        if not waits:
            waits.append(3600)
        if len(waits) < 4:
            raise ConnectionError
        return "stored"

    assert remote.with_retries("s3://b/large", upload) == "stored"


def test_a_missing_file_does_not_exist(uri):
    with pytest.raises(ShardmillError, match="does not exist"):
        found(f"{uri}x")


def test_ranges_count_plain_bytes_on_a_server_that_would_compress(uri):
    buffer = bytearray(6)

    assert (store.read_into(uri, 201, memoryview(buffer)), buffer) == (6, b",b\na,b")
    assert store.read_into(uri, 400, memoryview(buffer)) == 0


@pytest.mark.parametrize("location", ["logs", "logs/*", "logs/**", "l*s"])
@pytest.mark.parametrize("protocol", ["s3", "s3a"])
def test_folder_markers_and_hidden_files_are_no_input(storage, protocol, location):
    names = ["", "day_0.txt", ".day_0.txt.swp", "more/", "more/day_1.txt", ".git/config"]
    storage.objects |= {f"b/logs/{name}": b"" for name in names}

    assert found(f"{protocol}://b/{location}") == [
        f"{protocol}://b/logs/day_0.txt",
        f"{protocol}://b/logs/more/day_1.txt",
    ]


@pytest.mark.parametrize(
    "pattern", ["*", "*/*", "**/*.txt", "a/**/?.txt", "*/1.txt", ".*", "a/[12].*", "*/b", "no/*"]
)
def test_a_remote_glob_matches_what_a_local_one_does(storage, tmp_path, pattern):
    for name in ["0.txt", ".0.txt", "a/1.txt", "a/2.csv", "a/b/3.txt", "a/.c/4.txt", ".d/1.txt"]:
        store.write_bytes(f"{tmp_path}/{name}", b"x")
        storage.objects[f"b/{name}"] = b"x"
    local = store.matches(f"{tmp_path}/{pattern}")

    assert sorted(store.matches(f"s3://b/{pattern}")) == sorted(
        path.replace(str(tmp_path), "s3://b") for path in local
    )


def test_a_glob_does_not_pass_over_a_folder_that_it_may_not_list(storage):
    storage.objects |= {"b/open/1.txt": b"x", "b/shut/2.txt": b"x"}
    storage.intercept = lambda request: 403 if "shut" in request.query else None

    with pytest.raises(ShardmillError, match="HTTP 403"):
        store.matches("s3://b/*/*.txt")


@pytest.mark.parametrize(
    ("saved", "used"), [("s3", "s3a"), ("gs", "gcs"), ("gcs", "gs"), ("az", "abfss")]
)
def test_credentials_serve_each_name_of_their_protocol(saved, used):
    with storage_options({"https": {"key": "other"}, saved: {"key": "ours"}}):
        assert options_for(f"{used}://bucket/key") == {"key": "ours"}
        assert options_for("http://host/key") == {}


def test_files_that_differ_only_in_their_query_stay_apart(storage):
    def choose(request):
        storage.objects["get.csv"] = request.query.encode()

    storage.intercept = choose
    uris = [store.absolute(f"{storage.url}/get.csv?id={n}&sig=a%2Fb") for n in (1, 2)]

    assert list(map(store.read_bytes, uris)) == [b"id=1&sig=a%2Fb", b"id=2&sig=a%2Fb"]
    assert list(map(store.name, uris)) == ["get.csv", "get.csv"]
    assert store.public(f"{storage.url}/get.csv?id=1&sig=renewed") == uris[0]
    assert "sig" not in uris[0]


def test_sync_reaches_each_file_and_then_each_folder_once(tmp_path, monkeypatch):
    files, synced = [tmp_path / "a", tmp_path / "b"], []
    for file in files:
        file.touch()
    monkeypatch.setattr(store.os, "fsync", lambda fd: synced.append(store.os.fstat(fd).st_ino))

    store.sync([*map(str, files), "s3://b/c"])

    assert synced == [path.stat().st_ino for path in (*files, tmp_path)]
