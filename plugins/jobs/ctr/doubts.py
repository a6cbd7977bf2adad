"""What is doubtful about a run of a recipe, though not wrong: each a warning."""

import re
from collections.abc import Sequence

from shardmill.core import store
from shardmill.core.manifest import InputFile
from shardmill.engine.daily.forgotten import Forgotten
from shardmill.engine.recipe.model import Recipe
from shardmill.engine.recipe.profile import Profile
from shardmill.engine.recipe.splits import TRAIN, USUAL_NAMES
from shardmill.engine.recipe.state import Fitted
from shardmill.engine.shard_files import WriteResult

NAMED_INPUTS = 3
SPELLING = "If one side writes 17 as 17.0, read it with the op `whole_number`"


def about_values(fitted: Fitted, written: Profile, is_later_data: bool) -> list[str]:
    """Warnings on the fitted state, and on the values that this run wrote."""
    steps = {name: fitted.steps[name] for name in fitted.plan.steps}
    warnings = [f"Column {name} {step.warning}." for name, step in steps.items() if step.warning]
    labels = {label.output_name for label in fitted.recipe.labels}
    for name, counts in written.items():
        if counts.rounded:
            warnings.append(
                f"Column {name} has {counts.rounded:,} whole numbers that float32 rounds. Keep "
                f"them with `type: {'float64' if name in labels else 'int64'}`, or accept that "
                "with `type: float32`."
            )
        if is_later_data and counts.values - counts.missing <= counts.unseen > counts.missing:
            warnings.append(f"Column {name} has no token that the fit has seen. {SPELLING}.")
    return warnings


def about_joins(recipe: Recipe, written: Sequence[WriteResult]) -> list[str]:
    """Warnings on the inputs in which a join found nothing."""
    warnings = []
    for at, join in enumerate(recipe.join):
        found = [(uri, counts[at]) for each in written for uri, counts in each.matches.items()]
        matched = {uri for uri, count in found if count}
        if unmatched := list(dict.fromkeys(uri for uri, _ in found if uri not in matched)):
            warnings.append(
                f"The join with {join.path} matched no row of {_some(unmatched)}. {SPELLING}, "
                "under `derive`."
            )
    return warnings


def about_forgotten(fitted: Fitted) -> list[str]:
    """Warnings on the columns with forgotten keys that the recipe does not read."""
    read = {*fitted.plan.wanted(labelled=True).required, *(r.result for r in fitted.recipe.derive)}
    return [
        f"Keys of the column {name} were forgotten, but this recipe does not read it, so their "
        "rows could not be kept out."
        for name in Forgotten.load(fitted.root, fitted.files.values()).hashes
        if name not in read
    ]


def about_splits(recipe: Recipe, inputs: Sequence[InputFile], *, is_whole: bool) -> list[str]:
    """Warnings on files that are named like splits and not used so, or the reverse."""
    split = recipe.split
    if split and split.files and is_whole:
        used = {split.split_of_file(file.uri) for file in inputs}
        unused = [name for name in split.files if name not in used]
        return [f"No input is named as the split `files` says for {name}." for name in unused]
    kinds = {file.uri: _split_in_name(file.uri) for file in inputs}
    held_out = [uri for uri, kind in kinds.items() if kind not in (None, TRAIN)]
    if (split and (split.files or split.column)) or not held_out or TRAIN not in kinds.values():
        return []
    taken = "split by the recipe" if split else "taken as training rows"
    return [
        f"All {len(inputs)} files were {taken}, also {_some(held_out)}. To keep those apart, give "
        'the recipe `split: {files: {validation: "valid*", test: "test*"}}`.'
    ]


def _split_in_name(uri: str) -> str | None:
    for name in (store.name(uri), store.name(store.parent(uri))):
        words = set(re.split("[^a-z]+", name.lower()))
        if found := [split for split, usual in USUAL_NAMES.items() if words & set(usual)]:
            return found[0]
    return None


def _some(uris: Sequence[str]) -> str:
    more = f" and {len(uris) - NAMED_INPUTS:,} more" if len(uris) > NAMED_INPUTS else ""
    return ", ".join(uris[:NAMED_INPUTS]) + more
