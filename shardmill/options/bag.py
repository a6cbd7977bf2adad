"""The options of `bag`."""

from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from shardmill.options.base import TableOptions

# A shard keeps two files open for each bag.
MAX_WRITTEN_BAGS = 100


class BagOptions(TableOptions):
    """Draw train and out-of-bag sets, by row or by query, exactly as ML.NET's FastTree does."""

    demo_data: ClassVar[str] = "shardmill.plugins.jobs.bag.demo:write_ranking"
    demo_parameters: ClassVar[dict[str, Any]] = {"bags": 3, "write_files": True}
    common: ClassVar[tuple[str, ...]] = ("bags", "fraction", "seed", "group", "write_files")

    fraction: float = Field(0.7, ge=0, le=1, description="The chance that a row or query trains.")
    seed: int = Field(
        123, ge=-(2**31), lt=2**31, description="The same data and seed give the same bags."
    )
    bags: int = Field(1, ge=1, le=10_000, description="How many bags to draw, from bag 0.")
    group: str | None = Field(
        None,
        description="The column of query ids, whose rows stay together. Default: LETOR's qid.",
    )
    split: str | None = Field(None, description="The split of a published dataset. Default: train.")
    write_files: bool = Field(
        False, description="Also write each bag's train and out-of-bag rows, in the input's format."
    )
    strip_qid: bool = Field(
        False, description="Leave qids and comments out of written LETOR files, as LightGBM needs."
    )
    rows_per_shard: int = Field(
        1_000_000, ge=1, le=1 << 60, description="The most rows that one task reads."
    )

    @model_validator(mode="after")
    def _suit_the_written_files(self) -> Self:
        if self.write_files and self.bags > MAX_WRITTEN_BAGS:
            raise ValueError(
                f"--write-files copies the data for each bag, and takes up to {MAX_WRITTEN_BAGS} "
                "bags. The training readers take any bag with no copy."
            )
        if self.strip_qid and not self.write_files:
            raise ValueError("--strip-qid changes the written files. Add --write-files.")
        return self
