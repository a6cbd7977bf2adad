"""Which files of a folder are SequenceFiles, by the rules of Hadoop and BigDL."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field

from shardmill.core import store
from shardmill.core.errors import BadInput
from shardmill.core.inputs import expand, is_visible
from shardmill.core.settling import UNFINISHED_SUFFIXES
from shardmill.core.store import FileRef


@dataclass
class Listing:
    """The files to read, and the visible entries of folders that are not read."""

    files: list[FileRef] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)


def list_files(paths: Iterable[str | os.PathLike[str]]) -> Listing:
    """The files of each path in turn. A folder's or pattern's are in string order, as in BigDL."""
    listing = Listing()
    for path in paths:
        for uri in expand(store.absolute(path)):
            if store.is_folder(uri):
                _add_folder(listing, uri)
            else:
                listing.files.append(store.stat(uri))
    return listing


def _add_folder(listing: Listing, folder: str) -> None:
    names = sorted(filter(is_visible, store.children(folder)))
    # Hive and others name their parts freely, so without the usual names every file counts.
    usual = {name for name in names if name.lower().endswith(".seq") or name.startswith("part-")}
    count_before = len(listing.files)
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
    if len(listing.files) == count_before:
        raise BadInput(f"{folder} holds no SequenceFiles. Give the folder that has the files.")
