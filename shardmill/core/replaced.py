"""Keeping a dataset that is about to be replaced, if its rows could not be made again."""

from collections.abc import Sequence

from shardmill.core.contents import ContentIndex
from shardmill.core.manifest import InputFile, Manifest
from shardmill.core.workspace import Workspace
from shardmill.storage import store


def keep_if_irreplaceable(workspace: Workspace, inputs: Sequence[InputFile]) -> str | None:
    """Set the published dataset aside unless `inputs` hold all its rows. Gives a note if so."""
    if not (old := workspace.published()):
        return None
    offered = ContentIndex(inputs)
    lost = [file.uri for file in old.inputs if file.rows != 0 and not offered.find(file)]
    if not lost:
        return None
    more = f" and {len(lost) - 1:,} more" if len(lost) > 1 else ""
    return (
        f"The earlier dataset holds rows that this run's inputs do not, from {lost[0]}{more}. "
        f"It was moved to {_set_aside(workspace, old)}: delete that if you do not need it."
    )


def replaced_copies(workspace: Workspace) -> list[Workspace]:
    """The datasets that have been set aside."""
    parent = _parent_of_copies(workspace)
    return [
        Workspace(store.join(parent, name), workspace.prefix) for name in store.children(parent)
    ]


def _parent_of_copies(workspace: Workspace) -> str:
    return store.join(workspace.root, f".{workspace.prefix}replaced")


def _set_aside(workspace: Workspace, old: Manifest) -> str:
    """Link a dataset's files into a numbered folder. Publishing then takes the originals away."""
    parent = _parent_of_copies(workspace)
    last = max((int(name) for name in store.children(parent) if name.isdecimal()), default=1)
    copy = Workspace(store.join(parent, str(last)), workspace.prefix)
    content = old.in_place().to_json()
    # A run that was killed may have begun this very copy, or finished it.
    if store.exists(copy.manifest_uri) and store.read_bytes(copy.manifest_uri) != content:
        copy = Workspace(store.join(parent, str(last + 1)), workspace.prefix)
    present = [file for file in old.files if store.exists(file.uri(workspace.root))]
    for file in present:
        store.place(file.uri(workspace.root), store.join(copy.root, file.name))
    copy.sync(file.name for file in present)
    store.sync([parent] if present else [])
    workspace.write_durably(copy.manifest_uri, content)
    return copy.manifest_uri if workspace.prefix else copy.root
