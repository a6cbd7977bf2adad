"""What a write measures of each block, so that a new day can be compared with earlier ones."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from shardmill.engine.batch import Batch
from shardmill.engine.profile import FeatureProfile, Profile
from shardmill.engine.write.row_sample import RowSample, sample_rows
from shardmill.kernels.buffers import Array, frozen, is_list, text_of, values_of
from shardmill.kernels.fingerprint import fingerprints
from shardmill.kernels.histograms import sample_amounts
from shardmill.plan.plan import Plan
from shardmill.recipe.model import needs_labels
from shardmill.recipe.op import Kind
from shardmill.tables.values import as_numbers, as_text, is_numeric

# How many of a block's values show the size of a column's numbers.
SAMPLED_VALUES = 2048


def tally_sizes(batch: Batch, plan: Plan, profile: Profile) -> None:
    """Add to a block's profile how large its numbers are before any op, and whether they vary."""
    step = len(batch.rows) // SAMPLED_VALUES + 1
    for label in plan.recipe.labels:
        if label.kind == "number" and label.output_name in profile and not plan.recipe.group:
            _tally_amounts(profile[label.output_name], batch.labels[label.output_name], step)
    for output in plan.amounts:
        if (counts := profile.get(output.name)) and not is_list(
            column := batch.value(output.node.origin)
        ):
            _tally_amounts(counts, values_of(column), step)


def tally_id_ranges(batch: Batch, plan: Plan, profile: Profile) -> None:
    """Add to a block's profile whether its tokens vary."""
    for output in plan.outputs:
        has_lists = any(node.type.shape for node in output.node.lineage)
        is_token = output.type.kind is Kind.ID and output.node.origin.type.kind is Kind.TEXT
        if is_token and not has_lists and output.name in profile:
            _tally_range(profile[output.name], values_of(batch.value(output.node)))


def _tally_amounts(counts: FeatureProfile, values: Array, step: int) -> None:
    low, high, amounts, exponents, squares, ones = sample_amounts(
        frozen(values), step, SAMPLED_VALUES
    )
    if low <= high:
        counts.low, counts.high = low, high
    # A row's number, or the day of the month, is no amount.
    if low < high and 2 * ones < min(len(values), SAMPLED_VALUES):
        counts.amounts, counts.exponents, counts.squared_exponents = amounts, exponents, squares


def _tally_range(counts: FeatureProfile, values: Array) -> None:
    if len(values):
        counts.low, counts.high = float(values.min()), float(values.max())


def steady_features(plan: Plan) -> tuple[str, ...]:
    """The features that come out the same whenever a row is written."""
    return tuple(
        output.name
        for output in plan.outputs
        if not any(
            node.aggregate
            or node.column in plan.added_columns
            or (node.op and needs_labels(node.op))
            for node in output.node.lineage
        )
    )


def sample_of_rows(batch: Batch, plan: Plan, features: Collection[str]) -> RowSample:
    """The sample of a block's rows, by their times, their labels and some of their features."""
    values = (batch.value(output.node) for output in plan.outputs if output.name in features)
    columns = [_as_words(column) for column in values if not is_list(column)]
    columns += [] if batch.times is None else [batch.times]
    if not columns:
        return {}
    # A label from a second log changes as that log grows.
    labels = [
        None if each.log else batch.labels.get(each.output_name) for each in plan.recipe.labels
    ]
    columns += [each.astype(np.float64) for each in labels if each is not None]
    if plan.recipe.downsample and labels[0] is not None:  # the other rows are drawn by chance
        columns = [column[labels[0] != 0] for column in columns]
    return sample_rows(columns)


def _as_words(column: pa.Array) -> Array:
    if column.type == pa.int64() and not column.null_count:
        return values_of(column)
    if is_numeric(column):
        return np.nan_to_num(as_numbers(column)[0], nan=np.inf)
    return fingerprints(text_of(as_text(column)))
