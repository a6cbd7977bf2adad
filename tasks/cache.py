"""When a task's earlier result still counts.

Prefect's stock policies answer `Cached` after an edited callee or a deleted output. Ours keys a
task by its arguments and the code it uses, and first drops a record whose files are not intact.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Generic, Self

from prefect.cache_policies import CachePolicy
from prefect.filesystems import WritableFileSystem
from prefect.results import ResultRecord, ResultRecordMetadata  # type: ignore[attr-defined]
from prefect.serializers import JSONSerializer
from pydantic import BaseModel, Json

from shardmill.core.base import Model
from shardmill.core.manifest import StoredFile, TaskResult, verify
from shardmill.stages.task import Result
from shardmill.storage import store
from shardmill.tasks.credentials import Credentials

SERIALIZER = JSONSerializer()
# pydantic would forget each at the next collection, and takes milliseconds to build it again.
_RECORD_TYPES: dict[type, type["Record[Any]"]] = {}


class Record(Model, Generic[Result]):
    """A task's results, with a stamp for each file that saves reading it while it is untouched."""

    results: list[Result]
    stamps: list[str]
    boot: str

    @classmethod
    def of(cls, results: list[Result], root: str) -> Self:
        """The record of results whose files have just been written."""
        stamps = [_stamp(file.uri(root)) for result in results for file in result.files]
        return cls(results=results, stamps=stamps, boot=_boot())

    def located(self, root: str) -> list[Result]:
        """The results, pointing to the published place of files that have moved there."""
        return [
            result.model_copy(update={"files": tuple(_located(f, root) for f in result.files)})
            for result in self.results
        ]

    def is_intact(self, root: str) -> bool:
        """Whether every file still holds what the task wrote."""
        files = zip((f for result in self.results for f in result.files), self.stamps, strict=True)
        may_be_lost = store.is_local(root) and self.boot != _boot()
        return all(_is_intact(file, stamp, root, may_be_lost) for file, stamp in files)


def record_type(result_type: type[TaskResult]) -> type[Record[Any]]:
    """The class of the records that hold one class of result."""
    return _RECORD_TYPES.setdefault(result_type, Record[result_type])  # type: ignore[valid-type]


class _Metadata(BaseModel):
    """The part of a stored result that names its serializer."""

    serializer: dict[str, Any]


class _PrefectRecord(BaseModel):
    """The parts that we read of the file in which Prefect stores a result."""

    metadata: _Metadata
    result: Json[str]


@dataclass
class IntactFiles(CachePolicy):
    """The cache policy, which drops a record whose files are not intact."""

    def compute_key(
        self, task_ctx: Any, inputs: dict[str, Any], flow_parameters: dict[str, Any], **kwargs: Any
    ) -> str:
        call = inputs["call"]
        uri = store.join(call.workspace.records_uri, call.key)
        with call.config.credentials.in_use():
            # Prefect logs any error, and runs the task without the cache.
            intact_record(uri, call.task.result_type, call.workspace.root)
        return str(call.key)


class RemoteRecords(WritableFileSystem):
    """Prefect's result storage at a URL, with our credentials and our patience in an outage."""

    folder: str
    credentials: Credentials

    def read_path(self, path: str, _sync: bool = True) -> bytes:  # type: ignore[override]
        with self.credentials.in_use():
            return store.read_bytes(store.join(self.folder, path))

    def write_path(self, path: str, content: bytes, _sync: bool = True) -> None:  # type: ignore[override]
        with self.credentials.in_use():
            store.write_bytes(store.join(self.folder, path), content)

    def _resolve_path(self, path: str) -> None:
        """Without this, Prefect takes the keys of an unsaved block for local paths."""


def intact_record(uri: str, result_type: type[TaskResult], root: str) -> Record[Any] | None:
    """A record whose files are intact. Any other, or one that is damaged, is removed."""
    with suppress(OSError, ValueError):
        if (record := _read_record(uri, result_type)).is_intact(root):
            return record
    store.remove(uri)
    return None


def write_record(uri: str, record: Record[Any]) -> None:
    """Store a record as Prefect would, so that it also serves a task with its call alone."""
    metadata = ResultRecordMetadata(storage_key=uri, serializer=SERIALIZER)
    store.write_bytes(
        uri, ResultRecord(metadata=metadata, result=record.model_dump_json()).serialize()
    )


def _read_record(uri: str, result_type: type[TaskResult]) -> Record[Any]:
    """Read plain JSON alone: Prefect would run any serializer that a record names, even pickle."""
    stored = _PrefectRecord.model_validate_json(store.read_bytes(uri))
    if stored.metadata.serializer != SERIALIZER.model_dump(mode="json"):
        raise ValueError("another serializer")
    return record_type(result_type).model_validate_json(stored.result)


def _is_intact(file: StoredFile, stamp: str, root: str, may_be_lost: bool) -> bool:
    """The file is read only if its stamp has changed, other than by being published."""
    located = _located(file, root)
    if not store.exists(uri := located.uri(root)):
        return False
    if may_be_lost and located.staged_at:
        # Only publishing syncs a file. A power cut can keep the stamp of bytes that it lost.
        return not verify(located, root)
    return (
        _stamp(uri) == stamp
        or store.was_placed(file.uri(root), stamp, store.stat(uri))
        or not verify(located, root)
    )


def _located(file: StoredFile, root: str) -> StoredFile:
    has_moved = file.role != "work" and not store.exists(file.uri(root))
    return file.model_copy(update={"staged_at": None}) if has_moved else file


def _stamp(uri: str) -> str:
    if not store.is_local(uri):
        return store.stat(uri).fingerprint
    status = os.stat(uri)  # not the change time, which publishing moves
    return f"{status.st_size}-{status.st_mtime_ns}"


@cache
def _boot() -> str:
    """What tells this start of the machine from the last, where the system says."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""
