"""Fitting a recipe: statistics per shard, then a merge in input order, once per fit phase."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import groupby
from typing import NamedTuple

from shardmill.core.grouping import packed
from shardmill.core.manifest import StoredFile
from shardmill.core.table import Layout, Shard
from shardmill.core.task_context import TaskContext
from shardmill.dataset.forgetting import rewriting
from shardmill.engine import side_table
from shardmill.engine.blocks.store import BlockStore
from shardmill.engine.fit import fitting, merging
from shardmill.engine.fit.fitting import FitPhase, FitResult
from shardmill.engine.fit.growth import GrowthPolicy
from shardmill.engine.forgotten import ForgottenKeys, forgotten_files
from shardmill.engine.run_mode import RunMode
from shardmill.engine.state import Fitted, StateResult, save_table
from shardmill.errors import BadInput
from shardmill.plan.plan import Plan, Step
from shardmill.recipe.model import needs_labels
from shardmill.recipe.op import GrowingOp
from shardmill.recipe.row_rules import Join
from shardmill.stages.ctr.vocabulary import FitArtifacts, build_large, gather_from
from shardmill.stages.run import Run
from shardmill.stages.task import Call, shard_task
from shardmill.storage import in_memory, store
from shardmill.storage.store import FileRef
from shardmill.tables.rejects import require_few

MERGE_BYTES = 64 << 20
# The block store's share of memory. More would cost more in fresh pages than the disk does.
BLOCK_STORE_BYTES = 64 << 20


gather_statistics = shard_task("fit")(fitting.gather)
store_chained_side_table = shard_task("join")(rewriting.store_chained_side_table)
merge_statistics = shard_task("merge")(merging.merge)


@shard_task("join")
def store_side_table(
    task: TaskContext,
    index: int,
    join: Join,
    file: FileRef,
    numeric: list[str],
    time_format: str,
    forgotten: list[StoredFile],
    plain_values: bool,
) -> StateResult:
    """Keep a copy of a side table with the fitted state, without the rows of forgotten keys."""
    table = side_table.read_side_table(
        task, join, file, set(numeric), time_format, plain_values=plain_values
    )
    if forgotten:
        table = side_table.without_keys(table, join, ForgottenKeys.load(task.root, forgotten))
    save_table(task, side_table.side_table_name(index), table)
    return StateResult()


class FitRows(NamedTuple):
    """The shards that steps learn from: the main log's, and each second log's."""

    shards: Sequence[Shard]
    logs: Mapping[str, Sequence[Shard]] = {}


def unfitted(run: Run, plan: Plan, rows: FitRows, forgotten: Sequence[StoredFile] = ()) -> Fitted:
    """The plan compiled for these shards' files, with its side tables and no other state yet."""
    files = {file.name: file for file in forgotten}
    return with_side_tables(run, Fitted(compiled(plan, rows), run.workspace.root, files=files))


def fit_steps(
    run: Run, fitted: Fitted, rows: FitRows, mode: RunMode, *, appends: bool = False
) -> tuple[Fitted, FitArtifacts]:
    """Fit the steps of a compiled plan that have no state yet, level by level."""
    plan, artifacts = fitted.plan, FitArtifacts()
    for level in range(1, plan.phases + 1):
        steps = [s for s in plan.steps.values() if s.level == level and s.name not in fitted.steps]
        for phase in _phases(fitted, steps, mode, appends):
            fitted, left = _fit_phase(run, replace(phase, fitted=fitted), rows, None)
            # What is counted over other rows than are written cannot serve the write.
            artifacts = artifacts.merge(left) if phase.mode == mode else artifacts
    return fitted, artifacts


def _phases(fitted: Fitted, steps: Sequence[Step], mode: RunMode, appends: bool) -> list[FitPhase]:
    """Some steps, grouped by the rows that they learn from."""
    plan, recipe = fitted.plan, fitted.recipe
    drops_for_past = any(each.history and each.history.at_least for each in recipe.features)
    changes_events = drops_for_past or recipe.downsample or recipe.negatives or recipe.group
    in_histories = {node.step for each in plan.look_backs for node in each.item.lineage}
    groups: dict[tuple[bool, bool], list[Step]] = {}
    for step in steps:
        # The steps of histories learn from every event, once.
        on_events = bool(changes_events and (step.name in in_histories or recipe.group))
        # Rows that wait for their labels are written later, so their tokens need ids.
        on_events |= bool(recipe.labels_from_logs) and isinstance(step.op, GrowingOp)
        # Rows that `latest` holds out tonight are trained on later, so their tokens need ids.
        # And a feature that is added to a dataset may have no other rows to learn from.
        turns_over = appends and recipe.split and recipe.split.latest and not needs_labels(step.op)
        on_all_splits = bool(turns_over) and (isinstance(step.op, GrowingOp) or not mode.in_fit)
        groups.setdefault((on_events, on_all_splits), []).append(step)
    return [
        FitPhase(fitted, tuple(own), replace(mode, events=on_events), every_split=on_all_splits)
        for (on_events, on_all_splits), own in sorted(groups.items())
    ]


def compiled(plan: Plan, rows: FitRows) -> Plan:
    """The plan, typed for the files of these shards and for the recipe's side tables."""

    def layouts(shards: Sequence[Shard]) -> list[Layout]:
        return [layout for layout, _ in groupby(shard.layout for shard in shards)]

    joins = (side_table.layout_of(join) for join in plan.recipe.join if store.exists(join.path))
    logs = {name: layouts(shards) for name, shards in rows.logs.items()}
    return plan.for_input([*layouts(rows.shards), *joins], logs)


def grow(run: Run, fitted: Fitted, rows: FitRows, mode: RunMode, growth: GrowthPolicy) -> Fitted:
    """Give ids to new tokens, and move nothing else."""
    steps = [fitted.plan.steps[name] for name in growth.steps(fitted)]
    reached = {
        name for log, own in rows.logs.items() if own for name in fitted.plan.logs[log].steps
    }
    steps = [step for step in steps if (step.nodes and rows.shards) or step.name in reached]
    for phase in _phases(fitted, steps, mode, appends=True):
        fitted = _fit_phase(run, replace(phase, fitted=fitted), rows, growth)[0]
    return fitted


def with_side_tables(
    run: Run, fitted: Fitted, *, copies_serve: bool = False, is_labelled: bool = False
) -> Fitted:
    """Store each side table as it is now. With `copies_serve`, one that is gone stays as it was."""
    numeric, time = fitted.plan.float_columns, fitted.recipe.time
    time_format = time.format if time else "iso"
    calls: list[Call[StateResult]] = []
    forgotten = forgotten_files(fitted.files.values())
    plain = fitted.plan.schema.plain_values
    # An old table of labels would give every new row none.
    read = (fitted.plan.columns[name] for label in fitted.plan.targets for name in label.columns)
    labels = {source.name for column in read for source in column.sources} if is_labelled else set()
    for index, join in enumerate(fitted.recipe.join):
        if store.exists(join.path):
            name, file = store.name(join.path), store.stat(join.path)
            keys = fitted.plan.columns.join_keys[index]
            if forgotten and any(key.source.join is not None for key in keys):
                fitted = reduce(Fitted.with_state, run.all(calls), fitted)
                calls = [store_chained_side_table.on(name, index, file, fitted, time_format)]
            else:
                settings = numeric, time_format, forgotten, plain
                calls.append(store_side_table.on(name, index, join, file, *settings))
        elif (
            copies_serve
            and side_table.side_table_name(index) in fitted.files
            and not (labels & {*join.columns})
        ):
            run.note(f"The side table {join.path} is gone, so its fitted copy was used.")
        else:
            raise BadInput(f"The side table {join.path} does not exist. Check the recipe's `join`.")
    return reduce(Fitted.with_state, run.all(calls), fitted)


def _fit_phase(
    run: Run, phase: FitPhase, rows: FitRows, growth: GrowthPolicy | None
) -> tuple[Fitted, FitArtifacts]:
    fitted = phase.fitted
    gathered = gather_from(run, gather_statistics, rows.shards, phase) if phase.statistics else []
    require_few(sum(each.bad_rows for each in gathered), phase.mode.max_bad_rows)
    if gathered and not growth and not any(each.rows for each in gathered):
        raise BadInput("No rows to fit on: all are bad, filtered out or outside the train split.")
    own = replace(phase, steps=tuple(step for step in phase.steps if not step.log_nodes))
    large, artifacts = ([], FitArtifacts()) if growth else build_large(run, own, gathered)
    gathered += (
        each for log in rows.logs for each in _gather_from_log(run, phase, log, rows.logs[log])
    )
    built = {name for result in large for name in result.steps}
    # On threads, one task has every core. A cluster needs several, each worth its overhead.
    limit = sys.maxsize if run.runner.cluster_size is None else MERGE_BYTES
    rest = [step for step in phase.steps if step.name not in built]
    groups = packed(rest, lambda step: merging.statistic_bytes(step, gathered), limit)
    calls = []
    for steps in groups:
        label = steps[0].name if len(groups) > 1 else "state"
        settings = (
            [(s.name, s.op, list(map(_given_file, s.op.files))) for s in steps],
            fitted if growth else None,
        )
        part = replace(phase, steps=tuple(steps))
        calls.append(merge_statistics.on(label, part, settings, gathered, growth))
    return reduce(Fitted.with_state, [*large, *run.all(calls)], fitted), artifacts


def _gather_from_log(
    run: Run, phase: FitPhase, log: str, shards: Sequence[Shard]
) -> list[FitResult]:
    """A second log's statistics, under the keys that the main plan's steps have for them."""
    fitted = phase.fitted.of_log(log)
    pairs = [
        (step, fitted.plan.steps[step.name])
        for step in phase.steps
        if step.name in fitted.plan.steps
    ]
    own = FitPhase(fitted, tuple(step for _, step in pairs), replace(phase.mode, events=False))
    keys = {main.statistic_key: step.statistic_key for main, step in pairs if step.op.statistic()}
    return [
        each.model_copy(update={"spans": {main: each.spans[key] for main, key in keys.items()}})
        for each in (gather_from(run, gather_statistics, shards, own) if keys else ())
    ]


def _given_file(uri: str) -> FileRef:
    if not store.exists(uri):
        raise BadInput(f"{uri} does not exist. Check the path in the recipe.")
    return store.stat(uri)


def block_store(run: Run) -> BlockStore | None:
    """Where a run keeps what it has parsed. In a bucket or on a shared disk, that would not pay."""
    runner, root = run.runner, run.workspace.root
    if in_memory.holds(root):
        return BlockStore(None, math.inf)
    folder = run.workspace.blocks_uri if runner.is_local and store.is_local(root) else None
    is_one_process = runner.cluster_size is None
    memory = BLOCK_STORE_BYTES if is_one_process and not runner.memory else 0
    return BlockStore(folder, memory) if folder or memory else None
