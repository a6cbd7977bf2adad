"""A seeded sample of a dataset's texts, as out-of-distribution text for speech training."""

from shardmill.core.manifest import Manifest
from shardmill.options.ood_text import OodTextOptions
from shardmill.stages.ood_source import split_source
from shardmill.stages.ood_text import plan_rules, publish_lines, sample_rows, write_sample
from shardmill.stages.run import Run
from shardmill.tasks.job_flow import job_flow


@job_flow(OodTextOptions)
def ood_text(run: Run, options: OodTextOptions) -> Manifest:
    """Draw rows until enough lines pass the rules, write those, and publish."""
    rules = plan_rules(run, options)
    source = split_source(run, options, rules)
    candidates = sample_rows(run, source, rules, options)
    written = write_sample(run, candidates, rules, options)
    return publish_lines(run, options, source, written)
