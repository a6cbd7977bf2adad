"""The earlier publications of an output: a snapshot of each, and the files that only they have.

A file has its plain name for as long as the current publication has it. Before that name is taken
from it, it is linked into the history. So a reader finds it at every moment in one of the two.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from shardmill.core.base import Model, explain, require_readable
from shardmill.core.identity import digest
from shardmill.core.manifest import MANIFEST, Manifest, StoredFile, manifest_uri
from shardmill.errors import BadInput
from shardmill.storage import store

SNAPSHOT_VERSION = 1
KEPT_PUBLICATIONS = 7


class Snapshot(Model):
    """One publication of an output, as it was. Only `forget` ever changes one."""

    format_version: int = SNAPSHOT_VERSION
    number: int
    # Whether it stays until the user deletes it, because its rows could not be made again.
    is_pinned: bool = False
    manifest: Manifest


@dataclass(frozen=True)
class History:
    """The hidden folder with an output's snapshots. `prefix` is its workspace's."""

    root: str
    prefix: str = ""

    @property
    def folder(self) -> str:
        """Relative to the root."""
        return f".{self.prefix}publications"

    def uri_of(self, number: int) -> str:
        """Where a snapshot lies."""
        return store.join(self.root, self.folder, f"{number}.json")

    def numbers(self) -> list[int]:
        """The numbers of the snapshots, lowest first."""
        stems = (
            name.removesuffix(".json")
            for name in store.children(store.join(self.root, self.folder))
        )
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def read(self, number: int) -> Snapshot:
        """A snapshot, whose files have their plain names."""
        uri, advice = self.uri_of(number), "Restore it from a backup, or delete it."
        try:
            document = json.loads(store.read_bytes(uri))
            require_readable(uri, document.get("format_version"), SNAPSHOT_VERSION)
            return Snapshot.model_validate(document)
        except ValidationError as error:
            raise BadInput(f"{uri} is damaged. {explain(error)} {advice}") from None
        except (ValueError, AttributeError):
            raise BadInput(f"{uri} is damaged. {advice}") from None

    def snapshots(self) -> list[Snapshot]:
        """All snapshots, oldest first."""
        return list(map(self.read, self.numbers()))

    def number_of(self, current: Manifest) -> int:
        """The number of the current publication. Only a recipe's dataset records it."""
        if journal := current.details.get("journal"):
            return int(journal["publications"][-1]["number"])
        if additions := current.details.get("additions"):  # the first release's record
            return len(additions)
        if not (numbers := self.numbers()):
            return 1
        # A run that was killed may have saved this very publication.
        return numbers[-1] + (self.read(numbers[-1]).manifest.files != current.in_place().files)

    def path_of(self, file: StoredFile) -> str:
        """Where the history keeps a file. It keeps its suffix, since a reader may go by that."""
        ending = "".join(store.name(file.name)[-24:].partition(".")[1:])
        return store.join(self.folder, "files", digest(file) + ending)

    def places(self, file: StoredFile) -> list[str]:
        """The addresses at which a file of any publication may lie."""
        paths = file.staged_at or file.name, self.path_of(file), file.name
        return [store.join(self.root, path) for path in dict.fromkeys(paths)]

    def located(self, files: Sequence[StoredFile]) -> list[StoredFile]:
        """Where the files of some manifest lie now, though later publications may have come."""
        held = self._held()

        def now(file: StoredFile) -> StoredFile:
            if held and (path := self.path_of(file)) in held:
                return file.model_copy(update={"staged_at": path})
            if file.staged_at and not store.exists(file.uri(self.root)):
                return file.model_copy(update={"staged_at": None})
            return file

        return list(map(now, files))

    def not_held(self, files: Iterable[StoredFile]) -> list[StoredFile]:
        """Those of some files that the history has yet to be given."""
        held = self._held()
        return [file for file in files if self.path_of(file) not in held]

    def prune(self, current: Manifest, keeps: range | None) -> None:
        """Remove the snapshots that are neither in `keeps` nor pinned, and the files they leave."""
        needed = set()
        for snapshot in self.snapshots():
            is_earlier = keeps is None or snapshot.number < keeps.stop
            if is_earlier and (keeps is None or snapshot.number in keeps or snapshot.is_pinned):
                needed |= set(map(self.path_of, snapshot.manifest.files))
            else:
                store.remove(self.uri_of(snapshot.number))
        if held := self._held():
            for path in held - (needed - set(map(self.path_of, current.files))):
                store.remove(store.join(self.root, path))

    def _held(self) -> set[str]:
        folder = store.join(self.folder, "files")
        return {store.join(folder, name) for name in store.children(store.join(self.root, folder))}


def history_at(location: str) -> History:
    """The history of the output at a location."""
    uri = manifest_uri(location)
    return History(store.parent(uri), store.name(uri).removesuffix(MANIFEST))
