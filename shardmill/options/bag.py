"""The options of `bag`."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from shardmill.options.base import TableOptions

# A shard keeps two files open for each bag.
MAX_WRITTEN_BAGS = 100
FRACTION = 0.7


class BagOptions(TableOptions):
    """Draw train and out-of-bag sets or folds, by row or by query. By default, as ML.NET does."""

    demo_data: ClassVar[str] = "shardmill.plugins.jobs.bag.demo:write_ranking"
    demo_parameters: ClassVar[dict[str, Any]] = {"bags": 3, "write_files": True}
    common: ClassVar[tuple[str, ...]] = ("bags", "fraction", "seed", "group", "write_files")
    groups: ClassVar[dict[str, tuple[str, ...]]] = {
        "other kinds of bags": ("stratify", "replace", "folds"),
        "written files": ("strip_qid",),
    }

    fraction: float = Field(
        FRACTION, ge=0, le=1, description="The share of rows or queries to draw."
    )
    seed: int = Field(
        123, ge=-(2**31), lt=2**31, description="The same data and seed give the same bags."
    )
    bags: int = Field(1, ge=1, le=10_000, description="How many bags to draw, from bag 0.")
    group: str | None = Field(
        None,
        description="The column of query ids, whose rows stay together. Default: LETOR's qid.",
    )
    stratify: str | None = Field(
        None, description="A column of classes, each of which gives exactly its share to a bag."
    )
    replace: bool = Field(
        False, description="Draw with replacement. With a fraction of 1, that is the bootstrap."
    )
    folds: Annotated[int, Field(ge=2, le=10_000)] | None = Field(
        None, description="Deal the rows into this many folds. Bag k leaves out fold k."
    )
    write_files: bool = Field(
        False, description="Also write each bag's train and out-of-bag rows, in the input's format."
    )
    strip_qid: bool = Field(
        False, description="Leave qids and comments out of written LETOR files, as LightGBM needs."
    )
    rows_per_shard: int = Field(
        1_000_000, ge=1, le=1 << 60, description="The most rows that one task reads."
    )

    @property
    def bag_count(self) -> int:
        """How many bags are drawn."""
        return self.folds or self.bags

    @model_validator(mode="after")
    def _suit_the_folds(self) -> Self:
        is_contrary = self.replace or self.fraction != FRACTION or self.bags not in (1, self.folds)
        if self.folds and is_contrary:
            raise ValueError(
                "--folds gives one bag a fold, which has every other row once. "
                "Leave out --bags, --fraction and --replace."
            )
        return self

    @model_validator(mode="after")
    def _suit_the_written_files(self) -> Self:
        if self.write_files and self.bag_count > MAX_WRITTEN_BAGS:
            raise ValueError(
                f"--write-files copies the data for each bag, and takes up to {MAX_WRITTEN_BAGS} "
                "bags. The training readers take any bag with no copy."
            )
        if self.strip_qid and not self.write_files:
            raise ValueError("--strip-qid changes the written files. Add --write-files.")
        return self
