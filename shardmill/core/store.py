"""Files by URI. A URI is an absolute local path or any fsspec URL."""

import errno
import glob
import io
import os
import posixpath
import shutil
import uuid
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, BinaryIO

from pydantic import BaseModel, ConfigDict

from shardmill.core.errors import BadInput
from shardmill.core.remote import RangedFile, http_status, patiently, read_range
from shardmill.core.remote import filesystem as filesystem
from shardmill.core.urls import is_web
from shardmill.core.urls import public as public

READ_AHEAD_BYTES = 4 << 20


class FileRef(BaseModel):
    """One version of one file. The fingerprint changes whenever the content may have."""

    model_config = ConfigDict(frozen=True)

    uri: str
    size: int
    fingerprint: str


def is_local(uri: str) -> bool:
    return "://" not in uri


def absolute(location: str | os.PathLike[str]) -> str:
    uri = os.fspath(location).removeprefix("file://")
    return os.path.abspath(os.path.expanduser(uri)) if is_local(uri) else uri.rstrip("/")


def join(uri: str, *names: str) -> str:
    return posixpath.join(uri, *names)


def name(uri: str) -> str:
    return posixpath.basename(public(uri).partition("#")[0] if is_web(uri) else uri)


def parent(uri: str) -> str:
    return posixpath.dirname(uri)


def exists(uri: str) -> bool:
    return os.path.exists(uri) if is_local(uri) else _kind(uri) is not None


def is_folder(uri: str) -> bool:
    return os.path.isdir(uri) if is_local(uri) else _kind(uri) == "directory"


def stat(uri: str) -> FileRef:
    if is_local(uri):
        status = os.stat(uri)
        # The change time catches an edit that kept the size and put the old mtime back.
        fingerprint = f"{status.st_mtime_ns}-{status.st_ctime_ns}"
        return FileRef(uri=uri, size=status.st_size, fingerprint=fingerprint)
    info = _ask(uri, "info")
    if info["size"] is None:
        raise BadInput(f"{uri}: the server does not say how large it is. Download it first.")
    # Unlike fsspec's key, an ETag outlasts the copy that publishes a file. Over HTTP that key is
    # the URL alone.
    fingerprint = info.get("ETag") or info.get("Last-Modified") or _ask(uri, "ukey")
    return FileRef(uri=uri, size=info["size"], fingerprint=str(fingerprint))


def require_unchanged(file: FileRef) -> None:
    """Call after reading, so that rows of two versions of a file never reach the cache."""
    if stat(file.uri) != file:
        raise BadInput(f"{file.uri} changed while it was read. Run again once it is complete.")


def open_read(uri: str) -> BinaryIO:
    return (
        open(uri, "rb") if is_local(uri) else io.BufferedReader(RangedFile(uri), READ_AHEAD_BYTES)
    )


def read_bytes(uri: str) -> bytes:
    if not is_local(uri):
        return bytes(_ask(uri, "cat_file"))
    with open(uri, "rb") as file:
        return file.read()


def read_into(uri: str, offset: int, buffer: memoryview) -> int:
    """Fill the buffer from an offset with one ranged read. Returns the bytes read."""
    if is_local(uri):
        with open(uri, "rb") as file:
            file.seek(offset)
            return file.readinto(buffer)
    return read_range(filesystem(uri), uri, offset, buffer)


def write_bytes(uri: str, content: bytes, *, scratch: str | None = None) -> None:
    """Replace a file all at once. `scratch` is a folder on the same disk for the partial file."""
    if not is_local(uri):
        _ask(uri, "pipe_file", content)
        return
    aside = _aside(uri, scratch)
    try:
        with open(aside, "wb") as file:
            file.write(content)
        os.replace(aside, uri)
    finally:
        remove(aside)


def create(url: str, content: bytes) -> None:
    """Write an object unless it exists. S3 checks and writes in one step."""
    if exists(url):  # some stores ignore the condition
        raise FileExistsError(url)
    try:
        _ask(url, "pipe_file", content, mode="create")
    except OSError as error:
        # s3fs knows a lost race only by AWS's own wording. 409 is a race still under way.
        if http_status(error) in (409, 412):
            raise FileExistsError(url) from None
        raise


def place(source: str, target: str, *, scratch: str | None = None) -> None:
    """Make `target` a copy of `source` all at once, sharing the bytes where the disk can."""
    if not is_local(target):
        _ask(source, "cp_file", target)
        return
    aside = _aside(target, scratch)
    try:
        try:
            os.link(source, aside)
        except OSError:  # FAT and some network mounts have no hard links
            shutil.copy2(source, aside)
        os.replace(aside, target)
    finally:
        remove(aside)


def copy_in(path: str, uri: str) -> None:
    """Store a copy of a local file."""
    if is_local(uri):
        os.makedirs(parent(uri), exist_ok=True)
        shutil.copyfile(path, uri)
    else:
        patiently(uri, lambda: filesystem(uri).put_file(path, uri))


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
        if is_local(uri):
            return os.listdir(uri)
        return [name(path.rstrip("/")) for path in _ask(uri, "ls", detail=False)]
    except FileNotFoundError:
        return []


def matches(pattern: str) -> list[str]:
    """The files and folders that a glob stands for, in no order."""
    if is_local(pattern):
        return glob.glob(pattern, recursive=True)
    return list(map(filesystem(pattern).unstrip_protocol, _ask(pattern, "glob")))


def remove(uri: str) -> None:
    """Remove a file, or a folder with all that it holds, if it exists."""
    with suppress(FileNotFoundError):
        if not is_local(uri):
            # Not fsspec's `rm`, which takes brackets and stars in a name for a pattern.
            for path in _ask(uri, "find"):
                _ask(filesystem(uri).unstrip_protocol(path), "rm_file")
        elif os.path.isdir(uri) and not os.path.islink(uri):
            shutil.rmtree(uri)
        else:
            os.remove(uri)


def _ask(uri: str, method: str, *args: Any, **kwargs: Any) -> Any:
    return patiently(uri, lambda: getattr(filesystem(uri), method)(uri, *args, **kwargs))


def _kind(uri: str) -> str | None:
    """Not fsspec's `exists`, which in many backends takes any error for a no."""
    try:
        return str(_ask(uri, "info")["type"])
    except FileNotFoundError:
        return None


def _aside(uri: str, scratch: str | None) -> str:
    folder = scratch or parent(uri)
    for needed in (parent(uri), folder):
        os.makedirs(needed, exist_ok=True)
    return join(folder, f".{uuid.uuid4().hex}.partial")
