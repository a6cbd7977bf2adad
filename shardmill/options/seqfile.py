"""The options of `seqfile`."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from shardmill.core.base import mistake_at
from shardmill.options.base import FileOptions, Location

CLASSES_HELP = (
    "The classes of the labels 1, 2 and so on: a file with a name on each line, or an output of "
    "seqfile-pack."
)


class SeqfileOptions(FileOptions):
    """Turn Hadoop SequenceFiles into shards of labelled records, images or typed pairs."""

    demo_data: ClassVar[str] = "shardmill.plugins.jobs.seqfile.demo:write_demo"
    demo_parameters: ClassVar[dict[str, Any]] = {"inputs": "demo:2000"}
    common: ClassVar[tuple[str, ...]] = ("format", "columns", "decode", "on_bad_row")
    groups: ClassVar[dict[str, tuple[str, ...]]] = {
        "finding the input": ("split",),
        "columns": ("classes", "text_as", "quality"),
        "sizes": ("bytes_per_shard", "max_record_bytes"),
        "bad rows": ("max_bad_rows",),
    }
    paths: ClassVar[tuple[str, ...]] = ("inputs", "out", "classes", "trace")

    format: Literal["tfrecord", "tfrecord-gzip", "parquet"] = Field(
        "tfrecord", description="The shards' format."
    )
    columns: Literal["labelled", "pairs", "image"] | None = Field(
        None,
        description="labelled: bytes, label and name. pairs: a typed key and value. image: image, "
        "label and name, for Hugging Face datasets. Default: labelled if the keys hold labels, "
        "else pairs.",
    )
    decode: Literal["jpeg", "png"] | None = Field(
        None,
        description="Store values that are images in this format; labelled ones in the ImageNet "
        "layout. Default: copy each value's bytes.",
    )
    classes: Location | None = Field(
        None, description=f"{CLASSES_HELP} Default: those that the input was packed with."
    )
    split: str | None = Field(
        None, description="The split to read, of an output of seqfile-pack. Default: all, apart."
    )
    text_as: Literal["string", "bytes"] | None = Field(
        None,
        description="With columns pairs: what Text becomes. "
        "Default: a string, unless the first records are not UTF-8.",
    )
    quality: int = Field(95, ge=1, le=100, description="With decode jpeg: the quality.")
    bytes_per_shard: int = Field(
        256 << 20, ge=1, description="About how many bytes of a file go into one shard."
    )
    max_record_bytes: int = Field(
        128 << 20,
        ge=1,
        le=2_000_000_000,
        description="The largest record or block, before and after decompression.",
    )
    max_bad_rows: int = Field(
        100_000, ge=1, description="The most bad records and damaged places that may be skipped."
    )

    @model_validator(mode="after")
    def _pairs_have_no_labels(self) -> Self:
        for name in ("decode", "classes"):
            if self.columns == "pairs" and getattr(self, name):
                raise mistake_at((name,), "this needs labels, and columns pairs has none")
        return self

    @property
    def needs_labels(self) -> bool:
        """Whether the keys must hold labels."""
        return bool(self.decode or self.classes) or self.columns in ("labelled", "image")
