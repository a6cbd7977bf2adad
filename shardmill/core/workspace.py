"""An output folder: its lock, its work files, and how a dataset in it is replaced."""

import fcntl
import json
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from uuid import uuid4

from shardmill.core import store
from shardmill.core.crew import Crew
from shardmill.core.errors import BadInput, ShardmillError
from shardmill.core.lease import leased
from shardmill.core.manifest import MANIFEST, Manifest, StoredFile, damage, read_manifest

REPORT = "report.html"
LEDGER_VERSION = 1
REQUESTS_AT_ONCE = 8


@dataclass(frozen=True)
class Workspace:
    """`prefix` keeps apart outputs that are single files and share a folder."""

    root: str
    prefix: str = ""

    @property
    def manifest_uri(self) -> str:
        return store.join(self.root, self.prefix + MANIFEST)

    @property
    def report_name(self) -> str:
        return self.prefix + REPORT

    @property
    def records_uri(self) -> str:
        return self.work_uri("records")

    @property
    def lock_uri(self) -> str:
        return self.work_uri("lock")

    def task_folder(self, key: str) -> str:
        return store.join(self._work_folder, "tasks", key)

    def published(self) -> Manifest | None:
        return read_manifest(self.manifest_uri) if store.exists(self.manifest_uri) else None

    def free_bytes(self) -> int | None:
        return shutil.disk_usage(self.root).free if store.is_local(self.root) else None

    @contextmanager
    def locked(self, holder: str = "") -> Iterator[str]:
        """Keep other runs out. The system frees the lock when its holder dies, however it dies.

        Gives the name of the last holder if it was killed.
        """
        if not store.is_local(self.root):
            with leased(self.lock_uri, holder, self.root) as killed:
                yield killed
            return
        if os.path.isfile(self.root):
            raise BadInput(f"{self.root} is a file. Give a folder for the output.")
        os.makedirs(self.work_uri(), exist_ok=True)
        with open(self.lock_uri, "a+b", buffering=0) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ShardmillError(
                    f"Another run is writing to {self.root}. Wait for it, or choose another output."
                ) from None
            killed = os.pread(lock.fileno(), 64, 0).decode(errors="replace")
            lock.truncate(0)
            lock.write(holder.encode())
            try:
                yield killed
            finally:
                lock.truncate(0)

    def owned_uris(self) -> set[str]:
        return {self.manifest_uri, *(file.uri(self.root) for file in self._owned())}

    def require_ours(self, names: Iterable[str]) -> None:
        """Refuse to go on if publishing these names would replace someone else's file."""
        ours = {file.name for file in self._owned()}
        for name in names:
            if name not in ours and store.exists(uri := store.join(self.root, name)):
                raise BadInput(
                    f"{uri} exists and shardmill did not write it. "
                    "Move it away, or choose another output."
                )

    def publish(self, manifest: Manifest) -> Manifest:
        """Replace the dataset, such that the manifest names a complete one at every moment.

        Files keep their names from run to run, so they cannot all change at once. While they are
        moved into place, an interim manifest points to their staged copies.
        """
        self.require_ours(file.name for file in manifest.files)
        in_place = tuple(file.model_copy(update={"staged_at": None}) for file in manifest.files)
        final = manifest.model_copy(update={"files": in_place})
        owned = self._owned()
        self._write_ledger([*owned, *in_place])
        if staged := [file for file in manifest.files if file.staged_at]:
            self.write_durably(self.manifest_uri, manifest.to_json())
        self._for_each(staged, self._place)
        names = {file.name for file in in_place}
        for file in owned:
            # A file that no longer holds our bytes has become the user's.
            if file.name not in names and not damage(file, self.root):
                store.remove(file.uri(self.root))
        self.write_durably(self.manifest_uri, final.to_json())
        self._write_ledger(in_place)
        self._for_each(staged, lambda file: store.remove(file.uri(self.root)))
        return final

    def prune(self, keep: Collection[str], prefix: str = "") -> None:
        """Remove the records and work files of the tasks under a key prefix, but for `keep`."""
        published = self.published()
        staged = [file.staged_at for file in published.files if file.staged_at] if published else []
        for folder in (self.records_uri, self.work_uri("tasks")):
            for key in store.children(folder):
                in_use = any(path.startswith(self.task_folder(key) + "/") for path in staged)
                # Prefect stores each failure under a name of its own, with no dot.
                is_stale = (key.startswith(prefix) and key not in keep) or "." not in key
                if is_stale and not in_use:
                    store.remove(store.join(folder, key))
        store.remove(self._scratch)

    @property
    def _work_folder(self) -> str:
        return f".{self.prefix}shardmill"

    @property
    def _scratch(self) -> str:
        return self.work_uri("scratch")

    def work_uri(self, *names: str) -> str:
        return store.join(self.root, self._work_folder, *names)

    def _place(self, file: StoredFile) -> None:
        store.place(file.uri(self.root), store.join(self.root, file.name), scratch=self._scratch)

    def _for_each(self, files: Iterable[StoredFile], act: Callable[[StoredFile], None]) -> None:
        """A bucket copies each file itself, but takes its time."""
        with closing(Crew(1 if store.is_local(self.root) else REQUESTS_AT_ONCE)) as crew:
            list(crew.map(act, files))

    def write_durably(self, uri: str, content: bytes) -> None:
        """Replace a file all at once, such that a power cut leaves the old bytes or the new."""
        if not store.is_local(uri):
            store.write_bytes(uri, content)
            return
        draft = store.join(self._scratch, uuid4().hex)
        store.write_bytes(draft, content)
        store.sync([draft])
        store.place(draft, uri, scratch=self._scratch)
        store.sync([uri])
        store.remove(draft)

    def _owned(self) -> list[StoredFile]:
        """Every file that we may have put in place, also in a run that died while publishing."""
        published = self.published()
        files = list(published.files) if published else []
        if store.exists(ledger := self.work_uri("ledger.json")):
            files += map(StoredFile.model_validate, json.loads(store.read_bytes(ledger))["files"])
        return list(dict.fromkeys(file.model_copy(update={"staged_at": None}) for file in files))

    def _write_ledger(self, files: Iterable[StoredFile]) -> None:
        ledger = {"format_version": LEDGER_VERSION, "files": [file.model_dump() for file in files]}
        self.write_durably(self.work_uri("ledger.json"), json.dumps(ledger).encode())
