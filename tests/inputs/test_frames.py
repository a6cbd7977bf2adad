"""An object in memory as the input of a real flow."""

import polars as pl

from shardmill import Recipe
from tests.inputs import RECIPE, numbers


def test_a_polars_frame_is_an_input_that_is_known_by_its_content(ctr, out):
    columns = {"n": [1, 2], "y": [1, 0], "city": ["a", None], "style": [{"size": "S"}] * 2}
    features = [*RECIPE["features"], {"columns": ["city", "style.size"], "ops": "categorify"}]
    recipe = Recipe(**RECIPE | {"features": features})

    ctr(pl.DataFrame(columns, schema_overrides={"city": pl.Categorical}), recipe=recipe)
    for _ in range(2):
        ctr(pl.DataFrame(columns | {"n": [3, 4]}), recipe=recipe, append=True)

    assert numbers(out) == [1, 2, 3, 4]
