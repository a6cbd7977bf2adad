"""Which files of a folder are SequenceFiles, by the rules of Hadoop and BigDL."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field

from shardmill.core.inputs import expand, in_partition, is_visible
from shardmill.core.partitions import partition_of
from shardmill.errors import BadInput
from shardmill.storage import store
from shardmill.storage.settling import UNFINISHED_SUFFIXES
from shardmill.storage.store import FileRef


@dataclass
class Listing:
    """The files to read, and the visible entries of folders that are not read."""

    files: list[FileRef] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)


def list_files(paths: Iterable[str | os.PathLike[str]]) -> Listing:
    """The files of each path in turn. A folder's or pattern's are in string order, as in BigDL.

    A folder with no files of its own gives those of its `key=value` folders.
    """
    listing = Listing()
    for location in map(store.absolute, paths):
        for uri in expand(location):
            found = _in_folder(uri) if store.is_folder(uri) else Listing([store.stat(uri)])
            if not found.files:
                raise BadInput(f"{uri} holds no SequenceFiles. Give the folder that has the files.")
            listing.files += (in_partition(file, location) for file in found.files)
            listing.passed_over += found.passed_over
    return listing


def _in_folder(folder: str) -> Listing:
    listing = _own_files(folder)
    if listing.files:
        return listing
    entries, listing.passed_over = listing.passed_over, []
    for uri in entries:
        if partition_of(f"{store.name(uri)}/") and store.is_folder(uri):
            below = _in_folder(uri)
            listing.files += below.files
            listing.passed_over += below.passed_over
        else:
            listing.passed_over.append(uri)
    return listing


def _own_files(folder: str) -> Listing:
    listing, names = Listing(), sorted(filter(is_visible, store.children(folder)))
    # Hive and others name their parts freely, so without the usual names every file counts.
    usual = {name for name in names if name.lower().endswith(".seq") or name.startswith("part-")}
    for name in names:
        uri = store.join(folder, name)
        if name in usual and store.is_folder(uri) and store.exists(store.join(uri, "data")):
            uri = store.join(uri, "data")  # a MapFile
        is_unfinished = name.lower().endswith(UNFINISHED_SUFFIXES)
        if (usual and name not in usual) or is_unfinished or store.is_folder(uri):
            listing.passed_over.append(uri)
        elif (file := store.stat(uri)).size or not name.startswith("part-"):
            listing.files.append(file)
        else:
            listing.passed_over.append(uri)
    return listing
