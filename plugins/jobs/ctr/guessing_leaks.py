"""The columns of a sample that give its label away, as one that is filled in after a click does."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.kernels.buffers import Array
from shardmill.plugins.jobs.ctr.guessing import FEW_VALUES, Guess
from shardmill.plugins.jobs.ctr.guessing_labels import LabelGuess
from shardmill.plugins.jobs.ctr.guessing_names import names_an_id, words_of
from shardmill.plugins.jobs.ctr.sampling import holds_lists
from shardmill.recipe.row_rules import NO, YES
from shardmill.tables.values import Notation, as_numbers, as_text

# With more values than this, a column that tells the classes apart may just be a good feature.
MOST_OUTCOMES = 5
# The share of the rarer class that a copy may get wrong.
WRONG_SHARE = 0.02
# How unlikely it must be that chance explains a match, and one that holds in one direction only.
CHANCE, ONE_WAY_CHANCE = 1e-4, 1e-9


def leaks(
    columns: Mapping[str, Sequence[Any]],
    guesses: Mapping[str, Guess],
    labels: Mapping[str, tuple[Sequence[Any], LabelGuess]],
) -> Iterator[tuple[str, str]]:
    """Each feature's column that gives a label away, with the reason."""
    for label, (values, reading) in labels.items():
        targets = _targets(values, reading)
        is_known = np.isfinite(targets)
        targets, is_row_used = targets[is_known], is_known.tolist()
        for name, column in columns.items() if len(np.unique(targets)) > 1 else ():
            if (guessed := guesses[name]).ops is None:
                continue
            cells = list(compress(column, is_row_used))
            if guessed.is_list or guessed.missing or holds_lists(cells):
                cells = [str(cell or "") for cell in cells]
                cells = ["" if cell in guessed.missing else cell for cell in cells]
            judge = _leak_of_number if "kind" in reading.settings else _leak_of_class
            if way := judge(name, cells, targets):
                yield name, f"it gives the label {label} away by {way}"


def _targets(values: Sequence[Any], reading: LabelGuess) -> Array:
    if "kind" in reading.settings:
        return _numbers(values)
    classes = (reading.settings.get("negative", NO), reading.settings.get("positive", YES))
    known = {word.casefold(): label for label, words in enumerate(classes) for word in words}
    return np.array([known.get(value.casefold(), math.nan) for value in values])


def _numbers(cells: Sequence[str]) -> Array:
    notation = Notation(decimal=",", also_point=True, evident_groups=False)
    text = as_text(pa.array(cells))
    plain = as_numbers(text)[0]
    return (
        np.where(np.isinf(plain), as_numbers(text, notation)[0], plain)
        if np.isinf(plain[:100]).any()
        else plain
    )


def _leak_of_class(name: str, cells: list[str], labels: Array) -> str | None:
    is_rare = labels == (labels.mean() <= 0.5)
    is_present = np.frombuffer(bytes(map(bool, cells)), np.bool_)
    if _tells_apart(is_present.astype(np.int64), is_rare) or _implies(is_present, is_rare):
        return "being present or not"
    most = 2 if names_an_id(words_of(name)) else FEW_VALUES
    if len(set(cells[:1000])) > most or len(distinct := sorted(set(cells))) > most:
        return None
    code_of = {value: code for code, value in enumerate(distinct)}
    codes = np.fromiter(map(code_of.__getitem__, cells), np.int64)
    if len(distinct) <= MOST_OUTCOMES and _tells_apart(codes, is_rare):
        return "its value"
    if len(distinct) == 2 and any(_implies(codes == code, is_rare) for code in (0, 1)):
        return "one of its values"
    numbers = _numbers(cells)
    # As a rating does, where the label is whether it was high.
    if np.isfinite(numbers).all():
        cuts = np.unique(numbers)[1:]
        if any(_tells_apart((numbers >= cut).astype(np.int64), is_rare) for cut in cuts):
            return "its value"
    return None


def _tells_apart(codes: Array, is_rare: Array) -> bool:
    """Whether nearly every row has the class that is the usual one for its code."""
    rare, rows = np.bincount(codes, is_rare), np.bincount(codes)
    wrong, count = np.minimum(rare, rows - rare).sum(), int(is_rare.sum())
    arrangements = (
        math.lgamma(len(codes) + 1) - math.lgamma(count + 1) - math.lgamma(len(codes) - count + 1)
    )
    is_chance = len(rows) * math.log(2) - arrangements > math.log(CHANCE)
    return bool(wrong <= WRONG_SHARE * count and count >= 3 and not is_chance)


def _implies(holds: Array, is_rare: Array) -> bool:
    """Whether all the rows for which something holds are of the rarer class."""
    return bool(is_rare[holds].all() and is_rare.mean() ** holds.sum() < ONE_WAY_CHANCE)


def _leak_of_number(name: str, cells: list[str], labels: Array) -> str | None:
    if len(labels) < 20:
        return None
    is_present = np.frombuffer(bytes(map(bool, cells)), np.bool_)
    numbers = _numbers(cells)
    if np.isfinite(numbers).mean() > 1 - WRONG_SHARE and len(np.unique(numbers)) > 2:
        usable = np.isfinite(numbers)
        ranks = [np.unique(each[usable], return_inverse=True)[1] for each in (numbers, labels)]
        if (
            all(np.ptp(each) for each in ranks)
            and abs(np.min(np.corrcoef(np.stack(ranks)))) > 0.9999
        ):
            return "its value"
    if _cuts_in_ranges(is_present.astype(np.int64), labels):
        return "being present or not"
    is_few = len(set(cells)) <= MOST_OUTCOMES and not names_an_id(words_of(name))
    if is_few and _cuts_in_ranges(np.unique(cells, return_inverse=True)[1], labels):
        return "its value"
    return None


def _cuts_in_ranges(codes: Array, labels: Array) -> bool:
    """Whether each code has a range of the label to itself, as `liked` has of a rating."""
    groups = sorted((labels[codes == code] for code in np.unique(codes)), key=np.min)
    are_apart = all(low.max() < high.min() for low, high in pairwise(groups))
    return len(groups) > 1 and are_apart and len(labels) - max(map(len, groups)) >= 5
