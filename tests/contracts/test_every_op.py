"""What every op must do. A new op fails here until it has an example."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill.plugins.formats import columnar
from shardmill.recipe.op import OPS
from tests.direct import encode
from tests.recipes import EVERY_OP, NOT_IN_KERAS

rows = st.fixed_dictionaries(
    {
        "y": st.integers(0, 1),
        "n": st.none() | st.floats(-1e9, 1e9) | st.integers(-3, 9).map(float),
        "t": st.none() | st.text("abc", max_size=2),
        "u": st.text("abc|", max_size=5),
        "hex": st.text("09afF", max_size=20),
        "when": st.none() | st.integers(0, 2 * 10**9),
    }
)


def test_every_op_has_an_example():
    used = {
        op if isinstance(op, str) else next(iter(op))
        for each in EVERY_OP + NOT_IN_KERAS
        for op in each["ops"]
    }

    assert used == set(OPS.built_in)


@settings(max_examples=25)
@given(
    st.lists(rows, min_size=8, max_size=25), st.integers(3, 25), st.integers(2, 9), st.booleans()
)
def test_any_sharding_gives_the_result_of_one_pass(table, rows_per_shard, block_rows, samples):
    columns = {name: [row[name] for row in table] for name in table[0]}
    recipe = {"label": "y", "features": EVERY_OP + NOT_IN_KERAS}
    if samples:
        recipe["split"] = {"fractions": {"train": 0.7, "test": 0.3}}
        recipe |= {"shuffle": {"seed": 1}, "downsample": {"keep_negatives": 0.8}}

    whole = encode(columns, recipe)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(columnar, "BLOCK_ROWS", block_rows)
        sharded = encode(columns, recipe, rows_per_shard=rows_per_shard, workers=2)

    assert sharded == whole
