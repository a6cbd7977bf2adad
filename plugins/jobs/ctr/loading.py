"""Recipes from YAML files, the built-in ones among them."""

from shardmill.core.names import names_a_file
from shardmill.core.yaml_file import read_yaml
from shardmill.plugins.jobs.ctr.built_in import built_in_recipe
from shardmill.recipe.model import Recipe
from shardmill.recipe.paths import recipe_folder
from shardmill.storage import store


def load_recipe(name_or_file: str) -> Recipe:
    """A built-in recipe by name, or a file. A side table's path is relative to the file."""
    is_file = names_a_file(name_or_file)
    uri = store.absolute(name_or_file if is_file else built_in_recipe(name_or_file))
    token = recipe_folder.set(store.parent(uri))
    try:
        return read_yaml(uri).validate(Recipe)
    finally:
        recipe_folder.reset(token)
