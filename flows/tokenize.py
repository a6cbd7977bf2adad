"""Tables to token ids for a language model."""

from shardmill.core.manifest import Manifest
from shardmill.options.tokenize import TokenizeOptions
from shardmill.stages.inputs import list_inputs
from shardmill.stages.run import Run
from shardmill.stages.split import split_tables
from shardmill.stages.tokenize import encode, publish_tokens, write_documents
from shardmill.stages.tokenize_coder import adopt, fit, plan_columns
from shardmill.tasks.job_flow import job_flow


@job_flow(TokenizeOptions)
def tokenize(run: Run, options: TokenizeOptions) -> Manifest:
    """Split the input, fit or adopt a coder, encode, join the documents, and publish."""
    files = list_inputs(run, options)
    plan = plan_columns(run, files, options)
    tables = split_tables(run, files, plan.reading.table, plan.wanted, options.rows_per_shard)
    coder = adopt(run, plan.given) if plan.given else fit(run, tables.shards, plan, options)
    encoded, report = encode(run, tables.shards, plan.reading, coder, options)
    written, stored_as = write_documents(run, tables.shards, encoded, coder, options)
    return publish_tokens(run, tables, coder, encoded, written, stored_as, report)
