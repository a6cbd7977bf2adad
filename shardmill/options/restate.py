"""The options of `restate`."""

from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, Field

from shardmill.options.base import JobOptions, Location
from shardmill.options.locations import as_list


class RestateOptions(JobOptions):
    """Replace published inputs of a recipe's dataset by corrected ones, and add no new day.

    The dataset's own recipe is used. Later rows that saw the old ones are written again.
    """

    positional: ClassVar[str] = "out"
    paths: ClassVar[tuple[str, ...]] = ("out", "trace")

    out: Location = Field(description="The dataset's folder.")
    files: Annotated[list[str], BeforeValidator(as_list)] = Field(
        min_length=1,
        description="The corrected inputs, each with the name of the one that it replaces. For a "
        "file that was mended where it lay, its name is enough.",
    )
    grow: bool = Field(False, description="Enlarge a vocabulary whose spare ids have run out.")
    accept: Annotated[list[str], BeforeValidator(as_list)] = Field(
        [], description="Inputs to publish though they fail a check, by file name."
    )
    on_bad_row: Literal["stop", "skip"] = Field(
        "stop", description="Stop at a malformed row, or set such rows aside and count them."
    )
