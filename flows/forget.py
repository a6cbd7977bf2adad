"""Erasing keys from a recipe's dataset, and from the copies that earlier runs set aside."""

from shardmill.core import store
from shardmill.core.manifest import Manifest
from shardmill.core.replaced import replaced_copies
from shardmill.core.task_context import TaskContext
from shardmill.engine.forgetting.keys import read_keys
from shardmill.options.forget import ForgetOptions
from shardmill.stages.ctr.forget import Forgetting, of_copy
from shardmill.stages.run import Run
from shardmill.tasks.job_flow import job_flow


@job_flow(ForgetOptions)
def forget(run: Run, options: ForgetOptions) -> Manifest:
    """Plan for the dataset and all its copies, so that a refusal changes nothing. Then erase."""
    task = TaskContext(run.workspace.root, run.workspace.task_folder("keys"))
    keys = read_keys(task, store.stat(options.values), options.column, options.encoding)
    own = Forgetting(run, options, keys)
    copies = [of_copy(run, copy, options, keys) for copy in replaced_copies(run.workspace)]
    for copy in copies:
        with copy.run.workspace.locked():
            copy.carry_out()
    manifest = own.carry_out()
    run.remark(
        "The inputs are untouched, and so are copies made elsewhere and earlier runs' pages in "
        "Prefect: erase the keys there yourself."
    )
    return manifest
