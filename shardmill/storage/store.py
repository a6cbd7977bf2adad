"""Files by URI. A URI is an absolute local path or any fsspec URL."""

import errno
import glob
import io
import json
import os
import posixpath
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from typing import BinaryIO, NamedTuple

from pydantic import BaseModel, ConfigDict

from shardmill.errors import BadInput
from shardmill.storage import in_memory
from shardmill.storage.remote import (
    RangedFile,
    Refused,
    ask,
    locate,
    read_range,
    upload_limit,
    with_retries,
)
from shardmill.storage.remote import filesystem as filesystem
from shardmill.storage.urls import is_web, remember, whole_urls
from shardmill.storage.urls import public as public

READ_AHEAD_BYTES = 4 << 20
# Precedes the random end of a fingerprint that the server gave too little for.
_UNVERSIONED = " unversioned "


class TableRef(NamedTuple):
    """A Delta or Iceberg table: its folder, and the id that it keeps when it is moved."""

    root: str
    id: str


class FileRef(BaseModel):
    """One version of one file. The fingerprint changes whenever the content may have."""

    model_config = ConfigDict(frozen=True)

    uri: str
    size: int
    fingerprint: str
    # What the file is a copy of, such as an archive's member.
    origin: str | None = None
    # Columns with one value for all rows, unless the file has them itself: its partition's, and
    # with None, those that its table may have gained since.
    constants: tuple[tuple[str, str | None], ...] = ()
    table: TableRef | None = None
    # The table's schema, packed as text, unless the file is a copy that was made to fit it.
    table_schema: str = ""

    @property
    def shown(self) -> str:
        """The name that users know the file by."""
        return self.origin or self.uri


def is_local(uri: str) -> bool:
    return "://" not in uri


def is_storage(location: str) -> bool:
    """Whether a location is a path or a URL of some file system, unlike a database's address."""
    if is_local(location):
        return True
    import fsspec

    return location.partition("://")[0] in {*fsspec.available_protocols(), *fsspec.registry}


def absolute(location: str | os.PathLike[str]) -> str:
    """The URI of what a user gave. A web address loses its query, which requests still carry."""
    uri = os.fspath(location).removeprefix("file://")
    if is_local(uri):
        return os.path.abspath(os.path.expanduser(uri))
    return remember(uri) if is_web(uri) and "?" in uri else uri.rstrip("/")


def join(uri: str, *names: str) -> str:
    return posixpath.join(uri, *names)


def name(uri: str) -> str:
    return posixpath.basename(public(uri).partition("#")[0] if is_web(uri) else uri)


def parent(uri: str) -> str:
    return posixpath.dirname(uri)


def exists(uri: str) -> bool:
    if in_memory.holds(uri):
        return in_memory.exists(uri)
    return os.path.exists(uri) if is_local(uri) else _kind(uri) is not None


def is_folder(uri: str) -> bool:
    return os.path.isdir(uri) if is_local(uri) else _kind(uri) == "directory"


def stat(uri: str) -> FileRef:
    """The present version of the file at a path or URL."""
    if in_memory.holds(uri):
        return FileRef(uri=uri, size=len(in_memory.get(uri)), fingerprint="")
    if is_local(uri):
        status = os.stat(uri)
        # The change time catches an edit that kept the size and put the old mtime back.
        fingerprint = f"{status.st_mtime_ns}-{status.st_ctime_ns}"
        return FileRef(uri=uri, size=status.st_size, fingerprint=fingerprint)
    uri = remember(uri)
    info = ask(uri, "info")
    if info["size"] is None:
        raise BadInput(f"{uri}: the server does not say how large it is. Download it first.")
    fingerprint = info.get("ETag") or info.get("etag")
    if not fingerprint and is_web(uri):
        # A date does not prove that the content is the same, so no earlier scan may count.
        fingerprint = f"{info.get('Last-Modified')}{_UNVERSIONED}{uuid.uuid4().hex}"
    return FileRef(uri=uri, size=info["size"], fingerprint=fingerprint or ask(uri, "ukey"))


def require_unchanged(file: FileRef) -> None:
    """Refuse a file that changed while it was read, before its rows reach the cache."""
    then, now = (
        (each.size, each.fingerprint.partition(_UNVERSIONED)[0]) for each in (file, stat(file.uri))
    )
    if then != now:
        raise BadInput(f"{file.uri} changed while it was read. Run again once it is complete.")


def open_read(uri: str) -> BinaryIO:
    return (
        open(uri, "rb") if is_local(uri) else io.BufferedReader(RangedFile(uri), READ_AHEAD_BYTES)
    )


def read_bytes(uri: str) -> bytes:
    if in_memory.holds(uri):
        return bytes(in_memory.get(uri))
    if not is_local(uri):
        return bytes(ask(uri, "cat_file"))
    with open(uri, "rb") as file:
        return file.read()


def read_into(uri: str, offset: int, buffer: memoryview) -> int:
    """Fill the buffer from an offset with one ranged read. Returns the bytes read."""
    if is_local(uri):
        with open(uri, "rb") as file:
            file.seek(offset)
            return file.readinto(buffer)
    return read_range(filesystem(uri), uri, offset, buffer)


@contextmanager
def replacing(path: str, *, scratch: str | None = None, durable: bool = False) -> Iterator[str]:
    """Give a path to write to, which replaces a local file all at once if the block succeeds.

    `scratch` is a folder on the same disk for the partial file. If `durable`, a power cut too
    leaves the old content or the new.
    """
    folder = scratch or parent(path)
    for needed in (parent(path), folder):
        os.makedirs(needed, exist_ok=True)
    draft = join(folder, f".{uuid.uuid4().hex}.partial")
    try:
        yield draft
        sync([draft] if durable else [])
        os.replace(draft, path)
        sync([path] if durable else [])
    finally:
        remove(draft)


def write_bytes(
    uri: str, content: bytes, *, scratch: str | None = None, durable: bool = False
) -> None:
    """Replace a file all at once. The options are those of `replacing`."""
    if not is_local(uri):
        ask(uri, "pipe_file", content, **upload_limit(uri, len(content)))
        return
    with replacing(uri, scratch=scratch, durable=durable) as draft, open(draft, "wb") as file:
        file.write(content)


def place(source: str, target: str, *, scratch: str | None = None) -> None:
    """Make `target` a copy of `source` all at once, sharing the bytes where the disk can.

    With a `scratch` folder, `source` is a work file, and `was_placed` will know its copy.
    """
    if not is_local(target):
        ask(source, "cp_file", target)
        # A copy has another ETag on Azure, and on S3 if either was made in parts or encrypted.
        if scratch and len(set(both := [stat(uri).fingerprint for uri in (source, target)])) > 1:
            write_bytes(f"{source}.placed", json.dumps(both).encode())
        return
    with replacing(target, scratch=scratch) as draft:
        try:
            os.link(source, draft)
        except OSError:  # FAT and some network mounts have no hard links
            shutil.copy2(source, draft)


def was_placed(source: str, fingerprint: str, copy: FileRef) -> bool:
    """Whether `place` made this version of an object from that version of a work file."""
    with suppress(FileNotFoundError, ValueError):
        return bool(json.loads(read_bytes(f"{source}.placed")) == [fingerprint, copy.fingerprint])
    return False


def copy_in(path: str, uri: str) -> None:
    """Store a copy of a local file."""
    if is_local(uri):
        os.makedirs(parent(uri), exist_ok=True)
        shutil.copyfile(path, uri)
    else:
        remote, limit = filesystem(uri), upload_limit(uri, os.path.getsize(path))
        with_retries(uri, lambda: remote.put_file(path, uri, **limit))


def sync(uris: Iterable[str]) -> None:
    """Put local files on disk, and then their names. An object store has done so already."""
    files = [uri for uri in uris if is_local(uri)]
    for path in dict.fromkeys([*files, *map(parent, files)]):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:  # some network mounts cannot sync a folder
                raise OSError(error.errno, error.strerror, path) from None
        finally:
            os.close(descriptor)


def children(uri: str) -> list[str]:
    """The names in a folder; none if it does not exist."""
    try:
        return os.listdir(uri) if is_local(uri) else list(_listing(uri))
    except FileNotFoundError:
        return []


def matches(pattern: str) -> list[str]:
    """The files and folders that a glob stands for, in no order. Wildcards skip hidden names."""
    if is_local(pattern):
        return glob.glob(pattern, recursive=True)
    protocol, _, path = pattern.partition("://")
    host, *parts = path.split("/")
    return list(dict.fromkeys(_matches_below(f"{protocol}://{host}", parts)))


def remove(uri: str) -> None:
    """Remove a file, or a folder with all that it holds, if it exists."""
    with suppress(FileNotFoundError):
        if not is_local(uri):
            # Not fsspec's `rm`, which takes brackets and stars in a name for a pattern.
            own_path = locate(uri)[1]
            for path in ask(uri, "find"):
                ask(uri + path.removeprefix(own_path), "rm_file")
        elif os.path.isdir(uri) and not os.path.islink(uri):
            shutil.rmtree(uri)
        else:
            os.remove(uri)


def _listing(folder: str) -> dict[str, bool]:
    """The names in a remote folder, and whether each is a folder."""
    own_path, names = locate(folder)[1].rstrip("/"), {}
    with suppress(FileNotFoundError):
        for entry in ask(folder, "ls", detail=True):
            path = entry["name"].rstrip("/")
            # S3's console makes a folder as an empty object, which is listed in that folder.
            is_marker = path == own_path
            is_other_link = is_web(folder) and (parent(path) != own_path or "?" in path)
            if not is_marker and not is_other_link:
                names[name(path)] = entry["type"] == "directory"
    return names


def _matches_below(folder: str, parts: list[str]) -> Iterator[str]:
    """Expand a remote pattern. fsspec's `glob` hides failed listings, and renames the URL."""
    if not any(map(glob.has_magic, parts)):
        if exists(uri := join(folder, *parts)):
            yield uri
        return
    part, *rest = parts
    if not glob.has_magic(part):
        yield from _matches_below(join(folder, part), rest)
        return
    if part == "**" and rest:
        yield from _matches_below(folder, rest)
    for child, is_a_folder in _listing(folder).items():
        if not fnmatchcase(child, part) or (child.startswith(".") and not part.startswith(".")):
            continue
        if not rest:
            yield join(folder, child)
        if is_a_folder and (rest or part == "**"):
            yield from _matches_below(join(folder, child), parts if part == "**" else rest)


def _kind(uri: str) -> str | None:
    """What lies at a URL, if anything. fsspec's `exists` often takes any error for a no."""
    if parent(uri) in whole_urls:  # an address with a query is one file
        return None
    try:
        return str(ask(uri, "info")["type"])
    except FileNotFoundError:
        return None
    except Refused:
        # To those who may not list a bucket, S3 refuses to say that a key is missing.
        if _is_data(parent(uri)):
            return None
        raise


def _is_data(uri: str) -> bool:
    """Whether this is surely a file, with nothing below it: not a marker or an index page."""
    if is_local(uri):
        return False
    with suppress(Refused, FileNotFoundError):
        info = ask(uri, "info")
        return bool(info["type"] == "file" and info["size"] and info.get("mimetype") != "text/html")
    return False
