"""Which column is a table's label, and how its values are read."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from shardmill.core.names import bare, folded
from shardmill.core.yaml_file import dump_yaml
from shardmill.errors import BadInput
from shardmill.plugins.jobs.ctr.guessing_names import MISSING_NUMBERS, are_few, words_of
from shardmill.recipe.row_rules import NO, YES
from shardmill.tables.numerals import NUMBER

LABEL_NAMES = ("label", "click", "clicked", "clk", "isclick", "target", "y", "rating", "class")
# These match a value in lower case. A word that is not here may still be the label's own name.
_POSITIVE = re.compile(
    r"1|y|t|x|\+|yes|true|on|pos(itive)?|click(s|ed)?|convert(ed)?|conversion|purchased?|bought|buy"
    r"|install(ed)?|liked?|success|won|win|good|spam|fraud|churn(ed)?|ja|oui|s[ií]|>.+|.*\d\+"
)
_NEGATIVE = re.compile(
    r"0|-|no|false|neg(ative)?|none|nothing|skip(ped)?|ignored|nein|non"
    r"|(no|not|non|never|without|didn'?t|did not)[ _-].+"
)
# These are 0 only beside a value that is known to be 1. A failure may be just what is predicted.
_OFTEN_NEGATIVE = re.compile(
    r"n|f|off|view(ed)?|impression|shown|seen|exposure|legit(imate)?|normal|stayed|ham|lost|bad"
    r"|disliked?|fail(ed|ure)?|- .+|<.+"
)
# Past this, float32 has no place for every whole number.
EXACT_IN_FLOAT32 = 2**24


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
    gaps = len(values) - counts.total()
    if len(counts) == 1 and gaps and _meaning(name, only := next(iter(counts))) == 1:
        settings = {"positive": [only], "negative": [""]}
        return LabelGuess(settings, f"{only[:30]!r} is 1 and a blank is 0", missing=markers)
    return _reading_of(name, counts, advice)._replace(missing=markers, gaps=gaps)


def _reading_of(name: str, counts: Counter[str], advice: str) -> LabelGuess:
    """How to read a label's values. A few strays among them will be bad rows."""
    numbers = Counter({v: n for v, n in counts.items() if NUMBER.fullmatch(v) and v.strip("+-.,")})
    words, rows = counts - numbers, counts.total()
    odd = Counter({value: n for value, n in counts.items() if value.casefold() not in (*YES, *NO)})
    has_both = len(counts) - len(odd) > 1
    if not odd or (has_both and are_few(odd.total(), rows) and (odd & numbers).total() <= 1):
        return LabelGuess({}, "0 or 1")
    if set(counts) in ({"-1", "1"}, {"-1", "+1"}, {"-1.0", "1.0"}):
        negative, positive = sorted(counts, key=float)
        return LabelGuess({"positive": [positive], "negative": [negative]}, "-1 is 0")
    if not words or (len(counts) > 2 and are_few(words.total(), rows)):
        reason = "a number. For 0 or 1, use `at_least: N` instead"
        return LabelGuess({"kind": "number", **_exact_type(numbers)}, reason)
    if found := _by_meaning(name, counts):
        return found
    listed = ", ".join(repr(value[:30]) for value in list(words)[:5])
    example = dump_yaml({"column": name, "positive": ["..."], "negative": ["..."]})
    raise BadInput(
        f"The label {name} has {len(counts):,} values, and it is not known which mean 1: {listed}. "
        f"Write a recipe with `shardmill recipe init`, and list them in it: `label: {example}`, "
        f"with `positive` for 1 and `negative` for 0. Or n{advice[1:]}"
    )


def _exact_type(numbers: Counter[str]) -> dict[str, str]:
    """The type that a label needs, if float32 would change its whole numbers."""
    digits = [
        re.sub(r"[.,]\d{1,2}$|\.\d{4,}$|\D", "", value)
        for value in numbers
        if "e" not in value.lower()
    ]
    if all(int(each[:20] or 0) <= EXACT_IN_FLOAT32 for each in digits):
        return {}
    are_whole = all(re.fullmatch(r"[-+]?\d{1,15}(\.0)?", value) for value in numbers)
    return {"type": "int64" if are_whole else "float64"}


def _by_meaning(name: str, counts: Counter[str]) -> LabelGuess | None:
    """A label of two words, in any letter case, of which at least one says what it is."""
    spellings = Counter[str]()
    for value, count in counts.items():
        spellings[value.casefold()] += count
    usual = dict(spellings.most_common(2))
    if len(usual) < 2 or not are_few(counts.total() - sum(usual.values()), counts.total()):
        return None
    pair = [next(value for value in counts if value.casefold() == word) for word in usual]
    for positive, negative in (pair, pair[::-1]):
        one, zero = _meaning(name, positive), _meaning(name, negative)
        is_negation = re.fullmatch(
            rf"(un|dis|non|not|no){re.escape(folded(positive))}", folded(negative)
        )
        may_be_zero = _OFTEN_NEGATIVE.fullmatch(negative.casefold())
        is_clear = (zero == 0 and one != 0) or (one == 1 and zero is None and may_be_zero)
        if is_negation or is_clear or (folded(positive) == folded(name) and zero != 1):
            reason = f"{positive[:30]!r} is 1 and {negative[:30]!r} is 0"
            return LabelGuess({"positive": [positive], "negative": [negative]}, reason)
    return None


def _meaning(name: str, value: str) -> int | None:
    """1 or 0 for a value that says which it is."""
    word = value.casefold().removesuffix(".")
    if word in (words_of(name), words_of(name).removeprefix("is "), *YES):
        return 1
    if _NEGATIVE.fullmatch(word) or word in NO:
        return 0
    return 1 if _POSITIVE.fullmatch(word) else None
