"""The forms in which the built-in fitted ops serve."""

import math

import numpy as np

from shardmill.dataset.serving.steps import Buckets, FittedStep, Form, Scaled, serves
from shardmill.plugins.ops.bucketize import Bucketize
from shardmill.plugins.ops.categorify import GivenVocabulary
from shardmill.plugins.ops.count_encode import CountEncode
from shardmill.plugins.ops.normalize import Affine
from shardmill.plugins.ops.target_encode import TargetEncode


@serves(Affine)
def _affine(op: Affine, step: FittedStep) -> Form:
    return Scaled(step.state.facts["shift"], step.state.facts["scale"])


@serves(Bucketize)
def _bucketize(op: Bucketize, step: FittedStep) -> Form:
    missing_as = math.nan if op.missing_as is None else op.missing_as
    return Buckets(op.edges_of(step.state), bool(op.uniform), missing_as)


@serves(GivenVocabulary)
def _given_vocabulary(op: GivenVocabulary, step: FittedStep) -> Form:
    return step.token_ids()


@serves(CountEncode)
def _count_encode(op: CountEncode, step: FittedStep) -> Form:
    return step.token_numbers(op.counts)


@serves(TargetEncode)
def _target_encode(op: TargetEncode, step: FittedStep) -> Form:
    return step.token_numbers(lambda state: np.array(op.means(state)[:, -1]))
