"""Making an earlier publication of a recipe's dataset the current one again."""

from shardmill.core.manifest import Manifest
from shardmill.options.rollback import RollbackOptions
from shardmill.stages.ctr.rollback import roll_back
from shardmill.stages.run import Run
from shardmill.tasks.job_flow import job_flow


@job_flow(RollbackOptions)
def rollback(run: Run, options: RollbackOptions) -> Manifest:
    """Publish the rows of an earlier publication, with today's ids."""
    return roll_back(run, options.to)
