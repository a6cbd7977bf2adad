"""From the files, folders and globs that a user names to the files to read."""

import glob
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from shardmill.core.manifest import MANIFEST, manifest_uri, read_manifest
from shardmill.core.partitions import partition_of
from shardmill.errors import BadInput, ShardmillError
from shardmill.storage import store
from shardmill.storage.settling import UNFINISHED_SUFFIXES, settled
from shardmill.storage.store import FileRef

_NOT_DATA = re.compile(
    r"(readme|licen[cs]e)(\.txt|\.rst)?|thumbs\.db|desktop\.ini|(.*\.)?manifest\.json"
    r"|.*\.(md|html|crc|md5|sha256|ya?ml|py|pkl)",
    re.IGNORECASE,
)
_LIKE_A_TABLE = re.compile(r"[^.].*\.([ct]sv|txt|jsonl|parquet)(\.\w+)?", re.IGNORECASE)
# Tables whose folders keep superseded files, by the subfolder that says which files count.
_SNAPSHOT_MARKERS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata": "Iceberg"}


class NoFiles(BadInput):
    """The locations exist, and hold nothing to read."""


class Inputs(NamedTuple):
    """The files to read, and notes on those that are left out."""

    files: list[FileRef]
    notes: list[str]


def find_inputs(
    locations: Iterable[str],
    *,
    settle_seconds: float = 0,
    is_output: Callable[[str], bool] = lambda uri: False,
    source_files: Callable[[str], list[FileRef] | None] = lambda location: None,
) -> Inputs:
    """Files in the order given, and a folder's or glob's in natural order (day_2, day_10).

    The notes name every file that looks like data and is left out.
    """
    locations = list(locations)
    files: dict[str, FileRef] = {}
    notes: list[str] = []
    for location in locations:
        if (listed := source_files(location)) is not None:
            files |= {file.uri: file for file in listed}
        elif store.exists(location) and not store.is_folder(location):
            file = _named_file(location, settle_seconds)
            files[file.uri] = file
        else:
            for uri in _data_files(location, is_output, notes):
                is_unfinished = uri.lower().endswith(UNFINISHED_SUFFIXES)
                if not is_unfinished and (found := settled(uri, settle_seconds)):
                    files[found.uri] = in_partition(found, location)
                else:
                    notes.append(f"{uri} is still being written and was left for a later run.")
    if not files:
        raise NoFiles(" ".join([f"No rows: no files to read in {', '.join(locations)}.", *notes]))
    if list(files) != locations[:1]:  # one file that is named can mean nothing else
        loose = [uri for uri, file in files.items() if not file.table and not file.origin]
        _refuse_snapshot_tables(loose, locations)
    return Inputs(_without_links(list(files.values()), notes), notes)


def is_data(uri: str) -> bool:
    """Whether a file's name is not that of a README, a checksum or the like."""
    return not _NOT_DATA.fullmatch(store.name(uri))


def is_published(location: str) -> bool:
    """Whether a location is a run's output, or its manifest, with no other data beside it."""
    if not store.is_local(location) and not store.is_folder(location):
        return False  # whoever names an object may have no right to ask for another
    return store.exists(manifest_uri(location)) and _is_output_alone(location)


def _is_output_alone(location: str) -> bool:
    """Whether a location that has a manifest holds no other data than the manifest lists."""
    uri = manifest_uri(location)
    try:
        files = read_manifest(uri).files
    except BadInput:  # some other program's
        return False
    if not store.is_folder(location):
        return True
    written = {store.join(location, file.name) for file in files}
    return not any(map(is_data, set(_walk(location, set(), [])) - written))


def listed_file(uri: str, size: int, table: str) -> FileRef:
    """A data file that a table's log lists, which must be there and whole."""
    uri = store.absolute(re.sub(r"^file:/+", "/", uri))
    try:
        file = store.stat(uri)
    except FileNotFoundError:
        raise BadInput(
            f"{uri} is missing, and this snapshot of {table} needs it. Restore it, or if it was "
            "vacuumed, read a later snapshot."
        ) from None
    if file.size != size:
        raise BadInput(f"{uri} has {file.size:,} bytes, but {table} lists {size:,}. Restore it.")
    return file


def is_visible(uri: str) -> bool:
    """Whether a file counts by Hadoop's rule, which hides `_SUCCESS` and checksum files."""
    return not is_hidden(store.name(uri)) and not uri.endswith(".crc")


def is_hidden(name: str) -> bool:
    """Whether Spark hides a file or folder. It does not hide a partition such as `_day=1`."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def expand(location: str, counts: Callable[[str], bool] = is_visible) -> list[str]:
    """The path itself if it exists, or else a pattern's matches in string order. Never none."""
    if store.exists(location):
        return [location]
    if not glob.has_magic(store.public(location)):
        raise BadInput(f"{location} does not exist. Check the path.")
    if not (matches := sorted(filter(counts, store.matches(location)))):
        raise BadInput(f"{location} does not exist, and matches no file. Check the path.")
    return matches


def require_present(location: str) -> list[str]:
    """What `expand` gives, with hidden names too."""
    return expand(location, lambda uri: True)


def natural_order(uri: str) -> list[tuple[int, str]]:
    """A sort key that puts day_2 before day_10."""
    parts = re.split(r"([0-9]+)", uri)
    return [(int(part) if index % 2 else 0, part) for index, part in enumerate(parts)]


def in_partition(file: FileRef, location: str) -> FileRef:
    """A file with the columns of its folders below the one named, or from a first wildcard on."""
    parts = location.split("/")
    named = len(parts)
    if glob.has_magic(location) and not file.uri.startswith(f"{location}/"):
        named = next(at for at, part in enumerate(parts) if glob.has_magic(part))
    below = "/".join(file.uri.split("/")[named:])
    return file.model_copy(update={"constants": tuple(partition_of(below).items())})


def _named_file(uri: str, settle_seconds: float) -> FileRef:
    if store.is_local(uri) and not os.path.isfile(uri):
        raise BadInput(f"{uri} is a pipe or device, and input is read twice. Save it first.")
    if not (file := settled(uri, settle_seconds)):
        raise BadInput(f"{uri} is still being written. Run again once it is complete.")
    return file


def _data_files(location: str, is_output: Callable[[str], bool], notes: list[str]) -> list[str]:
    """The files in a folder or under a pattern, but for notes and the outputs of runs."""
    tops = require_present(location)
    walked: set[str] = set()
    found = {uri for top in tops for uri in _walk(top, walked, notes) if not is_output(uri)}
    for manifest in sorted(uri for uri in found if uri.endswith(MANIFEST)):
        found -= _other_output(manifest, found, location, notes)
    data = []
    for uri in sorted(found, key=natural_order):
        if _NOT_DATA.fullmatch(store.name(uri)):
            notes.append(f"{uri} is not data and was not read.")
        else:
            data.append(uri)
    if not data:
        notes.append(f"{location} holds no data files.")
    return data


def _walk(uri: str, walked: set[str], notes: list[str]) -> list[str]:
    if not store.is_folder(uri):
        return [uri]
    real = os.path.realpath(uri) if store.is_local(uri) else uri
    if real in walked:  # a link may lead back up
        return []
    walked.add(real)
    files = []
    for name in sorted(store.children(uri)):
        child = store.join(uri, name)
        if not is_hidden(name):
            files += _walk(child, walked, notes)
        elif _LIKE_A_TABLE.fullmatch(name):
            notes.append(f"{child} was not read, as its name starts with _. Name it to read it.")
    return files


def _other_output(uri: str, found: set[str], location: str, notes: list[str]) -> set[str]:
    """The files to leave out because a manifest says that another run wrote them."""
    try:
        manifest = read_manifest(uri)
    except BadInput:
        return set()
    root = store.parent(uri)
    written = {uri, *(store.join(root, file.name) for file in manifest.files)}
    if root == location and all(_NOT_DATA.fullmatch(store.name(f)) for f in found - written):
        # The dataset itself is the input.
        return written - {store.join(root, file.name) for file in manifest.shards}
    notes.append(f"The files that {uri} lists are another run's output, and were not read.")
    return written


def _without_links(files: list[FileRef], notes: list[str]) -> list[FileRef]:
    """Each file once, under its own name rather than that of a link to it."""
    chosen: dict[str, FileRef] = {}
    for file in sorted(files, key=lambda file: os.path.islink(file.uri)):
        real = os.path.realpath(file.uri) if store.is_local(file.uri) else file.uri
        if (first := chosen.setdefault(real, file)) is not file:
            notes.append(f"{file.uri} is the same file as {first.uri}, which was read once.")
    kept = set(chosen.values())
    return [file for file in files if file in kept]


def _refuse_snapshot_tables(uris: Iterable[str], locations: list[str]) -> None:
    """Refuse files that lie in a table whose deleted rows stay in its folder."""
    folders: dict[str, None] = {}
    for uri in uris:
        if not store.is_local(uri) and uri in locations:
            continue  # whoever names an object may have no right to list its folder
        folder = store.parent(uri)
        while folder not in folders and store.name(folder) and not folder.endswith(":"):
            folders[folder] = None
            folder = store.parent(folder)
    for folder in folders:
        if kind := snapshot_format(folder):
            advice = "Give that folder itself, to read its current snapshot"
            if kind == "Hudi":
                advice = "Export its current snapshot to Parquet, and give that"
            raise BadInput(
                f"{folder} is a table in {kind}'s format, whose files also hold deleted and "
                f"superseded rows. {advice}."
            )


def snapshot_format(folder: str) -> str | None:
    """The format of a folder that is a table with snapshots: Delta, Hudi or Iceberg."""
    with suppress(OSError, ShardmillError):  # a folder above the input may be closed to us
        for marker, kind in _SNAPSHOT_MARKERS.items():
            log = store.children(store.join(folder, marker))
            if log and (kind != "Iceberg" or any(".metadata.json" in name for name in log)):
                return kind
    return None
