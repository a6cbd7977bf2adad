"""Where a run's fitted state comes from: its own rows, an earlier run, or a fea_map.pkl."""

from collections.abc import Sequence
from dataclasses import replace

from shardmill.core import store
from shardmill.core.manifest import StoredFile
from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.engine.recipe.plan import Plan
from shardmill.engine.recipe.state import Fitted, StateResult
from shardmill.engine.shard_files import WriteResult
from shardmill.options.ctr import CtrOptions
from shardmill.plugins.jobs.ctr import fea_map
from shardmill.tasks.fit import compiled, fit, grow, with_side_tables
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
    run: Run, setup: RunSetup, shards: Sequence[Shard], options: CtrOptions
) -> tuple[Fitted, Leftovers | None]:
    """The state to write with, and if it was fitted to these shards, the fit's leftovers."""
    if setup.earlier and setup.published:
        fitted = with_side_tables(run, setup.earlier)
        return (fitted if options.fitted else grow(run, fitted, shards, setup.mode)), None
    if setup.earlier:
        return with_side_tables(run, _adopt(run, setup.earlier)), None
    if options.fitted:
        return _adopt_fea_map(run, compiled(setup.plan, shards), options.fitted).with_slots(0), None
    fitted, leftovers = fit(run, setup.plan, shards, setup.mode)
    return fitted.with_slots(options.spare_share if options.append else 0), leftovers


def _adopt(run: Run, earlier: Fitted) -> Fitted:
    """Another dataset's state as a copy in this one, which then stands alone."""
    copies = run.one(copy_state.on("state", earlier.root, list(earlier.files.values())))
    return replace(earlier, root=run.workspace.root, files={}).with_state(copies)


def _adopt_fea_map(run: Run, plan: Plan, uri: str) -> Fitted:
    fitted = with_side_tables(run, Fitted(plan, run.workspace.root))
    return fitted.with_state(run.one(import_fea_map.on(store.name(uri), fitted, store.stat(uri))))


def write_fea_map(run: Run, fitted: Fitted) -> WriteResult:
    """Export the state as the pandas script keeps it."""
    result = run.one(export_fea_map.on(fea_map.FEA_MAP, fitted))
    for name in result.clashes:
        run.note(f"{fea_map.FEA_MAP} leaves out the token -1 of {name}: there, -1 means missing.")
    return result
