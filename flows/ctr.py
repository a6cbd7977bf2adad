"""Click logs, or any table, through a recipe to training shards."""

from shardmill.core.manifest import Manifest
from shardmill.options.ctr import CtrOptions
from shardmill.tasks.append import remember, unread
from shardmill.tasks.inputs import list_inputs
from shardmill.tasks.job_flow import job_flow
from shardmill.tasks.recipe_plan import plan_run
from shardmill.tasks.recipe_publish import publish_recipe
from shardmill.tasks.run import Run
from shardmill.tasks.split import split_tables
from shardmill.tasks.state import fit_or_adopt, write_fea_map
from shardmill.tasks.write import bytes_needed, write


@job_flow(CtrOptions)
def ctr(run: Run, options: CtrOptions) -> Manifest:
    plan = plan_run(run, options)
    files, published, treatment = list_inputs(run, options), plan.published, plan.treatment
    tables = split_tables(
        run,
        unread(run, files, published),
        plan.recipe.input,
        plan.wanted,
        plan.rows_per_shard,
        published=published.inputs if published else (),
        number_rows=plan.recipe.draws_by_row and treatment.samples,
    )
    if published and not tables.inputs:
        run.note("Nothing new: every input is already in the output.")
        remember(run, files, published)
        return published
    run.require_space(bytes_needed(plan.recipe, tables.rows))

    fitted = fit_or_adopt(run, plan, tables.shards, options)
    before = published.shards if published else []
    written = write(run, tables.shards, fitted, treatment, plan.rows_per_shard, before)
    if options.fea_map:
        written.append(write_fea_map(run, fitted))
    manifest = publish_recipe(run, plan, tables, fitted, written)
    remember(run, files, manifest)
    return manifest
