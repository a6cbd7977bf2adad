"""An output folder: its lock, its work files, and how a dataset in it is replaced."""

import json
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass

from shardmill.core.history import History, Snapshot
from shardmill.core.manifest import MANIFEST, Manifest, StoredFile, read_manifest, verify
from shardmill.core.pool import WorkerPool
from shardmill.errors import BadInput, ShardmillError
from shardmill.storage import store
from shardmill.storage.lease import leased, require_held
from shardmill.storage.locks import Busy, exclusive

REPORT = "report.html"
LIST_VERSION = 1
REQUESTS_AT_ONCE = 8
# Lists the files that `verify` found damaged. A run looks closer only at files that have changed.
SUSPECTS = "damaged.json"
LEDGER = "ledger.json"
# Among an interim manifest's details: the last dataset's files that are yet to be removed.
STALE = "stale"
# Among the details of a manifest that an earlier release wrote: shards that it has yet to remove.
EXPIRED = "expired_files"


@dataclass(frozen=True)
class Workspace:
    """An output folder. `prefix` keeps apart outputs that are single files and share one."""

    root: str
    prefix: str = ""

    @property
    def manifest_uri(self) -> str:
        return store.join(self.root, self.prefix + MANIFEST)

    @property
    def report_name(self) -> str:
        return self.prefix + REPORT

    @property
    def history(self) -> History:
        return History(self.root, self.prefix)

    @property
    def records_uri(self) -> str:
        return self.work_uri("records")

    @property
    def blocks_uri(self) -> str:
        """The folder of the block store, which is emptied as a run begins and ends."""
        return self.work_uri("blocks")

    @property
    def lock_uri(self) -> str:
        return self.work_uri("lock")

    def task_folder(self, key: str) -> str:
        """Where a task's files lie, relative to the root."""
        return store.join(self._work_folder, "tasks", key)

    def published(self) -> Manifest | None:
        """The manifest, if there is one."""
        return read_manifest(self.manifest_uri) if store.exists(self.manifest_uri) else None

    def free_bytes(self) -> int | None:
        """The free space on a local disk."""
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
        with ExitStack() as held:
            try:
                lock = held.enter_context(exclusive(self.lock_uri, wait=False))
            except Busy:
                raise ShardmillError(
                    f"Another run is writing to {self.root}. Wait for it, or choose another output."
                ) from None
            killed = os.pread(lock, 64, 0).decode(errors="replace")
            os.ftruncate(lock, 0)
            os.pwrite(lock, holder.encode(), 0)
            held.callback(os.ftruncate, lock, 0)
            store.remove(self.blocks_uri)
            held.callback(shutil.rmtree, self.blocks_uri, ignore_errors=True)
            yield killed

    def recover(self) -> str | None:
        """Undo what a kill or a slip of the hand did to the folder. Gives a note if it must."""
        note = None if _holds_json(self.manifest_uri) else self._restore_manifest()
        if not (published := self.published()):
            return None
        staged = [file for file in published.files if file.staged_at]
        if staged or STALE in published.details:
            # Those whose staged copy is gone had better be in place already.
            gone = [file for file in staged if not store.exists(file.uri(self.root))]
            in_place = {file: file.model_copy(update={"staged_at": None}) for file in gone}
            self.suspect([*self.suspects(), *in_place.values()])
            files = tuple(in_place.get(file, file) for file in published.files)
            self.publish(published.model_copy(update={"files": files}))
        elif not _holds_json(self.work_uri(MANIFEST)):
            self._write_manifest(published)
        if store.is_local(self.root):
            for file in self.suspects():
                with suppress(FileNotFoundError):
                    os.utime(file.uri(self.root))  # the cache then checks its bytes
        return note

    def _restore_manifest(self) -> str | None:
        copy = self.work_uri(MANIFEST)
        manifest = read_manifest(copy) if _holds_json(copy) else None
        named = manifest.files if manifest else self._read_list(LEDGER)
        if not any(store.exists(file.uri(self.root)) for file in named):
            return None  # nothing was published, or all of it was deleted
        if not manifest:
            raise BadInput(
                f"{self.manifest_uri} is missing or damaged, and so is its copy. Nothing was "
                "deleted. Restore it from a backup, or choose another output."
            )
        self._write_manifest(manifest)
        return f"{self.manifest_uri} was missing or damaged, and has been restored from its copy."

    def suspects(self) -> list[StoredFile]:
        """The files that `verify` found damaged since the last publication."""
        return self._read_list(SUSPECTS)

    def suspect(self, files: Iterable[StoredFile]) -> None:
        """Record the files that `verify` found damaged."""
        self._write_list(SUSPECTS, files)

    def owned_uris(self) -> set[str]:
        """Every file here that shardmill wrote."""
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

    def publish(
        self, manifest: Manifest, replaced: Snapshot | None = None, keeps: range | None = None
    ) -> Manifest:
        """Replace the dataset, such that the manifest names a complete one at every moment.

        Files keep their names from run to run, so they cannot all change at once. While they are
        moved into place, an interim manifest points to their staged copies. `replaced` joins the
        history, which then holds the publications in `keeps`, and any that are pinned.
        """
        require_held(self.lock_uri)
        self.require_ours(file.name for file in manifest.files)
        details = {name: value for name, value in manifest.details.items() if name != STALE}
        final, owned = manifest.in_place().model_copy(update={"details": details}), self._owned()
        names = {file.name for file in (*final.files, *_listed_in(manifest, EXPIRED))}
        stale = [file for file in owned if file.name not in names]
        self._write_list(LEDGER, [*owned, *final.files])
        self._keep_replaced_files(final, replaced)
        staged = [file for file in manifest.files if file.staged_at]
        if staged or stale:
            self.sync(file.staged_at or "" for file in staged)
            interim = details | {STALE: [file.model_dump(exclude_none=True) for file in stale]}
            self._write_manifest(manifest.model_copy(update={"details": interim}))
        self._for_each(staged, self._place)
        self.sync(map(self._left_to_sync, staged))
        require_held(self.lock_uri)
        for file in stale:
            # A file that no longer holds our bytes has become the user's.
            if not verify(file, self.root):
                store.remove(file.uri(self.root))
        self._write_manifest(final)
        self._write_list(LEDGER, final.files)
        if still_damaged := [file for file in self.suspects() if verify(file, self.root)]:
            self.suspect(file for file in still_damaged if file in final.files)
        else:
            store.remove(self.work_uri(SUSPECTS))
        self._for_each(staged, lambda file: store.remove(file.uri(self.root)))
        self.history.prune(final, keeps)
        return final

    def replace_snapshot(self, snapshot: Snapshot) -> None:
        """Store a snapshot anew, with the files that are staged for it."""
        require_held(self.lock_uri)
        self._add_to_history(file for file in snapshot.manifest.files if file.staged_at)
        self._write_snapshot(snapshot)

    def clear_work(self) -> None:
        """Remove all that the work folder holds, but for what guards the published dataset."""
        needed = {store.name(self.lock_uri), MANIFEST, LEDGER, SUSPECTS}
        for name in set(store.children(self.work_uri())) - needed:
            store.remove(self.work_uri(name))

    def prune(self, keep: Collection[str], prefix: str = "") -> None:
        """Remove the records and work files of the tasks under a key prefix, but for `keep`."""
        require_held(self.lock_uri)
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
        """A place in the hidden work folder."""
        return store.join(self.root, self._work_folder, *names)

    def _keep_replaced_files(self, new: Manifest, replaced: Snapshot | None) -> None:
        """Give the history the published files that are about to go, and that a snapshot has."""
        snapshots = [*self.history.snapshots(), *filter(None, [replaced])]
        if not snapshots or not (old := self.published()):
            return
        needed = {(f.name, f.checksum) for snapshot in snapshots for f in snapshot.manifest.files}
        needed -= {(file.name, file.checksum) for file in new.files}
        leaving = (file for file in old.files if (file.name, file.checksum) in needed)
        self._add_to_history(file for file in leaving if store.exists(file.uri(self.root)))
        if replaced:
            self._write_snapshot(replaced)

    def _add_to_history(self, files: Iterable[StoredFile]) -> None:
        def add(file: StoredFile) -> None:
            store.place(file.uri(self.root), store.join(self.root, self.history.path_of(file)))

        self._for_each(new := self.history.not_held(files), add)
        self.sync(map(self.history.path_of, new))

    def _write_snapshot(self, snapshot: Snapshot) -> None:
        manifest = snapshot.manifest.in_place()
        details = {name: value for name, value in manifest.details.items() if name != EXPIRED}
        plain = snapshot.model_copy(
            update={"manifest": manifest.model_copy(update={"details": details})}
        )
        content = plain.model_dump_json(exclude_none=True).encode() + b"\n"
        self.write_durably(self.history.uri_of(snapshot.number), content)

    def _place(self, file: StoredFile) -> None:
        store.place(file.uri(self.root), store.join(self.root, file.name), scratch=self._scratch)

    def _left_to_sync(self, file: StoredFile) -> str:
        """A placed file, or only its folder if it is a link to the staged one, which was synced."""
        paths = file.uri(self.root), store.join(self.root, file.name)
        is_link = store.is_local(self.root) and os.path.samefile(*paths)
        return store.parent(file.name) if is_link else file.name

    def _for_each(self, files: Iterable[StoredFile], act: Callable[[StoredFile], None]) -> None:
        """A bucket copies each file itself, but takes its time."""
        with closing(WorkerPool(1 if store.is_local(self.root) else REQUESTS_AT_ONCE)) as pool:
            list(pool.map(act, files))

    def sync(self, paths: Iterable[str]) -> None:
        """Put files on disk, with every folder on the way to them from the root."""
        steps: dict[str, None] = {}
        for path in paths:
            while path not in steps:
                steps[path], path = None, store.parent(path)
        store.sync(store.join(self.root, step or ".") for step in steps)

    def _write_manifest(self, manifest: Manifest) -> None:
        for uri in (self.manifest_uri, self.work_uri(MANIFEST)):
            self.write_durably(uri, manifest.to_json())

    def write_durably(self, uri: str, content: bytes) -> None:
        """Replace a file all at once, such that a power cut leaves the old bytes or the new."""
        store.write_bytes(uri, content, scratch=self._scratch, durable=True)

    def _owned(self) -> list[StoredFile]:
        """Every file that we may have put in place, also in a run that died while publishing."""
        published = self.published()
        files = list(published.files) if published else []
        for key in (STALE, EXPIRED):
            files += _listed_in(published, key) if published else []
        files += self._read_list(LEDGER)
        return list(dict.fromkeys(file.model_copy(update={"staged_at": None}) for file in files))

    def _read_list(self, name: str) -> list[StoredFile]:
        """A list of files in the work folder. It is a cache, so if damaged it is empty."""
        try:
            listed = json.loads(store.read_bytes(self.work_uri(name)))["files"]
            return [StoredFile.model_validate(file) for file in listed]
        except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError):
            return []

    def _write_list(self, name: str, files: Iterable[StoredFile]) -> None:
        listed = {"format_version": LIST_VERSION, "files": [file.model_dump() for file in files]}
        self.write_durably(self.work_uri(name), json.dumps(listed).encode())


def _listed_in(manifest: Manifest, key: str) -> list[StoredFile]:
    return [StoredFile.model_validate(file) for file in manifest.details.get(key, [])]


def _holds_json(uri: str) -> bool:
    try:
        return isinstance(json.loads(store.read_bytes(uri)), dict)
    except (FileNotFoundError, ValueError):
        return False
