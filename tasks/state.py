"""Where a run's fitted state comes from: its own rows, an earlier run, or a fea_map.pkl."""

from dataclasses import replace

from shardmill.core import store
from shardmill.core.manifest import StoredFile
from shardmill.core.task_context import TaskContext
from shardmill.engine.recipe.state import Fitted, StateResult
from shardmill.engine.shard_files import WriteResult
from shardmill.options.ctr import CtrOptions
from shardmill.plugins.jobs.ctr import fea_map
from shardmill.tasks.events import Timelines
from shardmill.tasks.fit import fit_steps, grow, unfitted, with_side_tables
from shardmill.tasks.recipe_plan import RunSetup
from shardmill.tasks.run import Run
from shardmill.tasks.shard_task import shard_task
from shardmill.tasks.vocabulary import Leftovers

import_fea_map = shard_task("adopt")(fea_map.import_fea_map)
export_fea_map = shard_task("export")(fea_map.export_fea_map)


@shard_task("adopt")
def copy_state(task: TaskContext, root: str, files: list[StoredFile]) -> StateResult:
    """Copy another dataset's tables."""
    for file in files:
        task.copy(file.name, "state", file.uri(root))
    return StateResult()


def fit_or_adopt(
    run: Run, setup: RunSetup, timelines: Timelines, options: CtrOptions
) -> tuple[Fitted, Leftovers | None]:
    """The state to write with, and if it was fitted to these shards, the fit's leftovers."""
    if setup.earlier:
        fitted = with_side_tables(
            run, setup.earlier if setup.published else _adopt(run, setup.earlier)
        )
    else:
        fitted = unfitted(run, setup.plan, timelines.shards)
    timelines.before_fit(fitted)
    leftovers = None
    if options.fitted and not setup.earlier:
        file = store.stat(options.fitted)
        imported = run.one(import_fea_map.on(store.name(file.uri), fitted, file))
        fitted = fitted.with_state(imported).with_slots(0)
    elif setup.published and not options.fitted:
        fitted = grow(run, fitted, timelines.shards, setup.mode)
    elif not options.fitted:
        fitted, leftovers = fit_steps(run, fitted, timelines.shards, setup.mode)
        fitted = fitted.with_slots(options.spare_share if options.append else 0)
    return timelines.after_fit(fitted), leftovers


def _adopt(run: Run, earlier: Fitted) -> Fitted:
    """Another dataset's state as a copy in this one, which then stands alone."""
    copies = run.one(copy_state.on("state", earlier.root, list(earlier.files.values())))
    return replace(earlier, root=run.workspace.root, files={}).with_state(copies)


def write_fea_map(run: Run, fitted: Fitted) -> WriteResult:
    """Export the state as the pandas script keeps it."""
    result = run.one(export_fea_map.on(fea_map.FEA_MAP, fitted))
    for name in result.clashes:
        run.note(f"{fea_map.FEA_MAP} leaves out the token -1 of {name}: there, -1 means missing.")
    return result
