"""Click logs, or any table, through a recipe to training shards."""

from shardmill.core.manifest import Manifest
from shardmill.options.ctr import CtrOptions
from shardmill.stages.ctr.pipeline import fit, publish, split, write
from shardmill.stages.ctr.recipe_choice import explaining_choice
from shardmill.stages.ctr.setup import set_up_run
from shardmill.stages.run import Run
from shardmill.tasks.job_flow import job_flow


@job_flow(CtrOptions)
def ctr(run: Run, options: CtrOptions) -> Manifest:
    """Split the input, fit or adopt the state, write the shards, and publish."""
    setup = set_up_run(run, options)
    with explaining_choice(run, is_default=setup.is_default, is_proposed=bool(setup.decisions)):
        shards = split(run, setup)
        fitted = fit(run, shards)
        written = write(run, fitted)
        return publish(run, fitted, written)
