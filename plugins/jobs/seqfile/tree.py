"""The images of a tree that has a folder for each class, perhaps inside one for each split."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import xxhash

from shardmill.core.splits import Note
from shardmill.errors import BadInput, nearest_name
from shardmill.plugins.jobs.seqfile.classes import labels_of
from shardmill.storage import store

_IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm"),
)
_TRAIN = ("train", "training")
_SPLITS = (*_TRAIN, "val", "valid", "validation", "dev", "eval", "test", "testing")


class Image(NamedTuple):
    """An image's path below the folder of classes, and its label."""

    name: str
    label: int


class ImageFolder(NamedTuple):
    """A tree's files, by split or else under None. Class n has the label n + 1, as in BigDL."""

    classes: list[str]
    images: dict[str | None, list[Image]]
    passed_over: list[str]


def list_tree(root: str, seed: int, classes: Sequence[str], note: Note) -> ImageFolder:
    """List a tree, with its images shuffled so that no file holds only one class.

    Without `classes`, all splits share one list, whether they lie in the tree or beside it.
    """
    if not store.is_folder(root):
        raise BadInput(f"{root} is not a folder. Give one that has a folder for each class.")
    splits = _splits_in(root)
    tree = ImageFolder(list(classes) or _classes_for(root, splits, note), {}, [])
    folders: dict[str | None, str] = {split: store.join(root, split) for split in splits}
    for split, folder in (folders or {None: root}).items():
        images, others = _images_in(folder, tree.classes)
        images.sort(key=lambda image: xxhash.xxh3_64_intdigest(f"{seed} {image.name}".encode()))
        tree.passed_over.extend(store.join(split, name) if split else name for name in others)
        if images:
            tree.images[split] = images
        elif split:
            note(f"{folder} has no images in folders of classes, so it is not packed.")
    if splits:
        tree.passed_over.extend(entry for entry in _visible(root) if entry not in splits)
    if not tree.images:
        raise BadInput(f"No rows: {root} has no images in folders. Give each class a folder.")
    return tree


def _splits_in(root: str) -> list[str]:
    """The folders that are splits, with train first. One class among others may be `train`."""
    folders = _folders(root)
    named = [name for name in folders if name.lower() in _SPLITS]
    if len(named) < min(2, len(folders)) or not any(_folders(store.join(root, n)) for n in named):
        return []
    return sorted(named, key=lambda name: name.lower() not in _TRAIN)


def _classes_for(root: str, splits: Sequence[str], note: Note) -> list[str]:
    """Those of train in string order, then any that only other splits have."""
    own = _folders(root)
    parent, is_split = store.parent(root), not splits and store.name(root).lower() in _SPLITS
    beside = []
    with suppress(PermissionError):  # the folder above the input may be closed to us
        beside = _splits_in(parent) if is_split else []
    folders = [store.join(root, s) for s in splits] or [store.join(parent, s) for s in beside]
    if not folders:
        return own
    first, *rest = ([_key_safe(folder, n) for n in _folders(folder)] for folder in folders)
    others = sorted({name for names in rest for name in names} - set(first))
    if others:
        note(f"{folders[0]} lacks {_some(others)}, which got the last labels.")
    if beside and own != first + others:
        note(f"The labels are those of all the splits in {parent}, so that they agree.")
    return first + others


def _images_in(folder: str, classes: Sequence[str]) -> tuple[list[Image], list[str]]:
    """The images of a folder of classes, and its other files."""
    labels, images, others = labels_of(classes), [], []
    for entry in _visible(folder):
        if not store.is_folder(store.join(folder, entry)):
            others.append(entry)
            continue
        if _key_safe(folder, entry) not in labels:
            raise BadInput(
                f"{store.join(folder, entry)} is not in --classes. Add it at the end of that list, "
                f"or move it away. {nearest_name(entry, classes)}"
            )
        for name in _files_below(folder, entry):
            if name.lower().endswith(_IMAGE_SUFFIXES):
                images.append(Image(_key_safe(folder, name), labels[entry]))
            else:
                others.append(name)
    return images, others


def _some(classes: Sequence[str]) -> str:
    shown = ", ".join(map(repr, classes[:5]))
    return f"{shown} and {len(classes) - 5:,} more classes" if classes[5:] else shown


def _folders(root: str) -> list[str]:
    return [name for name in _visible(root) if store.is_folder(store.join(root, name))]


def _visible(folder: str) -> list[str]:
    names = store.children(folder)
    return sorted(name for name in names if not name.startswith(".") and name != "__MACOSX")


def _files_below(root: str, folder: str) -> Iterator[str]:
    for entry in _visible(store.join(root, folder)):
        name = store.join(folder, entry)
        yield from _files_below(root, name) if store.is_folder(store.join(root, name)) else [name]


def _key_safe(root: str, name: str) -> str:
    # A line break would make BigDL take a part of the name for the label.
    if "\n" in name or name != name.encode(errors="replace").decode():
        raise BadInput(f"{root}: the name {name!r} has a line break or is not UTF-8. Rename it.")
    return name
