"""The masks allow exactly the rows that decode as valid and in range."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill import BadInput, ColumnCodes, TabularTokenizer
from shardmill.plugins.jobs.tokenize.decode import Sequences, TableDecoder


def tokenizer_for(values, kind="int", **args):
    configs = [
        {"name": "x", "code_type": kind, "args": {"code_len": 3, "base": 4, **args}},
        {"name": "c", "code_type": "category"},
    ]
    return TabularTokenizer(ColumnCodes.get_column_codes(configs, {"x": values, "c": ["a", "b"]}))


def rows_under_masks(tokenizer, start):
    allowed = np.flatnonzero(tokenizer.next_id_mask(start)).tolist()
    if tokenizer.eod in allowed:
        assert allowed == [tokenizer.eod, tokenizer.eor]
        return {tuple(start[-4:])}
    assert allowed
    return set().union(*(rows_under_masks(tokenizer, [*start, token]) for token in allowed))


@settings(max_examples=30)
@given(
    values=st.lists(st.integers(-20, 40), min_size=1, max_size=5),
    kind=st.sampled_from(["int", "float"]),
    fillall=st.booleans(),
    hasnan=st.booleans(),
)
def test_the_masks_are_exact(values, kind, fillall, hasnan):
    tokenizer = tokenizer_for(values, kind, fillall=fillall, hasnan=hasnan)
    codes = tokenizer.code_column
    rows = list(product(*(range(*ids) for ids in codes.get_range(0) + codes.get_range(1))))

    found = TableDecoder(codes).decode(Sequences(np.ravel(rows), np.full(len(rows), 4)))

    valid = {rows[at] for at in set(range(len(rows))) - {row.sequence for row in found.invalid}}
    # Any ids after the missing one decode as missing, but only one run of them is ever written.
    missing = codes.encode("x", "nan") if hasnan else [None]
    valid = {row for row in valid if row[0] != missing[0] or list(row[:3]) == missing}
    assert rows_under_masks(tokenizer, []) == valid
    assert rows_under_masks(tokenizer, [*min(valid), tokenizer.eor]) == valid
    assert {(*codes.encode("x", x), *codes.encode("c", "b")) for x in values} <= valid
    assert max(x for x in found.rows["x"].to_pylist() if x is not None) <= max(values)


def test_the_logits_processor_masks_each_sequence_of_a_batch():
    torch = pytest.importorskip("torch")
    tokenizer = tokenizer_for([0, 20])
    prompts = [
        [tokenizer.eod] * 4,
        tokenizer.encode("20,b"),
        [tokenizer.eod] * 2 + tokenizer.encode("17")[:2],
    ]

    scores = tokenizer.logits_processor()(torch.tensor(prompts), torch.ones(3, 64))

    for ids, row in zip(prompts, scores, strict=True):
        allowed = np.flatnonzero(tokenizer.next_id_mask(ids))
        assert np.flatnonzero(row == 1).tolist() == allowed.tolist()
        assert row.isneginf().sum() == 64 - len(allowed)
    with pytest.raises(BadInput, match="The model has 5 ids"):
        tokenizer.logits_processor()(torch.tensor(prompts), torch.ones(3, 5))
