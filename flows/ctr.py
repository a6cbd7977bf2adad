"""Click logs, or any table, through a recipe to training shards."""

from dataclasses import replace

from shardmill.core.manifest import Manifest
from shardmill.engine.daily.journal import latest_hour
from shardmill.engine.recipe.writing import Records
from shardmill.options.ctr import CtrOptions
from shardmill.tasks.append import remember, split_new_tables, without_skipped
from shardmill.tasks.events import Timelines
from shardmill.tasks.job_flow import job_flow
from shardmill.tasks.pruning import prune_partitions
from shardmill.tasks.recipe_choice import explaining_choice, list_tables
from shardmill.tasks.recipe_guards import require_suitable_inputs
from shardmill.tasks.recipe_plan import RunSetup, set_up_run
from shardmill.tasks.recipe_publish import has_news, publish_recipe
from shardmill.tasks.repair import repair
from shardmill.tasks.run import Run
from shardmill.tasks.split import Tables, split_tables
from shardmill.tasks.state import fit_or_adopt, starting_state, write_fea_map
from shardmill.tasks.write import bytes_needed, last_hour_in, write


@job_flow(CtrOptions)
def ctr(run: Run, options: CtrOptions) -> Manifest:
    """Split the input, fit or adopt the state, write the shards, and publish."""
    setup = set_up_run(run, options)
    with explaining_choice(run, is_default=setup.is_default, is_proposed=bool(setup.decisions)):
        return _encode(run, setup)


def _encode(run: Run, setup: RunSetup) -> Manifest:
    options, recipe = setup.options, setup.recipe
    setup, tables = _new_tables(run, setup)
    require_suitable_inputs(run, setup, tables)
    run.require_space(bytes_needed(recipe, tables.rows))

    fitted = starting_state(run, setup, tables.shards)
    if recipe.split and recipe.split.latest:
        hours = setup.journal.last_hour, last_hour_in(run, tables.shards, fitted, setup.mode)
        setup = replace(setup, mode=replace(setup.mode, last_hour=latest_hour(hours)))
    timelines = Timelines(run, tables.shards, setup.mode, setup.horizon)
    fitted, leftovers = fit_or_adopt(run, setup, fitted, timelines)
    if setup.published and not has_news(setup, tables, fitted):
        run.info("Nothing new: every input is already in the output.")
        return setup.published
    written = write(
        run,
        timelines.shards,
        fitted,
        setup.mode,
        setup.rows_per_shard,
        numbered_after=setup.journal.numbered,
        records=Records(options.append, options.reuse_ids, setup.sampled_features),
        leftovers=leftovers,
    )
    if options.fea_map:
        written.append(write_fea_map(run, fitted))
    return publish_recipe(run, setup, tables, fitted, written, timelines)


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
