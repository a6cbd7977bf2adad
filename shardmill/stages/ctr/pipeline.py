"""The four stages of a recipe's run. Each takes the result of the one before."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from shardmill.core.manifest import Manifest
from shardmill.dataset.daily.journal import latest_hour
from shardmill.engine.state import Fitted
from shardmill.engine.write.writing import Records
from shardmill.stages.ctr import write as writing
from shardmill.stages.ctr.append import remember, split_new_tables, without_skipped
from shardmill.stages.ctr.events import KeyedStreams
from shardmill.stages.ctr.fit import block_store
from shardmill.stages.ctr.guards import require_suitable_inputs
from shardmill.stages.ctr.pruning import prune_partitions
from shardmill.stages.ctr.publish import needs_publish, publish_recipe
from shardmill.stages.ctr.recipe_choice import list_tables
from shardmill.stages.ctr.repair import repair
from shardmill.stages.ctr.setup import RunSetup
from shardmill.stages.ctr.state import fit_or_adopt, starting_state, write_fea_map
from shardmill.stages.ctr.vocabulary import FitArtifacts
from shardmill.stages.run import Run
from shardmill.stages.split import Tables, split_tables
from shardmill.tables.shard_files import WriteResult


class SplitInput(NamedTuple):
    """A run's new inputs, cut into shards."""

    setup: RunSetup
    tables: Tables


class FittedInput(NamedTuple):
    """A run's new inputs, with all that their features depend on."""

    setup: RunSetup
    tables: Tables
    state: Fitted
    # The shards with their histories and windows.
    streams: KeyedStreams
    artifacts: FitArtifacts | None

    @property
    def changes_dataset(self) -> bool:
        """False for an appending run that has nothing to add or to expire."""
        return not self.setup.published or needs_publish(self.setup, self.tables, self.state)


def split(run: Run, setup: RunSetup) -> SplitInput:
    """Find the new inputs, check that they suit the recipe, and cut them into shards."""
    setup, tables = _new_tables(run, setup)
    require_suitable_inputs(run, setup, tables)
    run.require_space(writing.bytes_needed(setup.recipe, tables.rows))
    return SplitInput(setup, tables)


def fit(run: Run, given: SplitInput) -> FittedInput:
    """Fit, grow or adopt the state, and compute the histories and windows."""
    setup, tables = given
    setup = replace(setup, mode=replace(setup.mode, store=block_store(run)))
    state = starting_state(run, setup, tables.shards)
    if setup.recipe.split and setup.recipe.split.latest:
        newest = writing.last_hour_in(run, tables.shards, state, setup.mode)
        last_hour = latest_hour([setup.journal.last_hour, newest])
        setup = replace(setup, mode=replace(setup.mode, last_hour=last_hour))
    streams = KeyedStreams(run, tables.shards, setup.mode, setup.horizon)
    state, artifacts = fit_or_adopt(run, setup, state, streams)
    return FittedInput(setup, tables, state, streams, artifacts)


def write(run: Run, fitted: FittedInput) -> list[WriteResult]:
    """Encode the new rows, and write their shards."""
    if not fitted.changes_dataset:
        return []
    setup, options = fitted.setup, fitted.setup.options
    written = writing.write(
        run,
        fitted.streams.shards,
        fitted.state,
        setup.mode,
        setup.rows_per_shard,
        numbered_after=setup.journal.numbered,
        records=Records(options.append, options.reuse_ids, setup.sampled_features),
        artifacts=fitted.artifacts,
    )
    return [*written, write_fea_map(run, fitted.state)] if options.fea_map else written


def publish(run: Run, fitted: FittedInput, written: Sequence[WriteResult]) -> Manifest:
    """Check the new rows, and make them part of the dataset."""
    setup, tables, state, streams, _ = fitted
    if setup.published and not fitted.changes_dataset:
        run.info("Nothing new: every input is already in the output.")
        return setup.published
    return publish_recipe(run, setup, tables, state, written, streams)


def _new_tables(run: Run, setup: RunSetup) -> tuple[RunSetup, Tables]:
    """The input shards to write, after any damaged shard of earlier days has been written again."""
    published, recipe = setup.published, setup.recipe
    files = list(setup.files) or list_tables(run, setup.options, recipe.input)
    files = prune_partitions(run, files, recipe, setup.wanted, may_be_none=bool(published))
    files = without_skipped(run, files, setup)
    if published:
        published = repair(run, files, setup, published)
        return replace(setup, published=published), split_new_tables(run, files, setup, published)
    tables = split_tables(
        run,
        files,
        recipe.input,
        setup.wanted,
        setup.rows_per_shard,
        number_rows=setup.numbers_rows,
        rows_per_block=setup.rows_per_block,
    )
    remember(run, files, tables.inputs)
    return setup, tables
