"""From the files, folders and globs that a user names to the files to read."""

import fcntl
import glob
import os
import re
import signal
import sys
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from shardmill.core import store
from shardmill.core.errors import BadInput
from shardmill.core.store import FileRef

UNFINISHED_SUFFIXES = (".part", ".partial", ".tmp", ".crdownload", ".filepart", "._copying_", "~")
NOTE_SUFFIXES = (".md", ".html", ".crc", ".md5", ".sha256", ".yaml", ".yml", ".py", ".pkl")
NOTE_NAMES = ("readme", "license", "thumbs", "desktop", "manifest")
# A file that needs at most this much longer to settle is waited for. Others wait for the next run.
LONGEST_WAIT_SECONDS = 5


class Inputs(NamedTuple):
    files: list[FileRef]
    notes: list[str]


def find_inputs(
    locations: Iterable[str],
    *,
    settle_seconds: float = 0,
    is_output: Callable[[str], bool] = lambda uri: False,
    dataset_files: Callable[[str], list[FileRef] | None] = lambda location: None,
) -> Inputs:
    """Files in the order given, and a folder's or glob's in natural order (day_2, day_10)."""
    locations = list(locations)
    files: dict[str, FileRef] = {}
    notes = []
    for location in locations:
        if (listed := dataset_files(location)) is not None:
            files |= {file.uri: file for file in listed}
            continue
        require_present(location)
        named = store.exists(location) and not store.is_folder(location)
        if named and store.is_local(location) and not os.path.isfile(location):
            raise BadInput(
                f"{location} is a pipe or device, and input is read twice. Save it first."
            )
        for uri in [location] if named else sorted(_expand(location), key=natural_order):
            if not named and is_output(uri):
                continue
            if not named and _is_note(uri):
                notes.append(f"{uri} is not data and was not read.")
            elif (named or not uri.lower().endswith(UNFINISHED_SUFFIXES)) and (
                file := _settled(uri, settle_seconds)
            ):
                files[uri] = file
            elif named:
                raise BadInput(f"{uri} is still being written. Run again once it is complete.")
            else:
                notes.append(f"{uri} is still being written and was left for a later run.")
    if not files:
        raise BadInput(" ".join([f"No rows: no files to read in {', '.join(locations)}.", *notes]))
    return Inputs(list(files.values()), notes)


def require_present(location: str) -> None:
    if not glob.has_magic(location) and not store.exists(location):
        raise BadInput(f"{location} does not exist. Check the path.")


def natural_order(uri: str) -> list[tuple[int, str]]:
    parts = re.split(r"([0-9]+)", uri)
    return [(int(part) if index % 2 else 0, part) for index, part in enumerate(parts)]


def _expand(location: str) -> list[str]:
    if store.is_folder(location):
        visible = (name for name in store.children(location) if not name.startswith((".", "_")))
        matches = [store.join(location, name) for name in visible]
    else:
        matches = store.matches(location)
    return [
        uri for match in matches for uri in (_expand(match) if store.is_folder(match) else [match])
    ]


def _is_note(uri: str) -> bool:
    name = store.name(uri).lower()
    return name.endswith(NOTE_SUFFIXES) or name.split(".")[0] in NOTE_NAMES


def _settled(uri: str, settle_seconds: float) -> FileRef | None:
    """The file, unless it is open for writing or has changed too recently."""
    file = store.stat(uri)
    if not store.is_local(uri):  # an object appears only when its upload is complete
        return file
    age = time.time() - os.path.getmtime(uri)
    # A time well in the future comes from a wrong clock, not from a writer.
    if -LONGEST_WAIT_SECONDS < age < settle_seconds and settle_seconds:
        remaining = settle_seconds - max(age, 0)
        if remaining > LONGEST_WAIT_SECONDS:
            return None
        time.sleep(remaining)
    return file if store.stat(uri) == file and not _is_open_for_writing(uri) else None


def _is_open_for_writing(path: str) -> bool:
    """Linux refuses a read lease on a file that any process has open for writing."""
    if sys.platform != "linux" or _is_on_network(path):
        return False
    with open(path, "rb") as file:
        try:
            # A writer that arrives during the lease signals us; this signal is ignored.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:  # any other refusal: not our file, or no leases on this disk
            return isinstance(error, BlockingIOError)
    return False


def _is_on_network(path: str) -> bool:
    """NFS and SMB refuse leases for reasons of their own."""
    with open("/proc/self/mounts", errors="surrogateescape") as mounts:
        types = {point.rstrip("/") + "/": kind for _, point, kind, *_ in map(str.split, mounts)}
    real = os.path.realpath(path)
    mount = max((point for point in types if real.startswith(point)), key=len, default="")
    return types.get(mount, "").startswith(("nfs", "cifs", "smb"))
