"""Which column is a table's label, and how its values are read."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from shardmill.core.errors import BadInput
from shardmill.core.names import bare, folded
from shardmill.engine.recipe.row_rules import NO, YES
from shardmill.engine.table.numerals import NUMBER
from shardmill.plugins.jobs.ctr.guessing import MISSING_NUMBERS

LABEL_NAMES = ("label", "click", "clicked", "clk", "isclick", "target", "y", "rating", "class")


class LabelGuess(NamedTuple):
    """A label's settings in a recipe, but for its column, and the reason for them."""

    settings: dict[str, Any]
    reason: str
    doubt: str | None = None
    missing: frozenset[str] = frozenset()
    # How many rows of the sample have no label.
    gaps: int = 0


def likely_label(columns: Mapping[str, Sequence[Any]]) -> str | None:
    """A column that is named like a label, or else a first or last one with two values."""
    by_folded = {folded(bare(name)): name for name in columns}
    named = [by_folded[name] for name in LABEL_NAMES if name in by_folded]
    filled = [name for name, values in columns.items() if any(values)]
    ends = [
        name
        for name in filled[:1] + filled[-1:]
        if len(set(map(str, columns[name]))) == 2 < len(columns[name])
        and not folded(bare(name)).endswith("id")
    ]
    for name in named + ends if len(columns) > 1 else ():
        with suppress(BadInput):
            settings = guess_label(name, columns[name]).settings
            if name in named or "kind" not in settings:
                return name
    return None


def guess_label(name: str, values: Sequence[Any]) -> LabelGuess:
    """How to read a label. A column that cannot be one is refused."""
    advice = "Name a column with two values, or with numbers, by --label."
    if any(isinstance(value, list) for value in values):
        raise BadInput(f"The label {name} holds lists. {advice} For a row per item, see `explode`.")
    counts = Counter(value for value in values if value)
    markers = frozenset(value for value in counts if value.lower() in MISSING_NUMBERS)
    others = [value for value in counts if value not in markers]
    if len(counts) == 2 and not any(NUMBER.fullmatch(value) for value in others):
        markers = frozenset()  # as with + and -, or click and none
    counts = Counter({value: count for value, count in counts.items() if value not in markers})
    if not counts:
        raise BadInput(f"The label {name} has no values in the first rows. {advice}")
    words = [value for value in counts if not (NUMBER.fullmatch(value) and value.strip("+-.,"))]
    if {value.casefold() for value in counts} <= {*YES, *NO}:
        found = LabelGuess({}, "0 or 1")
    elif set(counts) in ({"-1", "1"}, {"-1", "+1"}, {"-1.0", "1.0"}):
        negative, positive = sorted(counts, key=float)
        found = LabelGuess({"positive": [positive], "negative": [negative]}, "-1 is 0")
    elif not words:
        found = LabelGuess({"kind": "number"}, "a number. For 0 or 1, use `at_least: N` instead")
        strays = [value for value in counts.elements() if value not in (*YES, *NO)]
        if len(strays) == 1 < len(counts) - 1:  # as in a spreadsheet's row of totals
            doubt = f"is 0 or 1 but for one row with {strays[0][:30]}, so it is read as a number"
            found = found._replace(doubt=doubt)
    elif len(counts) == 2:
        negative, positive = (value for value, _ in counts.most_common())
        reason = f"{positive[:30]!r} is 1 and {negative[:30]!r} is 0"
        doubt = f"has its rarer value taken for 1: {reason}"
        found = LabelGuess({"positive": [positive], "negative": [negative]}, reason, doubt)
    else:
        listed = ", ".join(repr(value[:30]) for value in words[:5])
        raise BadInput(
            f"The label {name} has {len(counts):,} values, and some are not numbers: {listed}. "
            f"{advice}"
        )
    return found._replace(missing=markers, gaps=len(values) - counts.total())
