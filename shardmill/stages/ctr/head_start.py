"""What a recipe's run can begin before its flow has been imported."""

from contextlib import AbstractContextManager, nullcontext, suppress

from shardmill.errors import ShardmillError
from shardmill.options.ctr import CtrOptions
from shardmill.plan.plan import Plan
from shardmill.plugins.jobs.ctr.loading import load_recipe
from shardmill.stages.ctr.setup import block_rows, shard_rows
from shardmill.stages.early_scans import may_scan_early, scanning_early
from shardmill.storage import store


def head_start(options: CtrOptions) -> AbstractContextManager[None]:
    """Scan the inputs, if the recipe is known without a look at them or at earlier state."""
    name = options.recipe or (None if options.label else "criteo")
    if name and store.is_local(name) and not options.fitted and may_scan_early(options):
        with suppress(ShardmillError, OSError):  # which the run then reports
            recipe = load_recipe(name)
            recipe = recipe.model_copy(update={"input": options.table_input(recipe.input)})
            wanted = Plan(recipe.with_format(options.format)).wanted(labelled=True, whole=True)
            rows = block_rows(recipe, shard_rows(recipe, options))
            return scanning_early(options, recipe.input, wanted, rows)
    return nullcontext()
