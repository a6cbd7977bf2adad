"""Fitting a recipe: statistics per shard, then a merge in input order, once per level of ops."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from shardmill.core import store
from shardmill.core.errors import BadInput
from shardmill.core.manifest import Receipt
from shardmill.core.store import FileRef
from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.engine.recipe import fitting, merging, side_table
from shardmill.engine.recipe.batch import Mode
from shardmill.engine.recipe.fitting import FitPhase
from shardmill.engine.recipe.parse_cache import can_cache_parsing
from shardmill.engine.recipe.plan import Plan, Step
from shardmill.engine.recipe.row_rules import Join
from shardmill.engine.recipe.state import Fitted, save_table
from shardmill.engine.table.rejects import require_few
from shardmill.tasks.run import Run
from shardmill.tasks.shard_task import shard_task
from shardmill.tasks.vocabulary import build_large

MERGE_BYTES = 64 << 20
# Fewer rows are parsed again sooner than the spool's kernels are loaded.
SPOOL_ROWS = 100_000


@shard_task("join")
def store_side_table(
    task: TaskContext, index: int, join: Join, file: FileRef, numeric: list[str]
) -> Receipt:
    table = side_table.read_side_table(task, join, file, set(numeric))
    save_table(task, side_table.side_table_name(index), table)
    return task.receipt()


@shard_task("fit")
def gather_statistics(task: TaskContext, shard: Shard, phase: FitPhase) -> Receipt:
    return fitting.gather(task, shard, phase)


@shard_task("merge")
def merge_statistics(
    task: TaskContext,
    phase: FitPhase,
    settings: object,
    gathered: list[Receipt],
    spare_ids: dict[str, int],
) -> Receipt:
    """`settings` is what the result depends on and the gathering does not, for the cache key."""
    return merging.merge(task, phase, gathered, spare_ids)


def fit(run: Run, plan: Plan, shards: Sequence[Shard], mode: Mode) -> Fitted:
    """Compile the plan for these shards' files, and learn its state from their rows."""
    plan = compiled(plan, shards)
    fitted = with_side_tables(run, Fitted(plan, run.workspace.root))
    for level in range(1, plan.phases + 1):
        steps = tuple(step for step in plan.steps.values() if step.level == level)
        spools = level == 1 and _is_worth_spooling(run, plan, shards)
        fitted = _learn(run, FitPhase(fitted, steps, mode, spools=spools), shards, {})
    return fitted


def compiled(plan: Plan, shards: Sequence[Shard]) -> Plan:
    """The plan, typed for the files of these shards and for the recipe's side tables."""
    layouts = list({shard.file.uri: shard.layout for shard in shards}.values())
    joins = [join for join in plan.recipe.join if store.exists(join.path)]
    return plan.for_input([*layouts, *map(side_table.layout_of, joins)])


def grow(run: Run, fitted: Fitted, shards: Sequence[Shard], mode: Mode) -> Fitted:
    """Give the spare ids to new tokens, and move nothing else."""
    spare_ids = fitted.spare_ids()
    steps = tuple(fitted.plan.steps[name] for name in spare_ids)
    if not steps or not shards:
        return fitted
    return _learn(run, FitPhase(fitted, steps, mode), shards, spare_ids)


def with_side_tables(run: Run, fitted: Fitted) -> Fitted:
    """Store each side table as it is now. If one is gone, an earlier copy of it stands in."""
    numeric = fitted.plan.float_columns
    calls = []
    for index, join in enumerate(fitted.recipe.join):
        if store.exists(join.path):
            name, file = store.name(join.path), store.stat(join.path)
            calls.append(store_side_table.on(name, index, join, file, numeric))
        elif side_table.side_table_name(index) in fitted.files:
            run.note(f"The side table {join.path} is gone, so its fitted copy was used.")
        else:
            raise BadInput(f"The side table {join.path} does not exist. Check the recipe's `join`.")
    return reduce(Fitted.with_state, run.all(calls), fitted)


def _learn(run: Run, phase: FitPhase, shards: Sequence[Shard], spare_ids: dict[str, int]) -> Fitted:
    fitted = phase.fitted
    reading = shards if phase.statistics else ()
    gathered = run.all(gather_statistics.on(shard.name, shard, phase) for shard in reading)
    require_few(sum(each.facts["bad_rows"] for each in gathered), phase.mode.max_bad_rows)
    if gathered and not spare_ids and not any(receipt.rows for receipt in gathered):
        raise BadInput("No rows to fit on: all are bad, filtered out or outside the train split.")
    learnt = [] if spare_ids else build_large(run, phase, gathered)
    built = {name for receipt in learnt for name in receipt.facts["steps"]}
    groups = _groups(run, [step for step in phase.steps if step.name not in built], gathered)
    calls = []
    for steps in groups:
        label = steps[0].name if len(groups) > 1 else "state"
        settings = [(step.name, step.op) for step in steps], fitted if spare_ids else None
        part = replace(phase, steps=tuple(steps))
        calls.append(merge_statistics.on(label, part, settings, gathered, spare_ids))
    merged = run.all(calls)
    if any(receipt.facts["spooled"] for receipt in gathered):
        run.kept["spools"] = merging.spools_of(fitted.root, gathered, merged)
    return reduce(Fitted.with_state, learnt + merged, fitted)


def _is_worth_spooling(run: Run, plan: Plan, shards: Sequence[Shard]) -> bool:
    """Not in a bucket or on a cluster's shared disk, where a spool costs more than parsing."""
    is_large = sum(shard.rows for shard in shards) >= SPOOL_ROWS
    is_near = run.cluster_size is None and store.is_local(run.workspace.root)
    return is_large and is_near and can_cache_parsing(plan)


def _groups(run: Run, steps: Sequence[Step], gathered: Sequence[Receipt]) -> list[list[Step]]:
    """On threads, one task has every core. A cluster needs several, each worth its overhead."""
    groups: list[list[Step]] = []
    size = 0
    for step in steps:
        if not groups or size >= MERGE_BYTES:
            groups.append([])
            size = 0
        groups[-1].append(step)
        if run.cluster_size is not None:
            size += sum(piece.size for piece in fitting.pieces_of(step, gathered))
    return groups
