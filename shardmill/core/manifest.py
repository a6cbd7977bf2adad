"""What a task hands back, and the versioned record of a published dataset."""

import json
from collections.abc import Iterable
from typing import Any, Literal

import xxhash
from pydantic import Field, ValidationError, field_validator

from shardmill.core.base import Model, explain, require_readable
from shardmill.errors import BadInput
from shardmill.storage import store

FORMAT_VERSION = 2
MANIFEST = "manifest.json"

# Work files stay in the cache. The rest are published.
Role = Literal["shard", "state", "rejects", "report", "work"]


class StoredFile(Model):
    """A file that we wrote. Both `name` and `staged_at` are relative to the dataset's folder."""

    name: str
    role: Role
    bytes: int
    checksum: str
    rows: int | None = None
    split: str | None = None
    staged_at: str | None = None
    # A shard's block index, as `core/blocks.py` describes it. Version 1 has none.
    blocks: str | None = Field(None, repr=False)

    @field_validator("name", "staged_at")
    @classmethod
    def _stay_inside(cls, path: str | None) -> str | None:
        if path is not None and {"", ".", ".."} & set(path.split("/")):
            raise ValueError(f"{path!r} is not a path inside the dataset's folder")
        return path

    def uri(self, root: str) -> str:
        """Where the file lies now."""
        return store.join(root, self.staged_at or self.name)


class TaskResult(Model):
    """What a task hands back: its files, its rows, and its dropped rows by reason.

    A task adds small fields in a subclass. It leaves `files` to the run, which lists all it made.
    """

    files: tuple[StoredFile, ...] = ()
    rows: int = 0
    dropped: dict[str, int] = {}

    @field_validator("dropped")
    @classmethod
    def _only_reasons_that_occur(cls, dropped: dict[str, int]) -> dict[str, int]:
        return {reason: count for reason, count in sorted(dropped.items()) if count}

    def file(self, name: str) -> StoredFile:
        """The task's file of this name."""
        return next(file for file in self.files if file.name == name)


class InputFile(Model):
    """An input file, as a manifest records it."""

    uri: str
    bytes: int | None = None
    rows: int | None = None
    checksum: str | None = None


class Manifest(Model):
    """A complete dataset. It holds no time or worker count, so equal runs give equal bytes."""

    format_version: int = FORMAT_VERSION
    job: str
    inputs: tuple[InputFile, ...]
    rows: int
    dropped: dict[str, int] = {}
    files: tuple[StoredFile, ...] = ()
    details: dict[str, Any] = {}

    @property
    def shards(self) -> list[StoredFile]:
        return [file for file in self.files if file.role == "shard"]

    def file(self, name: str) -> StoredFile:
        for file in self.files:
            if file.name == name:
                return file
        raise BadInput(f"The manifest lists no {name}. Run the job again to restore it.")

    def in_place(self) -> "Manifest":
        """The same dataset, once all its staged files have been moved to their names."""
        files = tuple(file.model_copy(update={"staged_at": None}) for file in self.files)
        return self.model_copy(update={"files": files})

    def to_json(self) -> bytes:
        """The content of the manifest's file."""
        return self.model_dump_json(indent=2, exclude_none=True).encode() + b"\n"


def manifest_uri(location: str) -> str:
    """The manifest of an output folder, or of an output that is a single file."""
    if location.endswith(MANIFEST):
        return location
    # Hadoop would take a file for data unless its name starts with an underscore.
    unusual = f"{location}.{MANIFEST}", store.join(location, f"_{MANIFEST}")
    return next(filter(store.exists, unusual), store.join(location, MANIFEST))


def read_manifest(location: str) -> Manifest:
    """Read the manifest of an output, or say why there is none that this release can use."""
    uri = manifest_uri(location)
    try:
        document = json.loads(store.read_bytes(uri))
    except (FileNotFoundError, NotADirectoryError):
        raise BadInput(
            f"{location} has no {MANIFEST}. Give the output of a finished run."
        ) from None
    except ValueError as error:
        raise BadInput(
            f"{uri} is not a shardmill manifest: {error}. If shardmill wrote it, run the job "
            "again, which restores it from its copy. Failing that, restore it from a backup."
        ) from None
    version = document.get("format_version") if isinstance(document, dict) else None
    require_readable(uri, version, FORMAT_VERSION)
    try:
        return Manifest.model_validate(document)
    except ValidationError as error:
        raise BadInput(f"{uri} is not a shardmill manifest. {explain(error)}") from None


def new_checksum() -> xxhash.xxh3_64:
    """A running checksum of the kind that manifests hold."""
    return xxhash.xxh3_64()


def checksum_text(checksum: xxhash.xxh3_64) -> str:
    """A checksum as manifests write it."""
    return f"xxh3:{checksum.hexdigest()}"


def checksum_of(uri: str) -> str:
    """The checksum of a file's content."""
    checksum = new_checksum()
    with store.open_read(uri) as file:
        while chunk := file.read(1 << 22):
            checksum.update(chunk)
    return checksum_text(checksum)


def verify(file: StoredFile, root: str) -> str | None:
    """What is wrong with a stored file, if anything."""
    uri = file.uri(root)
    if not store.exists(uri):
        return "is missing"
    if (size := store.stat(uri).size) != file.bytes:
        return f"has {size:,} bytes, not {file.bytes:,}"
    return None if checksum_of(uri) == file.checksum else "does not match its checksum"


def require_intact(files: Iterable[StoredFile], root: str) -> None:
    """Refuse any file that differs from what the manifest says."""
    for file in files:
        if problem := verify(file, root):
            raise BadInput(
                f"{file.uri(root)} {problem}. If the dataset has been published anew, load it "
                "again. If not, restore the file, or run the job again."
            )
