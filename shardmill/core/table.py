"""How a table is stored, and the blocks and shards that it is read in."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt

from shardmill.core.base import Model
from shardmill.core.names import Names, Texts
from shardmill.errors import BadInput
from shardmill.storage.store import FileRef

MAX_COLUMNS = 10_000
MAX_SHARDS = 100_000
MAX_ROW_BYTES = 16 << 20
# The most of a value that a message quotes.
MAX_QUOTED_CHARACTERS = 60
MAX_DELIMITER_CHARACTERS = 16
# As a delimiter: any run of spaces and tabs.
WHITESPACE = "whitespace"
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}


def _separator(separator: str) -> str:
    if not 0 < len(separator) <= MAX_DELIMITER_CHARACTERS or set(separator) & set('"\r\n'):
        raise ValueError(
            f"give up to {MAX_DELIMITER_CHARACTERS} characters other than a quote or a line break, "
            "or 'tab', 'space' or 'whitespace'"
        )
    if separator.isalpha() and len(separator) > 1 and separator != WHITESPACE:
        raise ValueError("give the characters themselves, or 'tab', 'space' or 'whitespace'")
    return separator


def _escape(escape: str) -> str:
    if len(escape.encode()) != 1 or escape == '"' or escape.isspace():
        raise ValueError("give one ASCII character, such as a backslash. Doubled quotes need none")
    return escape


Separator = Annotated[
    str,
    BeforeValidator(lambda given: _SEPARATOR_NAMES.get(str(given), given)),
    AfterValidator(_separator),
]
Escape = Annotated[str, AfterValidator(_escape)]


# A column's values a row: any number, exactly so many, or unknown since every value is null.
Shape = Literal["list", "unknown"] | int
# What a column holds, if not free text. The last three are text with only those two words.
StoredType = Literal["number", "float32", "boolean", "true/false", "True/False", "TRUE/FALSE"]


class TableInput(Model):
    """How to read a table. What is left out is worked out from the start of each file."""

    format: str | None = Field(None, description="delimited, parquet, jsonl or a plugin's name.")
    options: dict[str, Any] = Field({}, description="The settings of a plugin's format.")
    columns: Names = Field((), description="The column names of a file that has no header.")
    header: bool | None = Field(None, description="Whether the first row holds column names.")
    delimiter: Separator | None = Field(
        None,
        description="What stands between fields: up to 16 characters, `tab`, `space`, or "
        "`whitespace` for any run of spaces and tabs.",
    )
    quoted: bool | None = Field(
        None,
        description="Whether double quotes enclose fields. With tabs or a longer delimiter, by "
        "default only if the first rows show that.",
    )
    escape: Escape | None = Field(None, description="What makes the next quote or delimiter plain.")
    encoding: str = Field("utf-8", description="The text encoding, such as cp1252 or utf-16.")
    missing: Texts = Field((), description="Values that mean missing, besides an empty field.")
    trim: bool = Field(True, description="Ignore spaces around a value.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark.")
    thousands: Literal[",", ".", " ", "'"] | None = Field(None, description="The thousands mark.")
    max_bad_rows: PositiveInt = Field(100_000, description="The most bad rows that may be skipped.")


class Layout(Model):
    """What a reader found at the start of one file. `dialect` is that reader's own."""

    # By default, the name of the reader that described the file.
    format: str = ""
    columns: tuple[str, ...]
    # Whether the file names no columns, so that they are column_1, column_2 and so on.
    is_positional: bool = False
    # The names in the file's header, if the recipe's `columns` have taken their place.
    replaced_names: tuple[str, ...] = ()
    decimal: str = "."
    dialect: dict[str, Any] = {}
    notes: tuple[str, ...] = ()
    # What the reader had to guess. It matters only where no recipe confirms the columns.
    guesses: tuple[str, ...] = ()
    # The columns that do not hold one value a row. None leaves it to a look at the first block.
    shapes: dict[str, Shape] | None = None
    # The columns that the file stores as numbers or booleans. The first block tells, with `shapes`.
    types: dict[str, StoredType] = {}
    # The last columns, which are not stored in the file, with the value of each.
    constants: dict[str, str | None] = {}

    def stored_names(self, columns: Mapping[str, int]) -> dict[str, str]:
        """The file's own spelling of each column, given by name and position."""
        return {name: self.columns[at] for name, at in columns.items()}


def require_width(uri: str, columns: int) -> None:
    """Refuse a table with too many columns."""
    if columns > MAX_COLUMNS:
        raise BadInput(f"{uri} has {columns:,} columns; the limit is {MAX_COLUMNS:,}.")


def require_few_shards(shards: int, setting: str = "the rows per shard") -> None:
    """Refuse a run with too many shards. `setting` is what makes them larger."""
    if shards > MAX_SHARDS:
        raise BadInput(f"That makes over {MAX_SHARDS:,} shards. Raise {setting}.")


def require_few_cuts(cuts: int) -> None:
    """Stop a scan before its blocks fill memory. Some recipes cut a shard into several."""
    require_few_shards(cuts // 5)


class Block(NamedTuple):
    """The rows that one thread handles at a time. `start` and `end` are in the reader's unit."""

    start: int
    end: int
    first_row: int
    rows: int
    first_line: int


class Scan(Model):
    """One file's blocks. No block crosses a multiple of the rows per shard."""

    checksum: str
    blocks: tuple[Block, ...]
    dropped: dict[str, int] = {}

    @property
    def rows(self) -> int:
        """The rows of all blocks."""
        return sum(block.rows for block in self.blocks)


class Shard(Model):
    """A run of one file's rows. `rows_before` counts the rows of the inputs before that file."""

    name: str
    file: FileRef
    checksum: str
    layout: Layout
    blocks: tuple[Block, ...]
    rows_before: int = 0

    @property
    def rows(self) -> int:
        """The rows of all blocks."""
        return sum(block.rows for block in self.blocks)

    @property
    def cache_identity(self) -> object:
        """The shard in a cache key: by content, so a file that was only touched is not redone."""
        rows = self.blocks[0].first_row, self.rows, self.rows_before
        return self.name, self.file.uri, self.checksum, self.layout, rows
