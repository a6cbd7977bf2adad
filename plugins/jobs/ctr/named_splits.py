"""Files and columns whose names or values say which rows are for training and which for testing."""

import glob
import re
from collections.abc import Iterable, Sequence

from shardmill.recipe.splits import TRAIN, USUAL_NAMES
from shardmill.storage import store

_SPLIT_OF_WORD = {word: split for split, words in USUAL_NAMES.items() for word in words}


def held_out_files(uris: Sequence[str]) -> dict[str, tuple[str, str]]:
    """The files that are named as validation or test data, each with its split and a pattern.

    A word in a longer name, as in `ab_test.csv`, counts only beside a file for training.
    """
    named = {uri: found for uri in uris if (found := _split_in_name(uri))}
    held_out = {uri: found for uri, found in named.items() if found[0] != TRAIN}
    if len(held_out) < len(named):
        return held_out
    bare = {uri: found for uri, found in held_out.items() if _words(found[1])[0] in _SPLIT_OF_WORD}
    bare = {uri: found for uri, found in bare.items() if len(_words(found[1])) == 1}
    return bare if len(held_out) < len(set(uris)) else {}


def file_patterns(uris: Sequence[str]) -> dict[str, list[str]]:
    """The `files` of a split that keeps those apart."""
    patterns: dict[str, list[str]] = {}
    for split, pattern in sorted(set(held_out_files(uris).values()), reverse=True):
        patterns.setdefault(split, []).append(pattern)
    return patterns


def names_splits(values: Iterable[object]) -> bool:
    """Whether a column's distinct values all name splits, as `train` and `test` do."""
    return all(isinstance(value, str) and value.casefold() in _SPLIT_OF_WORD for value in values)


def _split_in_name(uri: str) -> tuple[str, str] | None:
    for name, below in ((store.name(uri), ""), (store.name(store.parent(uri)), "/*")):
        if found := [_SPLIT_OF_WORD[word] for word in _words(name) if word in _SPLIT_OF_WORD]:
            return found[0], re.sub(r"\d+", "*", glob.escape(name)) + below
    return None


def _words(name: str) -> list[str]:
    """The words of a name before its suffixes, or of a name such as `u1.test`, all of them."""
    stem, _, suffixes = name.lower().partition(".")
    words = re.findall("[a-z]+", stem) or [""]
    return words + [word for word in suffixes.split(".") if word in _SPLIT_OF_WORD]
