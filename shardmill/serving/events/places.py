"""Finding a dataset's stores of observed events."""

import os
from contextlib import suppress

from shardmill.core.home import home
from shardmill.core.identity import digest
from shardmill.errors import ShardmillError
from shardmill.serving.events.embedded import EmbeddedStore
from shardmill.serving.events.redis import RedisStore
from shardmill.serving.events.store import EventStore
from shardmill.serving.mapped import place_of
from shardmill.storage import store

FOLDER, EMBEDDED, ADDRESS = ".online", "events.sqlite", ".url"


def open_store(root: str, url: str | None) -> EventStore | None:
    """The store at a URL, or else the embedded one, which needs a folder that it can write to."""
    folders = _folders_of(root)
    usable = [each for each in folders if os.path.exists(each) or _can_be_made(each)]
    if not url:
        return EmbeddedStore(os.path.join(usable[0], EMBEDDED)) if usable else None
    shared = RedisStore(url)
    shared.read(2**53)  # an address that does not work is not recorded
    if usable and not os.path.exists(
        path := os.path.join(usable[0], digest(shared.name) + ADDRESS)
    ):
        with suppress(OSError):  # so that `forget` finds it
            store.write_bytes(path, shared.name.encode())
    return shared


def stores_of(root: str) -> dict[str, EventStore]:
    """Every store that the dataset is known to have used, by the file that tells of it."""
    found: dict[str, EventStore] = {}
    for folder in _folders_of(root):
        for path in (os.path.join(folder, name) for name in store.children(folder)):
            if path.endswith(EMBEDDED):
                found[path] = EmbeddedStore(path)
            elif path.endswith(ADDRESS):
                found[path] = RedisStore(store.read_bytes(path).decode())
    return found


def _folders_of(root: str) -> list[str]:
    folders = [os.path.join(root, FOLDER)] if store.is_local(root) else []
    with suppress(ShardmillError):  # the user has no home
        folders.append(str(home() / "online" / digest(place_of(root))))
    return folders


def _can_be_made(folder: str) -> bool:
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    return os.access(folder, os.W_OK)
