"""The tokenizer's coder: fitted from each shard's statistics, or taken from a file."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from shardmill.core.manifest import Receipt, StoredFile
from shardmill.core.store import FileRef
from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.engine.format import Wanted
from shardmill.options.tokenize import TokenizeOptions
from shardmill.plugins.jobs.tokenize import columns, fitting, kinds
from shardmill.plugins.jobs.tokenize.cells import Reading
from shardmill.plugins.jobs.tokenize.tabular_tokens import ColumnCodes
from shardmill.plugins.jobs.tokenize.tabular_tokens.column_codes import CODER_FILE, coder_json
from shardmill.plugins.jobs.tokenize.tabular_tokens.config import ColumnConfig, Kind
from shardmill.tasks.run import Run
from shardmill.tasks.shard_task import shard_task


class ColumnPlan(NamedTuple):
    """`given` is the coder to use instead of fitting one."""

    configs: list[ColumnConfig]
    reading: Reading
    wanted: Wanted
    given: ColumnCodes | None
    takes_every_column: bool


class Coder(NamedTuple):
    """`sampled` has the rows used and the rows in all, for each scaler fitted on a sample."""

    receipt: Receipt
    codes: ColumnCodes
    sampled: Mapping[str, Sequence[int]]

    @property
    def file(self) -> StoredFile:
        return self.receipt.file(CODER_FILE)


@shard_task("survey")
def survey_shard(task: TaskContext, shard: Shard, reading: Reading, names: list[str]) -> Receipt:
    return kinds.survey_shard(task, shard, reading, names)


@shard_task("fit")
def observe_shard(
    task: TaskContext, shard: Shard, reading: Reading, kind_of: dict[str, Kind | None], seed: int
) -> Receipt:
    return fitting.observe_shard(task, shard, reading, kind_of, seed)


@shard_task("merge")
def merge_statistics(
    task: TaskContext, configs: list[ColumnConfig], files: list[StoredFile]
) -> Receipt:
    return fitting.fit_coder(task, configs, files)


@shard_task("digits")
def find_digits(
    task: TaskContext, shard: Shard, reading: Reading, coder: StoredFile, names: list[str]
) -> Receipt:
    return fitting.find_digits(task, shard, reading, coder, names)


@shard_task("merge")
def merge_digits(task: TaskContext, coder: StoredFile, found: list[dict[str, Any]]) -> Receipt:
    return fitting.keep_seen_digits(task, coder, found)


@shard_task("adopt")
def save_coder(task: TaskContext, content: str) -> Receipt:
    task.write(CODER_FILE, "state", content.encode())
    return task.receipt()


def plan_columns(run: Run, files: Sequence[FileRef], options: TokenizeOptions) -> ColumnPlan:
    table = options.table_input()
    given = ColumnCodes.load(options.coder) if options.coder else None
    if given:
        configs = columns.configs_of(given)
    elif options.columns:
        configs = columns.read_configs(options.columns)
    else:
        configs, notes = columns.every_column(files, table)
        for note in notes:
            run.note(note)
    reading = Reading(
        table=columns.naming_by_position(files[0], table, configs),
        max_bad_rows=options.skippable(table.max_bad_rows),
        bad_values_are_missing=options.on_bad_value == "missing",
    )
    wanted = columns.wanted_by(configs, options.document_by)
    return ColumnPlan(
        configs, reading, wanted, given, takes_every_column=not (given or options.columns)
    )


def adopt(run: Run, codes: ColumnCodes) -> Coder:
    return Coder(run.one(save_coder.on("coder", coder_json(codes).decode())), codes, {})


def fit(run: Run, shards: Sequence[Shard], plan: ColumnPlan, seed: int) -> Coder:
    reading, configs = plan.reading, _with_kinds(run, shards, plan)
    kind_of = {config.name: config.code_type for config in configs}
    observed = run.all(observe_shard.on(s.name, s, reading, kind_of, seed) for s in shards)
    statistics = [receipt.file(fitting.STATISTICS_FILE) for receipt in observed]
    final = merged = run.one(merge_statistics.on("statistics", configs, statistics))
    if sparse := [config.name for config in configs if not config.fillall]:
        draft = merged.file(CODER_FILE)
        found = run.all(find_digits.on(s.name, s, reading, draft, sparse) for s in shards)
        final = run.one(merge_digits.on("digits", draft, [each.facts["digits"] for each in found]))
    codes = ColumnCodes.load(final.file(CODER_FILE).uri(run.workspace.root))
    return Coder(final, codes, merged.facts["sampled"])


def _with_kinds(run: Run, shards: Sequence[Shard], plan: ColumnPlan) -> list[ColumnConfig]:
    unknown = [config.name for config in plan.configs if config.code_type is None]
    surveys = run.all(survey_shard.on(s.name, s, plan.reading, unknown) for s in shards if unknown)
    configs, notes = kinds.with_kinds(plan.configs, surveys)
    if plan.takes_every_column:
        configs, left_out = columns.without_empty_end(
            configs, lambda name: kinds.evidence_of(name, surveys).is_empty
        )
        notes += left_out
    for note in notes:
        run.note(note)
    return configs
