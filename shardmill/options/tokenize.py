"""The options of `tokenize`."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from shardmill.options.base import Location, TableOptions


class TokenizeOptions(TableOptions):
    """Turn tables into token ids for a language model, with the ids of NeMo's tabular tokenizer."""

    demo_data: ClassVar[str] = "shardmill.plugins.jobs.tokenize.demo:write_payments"
    demo_parameters: ClassVar[dict[str, Any]] = {"document_by": "card"}
    common: ClassVar[tuple[str, ...]] = ("document_by", "format", "columns", "coder", "on_bad_row")
    groups: ClassVar[dict[str, tuple[str, ...]]] = {
        "documents": ("gather", "sort_by", "validation", "seed"),
        "fitting the coder": ("floats", "min_count"),
        "bad rows": ("on_bad_value",),
    }
    paths: ClassVar[tuple[str, ...]] = ("inputs", "out", "columns", "coder", "trace")

    columns: Location | None = Field(
        None,
        description="A YAML or JSON list of the columns to encode, as NeMo configures them. "
        "Default: all, with inferred kinds.",
    )
    coder: Location | None = Field(
        None,
        description="Encode with this coder instead of fitting one: "
        "its JSON file, a tokenized folder or a NeMo pickle.",
    )
    document_by: str | None = Field(
        None,
        description="The rows with one value in this column, such as a card's payments, form a "
        "document. Default: each row is one.",
    )
    gather: bool | None = Field(
        None,
        description="Whether all rows with one value make one document, wherever they lie. Such "
        "documents come in a seeded order. Otherwise each run of adjacent rows is one. "
        "Default: yes, if a value returns later.",
    )
    sort_by: str | None = Field(
        None,
        description="Sort each document's rows by this column of numbers or times. Ties keep "
        "their order, and missing values come last. Default: the input's order.",
    )
    validation: Annotated[float, Field(gt=0, lt=1)] | None = Field(
        None,
        description="The share of the documents to hold out as the split validation, such as 0.1. "
        "The coder is fitted on both splits.",
    )
    floats: Literal["scaled", "exact"] = Field(
        "exact",
        description="Code a column with fractions exactly, or scaled and rounded as NeMo does.",
    )
    min_count: Annotated[int, Field(ge=1)] | None = Field(
        None,
        description="Categories that occur less often share the id of <|other|>, as do those that "
        "are new later. 1 only reserves that id. Default: no such id.",
    )
    format: Literal["megatron", "tfrecord", "tfrecord-gzip", "parquet"] = Field(
        "megatron", description="How the ids are stored."
    )
    on_bad_value: Literal["refuse", "missing", "nearest"] = Field(
        "refuse",
        description="What to do with a value that the coder has no ids for, such as a number out "
        "of range: count its row as bad, encode it as missing, or clip or cut it as NeMo does.",
    )
    seed: int = Field(
        0,
        description="Seeds the validation split, the order of gathered documents, and the sample "
        "of a float column with too many values to fit exactly.",
    )
    rows_per_shard: int = Field(
        1_000_000, ge=1, le=1 << 60, description="The most rows in one shard."
    )

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.columns and self.coder:
            raise ValueError("A coder has its own columns. Give --columns or --coder, not both.")
        if self.coder and self.min_count:
            raise ValueError("--min-count shapes a fit. Leave it out with --coder.")
        if (self.gather or self.sort_by) and not self.document_by:
            raise ValueError("--gather and --sort-by need the key of documents. Add --document-by.")
        return self
