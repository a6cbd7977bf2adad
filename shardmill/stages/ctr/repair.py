"""Finding the damage to a dataset that is to be appended to. A lost shard is then written again."""

from shardmill.core.manifest import Manifest, StoredFile, verify
from shardmill.dataset.daily.journal import Journal
from shardmill.dataset.daily.records import RECORDS_FOLDER
from shardmill.stages.run import Run
from shardmill.storage import store


def find_damage(
    run: Run, published: Manifest, journal: Journal
) -> tuple[Manifest, list[StoredFile]]:
    """The dataset without the damaged files that it can do without, and its other damaged files."""
    root, suspects = run.workspace.root, set(run.workspace.suspects())

    def is_damaged(file: StoredFile) -> bool:
        """Old shards are not read every night: only their sizes, and what `verify` has found."""
        if file in suspects:
            return verify(file, root) is not None
        return not store.exists(file.uri(root)) or store.stat(file.uri(root)).size != file.bytes

    of_logs = {name for day in journal.counted if day.log for name in day.files}
    records = [f for f in published.files if f.name.startswith(RECORDS_FOLDER) or f.name in of_logs]
    rows = [f for f in published.files if f.role in ("shard", "rejects") and f.name not in of_logs]
    if lost := list(filter(is_damaged, records)):
        for file in lost:
            run.note(
                f"{file.name} is missing or damaged. Until its days expire, checks may leave them "
                "out, no id may be reused, and a correction may need their inputs."
            )
            store.remove(file.uri(root))
        files = tuple(file for file in published.files if file not in lost)
        published = run.workspace.publish(published.model_copy(update={"files": files}))
    return published, list(filter(is_damaged, rows))
