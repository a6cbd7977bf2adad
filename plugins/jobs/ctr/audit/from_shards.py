"""A sample that is read back from the shards, for when no input is at hand.

It holds nothing but what the shards and the fitted state hold, so no forgotten key.
"""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import closing

import numpy as np
import pyarrow as pa

from shardmill.core.manifest import Manifest
from shardmill.dataset.loading.block_table import BlockTable
from shardmill.dataset.loading.fetching import Fetcher
from shardmill.dataset.loading.sources import Shards, taken
from shardmill.dataset.shards import shards_of
from shardmill.dataset.tokens import tokens_of
from shardmill.engine import sample
from shardmill.engine.sample import EXAMPLE_ROWS, Sample, before_encoding
from shardmill.engine.state import Fitted
from shardmill.engine.write.sampler import cell_text, sampled_values
from shardmill.errors import BadInput
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, column_of
from shardmill.kernels.fingerprint import uniform_draws
from shardmill.plan.plan import OutputFeature
from shardmill.plugins.ops.bucketize import Bucketize
from shardmill.report.numbers import number_text
from shardmill.tables.schema import arrow_schema
from shardmill.tables.types import Kind
from shardmill.tables.values import as_numbers

# Of each split, at least so many blocks are read, and of each at most so many rows.
FEWEST_BLOCKS, MOST_BLOCK_ROWS = 8, 200_000
UNSEEN = "(unseen)"


def sample_of_shards(root: str, manifest: Manifest, fitted: Fitted) -> Sample:
    """Sample blocks at even steps through each split, and turn ids back into their values."""
    splits = list(dict.fromkeys(file.split for file in manifest.shards))
    if not splits:
        return Sample()
    tables = [BlockTable(shards_of(manifest, split), Fetcher(root, None)) for split in splits]
    rate = sample.sample_rows_for(fitted.plan) / max(sum(int(t.rows.sum()) for t in tables), 1)
    schema, batches, weights, parts = arrow_schema(manifest.details["schema"]), [], [], []
    for part, table in enumerate(tables):
        own = [batch.cast(schema) for batch in _sampled(Shards(table, manifest), rate)]
        count = sum(map(len, own))
        batches += own
        weights += [int(table.rows.sum()) / max(count, 1)] * count
        parts += [part] * count
    if not weights:
        return Sample()
    rows = pa.concat_batches(batches)
    found = Sample(parts=[split or "" for split in splits])
    found.columns = {
        sample.WEIGHT: column_of(np.array(weights)),
        sample.PART: column_of(np.array(parts)),
    }
    label = sample.label_name(fitted.recipe)
    if label and label in rows.schema.names and not fitted.recipe.group:
        found.columns[sample.LABEL] = column_of(as_numbers(rows[label])[0])
        found.examples[label] = _examples(rows[label], rows[label])
    for output, written in _unpacked(fitted, rows):
        found.columns[output.name] = column = _decoded(fitted, output, written)
        is_summary = buffers.is_list(written) and not buffers.is_list(column)
        found.examples[output.name] = _examples(written if is_summary else column, written)
    return found


def _sampled(source: Shards, rate: float) -> Iterator[pa.RecordBatch]:
    sizes = source.blocks.rows
    if not len(sizes):
        return
    count = min(max(FEWEST_BLOCKS, math.ceil(rate * len(sizes))), len(sizes))
    blocks = np.linspace(0, len(sizes) - 1, count).round().astype(np.int64)
    rate *= sizes.sum() / max(np.minimum(sizes[blocks], MOST_BLOCK_ROWS).sum(), 1)
    for block in blocks.tolist():
        passed = 0
        with closing(source.read(block)) as parts:  # type: ignore[type-var]
            for part in parts:
                numbers = passed + np.arange(min(len(part), MOST_BLOCK_ROWS - passed))
                if len(rows := np.flatnonzero(uniform_draws(numbers, block, "audit") < rate)):
                    yield taken(part, rows)
                if (passed := passed + len(part)) >= MOST_BLOCK_ROWS:
                    break


def _unpacked(fitted: Fitted, rows: pa.RecordBatch) -> Iterator[tuple[OutputFeature, pa.Array]]:
    """Each feature with its column, which is cut out of its pack if it has one."""
    used = Counter[str]()
    for output in fitted.plan.outputs:
        name, shape = output.feature.pack or output.name, output.type.shape
        if output.node.item.label or name not in rows.schema.names:
            continue
        column = rows[name]
        if output.feature.pack and pa.types.is_fixed_size_list(column.type):
            start, width = used[name], shape if isinstance(shape, int) else 1
            used[name] += width
            matrix = buffers.values_of(column.flatten()).reshape(len(rows), -1)
            own = matrix[:, start : start + width]
            column = buffers.fixed_list_column(own) if shape else column_of(own[:, 0])
        yield output, column


def _decoded(fitted: Fitted, output: OutputFeature, column: pa.Array) -> pa.Array:
    """A written feature as a sample holds it."""
    rows, slot = np.arange(len(column)), fitted.slots.get(output.name)
    source = before_encoding(output.node)[0]
    are_ids = bool(source.type.shape) and source.type.kind is Kind.ID
    if slot and buffers.is_list(column):
        offsets, items = buffers.items_of(column)
        ids = buffers.values_of(items)
        is_real = np.ones(len(ids), np.bool_)
        if output.feature.pad_to:
            is_real = ids != slot.placed_id(slot.padding or 0)
        items = column_of(ids[is_real]) if are_ids else _named(fitted, output, ids[is_real])
        column = buffers.list_column(np.r_[0, np.cumsum(is_real)][offsets], items)
    elif slot:
        column = _named(fitted, output, buffers.values_of(column))
    return sampled_values(column, rows, are_ids=are_ids)


def _named(fitted: Fitted, output: OutputFeature, ids: Array) -> pa.Array:
    """Each id as its token, its bucket's edge or itself. Missing is empty."""
    node, slot = output.node.item, fitted.slots[output.name]
    distinct, places = np.unique(ids, return_inverse=True)
    if isinstance(node.op, Bucketize) and node.step:
        edges = node.op.edges_of(fitted.lazy_state(node.step))
        below = f"under {number_text(edges[0])}" if len(edges) else "any"
        names = [
            f"from {number_text(edges[own - 1])}" if 0 < own <= len(edges) else below
            for own in (distinct - slot.offset).tolist()
        ]
    else:
        try:
            names = [token or UNSEEN for token in tokens_of(fitted, output.name, distinct)]
        except BadInput:  # it has no vocabulary
            names = [f"id {each}" for each in distinct.tolist()]
    space = fitted.ids_of(output.node)
    missing = slot.placed_id(space.missing) if space and space.missing is not None else None
    names = ["" if each == missing else name for each, name in zip(distinct, names, strict=True)]
    return pa.array(names, pa.large_string()).take(column_of(places))


def _examples(raw: pa.Array, written: pa.Array) -> list[tuple[str, str]]:
    before, after = (map(cell_text, each[:EXAMPLE_ROWS].to_pylist()) for each in (raw, written))
    return list(zip(before, after, strict=True))
