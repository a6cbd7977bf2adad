"""Replacing published days of a recipe's dataset by corrected ones."""

from shardmill.core.manifest import Manifest
from shardmill.options.restate import RestateOptions
from shardmill.stages.ctr.pipeline import fit, publish, split, write
from shardmill.stages.ctr.setup import set_up_correction
from shardmill.stages.run import Run
from shardmill.tasks.job_flow import job_flow


@job_flow(RestateOptions)
def restate(run: Run, options: RestateOptions) -> Manifest:
    """The stages of `ctr`, with the dataset's own recipe and no input but the corrected ones."""
    given = options.model_dump(include={"grow", "accept", "on_bad_row"})
    shards = split(run, set_up_correction(run, restate=options.files, **given))
    fitted = fit(run, shards)
    written = write(run, fitted)
    return publish(run, fitted, written)
