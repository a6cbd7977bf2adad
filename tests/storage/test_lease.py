"""The lock of an output in a bucket."""

import json
import sys
import threading
import time

import pytest
from fsspec.implementations.memory import MemoryFileSystem

from shardmill import ShardmillError
from shardmill.storage import lease
from shardmill.storage.lease import leased, require_held

LOCK, KEY = "s3://b/lock", "b/lock"


def lease_of(holder, seconds_left):
    fields = {"holder": holder, "token": holder, "until": time.time() + seconds_left}
    return json.dumps({"format_version": 1, **fields}).encode()


@pytest.fixture(params=[True, False], ids=["conditional writes", "501"])
def bucket(request, storage):
    storage.has_conditions = request.param
    return storage


def test_a_lease_keeps_others_out_until_it_is_given_up(bucket):
    with leased(LOCK, "first", "out") as killed:
        with pytest.raises(ShardmillError, match="Another run"), leased(LOCK, "second", "out"):
            pass
        require_held(LOCK)

    assert (killed, bucket.objects) == ("", {})
    require_held(LOCK)


def test_a_lapsed_lease_is_taken_over(bucket):
    bucket.objects[KEY] = lease_of("killed", -1)

    with leased(LOCK, "next", "out") as killed:
        require_held(LOCK)
    assert killed == "killed"


def test_a_run_that_was_taken_over_stops_and_leaves_the_new_lease(bucket):
    with leased(LOCK, "first", "out"):
        bucket.objects[KEY] = theirs = lease_of("second", 60)
        with pytest.raises(ShardmillError, match="stalled"):
            require_held(LOCK)

    assert bucket.objects[KEY] == theirs


def test_a_run_whose_lease_lapsed_stops(bucket):
    with leased(LOCK, "first", "out"):
        bucket.objects[KEY] = json.dumps(json.loads(bucket.objects[KEY]) | {"until": 1}).encode()
        with pytest.raises(ShardmillError, match="stalled"):
            require_held(LOCK)


def test_a_renewal_that_stalls_on_its_way_does_not_undo_a_takeover(storage, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 6)
    theirs, renewing = lease_of("second", 60), threading.Event()

    def take_over(request):
        if request.command == "PUT":
            storage.objects[KEY] = theirs
            renewing.set()

    with leased(LOCK, "first", "out"):
        storage.intercept = take_over
        assert renewing.wait(60)

    assert storage.objects[KEY] == theirs


def test_of_two_that_find_a_lapsed_lease_only_one_goes_on(storage):
    storage.objects[KEY], theirs = lease_of("killed", -1), lease_of("quicker", 60)

    def get_in_first(request):
        if request.command == "PUT":
            storage.objects[KEY] = theirs

    storage.intercept = get_in_first
    with pytest.raises(ShardmillError, match="Another run"), leased(LOCK, "slower", "out"):
        pass
    assert storage.objects[KEY] == theirs


class Generations(MemoryFileSystem):
    """Stands in for gcsfs: an object has a generation, on which a write may depend."""

    protocol, store, pseudo_dirs, cachable = "gs", {}, [""], False
    generation = 0
    before_write = None

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("gs://"))

    def info(self, path):
        return super().info(path) | {"generation": str(self.generation), "etag": "CAE="}

    def pipe_file(self, path, value, mode="overwrite", if_generation_match=None):
        if intruder := Generations.before_write:
            Generations.before_write = None
            self.pipe_file(path, intruder)
        if if_generation_match and int(if_generation_match) != self.generation:
            raise OSError(f"{path}: object generation differs") from FileExistsError(path)
        Generations.generation += 1
        super().pipe_file(path, value, mode)


@pytest.fixture
def gcs(monkeypatch):
    monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, "gs", Generations)
    monkeypatch.setattr(Generations, "store", {})
    return Generations()


def test_on_gcs_only_one_of_two_takes_over_a_lapsed_lease(gcs):
    gcs.pipe_file(lock := "gs://b/lock", lease_of("killed", -1))
    with leased(lock, "alone", "out") as killed:
        assert killed == "killed"

    gcs.pipe_file(lock, lease_of("killed", -1))
    Generations.before_write = theirs = lease_of("quicker", 60)
    with pytest.raises(ShardmillError, match="Another run"), leased(lock, "slower", "out"):
        pass
    assert gcs.cat_file(lock) == theirs


def test_a_gcsfs_without_conditions_is_refused(gcs, monkeypatch):
    monkeypatch.setattr(Generations, "pipe_file", MemoryFileSystem.pipe_file)

    with pytest.raises(ShardmillError, match="upgrade gcsfs"), leased("gs://b/lock", "a", "out"):
        pass
