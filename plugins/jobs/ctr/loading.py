"""Recipes from YAML files, the built-in ones among them."""

from shardmill.core import store
from shardmill.core.names import names_a_file
from shardmill.core.yaml_file import read_yaml
from shardmill.engine.recipe.model import Recipe
from shardmill.plugins.jobs.ctr.built_in import built_in_recipe


def load_recipe(name_or_file: str) -> Recipe:
    """A built-in recipe by name, or a file. A side table's path is relative to the file."""
    is_file = names_a_file(name_or_file)
    uri = store.absolute(name_or_file if is_file else built_in_recipe(name_or_file))
    recipe = read_yaml(uri).validate(Recipe)
    return anchored(recipe, store.parent(uri))


def anchored(recipe: Recipe, folder: str) -> Recipe:
    """The recipe with its relative paths taken from a folder."""

    def anchor(path: str) -> str:
        is_relative = store.is_local(path) and not path.startswith("~")
        return store.absolute(store.join(folder, path) if is_relative else path)

    joins = tuple(join.model_copy(update={"path": anchor(join.path)}) for join in recipe.join)
    return recipe.model_copy(update={"join": joins})
