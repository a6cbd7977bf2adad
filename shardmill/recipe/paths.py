"""Paths in a recipe, which are relative to the recipe's file."""

from contextvars import ContextVar
from typing import Annotated

from pydantic import AfterValidator

from shardmill.storage import store

# The folder of the recipe that is being read. One that is built in Python has the working folder.
recipe_folder: ContextVar[str] = ContextVar("recipe folder", default="")


def anchored(path: str) -> str:
    """A path of a recipe, made absolute."""
    is_relative = store.is_local(path) and not path.startswith("~")
    return store.absolute(store.join(recipe_folder.get(), path) if is_relative else path)


RecipePath = Annotated[str, AfterValidator(anchored)]
