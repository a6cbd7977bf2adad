"""Erasing keys from a recipe's dataset, from the outputs inside it, and from its runs' pages."""

from contextlib import ExitStack

from shardmill.core.manifest import Manifest
from shardmill.core.task_context import TaskContext
from shardmill.dataset.forgetting.exports import outputs_in
from shardmill.dataset.forgetting.keys import read_keys
from shardmill.dataset.observing import erase_forgotten_events
from shardmill.options.forget import ForgetOptions
from shardmill.stages.ctr.forget import Forgetting, of_copy, without_their_events
from shardmill.stages.run import Run
from shardmill.storage import store
from shardmill.tasks.job_flow import job_flow


@job_flow(ForgetOptions)
def forget(run: Run, options: ForgetOptions) -> Manifest:
    """Prepare the dataset and all its copies, so that a refusal changes nothing. Then publish."""
    task = TaskContext(run.workspace.root, run.workspace.task_folder("keys"))
    keys = read_keys(task, store.stat(options.values), options.column, options.encoding)
    own = Forgetting(run, options, keys)
    with ExitStack() as locks:
        copies = []
        for copy in outputs_in(run.workspace):
            locks.enter_context(copy.locked())
            copies.append(of_copy(run, copy, options, keys))
        for each in copies:
            each.carry_out()
    manifest = own.carry_out()
    roots = [each.run.workspace.root for each in (own, *copies)]
    run.page.erase_from_earlier_runs(roots, own.search.found_in)
    manifest = without_their_events(run, manifest)
    for each in (own, *copies):
        erase_forgotten_events(each.run.workspace)
    run.remark(
        "The inputs are untouched, and so are copies made elsewhere: erase the keys there "
        "yourself. An input that only loses their rows is not taken for a new day."
    )
    return manifest
