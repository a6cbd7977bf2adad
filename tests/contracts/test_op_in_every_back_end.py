"""An op from one file outside the package works in shards, requests, Keras and ONNX."""

import math
from collections import Counter

import pyarrow.compute as pc
import pytest
import tensorflow as tf

from shardmill import BadInput
from shardmill.backends import batch, request
from shardmill.backends.keras import primitives as keras
from shardmill.backends.onnx import primitives as onnx
from shardmill.expressions.primitives import PRIMITIVES
from shardmill.ops import IdSpace, Kind, Op, VocabularyOp
from shardmill.recipe.model import NamedOp
from shardmill.testing import check_op
from tests.back_ends import SERVING, from_keras, from_onnx, from_shards, from_transformer
from tests.direct import one_column
from tests.serverless import run_job

OWN_OPS = """
import numpy as np
from shardmill.ops import FittedOp, Kind, Op, State, TakesText, TokenCounts, where


class SignedRoot(Op):
    scale: float = 1

    def lower(self, x):
        return where(x < 0, -abs(x).sqrt(), x.sqrt()) * self.scale


class Share(TakesText, FittedOp):
    gives = Kind.NUMBER

    def statistic(self):
        return TokenCounts()

    def fit(self, gathered):
        return State(table=gathered)

    def lower(self, x, state):
        counts = state.table["count"].to_numpy()
        return x.lookup(state.table["token"]).gather(np.append(counts, 0)) / counts.sum()
"""
ROWS = [
    {"n": n, "word": word, "words": words}
    for n, word, words in [("9", "tea", "tea|jam"), ("-2", "jam", ""), ("", "tea", "oat|tea")]
]


def fitted(folder, features):
    lines = ["n,word,words", *(",".join(row.values()) for row in ROWS)]
    (folder / "t.csv").write_text("\n".join([*lines, ""]))
    (folder / "r.yaml").write_text(f"features: {features}")
    run_job(folder / "t.csv", folder / "out", recipe=folder / "r.yaml")
    return folder / "out"


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Install some classes, as `name = module:Class`, by a package's entry points."""

    def install(*entries):
        (info := tmp_path / "site/own-1.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text("Name: own\nVersion: 1\n")
        (info / "entry_points.txt").write_text("\n".join(["[shardmill.ops]", *entries]))
        (tmp_path / "site/own_ops.py").write_text(OWN_OPS)
        monkeypatch.syspath_prepend(tmp_path / "site")

    return install


def test_ops_that_define_lower_work_in_all_four_back_ends(installed, tmp_path):
    installed("signed_root = own_ops:SignedRoot", "share = own_ops:Share")
    out = fitted(
        tmp_path,
        """[{columns: n, ops: [{signed_root: {scale: 2}}, {fill: 7}], type: float64},
            {columns: word, ops: share, type: float64},
            {columns: words, ops: [split, share], type: float64}]""",
    )
    counts = Counter(word for row in ROWS for word in row["words"].split("|") if word)
    expected = {
        "n": [6, -2 * math.sqrt(2), 7],
        "word": [2 / 3, 1 / 3, 2 / 3],
        "words": [[counts[w] / 4 for w in row["words"].split("|") if w] for row in ROWS],
    }

    assert from_shards(out) == expected
    for name, back_end in SERVING.items():
        assert back_end(out, ROWS) == expected, name
        assert back_end(out, [ROWS[0] | {"word": "new"}])["word"] == [0], name
    import own_ops

    check_op(own_ops.SignedRoot())
    check_op(own_ops.Share())


class Winsorize(Op):
    """As the manual had ops before `lower`, with a setting of that name."""

    gives = Kind.NUMBER
    lower: float

    def apply(self, column, context):
        return pc.max_element_wise(column, self.lower)

    def in_tensorflow(self, state):
        return lambda x: tf.where(x > self.lower, x, tf.constant(self.lower, tf.float64))


class Reversed(VocabularyOp):
    """It binds in its own way, on top of the usual one."""

    def id_space(self, tokens):
        return IdSpace(size=tokens + 1, unseen=tokens)

    def bind(self, state):
        usual = super().bind(state)
        return lambda column, context: pc.subtract(state.ids.size - 1, usual(column, context))


def test_ops_with_their_own_code_work_as_they_did(installed, tmp_path):
    installed(f"winsorize = {__name__}:Winsorize", f"reversed = {__name__}:Reversed")
    out = fitted(tmp_path, "[{columns: n, ops: {winsorize: {lower: 1}}}]")

    assert (
        from_shards(out) == from_transformer(out, ROWS) == from_keras(out, ROWS) == {"n": [9, 1, 1]}
    )
    with pytest.raises(BadInput, match="the op `winsorize` cannot be exact in ONNX"):
        from_onnx(out, ROWS)
    with pytest.raises(ValueError, match="lower\n  Field required"):
        Winsorize()
    out = fitted(tmp_path, "[{columns: word, ops: reversed}]")
    assert from_shards(out) == from_transformer(out, ROWS) == {"word": [2, 1, 2]}


class Neither(Op):
    pass


class NoIds(Op):
    gives = Kind.ID

    def lower(self, x):
        return x + 1


@pytest.mark.parametrize(
    ("op", "problem"), [(Neither(), "needs a method `lower`"), (NoIds(), "is to give ID")]
)
def test_an_op_that_breaks_the_contract_is_told_so(op, problem):
    with pytest.raises(BadInput, match=problem):
        one_column([1.0], [NamedOp(name="own", op=op)])


def test_every_back_end_has_an_entry_for_every_primitive():
    computed = PRIMITIVES.keys() - {"column"}

    assert batch.PRIMITIVES.keys() == request.PRIMITIVES.keys() == computed
    # An export rewrites `steps` as edges first.
    assert keras.PRIMITIVES.keys() == onnx.PRIMITIVES.keys() == computed - {"steps"}
