"""Later rows that spell their ids otherwise than the fitted ones, as pandas writes 17.0 for 17."""

import numpy as np
import pyarrow as pa

from shardmill.engine.batch import Batch
from shardmill.engine.profile import Profile
from shardmill.engine.state import Fitted
from shardmill.errors import BadInput
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array
from shardmill.recipe.op import IdSpace
from shardmill.tables.numerals import TRIED_TOKENS, other_spellings
from shardmill.tables.values import as_text


def require_fitted_spelling(batch: Batch, fitted: Fitted, written: Profile) -> None:
    """Refuse a token that is unseen only because the vocabulary spells its number otherwise."""
    for output in fitted.plan.outputs:
        node, counts = output.node, written.get(output.name)
        if not node.step or not counts or not counts.unseen or not (ids := fitted.ids_of(node)):
            continue
        if any(step.name == "text" for step in output.feature.ops):
            continue
        places = np.flatnonzero(_is_unseen(batch.value(node), ids))[:TRIED_TOKENS]
        tokens = as_text(buffers.take(_flat(batch.value(node.inputs[0])), places)).to_pylist()
        others = other_spellings(tokens)
        if others and not (unseen := _is_unseen(batch.encode_tokens(node, [*others]), ids)).all():
            fitted_as, given = [*others.items()][int(unseen.argmin())]
            raise BadInput(
                f"{batch.rows.source}, column {node.origin.column}: it has {given} where the fit "
                f"has {fitted_as}, and would get the unseen id. Spell them alike, or fit again "
                "with `whole_number` as the column's first op."
            )


def _is_unseen(column: pa.Array, ids: IdSpace) -> Array:
    places = buffers.values_of(_flat(column)) - (ids.unseen or 0)
    return np.asarray((places >= 0) & (places < ids.unseen_buckets))


def _flat(column: pa.Array) -> pa.Array:
    return buffers.items_of(column)[1] if buffers.is_list(column) else column
