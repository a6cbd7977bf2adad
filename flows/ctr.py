"""Click logs, or any table, through a recipe to training shards."""

from dataclasses import replace

from shardmill.core.manifest import Manifest
from shardmill.options.ctr import CtrOptions
from shardmill.tasks.append import remember, split_new_tables
from shardmill.tasks.events import Timelines
from shardmill.tasks.job_flow import job_flow
from shardmill.tasks.pruning import prune_partitions
from shardmill.tasks.recipe_choice import explaining_default, list_tables
from shardmill.tasks.recipe_plan import RunSetup, set_up_run
from shardmill.tasks.recipe_publish import publish_recipe
from shardmill.tasks.repair import repair
from shardmill.tasks.run import Run
from shardmill.tasks.split import split_tables
from shardmill.tasks.state import fit_or_adopt, write_fea_map
from shardmill.tasks.write import bytes_needed, write


@job_flow(CtrOptions)
def ctr(run: Run, options: CtrOptions) -> Manifest:
    """Split the input, fit or adopt the state, write the shards, and publish."""
    setup = set_up_run(run, options)
    with explaining_default(run, is_default=setup.is_default):
        return _encode(run, options, setup)


def _encode(run: Run, options: CtrOptions, setup: RunSetup) -> Manifest:
    published, recipe = setup.published, setup.recipe
    files = list(setup.files) or list_tables(run, options, recipe.input)
    files = prune_partitions(run, files, recipe, setup.wanted, may_be_none=bool(published))
    if published:
        published = repair(run, files, setup, published)
        setup = replace(setup, published=published)
        tables = split_new_tables(run, files, setup, published)
    else:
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
    run.require_space(bytes_needed(recipe, tables.rows))

    timelines = Timelines(run, tables.shards, setup.mode)
    fitted, leftovers = fit_or_adopt(run, setup, timelines, options)
    if published and not tables.inputs and fitted.is_part_of(published):
        run.remark("Nothing new: every input is already in the output.")
        return published
    before = published.shards if published else []
    written = write(
        run, timelines.shards, fitted, setup.mode, setup.rows_per_shard, before, leftovers=leftovers
    )
    if options.fea_map:
        written.append(write_fea_map(run, fitted))
    return publish_recipe(run, setup, tables, fitted, written, timelines.summary.sections())
