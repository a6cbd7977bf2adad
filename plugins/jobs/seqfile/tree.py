"""The images of a tree that has a folder for each class."""

from collections.abc import Iterator
from typing import NamedTuple

import xxhash

from shardmill.core import store
from shardmill.core.errors import BadInput

_IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm"),
)


class Image(NamedTuple):
    """An image's path below the tree's root, and its label."""

    name: str
    label: int


class Tree(NamedTuple):
    """A tree's files. Class n of `classes` has the label n + 1, as in BigDL."""

    classes: list[str]
    images: list[Image]
    passed_over: list[str]


def list_tree(root: str, seed: int) -> Tree:
    """List a tree, with its images shuffled so that no file holds only one class."""
    if not store.is_folder(root):
        raise BadInput(f"{root} is not a folder. Give one that has a folder for each class.")
    tree = Tree([], [], [])
    for entry in _visible(root):
        if not store.is_folder(store.join(root, entry)):
            tree.passed_over.append(entry)
            continue
        tree.classes.append(_key_safe(root, entry))
        for name in _files_below(root, entry):
            if name.lower().endswith(_IMAGE_SUFFIXES):
                tree.images.append(Image(_key_safe(root, name), len(tree.classes)))
            else:
                tree.passed_over.append(name)
    if not tree.images:
        raise BadInput(f"No rows: {root} has no images in folders. Give each class a folder.")
    tree.images.sort(key=lambda image: xxhash.xxh3_64_intdigest(f"{seed} {image.name}".encode()))
    return tree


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
