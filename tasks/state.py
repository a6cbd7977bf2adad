"""Where a run's fitted state comes from: its own rows, an earlier run, or a fea_map.pkl."""

from collections.abc import Sequence

from shardmill.core import store
from shardmill.core.manifest import Receipt, StoredFile
from shardmill.core.store import FileRef
from shardmill.core.table import Shard
from shardmill.core.work import Work
from shardmill.options.ctr import CtrOptions
from shardmill.plugins.recipe import fea_map
from shardmill.plugins.recipe.graph import Graph
from shardmill.plugins.recipe.state import Fitted
from shardmill.tasks.fit import fit, grow, with_side_tables
from shardmill.tasks.recipe_plan import Plan
from shardmill.tasks.run import Run
from shardmill.tasks.shard_task import shard_task


@shard_task("adopt")
def copy_state(work: Work, root: str, files: list[StoredFile]) -> Receipt:
    for file in files:
        work.copy(file.name, "state", file.uri(root))
    return work.receipt()


@shard_task("adopt")
def import_fea_map(work: Work, fitted: Fitted, file: FileRef) -> Receipt:
    return fea_map.import_fea_map(work, fitted.graph, file.uri)


@shard_task("export")
def export_fea_map(work: Work, fitted: Fitted) -> Receipt:
    work.crew.require_room(max((fitted.bytes_of([step]) for step in fitted.steps), default=0))
    return fea_map.export_fea_map(work, fitted)


def fit_or_adopt(run: Run, plan: Plan, shards: Sequence[Shard], options: CtrOptions) -> Fitted:
    if plan.earlier and plan.published:
        fitted = with_side_tables(run, plan.earlier)
        return fitted if options.fitted else grow(run, fitted, shards, plan.treatment)
    if plan.earlier:
        return with_side_tables(run, _adopt(run, plan.earlier))
    if options.fitted:
        return _adopt_fea_map(run, plan.graph, options.fitted).with_slots(0)
    fitted = fit(run, plan.graph, shards, plan.treatment)
    return fitted.with_slots(options.spare_share if options.append else 0)


def _adopt(run: Run, earlier: Fitted) -> Fitted:
    """Another dataset's state as a copy in this one, which then stands alone."""
    copies = run.one(copy_state.on("state", earlier.root, list(earlier.files.values())))
    return Fitted(earlier.graph, run.workspace.root, earlier.steps, {}, earlier.slots).learnt(
        copies
    )


def _adopt_fea_map(run: Run, graph: Graph, uri: str) -> Fitted:
    fitted = with_side_tables(run, Fitted(graph, run.workspace.root))
    return fitted.learnt(run.one(import_fea_map.on(store.name(uri), fitted, store.stat(uri))))


def write_fea_map(run: Run, fitted: Fitted) -> Receipt:
    receipt = run.one(export_fea_map.on(fea_map.FEA_MAP, fitted))
    for name in receipt.facts["clashes"]:
        run.note(f"{fea_map.FEA_MAP} leaves out the token -1 of {name}: there, -1 means missing.")
    return receipt
