"""The tokenizer's coder: fitted from each shard's statistics, or taken from a file."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from shardmill.core.manifest import StoredFile, TaskResult
from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.options.tokenize import TokenizeOptions
from shardmill.plugins.jobs.tokenize import columns, fitting, kinds
from shardmill.plugins.jobs.tokenize.cells import ReadSettings
from shardmill.plugins.jobs.tokenize.tabular_tokens import ColumnCodes
from shardmill.plugins.jobs.tokenize.tabular_tokens.column_codes import CODER_FILE, coder_json
from shardmill.plugins.jobs.tokenize.tabular_tokens.config import ColumnConfig
from shardmill.stages.run import Run
from shardmill.stages.task import shard_task
from shardmill.storage.store import FileRef
from shardmill.tables.format import Wanted
from shardmill.tables.mergeable import merged_by_name

profile_shard = shard_task("survey")(kinds.profile_shard)
summarize_shard = shard_task("fit")(fitting.summarize_shard)
merge_statistics = shard_task("merge")(fitting.fit_coder)
find_digits = shard_task("digits")(fitting.find_digits)
merge_digits = shard_task("merge")(fitting.keep_seen_digits)


class ColumnPlan(NamedTuple):
    """The columns to encode and how to read them. `given` is a coder to use instead of a fit."""

    configs: list[ColumnConfig]
    reading: ReadSettings
    wanted: Wanted
    given: ColumnCodes | None
    takes_every_column: bool


class Coder(NamedTuple):
    """The run's coder. `sampled` has the rows used and in all, for scalers fitted on a sample."""

    result: TaskResult
    codes: ColumnCodes
    sampled: Mapping[str, Sequence[int]]

    @property
    def file(self) -> StoredFile:
        return self.result.file(CODER_FILE)


@shard_task("adopt")
def save_coder(task: TaskContext, content: str) -> TaskResult:
    """Store a coder that was given."""
    task.write(CODER_FILE, "state", content.encode())
    return TaskResult()


def plan_columns(run: Run, files: Sequence[FileRef], options: TokenizeOptions) -> ColumnPlan:
    """Find the columns to encode, from a coder, a configuration or the input."""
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
    reading = ReadSettings(
        table=columns.naming_by_position(files[0], table, configs),
        max_bad_rows=options.skippable(table.max_bad_rows),
        bad_values_are_missing=options.on_bad_value == "missing",
        takes_nearest=options.on_bad_value == "nearest",
    )
    wanted = columns.wanted_by(configs, [options.document_by, options.sort_by])
    return ColumnPlan(
        configs, reading, wanted, given, takes_every_column=not (given or options.columns)
    )


def adopt(run: Run, codes: ColumnCodes) -> Coder:
    """Use a given coder."""
    return Coder(run.one(save_coder.on("coder", coder_json(codes).decode())), codes, {})


def fit(run: Run, shards: Sequence[Shard], plan: ColumnPlan, options: TokenizeOptions) -> Coder:
    """Fit a coder to the input shards."""
    if plan.takes_every_column:
        columns.require_no_other_columns(shards, plan.configs)
    reading, configs = plan.reading, _with_kinds(run, shards, plan, options.floats == "exact")
    configs = [
        config.model_copy(update={"min_count": config.min_count or options.min_count})
        for config in configs
    ]
    summaries = run.all(
        summarize_shard.on(s.name, s, reading, configs, options.seed) for s in shards
    )
    statistics = [result.file(fitting.STATISTICS_FILE) for result in summaries]
    final = merged = run.one(merge_statistics.on("statistics", configs, statistics))
    if sparse := [config.name for config in configs if not config.fillall]:
        draft = merged.file(CODER_FILE)
        found = run.all(find_digits.on(s.name, s, reading, draft, sparse) for s in shards)
        final = run.one(merge_digits.on("digits", draft, found))
    codes = ColumnCodes.load(final.file(CODER_FILE).uri(run.workspace.root))
    return Coder(final, codes, merged.sampled)


def _with_kinds(
    run: Run, shards: Sequence[Shard], plan: ColumnPlan, exact: bool
) -> list[ColumnConfig]:
    unknown = list(filter(kinds.needs_profile, plan.configs))
    results = run.all(
        profile_shard.on(s.name, s, plan.reading, unknown, exact) for s in shards if unknown
    )
    profiles = merged_by_name(each.columns for each in results)
    configs, notes = kinds.with_kinds(plan.configs, profiles, exact=exact)
    if plan.takes_every_column:
        configs, left_out = columns.without_empty_end(
            configs, lambda name: profiles[name].evidence.is_empty
        )
        notes += left_out
    for note in notes:
        run.note(note)
    return configs
