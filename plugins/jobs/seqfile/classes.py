"""The names of classes, in the order of their labels: the first has the label 1, as in BigDL."""

import codecs
from collections import Counter
from collections.abc import Sequence

from shardmill.core.manifest import MANIFEST, Manifest, read_manifest
from shardmill.errors import BadInput
from shardmill.storage import store

# Among a manifest's details: each class's name and label.
LABELS = "labels"
MAX_LIST_BYTES = 16 << 20


def labels_of(classes: Sequence[str], first: int = 1) -> dict[str, int]:
    """Each class's label."""
    return {name: label for label, name in enumerate(classes, first)}


def classes_in(manifest: Manifest) -> tuple[str, ...]:
    """The classes that a manifest lists, if any."""
    labels = manifest.details.get(LABELS) or {}
    return tuple(sorted(labels, key=labels.__getitem__))


def read_classes(location: str) -> tuple[str, ...]:
    """The classes of an earlier output, or of a text file with a name on each line."""
    if not store.exists(location):
        raise BadInput(f"{location} does not exist. Check --classes.")
    is_output = store.is_folder(location) or location.endswith(MANIFEST)
    names = classes_in(read_manifest(location)) if is_output else _lines(location)
    if not names:
        raise BadInput(f"{location} lists no classes. Give a file with a name on each line.")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise BadInput(f"{location} lists the class {name!r} {count} times. Name each once.")
    return names


def _lines(uri: str) -> tuple[str, ...]:
    if store.stat(uri).size > MAX_LIST_BYTES:
        raise BadInput(f"{uri} is over 16 MiB, so it is no list of classes. Check --classes.")
    content = store.read_bytes(uri)
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadInput(f"{uri}, byte {error.start}: this is not UTF-8. Save it as that.") from None
    return tuple(filter(None, map(str.strip, text.splitlines())))
