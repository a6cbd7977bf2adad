"""The options of `seqfile`."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from shardmill.options.base import FileOptions


class SeqfileOptions(FileOptions):
    """Turn labelled Hadoop SequenceFiles into shards with bytes, label and name."""

    demo_data: ClassVar[str] = "shardmill.plugins.jobs.seqfile.demo:write_demo"
    demo_parameters: ClassVar[dict[str, Any]] = {"inputs": "demo:2000"}
    common: ClassVar[tuple[str, ...]] = ("format", "decode", "quality", "on_bad_row")

    format: Literal["tfrecord", "tfrecord-gzip", "parquet"] = Field(
        "tfrecord", description="The shards' format."
    )
    decode: Literal["jpeg", "png"] | None = Field(
        None,
        description="Store BigDL's raw BGR values as images, in the ImageNet layout. "
        "Default: copy each value's bytes.",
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
