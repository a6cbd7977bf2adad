"""What shardmill has written inside a dataset's folder that its manifest does not list."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from shardmill.core.manifest import MANIFEST
from shardmill.core.workspace import Workspace
from shardmill.storage import store

# Entries of an ONNX model's metadata, and its producer, as protobuf encodes them. Reading them so
# needs no `onnx` package.
_IS_OURS = b"\x18shardmill.format_version\x12"
_PUBLICATION = re.compile(rb"\x15shardmill\.publication\x12(.)(\d+)", re.S)
_PRODUCER = re.compile(rb"\x08.\x12\x09shardmill", re.S)


class Export(NamedTuple):
    """An ONNX file that `export` wrote."""

    uri: str
    publication: int | None
    # Whether it has a model of the user's behind the features.
    has_model: bool


def exports_in(workspace: Workspace) -> list[Export]:
    """The exports in an output's folder, at any depth."""
    found = []
    for uri in _walk(workspace):
        if uri.lower().endswith(".onnx") and not store.is_folder(uri) and store.exists(uri):
            content = store.read_bytes(uri)
            if _IS_OURS in content:
                match = _PUBLICATION.search(content)
                number = int(match[2][: ord(match[1])]) if match else None
                found.append(Export(uri, number, not _PRODUCER.match(content)))
    return found


def outputs_in(workspace: Workspace) -> list[Workspace]:
    """The outputs that lie inside another's folder, such as those an earlier release set aside."""
    inner = [Workspace(uri) for uri in _walk(workspace) if _is_output(uri)]
    return [each for own in inner for each in (own, *outputs_in(own))]


def _walk(workspace: Workspace) -> Iterator[str]:
    """The files and folders that are not the output's own. It stops at outputs and at links."""
    own, folders = (
        {
            *workspace.owned_uris(),
            workspace.work_uri(),
            store.join(workspace.root, workspace.history.folder),
        },
        [workspace.root],
    )
    while folders:
        folder = folders.pop()
        for uri in sorted({store.join(folder, name) for name in store.children(folder)} - own):
            if not os.path.islink(uri):
                yield uri
                if store.is_folder(uri) and not _is_output(uri):
                    folders.append(uri)


def _is_output(uri: str) -> bool:
    if store.name(store.parent(uri)) == ".replaced":
        return True
    return store.is_folder(uri) and store.exists(Workspace(uri).work_uri(MANIFEST))
