"""The four stages of a recipe's run. Each takes the result of the one before."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from shardmill.core.manifest import Manifest, StoredFile
from shardmill.dataset.daily.reach import LogName
from shardmill.engine.state import Fitted
from shardmill.plugins.jobs.ctr.sidecars import require_readable_padding
from shardmill.stages.ctr.across_rows import AcrossRows
from shardmill.stages.ctr.append import (
    Arrivals,
    remember,
    require_known_days,
    split_new_tables,
    without_skipped,
)
from shardmill.stages.ctr.day_shards import DayShards
from shardmill.stages.ctr.fit import FitRows, block_store
from shardmill.stages.ctr.guards import require_suitable_inputs
from shardmill.stages.ctr.planning import Agenda, plan_run
from shardmill.stages.ctr.pruning import prune_partitions
from shardmill.stages.ctr.publish import needs_publish, publish_recipe
from shardmill.stages.ctr.recipe_choice import list_tables
from shardmill.stages.ctr.repair import find_damage
from shardmill.stages.ctr.second_logs import list_logs, split_logs
from shardmill.stages.ctr.setup import RunSetup
from shardmill.stages.ctr.state import fit_or_adopt, starting_state, write_fea_map
from shardmill.stages.ctr.vocabulary import FitArtifacts
from shardmill.stages.ctr.write import bytes_needed
from shardmill.stages.ctr.writing_days import Written, write_days
from shardmill.stages.run import Run
from shardmill.stages.split import Tables, split_tables
from shardmill.storage.store import FileRef


class SplitInput(NamedTuple):
    """A run's new inputs, cut into shards, and the published files that must be written again."""

    setup: RunSetup
    arrivals: Mapping[LogName, Arrivals]
    damaged: Sequence[StoredFile] = ()

    @property
    def tables(self) -> Tables:
        """Those of the main log."""
        return self.arrivals[None].tables


class FittedInput(NamedTuple):
    """The rows that a run writes, with all that their features depend on."""

    tables: Tables
    agenda: Agenda
    state: Fitted
    # The shards with their labels, histories and windows.
    across: AcrossRows
    artifacts: FitArtifacts | None

    @property
    def changes_dataset(self) -> bool:
        """False for an appending run that has nothing to add, to mend or to expire."""
        agenda = self.agenda
        return (
            not agenda.setup.published or bool(agenda.damaged) or needs_publish(agenda, self.state)
        )


def split(run: Run, setup: RunSetup) -> SplitInput:
    """Find the new inputs, check that they suit the recipe, and cut them into shards."""
    logs, damaged = list_logs(run, setup), list[StoredFile]()
    files = _main_files(run, setup, [file.shown for own in logs.values() for file in own])
    if setup.published:
        published, damaged = find_damage(run, setup.published, setup.journal)
        setup = replace(setup, published=published)
    main = split_new_tables(run, files, setup) if setup.published else _split_all(run, files, setup)
    arrivals: dict[LogName, Arrivals] = {None: main}
    arrivals.update(split_logs(run, logs, setup, main.tables.stems).items())
    require_known_days(setup, arrivals.values())
    require_suitable_inputs(run, setup, main.tables)
    run.require_space(bytes_needed(setup.recipe, main.tables.rows))
    return SplitInput(setup, arrivals, damaged)


def fit(run: Run, given: SplitInput) -> FittedInput:
    """Work out which rows to write, fit or grow the state, and compute what looks across rows."""
    is_proposed = bool(given.setup.decisions) or given.setup.adopts_proposal
    mode = replace(given.setup.mode, store=block_store(run), whole_lists=is_proposed)
    setup = replace(given.setup, mode=mode)
    days = DayShards(run, setup, given.arrivals)
    logs = {log: each.tables.shards for log, each in given.arrivals.items() if log}
    state = starting_state(run, setup, FitRows(given.tables.shards, logs), days)
    agenda = plan_run(run, setup, given.arrivals, days, given.damaged, state)
    across = AcrossRows(run, agenda)
    state, artifacts = fit_or_adopt(run, agenda, state, across)
    require_readable_padding(state)
    return FittedInput(given.tables, agenda, state, across, artifacts)


def write(run: Run, fitted: FittedInput) -> Written:
    """Encode the rows that are new or may have changed, and write their shards."""
    if not fitted.changes_dataset:
        return Written({})
    written = write_days(run, fitted.agenda, fitted.across, fitted.state, fitted.artifacts)
    if fitted.agenda.setup.options.fea_map:
        return written._replace(exports=write_fea_map(run, fitted.state).files)
    return written


def publish(run: Run, fitted: FittedInput, written: Written) -> Manifest:
    """Check the new rows, and make them part of the dataset."""
    tables, agenda, state, across, _ = fitted
    if agenda.setup.published and not fitted.changes_dataset:
        run.info("Nothing new: every input is already in the output.")
        return agenda.setup.published
    return publish_recipe(run, agenda, across, state, written, tables)


def _main_files(run: Run, setup: RunSetup, of_logs: Sequence[str]) -> list[FileRef]:
    """The main log's files. Its folder may hold those of the second logs too."""
    if not setup.has_inputs:
        return []
    files, others = (
        list(setup.files) or list_tables(run, setup.options, setup.recipe.input),
        {*of_logs},
    )
    files = [file for file in files if file.shown not in others] or files
    files = prune_partitions(
        run, files, setup.recipe, setup.wanted, may_be_none=bool(setup.published)
    )
    return without_skipped(run, files, setup, of_logs)


def _split_all(run: Run, files: Sequence[FileRef], setup: RunSetup) -> Arrivals:
    """The shards of a dataset that replaces any earlier one."""
    tables = split_tables(
        run,
        files,
        setup.recipe.input,
        setup.wanted,
        setup.rows_per_shard,
        number_rows=setup.numbers_rows,
        rows_per_block=setup.rows_per_block,
    )
    remember(run, files, tables.inputs)
    return Arrivals(tables)
