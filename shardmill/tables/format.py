"""The contracts of formats: a `Reader` for input tables, a `Writer` for output shards."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, Protocol

import pyarrow as pa
from pydantic import ValidationError

from shardmill.core.base import Model, explain
from shardmill.core.output_file import OutputFile
from shardmill.core.pool import WorkerPool
from shardmill.core.registries import READERS as READERS
from shardmill.core.registries import WRITERS as WRITERS
from shardmill.core.table import Block, Layout, Scan, Shape, Shard, TableInput
from shardmill.errors import BadInput
from shardmill.kernels.buffers import Array
from shardmill.storage.store import FileRef


class Wanted(NamedTuple):
    """The columns that a job needs, which help a reader to find the header."""

    required: Collection[str] = ()
    optional: Collection[str] = ()
    numeric: Collection[str] = ()
    # Pairs of a required column and what to add to the error if it is not there.
    hints: Collection[tuple[str, str]] = ()


@dataclass
class RawRows:
    """One block as it was read: Arrow columns of any type, of one length."""

    block: Block
    columns: dict[str, pa.Array]
    # The line of each row, from 1, in a format that has lines.
    lines: Array | None = None
    # Why a row could not be read, by its index. Such a row holds missing values.
    faults: dict[int, str] = field(default_factory=dict)
    source_text: Callable[[int], str] | None = None
    is_trimmed: bool = False
    # Where these are only some rows of the input's block: each one's place in it.
    places: Array | None = None


class Reader(ABC):
    """An input format. `options` say how to read any table; `settings` are this format's own."""

    # The model that checks `input.options`, and so the type of `settings`.
    Settings: ClassVar[type[Model]] = Model
    # Of the readers that detect a file, the highest reads it. Catch-all formats are below 0.
    priority: ClassVar[int] = 0

    def __init__(self, options: TableInput) -> None:
        self.options = options
        try:
            self.settings: Any = self.Settings(**options.options)
        except ValidationError as error:
            raise BadInput(f"The options of {type(self).__name__}: {explain(error)}") from None

    @classmethod
    def detects(cls, file: FileRef, head: bytes, options: TableInput) -> bool:
        """Whether a file that begins with `head` is in this format. If never, users name it."""
        return False

    @abstractmethod
    def describe(self, file: FileRef, wanted: Wanted) -> Layout:
        """Look at the start of a file. A file with no rows may have no columns."""

    @abstractmethod
    def scan(self, file: FileRef, layout: Layout, rows_per_shard: int, pool: WorkerPool) -> Scan:
        """Cut a file into blocks."""

    def scan_start(self, file: FileRef, layout: Layout, rows: int) -> Scan:
        """Blocks for at least the first rows. A format may stop soon after them."""
        return self.scan(file, layout, rows, WorkerPool())

    @abstractmethod
    def read(self, shard: Shard, columns: Mapping[str, int]) -> Iterator[Callable[[], RawRows]]:
        """A call per block, in order, to make on any thread. `columns` maps name to position."""


class ViewReader(Reader):
    """A reader with a quicker way to columns that are only read as text or as numbers."""

    @abstractmethod
    def read_views(
        self, shard: Shard, columns: Mapping[str, int]
    ) -> Iterator[Callable[[], RawRows]]:
        """As `read`, but strings may come as trimmed views that are empty in place of null."""


class JoiningReader(Reader):
    """A reader that takes a `JoinedShard` too, and has a quicker way than to read each part."""


def shapes_of(types: Mapping[str, pa.DataType]) -> dict[str, Shape]:
    """A layout's `shapes`, from the Arrow type of each column."""
    shapes: dict[str, Shape] = {}
    for name, kind in types.items():
        if pa.types.is_null(kind):
            shapes[name] = "unknown"
        elif isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
            shapes[name] = getattr(kind, "list_size", "list")
    return shapes


def require_all_rows(uri: str, block: Block, rows: int) -> None:
    """Refuse a block that has other rows than the scan counted."""
    if rows != block.rows:
        raise BadInput(f"{uri} changed while it was read. Run again once it is complete.")


# A feature is one or more columns of one kind, whose values follow each other within a row.
Features = Mapping[str, Sequence[pa.Array]]


def features_of(batch: pa.RecordBatch) -> Features:
    """A feature for each column of a batch."""
    return {name: [column] for name, column in zip(batch.schema.names, batch.columns, strict=True)}


def row_count(features: Features) -> int:
    """The number of rows, which all features share."""
    return len(next(iter(features.values()))[0])


def runs_of(features: Features, ends: Sequence[int]) -> Iterator[Features]:
    """Each run of rows, given where they end."""
    for start, end in pairwise([0, *ends]):
        yield {
            name: [column.slice(start, end - start) for column in columns]
            for name, columns in features.items()
        }


class Writer(ABC):
    """An output format. `encode` runs on many threads at once; what it gives is stored in order."""

    # A rough size, for the check of free disk space.
    bytes_per_value: ClassVar[float] = 4
    # Whether text and lists of varying length are beyond this format.
    fixed_numbers_only: ClassVar[bool] = False

    @abstractmethod
    def suffixes(self, names: Sequence[str]) -> list[str]:
        """How the names of one shard's files end, given the names of the features."""

    def encode(self, features: Features) -> Any:
        """One batch in the form that the function from `open` stores."""
        return features

    def open(self, files: Sequence[OutputFile]) -> AbstractContextManager[Callable[[Any], object]]:
        """The function that stores one encoded batch. There is a file for each suffix."""
        return nullcontext(files[0].write)

    def read(self, uris: Sequence[str], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """Read one shard back, for `inspect` and the training readers."""
        raise NotImplementedError(f"{type(self).__name__} cannot read its shards back.")


class StoredBlock(Protocol):
    """One block of a published shard. Its bytes are checked before they are handed out."""

    @property
    def number(self) -> int:
        """How many blocks with rows come before it in its shard."""

    def contents(self) -> list[Array]:
        """Its bytes in each of the shard's files."""

    def uris(self) -> list[str]:
        """The shard's files, or copies in which only this block and any footer are filled in."""


class StoredRows(Protocol):
    """Rows that may be decoded only when they are taken. An Arrow batch is one."""

    def __len__(self) -> int: ...

    def take(self, indices: Array) -> pa.RecordBatch:
        """Some of the rows, decoded."""


class BlockWriter(Writer):
    """A format whose `open` sets each file's `blocks`, so that a block can be read alone."""

    def encode_runs(self, features: Features, ends: Sequence[int]) -> list[Any]:
        """What `encode` gives for each run of a batch's rows. None is empty."""
        return [self.encode(run) for run in runs_of(features, ends)]

    @abstractmethod
    def read_block(self, block: StoredBlock, schema: pa.Schema) -> Iterator[StoredRows]:
        """Read one block back, a few megabytes at a time."""
