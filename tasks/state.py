"""Where a run's fitted state comes from: its own rows, an earlier run, or a fea_map.pkl."""

from collections.abc import Sequence

from shardmill.core import store
from shardmill.core.manifest import Receipt, StoredFile
from shardmill.core.store import FileRef
from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.engine.recipe.plan import Plan
from shardmill.engine.recipe.state import Fitted
from shardmill.options.ctr import CtrOptions
from shardmill.plugins.jobs.ctr import fea_map
from shardmill.tasks.fit import compiled, fit, grow, with_side_tables
from shardmill.tasks.recipe_plan import RunSetup
from shardmill.tasks.run import Run
from shardmill.tasks.shard_task import shard_task


@shard_task("adopt")
def copy_state(task: TaskContext, root: str, files: list[StoredFile]) -> Receipt:
    for file in files:
        task.copy(file.name, "state", file.uri(root))
    return task.receipt()


@shard_task("adopt")
def import_fea_map(task: TaskContext, fitted: Fitted, file: FileRef) -> Receipt:
    return fea_map.import_fea_map(task, fitted.plan, file.uri)


@shard_task("export")
def export_fea_map(task: TaskContext, fitted: Fitted) -> Receipt:
    task.pool.require_room(max((fitted.bytes_of([step]) for step in fitted.steps), default=0))
    return fea_map.export_fea_map(task, fitted)


def fit_or_adopt(run: Run, setup: RunSetup, shards: Sequence[Shard], options: CtrOptions) -> Fitted:
    if setup.earlier and setup.published:
        fitted = with_side_tables(run, setup.earlier)
        return fitted if options.fitted else grow(run, fitted, shards, setup.mode)
    if setup.earlier:
        return with_side_tables(run, _adopt(run, setup.earlier))
    if options.fitted:
        return _adopt_fea_map(run, compiled(setup.plan, shards), options.fitted).with_slots(0)
    fitted = fit(run, setup.plan, shards, setup.mode)
    return fitted.with_slots(options.spare_share if options.append else 0)


def _adopt(run: Run, earlier: Fitted) -> Fitted:
    """Another dataset's state as a copy in this one, which then stands alone."""
    copies = run.one(copy_state.on("state", earlier.root, list(earlier.files.values())))
    return Fitted(earlier.plan, run.workspace.root, earlier.steps, {}, earlier.slots).with_state(
        copies
    )


def _adopt_fea_map(run: Run, plan: Plan, uri: str) -> Fitted:
    fitted = with_side_tables(run, Fitted(plan, run.workspace.root))
    return fitted.with_state(run.one(import_fea_map.on(store.name(uri), fitted, store.stat(uri))))


def write_fea_map(run: Run, fitted: Fitted) -> Receipt:
    receipt = run.one(export_fea_map.on(fea_map.FEA_MAP, fitted))
    for name in receipt.facts["clashes"]:
        run.note(f"{fea_map.FEA_MAP} leaves out the token -1 of {name}: there, -1 means missing.")
    return receipt
