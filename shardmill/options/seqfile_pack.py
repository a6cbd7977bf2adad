"""The options of `seqfile-pack`."""

import re
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from shardmill.core.base import mistake_at
from shardmill.options.base import JobOptions, Location
from shardmill.options.locations import DEMO, as_text
from shardmill.options.seqfile import CLASSES_HELP
from shardmill.storage import store


class SeqfilePackOptions(JobOptions):
    """Pack a folder of images for each class into SequenceFiles for Spark, Hadoop and BigDL."""

    positional: ClassVar[str] = "folder"
    # Hadoop reads every file of a folder whose name does not start with `_` or a dot.
    out_prefix: ClassVar[str] = "_"
    groups: ClassVar[dict[str, tuple[str, ...]]] = {
        "the files": ("value_class", "quality", "layout", "codec", "rows_per_shard", "seed"),
    }
    paths: ClassVar[tuple[str, ...]] = ("folder", "out", "classes", "trace")
    common: ClassVar[tuple[str, ...]] = ("values", "resize", "classes", "on_bad_row")
    demo_data: ClassVar[str] = "shardmill.plugins.jobs.seqfile.demo:write_demo_images"

    folder: Location = Field(
        description="Has a folder of images for each class, or such a folder for each split."
    )
    out: Location = Field("", description="The folder to write to. Default: FOLDER-seq.")
    values: Literal["bgr", "file"] = Field(
        "bgr", description="What to store: BigDL's raw pixels, or each file's own bytes."
    )
    resize: str | None = Field(
        None,
        description="The length of each image's shorter side, such as 256, or its width and "
        "height, such as 224x224. With values file, a JPEG stays one and any other file becomes a "
        "PNG. Default: as it is.",
    )
    classes: Location | None = Field(
        None, description=f"{CLASSES_HELP} Default: the folders' names, in string order."
    )
    value_class: Literal["Text", "BytesWritable"] | None = Field(
        None,
        description="The values' Java class. BigDL needs Text, and Spark BytesWritable. "
        "Default: Text for bgr, and BytesWritable for file.",
    )
    quality: int = Field(95, ge=1, le=100, description="The quality of resized JPEG files.")
    layout: Literal["record", "block", "plain"] = Field(
        "record", description="Compress each value as BigDL does, many records at once, or nothing."
    )
    codec: Literal["zlib", "gzip", "bzip2", "snappy", "lz4", "zstd"] = Field(
        "zlib", description="The compression."
    )
    # BigDL's own default.
    rows_per_shard: int = Field(12_800, ge=1, description="The most images in one file.")
    seed: int = Field(0, description="Sets the images' order.")
    on_bad_row: Literal["stop", "skip"] = Field(
        "stop", description="Stop at a damaged image, or leave such images out and count them."
    )

    @property
    def size(self) -> int | tuple[int, int] | None:
        """`resize` as the shorter side, or as a width and a height."""
        width, _, height = (self.resize or "").partition("x")
        return (int(width), int(height)) if height else int(width) if width else None

    @model_validator(mode="before")
    @classmethod
    def _out_beside_the_folder(cls, given: Any) -> Any:
        folder = as_text(given.get("folder")) if isinstance(given, dict) else None
        if not (folder and isinstance(folder, str)) or given.get("out"):
            return given
        stem = "demo" if DEMO.fullmatch(folder) else store.absolute(folder)
        return given | {"out": f"{stem}-seq"}

    @field_validator("resize")
    @classmethod
    def _is_a_size(cls, resize: str) -> str:
        resize = resize.lower().replace(" ", "").replace("\u00d7", "x")
        if not re.fullmatch(r"[1-9][0-9]{0,4}(x[1-9][0-9]{0,4})?", resize):
            raise ValueError("give the shorter side, such as 256, or a size such as 224x224")
        return resize

    @model_validator(mode="after")
    def _out_is_no_class(self) -> Self:
        if f"{self.out}/".startswith(f"{self.folder}/"):
            message = f"{self.out} would become a class of {self.folder}. Choose one outside it"
            raise mistake_at(("out",), message)
        return self
