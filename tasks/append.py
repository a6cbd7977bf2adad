"""What a run that appends finds in its output folder."""

import json
from collections.abc import Sequence

from shardmill.core import store
from shardmill.core.errors import BadInput
from shardmill.core.manifest import Manifest
from shardmill.core.store import FileRef
from shardmill.tasks.run import Run

# The versions of the inputs that were last read. They vary by machine, so the manifest lacks them.
SEEN = "inputs.json"


def appendable(run: Run) -> Manifest | None:
    """The published dataset, whole and in place."""
    manifest = run.workspace.published()
    if manifest and any(file.staged_at for file in manifest.files):
        manifest = run.workspace.publish(manifest)
    for file in manifest.files if manifest else ():
        uri = file.uri(run.workspace.root)
        if file.role != "report" and (not store.exists(uri) or store.stat(uri).size != file.bytes):
            raise BadInput(
                f"{uri} is missing or damaged, and appending never rewrites it. "
                "Restore it, or run without append to start over."
            )
    return manifest


def unread(run: Run, files: Sequence[FileRef], published: Manifest | None) -> list[FileRef]:
    """The files that are new, or that must be read to tell whether they have changed."""
    uri = run.workspace.work_uri(SEEN)
    if not published or not store.exists(uri):
        return list(files)
    seen = json.loads(store.read_bytes(uri))
    checksums = {file.uri: file.checksum for file in published.inputs}
    return [f for f in files if seen.get(f.uri) != [f.size, f.fingerprint, checksums.get(f.uri)]]


def remember(run: Run, files: Sequence[FileRef], manifest: Manifest) -> None:
    checksums = {file.uri: file.checksum for file in manifest.inputs}
    seen = {file.uri: [file.size, file.fingerprint, checksums[file.uri]] for file in files}
    store.write_bytes(run.workspace.work_uri(SEEN), json.dumps(seen).encode())
