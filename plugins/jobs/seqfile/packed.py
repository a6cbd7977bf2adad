"""What the manifest of `seqfile-pack` says of SequenceFiles: their splits and their classes."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from shardmill.core.manifest import MANIFEST, Manifest, read_manifest
from shardmill.core.splits import DEFAULT_SPLIT, Note, choose_split
from shardmill.errors import BadInput
from shardmill.plugins.formats.sequencefile.listing import Listing, list_files
from shardmill.plugins.jobs.seqfile.classes import classes_in
from shardmill.storage import store

PACK_JOB = "seqfile-pack"


class Origin(NamedTuple):
    """A packed file's split, if it is in one, and the classes that its labels stand for."""

    split: str | None = None
    classes: tuple[str, ...] = ()


def pack_manifest(folder: str) -> Manifest | None:
    """The manifest of a folder that `seqfile-pack` wrote."""
    uri = store.join(folder, f"_{MANIFEST}")
    try:
        manifest = read_manifest(uri) if store.exists(uri) else None
    except BadInput:  # some other program's
        return None
    return manifest if manifest and manifest.job == PACK_JOB else None


def list_inputs(
    locations: Sequence[str], split: str | None, note: Note
) -> tuple[Listing, dict[str, Origin]]:
    """The files of one split or of all, and by URI the origins of those that were packed."""
    listing, origins = Listing(), dict[str, Origin]()
    origins_below = cache(_origins_below)
    for location in locations:
        is_folder = store.is_folder(location)
        if split and not is_folder:
            choose_split(location, [DEFAULT_SPLIT], split, note)
        found = list_files(_split_folders(location, split, note) if is_folder else [location])
        listing.files += found.files
        listing.passed_over += found.passed_over
        for uri in (file.uri for file in found.files):
            # Whoever names an object or a prefix may have no right to look above it.
            near = [store.parent(uri), store.parent(store.parent(uri))]
            roots = near if store.is_local(uri) else [location] if is_folder else []
            for known in map(origins_below, roots):
                if uri in known:
                    origins[uri] = known[uri]
    return listing, origins


def _split_folders(folder: str, split: str | None, note: Note) -> list[str]:
    """Where the wanted files of a folder lie."""
    manifest = pack_manifest(folder)
    shards = manifest.shards if manifest else []
    splits = list({file.split: None for file in shards if file.split})
    if split:
        choose_split(folder, splits or [DEFAULT_SPLIT], split, note)
    wanted = [split] if split and splits else splits
    for file in shards:
        if file.split in (None, *wanted) and not store.exists(file.uri(folder)):
            raise BadInput(
                f"{file.uri(folder)} was packed and is missing. Pack again to restore it, or "
                "name the other files to convert them without it."
            )
    return [store.join(folder, name) for name in wanted] or [folder]


def require_same_classes(origins: Sequence[Origin]) -> None:
    """Refuse files in which one label stands for different classes."""
    lists = {origin.classes for origin in origins}
    longest = max(lists, key=len, default=())
    if any(each != longest[: len(each)] for each in lists):
        raise BadInput(
            "The inputs were packed with different lists of classes, so one label would stand for "
            "two classes. Pack them again with the same --classes, or convert them apart."
        )


def shared_classes(origins: Sequence[Origin], note: Note) -> tuple[str, ...]:
    """The longest list of classes that the files were packed with, if each has one."""
    lists = {origin.classes for origin in origins}
    longest = max(lists, key=len, default=())
    if () in lists and longest:
        note("Some inputs come with no list of classes, so the output has none. Set --classes.")
        return ()
    return longest


def _origins_below(folder: str) -> dict[str, Origin]:
    if not (manifest := pack_manifest(folder)):
        return {}
    classes = classes_in(manifest)
    return {store.join(folder, f.name): Origin(f.split, classes) for f in manifest.shards}
