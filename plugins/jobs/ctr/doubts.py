"""What is doubtful about a run of a recipe, though not wrong: each a warning."""

from collections.abc import Sequence

from shardmill.core.manifest import InputFile
from shardmill.engine.profile import Profile
from shardmill.engine.state import Fitted
from shardmill.recipe.model import Recipe


def about_values(fitted: Fitted, written: Profile, is_later_data: bool) -> list[str]:
    """Warnings on the fitted state, and on the values that this run wrote."""
    steps = {name: fitted.steps[name] for name in fitted.plan.steps}
    warnings = [f"Column {name} {step.warning}." for name, step in steps.items() if step.warning]
    for name, counts in written.items():
        if is_later_data and counts.values - counts.missing <= counts.unseen > counts.missing:
            warnings.append(f"Column {name} has no token that the fit has seen.")
    return warnings


def about_splits(recipe: Recipe, inputs: Sequence[InputFile]) -> list[str]:
    """Warnings on the splits that no file is named for."""
    if not (split := recipe.split):
        return []
    used = {split.split_of_file(file.uri) for file in inputs}
    unused = [name for name in split.files if name not in used]
    return [f"No input is named as the split `files` says for {name}." for name in unused]
