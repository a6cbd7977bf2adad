"""Finding the recipes that ship with shardmill or lie in an output, without loading the engine."""

from pathlib import Path

from shardmill.errors import BadInput, nearest_name

# The file in an output that holds the recipe proposed for it.
SAVED_RECIPE = "recipe.yaml"
# Among a manifest's details: what a proposal does with each column.
DECISIONS = "decisions"


def built_in_recipes() -> dict[str, Path]:
    """The file of each built-in recipe, by name."""
    folder = Path(__file__).with_name("builtin")
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def built_in_recipe(name: str) -> Path:
    """The file of one built-in recipe."""
    paths = built_in_recipes()
    if name.lower() not in paths:
        raise BadInput(f"Unknown recipe {name!r}. {nearest_name(name, paths)} Or give a YAML file.")
    return paths[name.lower()]


def purpose_of(name: str) -> str:
    """What a built-in recipe is for, which the first line of its file says."""
    return built_in_recipe(name).read_text().partition("\n")[0].removeprefix("# ")
