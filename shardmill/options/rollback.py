"""The options of `rollback`."""

from typing import ClassVar

from pydantic import Field

from shardmill.options.base import JobOptions, Location


class RollbackOptions(JobOptions):
    """Make an earlier publication of a dataset the current one again.

    No id moves. The inputs that this undoes stay out until they change.
    """

    positional: ClassVar[str] = "out"
    out_is_any: ClassVar[bool] = True
    paths: ClassVar[tuple[str, ...]] = ("out", "trace")

    out: Location = Field(description="The dataset's folder.")
    to: int = Field(ge=1, description="The publication to go back to. `shardmill log` lists them.")
