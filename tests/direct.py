"""A recipe's stages with no Prefect run around them, for tests that need hundreds of passes."""

import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from shardmill.engine.run_mode import RunMode
from shardmill.plan.plan import Plan
from shardmill.plugins.jobs.ctr.loading import load_recipe
from shardmill.recipe.model import Recipe
from shardmill.stages.split import split_tables
from shardmill.storage import store
from shardmill.tables.format import WRITERS
from shardmill.tables.schema import arrow_schema
from tests.direct_run import DirectRun, fit, write


class Encoded(NamedTuple):
    splits: dict
    dropped: dict
    steps: dict
    tables: dict

    @property
    def columns(self):
        """Of a recipe without splits."""
        return self.splits[None]


def encode(data, recipe="criteo", *, rows_per_shard=10**6, workers=1, max_bad_rows=0, **reading):
    """`data` is a path, a file's content, or columns by name."""
    recipe = load_recipe(recipe) if isinstance(recipe, str) else Recipe(**recipe)
    recipe = recipe.model_copy(update={"input": type(recipe.input)(**dict(recipe.input) | reading)})
    plan, mode = Plan(recipe), RunMode(max_bad_rows=max_bad_rows)
    with tempfile.TemporaryDirectory() as root:
        run = DirectRun(root, workers)
        files = [store.stat(str(_as_file(data, Path(root, "input.txt"))))]
        try:
            wanted = plan.wanted(labelled=True)
            tables = split_tables(run, files, recipe.input, wanted, rows_per_shard)
            fitted, artifacts = fit(run, plan, tables.shards, mode)
            fitted = fitted.with_slots(0)
            results = write(run, tables.shards, fitted, mode, rows_per_shard, artifacts=artifacts)
        finally:
            run.close()
        return Encoded(
            read_back(run.workspace.root, recipe, results),
            dict(sum((Counter(each.dropped) for each in results), Counter(tables.dropped))),
            fitted.steps,
            {
                n: fitted.table(step.table).to_pydict()
                for n, step in fitted.steps.items()
                if step.table
            },
        )


def _as_file(data, path):
    if isinstance(data, Path):
        return data
    if isinstance(data, dict):
        import pyarrow.parquet as pq

        pq.write_table(pa.table(data), path)
    else:
        path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def read_back(root, recipe, results):
    writer, batches = WRITERS.find(recipe.output.format)(), {}
    for result in results:
        for file in result.files:
            if file.role == "shard":
                schema = arrow_schema(result.contents.features)
                batches.setdefault(file.split, []).extend(writer.read([file.uri(root)], schema))
    return {split: pa.Table.from_batches(parts).to_pydict() for split, parts in batches.items()}


def one_column(values, ops, labels=None, **options):
    """The feature that ops make of one column."""
    recipe = {"features": [{"columns": "x", "ops": ops}]}
    if labels is not None:
        return encode({"x": values, "y": labels}, recipe | {"label": "y"}, **options).columns["x"]
    return encode({"x": values}, recipe, **options).columns["x"]
