"""The options of `ood-text`."""

import os
import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from shardmill.core.base import mistake_at
from shardmill.core.table import Separator
from shardmill.options.base import SPLIT_HELP, JobOptions, TableOptions
from shardmill.options.locations import Location, Locations, anchored, as_text

_OWNER_AND_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_SUFFIXES = (".parquet", ".jsonl", ".json", ".gz", ".txt", ".csv", ".tsv")
_AS_FOR_TABLES = TableOptions.model_fields


def _hub_name_or_location(dataset: str, info: ValidationInfo) -> str:
    """Resolve a dataset. A local path wins over a Hub name, as in `datasets`."""
    is_a_path = os.path.exists(dataset) or dataset.endswith(_FILE_SUFFIXES)
    is_on_hub = _OWNER_AND_NAME.fullmatch(dataset) and not is_a_path
    return f"hf://datasets/{dataset}" if is_on_hub else anchored(dataset, info)


def _set_name_or_location(symbols: str, info: ValidationInfo) -> str:
    return "styletts2" if symbols.casefold() == "styletts2" else anchored(symbols, info)


def _one_field(speaker: str) -> str:
    if "|" in speaker or not speaker.isprintable():
        raise ValueError("it may hold no `|`, line break or other control character")
    return speaker


BuiltInOrFile = Annotated[str, BeforeValidator(as_text), AfterValidator(_set_name_or_location)]


class OodTextOptions(JobOptions):
    """Sample a dataset or plain text into the `text|speaker` lines of StyleTTS2's OOD file."""

    positional: ClassVar[str] = "dataset"
    out_is_file: ClassVar[bool] = True
    common: ClassVar[tuple[str, ...]] = (
        "limit",
        "column",
        "for_styletts2",
        "phonemize",
        "language",
    )
    groups: ClassVar[dict[str, tuple[str, ...]]] = {
        "finding the input": ("config", "split", "revision"),
        "reading text": ("sample_by", "delimiter", "encoding", "pieces_from"),
        "sampling": ("seed", "pick", "speaker", "split_sentences", "max_lines_per_row"),
        "filters": ("min_length", "max_length", "drop_duplicates", "exclude"),
        "symbols": ("symbol_map", "symbols", "on_unknown_symbol"),
    }
    paths: ClassVar[tuple[str, ...]] = (
        "dataset",
        "out",
        "exclude",
        "symbols",
        "symbol_map",
        "trace",
    )
    demo_data: ClassVar[str] = "shardmill.plugins.jobs.ood_text.demo:write_demo"
    demo_parameters: ClassVar[dict[str, Any]] = {
        "limit": 1000,
        "column": "phonemes",
        "pieces_from": "inputs",
        "for_styletts2": True,
    }

    dataset: Annotated[str, BeforeValidator(as_text), AfterValidator(_hub_name_or_location)] = (
        Field(
            description="Text, CSV, Parquet or JSON Lines files, a save_to_disk folder, "
            "or a Hub OWNER/NAME."
        )
    )
    out: Location = Field(description="The text file to write.")
    limit: int = Field(100_000, ge=1, le=1 << 60, description="How many lines to write.")
    seed: int = Field(0, ge=0, description="The same data and seed give the same lines.")
    column: str = Field(
        "inputs", description="The column to sample: WordPiece tokens, phonemes or plain text."
    )
    pieces_from: str | None = Field(
        None,
        description="The column of WordPiece tokens beside a column of phonemes. Where a token "
        "starts with ##, the phonemes in its place are joined without a space.",
    )
    speaker: Annotated[str, AfterValidator(_one_field)] = Field(
        "anything", description="What follows the | on every line."
    )
    config: str | None = Field(
        None, description="Which subset of the dataset to read, if it has several."
    )
    split: str | None = Field(None, description=SPLIT_HELP)
    revision: str | None = Field(None, description="A branch, tag or commit on the Hub.")
    sample_by: Literal["line", "paragraph"] | None = Field(
        None,
        description="What a row of a .txt file is. Blank lines separate paragraphs. "
        "Default: a line, unless sentences run on across lines.",
    )
    delimiter: Separator | None = Field(None, description=_AS_FOR_TABLES["delimiter"].description)
    encoding: str | None = Field(None, description=_AS_FOR_TABLES["encoding"].description)
    pick: Literal["random", "diphones"] = Field(
        "random", description="Take lines at random, or those that cover the most pairs of sounds."
    )
    for_styletts2: bool = Field(
        False,
        description="Write only sentences of 50 to 510 known symbols, safe to train on.",
    )
    split_sentences: bool = Field(False, description="Make a line of each sentence.")
    language: str | None = Field(
        None, description="Such as de or en-us, for sentences and phonemes. Default: English rules."
    )
    phonemize: bool = Field(False, description="Turn spelling into IPA with espeak-ng.")
    min_length: Annotated[int, Field(ge=0)] | None = Field(
        None, description="Drop lines with fewer characters."
    )
    max_length: Annotated[int, Field(ge=1)] | None = Field(
        None, description="Drop lines with more characters."
    )
    max_lines_per_row: Annotated[int, Field(ge=1)] | None = Field(
        None, description="The most sentences to take from one row, such as an article."
    )
    drop_duplicates: bool = Field(False, description="Keep only the first of equal texts.")
    exclude: Locations = Field(
        [], description="The model's training lists. A text that is in one of them is dropped."
    )
    symbol_map: BuiltInOrFile | None = Field(
        None,
        description="Respell phonemes that the model lacks: styletts2, or a JSON file that maps "
        "symbols to others.",
    )
    symbols: BuiltInOrFile | None = Field(
        None, description="The allowed characters: styletts2, a text file or a JSON list."
    )
    on_unknown_symbol: Literal["drop", "strip"] = Field(
        "drop", description="Drop a line that has other characters, or strip them from it."
    )

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.phonemize and not self.language:
            raise mistake_at(("language",), "phonemizing needs one, such as de or en-us")
        if self.max_lines_per_row and not (self.split_sentences or self.for_styletts2):
            raise mistake_at(("max_lines_per_row",), "a row is one line without --split-sentences")
        if self.for_styletts2 and self.limit < 2:
            raise mistake_at(("limit",), "StyleTTS2 never draws the last line, so it needs two")
        return self
