"""The files that a run reads."""

from shardmill.core.inputs import find_inputs
from shardmill.core.store import FileRef
from shardmill.options.base import FileOptions
from shardmill.plugins.formats.datasets import dataset_files
from shardmill.tasks.run import Run


def list_inputs(run: Run, options: FileOptions) -> list[FileRef]:
    """List a run's input files, and note each one that is left out."""
    files, notes = find_inputs(
        options.inputs,
        settle_seconds=options.settle_seconds,
        is_output=run.workspace.owned_uris().__contains__,
        dataset_files=dataset_files,
    )
    for note in notes:
        run.note(note)
    return files
