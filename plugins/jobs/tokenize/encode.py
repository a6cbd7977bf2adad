"""Columns of values to ids, a column at a time. The ids equal those of `ColumnCodes.encode`."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.kernels.buffers import text_of
from shardmill.kernels.interpolate import interpolate
from shardmill.kernels.token_table import TokenTable
from shardmill.plugins.jobs.tokenize.tabular_tokens.coders import (
    MISSING,
    AnyNumberCode,
    CategoryCode,
    Code,
    FloatCode,
)
from shardmill.plugins.jobs.tokenize.tabular_tokens.config import SPELT_KINDS
from shardmill.plugins.jobs.tokenize.tabular_tokens.sample import Floats
from shardmill.plugins.jobs.tokenize.tabular_tokens.scalers import Quantile

Mask = NDArray[np.bool_]

# A value with one of these findings has no ids.
NOT_A_NUMBER = "not a number"
NOT_AS_CODED = "not readable by its coder"
OUT_OF_RANGE = "out of range"
UNSEEN = "unseen category"
NO_MISSING_ID = "missing, with no id for that"
TOO_FINE = "finer than its coder"
NO_DIGIT_ID = "a digit with no id"
REFUSALS = (NOT_A_NUMBER, NOT_AS_CODED, OUT_OF_RANGE, UNSEEN, NO_MISSING_ID, TOO_FINE, NO_DIGIT_ID)
# A value with one of these has the ids that NeMo gives it.
IS_MISSING = "missing"
CLIPPED = "clipped to the fitted range"
NEAREST_DIGIT = "nearest digit taken"
FRACTION_CUT = "fraction cut off"
RARE = "rare or unseen label"
# The findings that change a value, each with the refusal that stands for it unless that is wanted.
APPROXIMATIONS = {CLIPPED: OUT_OF_RANGE, NEAREST_DIGIT: NO_DIGIT_ID, FRACTION_CUT: TOO_FINE}


class Numbers(NamedTuple):
    """A column of float64 or int64 values, which are arbitrary wherever a mask is set."""

    values: NDArray[Any]
    missing: Mask
    unreadable: Mask
    too_large: Mask | None = None
    fractions: Floats | None = None

    @property
    def present(self) -> Mask:
        absent = self.missing | self.unreadable
        return ~absent if self.too_large is None else ~(absent | self.too_large)


class EncodedColumn(NamedTuple):
    """What encoding found, and how far each number moves on its way to ids and back."""

    findings: dict[str, Mask]
    errors: Floats | None = None


class _CompiledQuantile(Quantile):
    """The library's own scaler does without Numba, which is slow to import."""

    def _interpolate(self, x: Floats, knots: Floats, levels: Floats) -> Floats:
        return interpolate(x, knots, levels)


def missing_ids(code: Code) -> list[int] | None:
    """The ids of a missing value, if the column has any."""
    has_id = MISSING in code.item_to_id if isinstance(code, CategoryCode) else code.hasnan
    return code.encode(MISSING) if has_id else None


def distinct(text: pa.Array) -> tuple[pa.Array, NDArray[np.int64]]:
    """The distinct values, and each row's index among them."""
    table = TokenTable()
    indices = table.add(text_of(text))
    return table.tokens(), indices


def labels_of(text: pa.Array) -> tuple[list[str], NDArray[np.int64]]:
    """The distinct values, trimmed as the coder trims labels, and each row's index among them."""
    values, indices = distinct(text)
    return [label.strip() or MISSING for label in values.to_pylist()], indices


def encode_labels(code: CategoryCode, text: pa.Array, out: NDArray[np.integer]) -> EncodedColumn:
    """Fill `out`, which has a row per position of the code. A refused value gets `missing_ids`."""
    labels, indices = labels_of(text)
    ids = np.array([code.item_to_id.get(label, -1) for label in labels], np.int64)
    is_unknown, is_missing = ids < 0, np.array([label == MISSING for label in labels], np.bool_)
    has_other = code.other_id is not None
    stand_in = code.item_to_id.get(MISSING, code.start_id)
    ids[is_unknown] = stand_in if code.other_id is None else code.other_id
    out[0] = ids[indices]
    findings = {
        RARE if has_other else UNSEEN: is_unknown & ~is_missing,
        NO_MISSING_ID: is_unknown & is_missing,
        IS_MISSING: is_missing & ~is_unknown,
    }
    return EncodedColumn({name: found[indices] for name, found in findings.items() if found.any()})


def encode_numbers(
    code: AnyNumberCode, numbers: Numbers, out: NDArray[np.integer]
) -> EncodedColumn:
    """Fill `out`, which has a row per position of the code. A refused value gets `missing_ids`."""
    if isinstance(code, FloatCode) and isinstance(code.scaler, Quantile):
        code = code.model_copy(update={"scaler": _CompiledQuantile(**code.scaler.model_dump())})
    steps = code.steps(numbers.values)
    is_coded = numbers.present & (steps >= 0)
    uncoded = np.flatnonzero(~is_coded)
    steps[uncoded] = 0
    code.digits.encode_column(steps, out)
    findings = {
        NOT_AS_CODED if code.code_type in SPELT_KINDS else NOT_A_NUMBER: numbers.unreadable,
        OUT_OF_RANGE: ~(is_coded | numbers.missing | numbers.unreadable),
        IS_MISSING if code.hasnan else NO_MISSING_ID: numbers.missing,
    }
    kept = steps
    if not code.fillall:
        kept = code.digits.decode_column(out)
        findings[NEAREST_DIGIT] = (kept != steps) & is_coded
    if isinstance(code, FloatCode):
        errors = np.abs(code.rounded(code.values(kept)) - numbers.values)
        if isinstance(code.scaler, Quantile):
            low, high = code.scaler.quantiles[0], code.scaler.quantiles[-1]
            findings[CLIPPED] = ((numbers.values < low) | (numbers.values > high)) & is_coded
    elif numbers.fractions is not None:
        errors = np.abs(kept - steps - numbers.fractions)
        findings[FRACTION_CUT] = (numbers.fractions != 0) & is_coded
    else:
        errors = np.abs(kept - steps).astype(np.float64)
    errors[uncoded] = 0
    out[:, uncoded] = np.array(code.digits.missing_ids)[:, None]
    return EncodedColumn({name: found for name, found in findings.items() if found.any()}, errors)


def without_approximations(
    code: AnyNumberCode, encoded: EncodedColumn, out: NDArray[np.integer]
) -> EncodedColumn:
    """Refuse the values to which `encode_numbers` gave the ids of another value."""
    findings = {name: mask for name, mask in encoded.findings.items() if name not in APPROXIMATIONS}
    refused = np.zeros(out.shape[1], np.bool_)
    for name, refusal in APPROXIMATIONS.items():
        if name in encoded.findings:
            findings[refusal] = findings.get(refusal, False) | (encoded.findings[name] & ~refused)
            refused |= encoded.findings[name]
    if not refused.any():
        return encoded
    out[:, refused] = np.array(code.digits.missing_ids)[:, None]
    return EncodedColumn(findings, None if encoded.errors is None else encoded.errors * ~refused)
