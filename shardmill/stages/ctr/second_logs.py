"""Finding the files of a recipe's second logs."""

from collections.abc import Sequence

from shardmill.core.contents import ContentIndex
from shardmill.core.inputs import NoFiles
from shardmill.errors import BadInput
from shardmill.plugins.sources.table_files import table_files
from shardmill.stages.ctr.append import Arrivals, split_new_tables
from shardmill.stages.ctr.setup import RunSetup
from shardmill.stages.inputs import with_storable_name
from shardmill.stages.run import Run
from shardmill.storage import in_memory
from shardmill.storage.store import FileRef
from shardmill.tables.copies import InputCopies
from shardmill.tables.source import Selection


def list_logs(run: Run, setup: RunSetup) -> dict[str, list[FileRef]]:
    """The files of each second log. One that the dataset has days of may have none left."""
    found: dict[str, list[FileRef]] = {name: [] for name in setup.recipe.logs}
    for name, log in setup.recipe.logs.items() if setup.has_inputs else ():
        # A fit in memory has no folder to ask.
        own_files = set() if in_memory.holds(run.workspace.root) else run.workspace.owned_uris()
        copies = InputCopies(run.workspace.work_uri(f"{name}.copies"))
        try:
            files, notes = table_files(
                log.path,
                log.input,
                Selection(log.member, log.snapshot, log.query, log.split),
                copies,
                settle_seconds=setup.options.settle_seconds,
                is_output=own_files.__contains__,
            )
        except BadInput as error:
            if isinstance(error, NoFiles) and setup.journal.of_log(name).days:
                continue
            raise BadInput(f"The log {name}: {error}") from None
        if not in_memory.holds(run.workspace.root):
            copies.remove_unused()
        for note in notes:
            run.note(note)
        found[name] = [with_storable_name(run, file) for file in files]
    return found


def split_logs(
    run: Run, files: dict[str, list[FileRef]], setup: RunSetup, taken: Sequence[str]
) -> dict[str, Arrivals]:
    """Cut the new files of each second log into shards. `taken` has the main log's new stems."""
    found = {name: split_new_tables(run, own, setup, name, taken) for name, own in files.items()}
    for name, inputs in setup.fitted_logs.items() if not setup.published else ():
        offered = found[name].tables.inputs
        contents, uris = ContentIndex(offered), {file.uri for file in offered}
        seen = any(node.log == name for node in setup.plan.look_backs)
        for file in inputs if seen else ():
            if not contents.find(file) and file.uri not in uris:
                raise BadInput(
                    f"The log {name} no longer has {file.uri}, so histories and windows would miss "
                    "its events. Give the log a `path` that has the earlier files too."
                )
    return found
