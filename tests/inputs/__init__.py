"""What the tests of inputs share: a recipe that passes each row's number through."""

import pyarrow as pa

from tests.serverless import rows_in, run_job

RECIPE = {
    "label": "y",
    "features": [{"columns": "n", "type": "int64"}],
    "output": {"format": "parquet"},
}


def table_of(*numbers, **constants):
    columns = {"n": list(numbers), "y": [n % 2 for n in numbers]}
    return pa.table(columns | {name: [value] * len(numbers) for name, value in constants.items()})


def with_column(name, **rules):
    """The recipe, with one more column of whole numbers that is -1 where it is missing."""
    feature = {"columns": name, "names": "more", "type": "int64", "ops": [{"fill": -1}]}
    return RECIPE | {"features": [*RECIPE["features"], feature]} | rules


def run(inputs, out, recipe=RECIPE, **options):
    return run_job(inputs, out, recipe=recipe, **options)


def numbers(out, name="n"):
    return [row[name] for row in rows_in(out)]
