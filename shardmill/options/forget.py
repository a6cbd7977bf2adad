"""The options of `forget`."""

from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field

from shardmill.options.base import JobOptions, Location
from shardmill.options.locations import as_list


class ForgetOptions(JobOptions):
    """Erase some keys, such as users who ask for it, from a recipe's dataset for good.

    Their rows leave the shards, no other id moves, and later runs turn them away.
    Inputs are never touched.
    """

    positional: ClassVar[str] = "out"
    paths: ClassVar[tuple[str, ...]] = ("out", "values", "trace")

    out: Location = Field(description="The dataset's folder.")
    column: Annotated[list[str], BeforeValidator(as_list)] = Field(
        min_length=1, description="The input column that holds the keys, or several."
    )
    values: Location = Field(
        description="A file with one key on each line, or a table that has the columns."
    )
    encoding: str = Field("utf-8", description="That file's text encoding, such as utf-16.")
    also_unseen: bool = Field(
        False,
        description="A key that had no id of its own cannot be told from other rows with the "
        "unseen id. This erases all such rows from the shards in doubt.",
    )
