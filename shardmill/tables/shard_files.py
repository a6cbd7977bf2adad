"""Writing one shard's files in any format."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from typing import Any, NamedTuple, Self

from shardmill.core.base import Model
from shardmill.core.manifest import TaskResult
from shardmill.core.output_file import OutputFile
from shardmill.core.task_context import TaskContext
from shardmill.errors import BadInput
from shardmill.kernels.buffers import Array
from shardmill.tables.format import WRITERS, BlockWriter, Features, Writer, row_count, runs_of
from shardmill.tables.mergeable import merged
from shardmill.tables.preview import PREVIEW_ROWS, preview
from shardmill.tables.schema import Schema, is_fixed_numbers, schema_of, variable_bytes


class ShardContents(Model):
    """What some output shards hold: their schema, their first rows, and their rows by split."""

    features: Schema = []
    first_rows: list[dict[str, Any]] = []
    splits: dict[str, int] = {}

    def merge(self, later: Self) -> Self:
        """Add later shards, which must have the same features."""
        if not self.features or not later.features:
            return self if self.features else later
        _require_same(self.features, later.features)
        return self.model_copy(update={"splits": Counter(self.splits) + Counter(later.splits)})


class WriteResult(TaskResult):
    """The result of a task that writes output shards."""

    # By input, how many rows each of a recipe's joins found in its side table.
    matches: dict[str, list[int]] = {}
    contents: ShardContents = ShardContents()


class Encoded(NamedTuple):
    """One batch of features in a writer's own form."""

    content: Any
    rows: int
    schema: Schema
    first_rows: list[dict[str, Any]]
    variable_bytes: Array | None


class ShardFiles:
    """The open files of output shards. `encode` on any thread, then `write` in order.

    A shard that gets no rows has no files.
    """

    def __init__(
        self, task: TaskContext, format_name: str, stack: ExitStack, writer: Writer | None = None
    ) -> None:
        self.schema: Schema = []
        self._first_rows: list[dict[str, Any]] = []
        self._splits: dict[str, int] = {}
        self._task = task
        self._format_name = format_name
        self._writer: Writer = writer or WRITERS.find(format_name)()
        self._stack = stack
        self._open: dict[str, tuple[list[OutputFile], Callable[[Any], object]]] = {}

    @property
    def contents(self) -> ShardContents:
        """What has been written so far."""
        return ShardContents(features=self.schema, first_rows=self._first_rows, splits=self._splits)

    def encode(self, features: Features) -> Encoded:
        """Put a batch of features into the writer's form."""
        schema, sizes = self._described(features)
        first_rows = preview(features) if len(self._first_rows) < PREVIEW_ROWS else []
        content = self._writer.encode(features)
        return Encoded(content, row_count(features), schema, first_rows, sizes)

    def encode_runs(self, features: Features, ends: Sequence[int]) -> list[Encoded]:
        """Put runs of a batch's rows into the writer's form. Only the first has `first_rows`."""
        schema, sizes = self._described(features)
        if isinstance(self._writer, BlockWriter):
            contents = self._writer.encode_runs(features, ends)
        else:
            contents = list(map(self._writer.encode, runs_of(features, ends)))
        shown = preview(features, min(PREVIEW_ROWS, ends[0]))
        return [
            Encoded(
                content, b - a, schema, [] if a else shown, sizes if sizes is None else sizes[a:b]
            )
            for content, (a, b) in zip(contents, pairwise([0, *ends]), strict=True)
        ]

    def finish(self) -> None:
        """Complete the shards that are open."""
        self._stack.close()

    def _described(self, features: Features) -> tuple[Schema, Array | None]:
        """The schema of a batch that the format can hold, and each row's variable bytes."""
        schema = schema_of(features)
        for feature in schema:
            if self._writer.fixed_numbers_only and not is_fixed_numbers(feature):
                raise BadInput(
                    f"The format {self._format_name} cannot hold {feature['name']}, which is text "
                    "or a list of varying length. Use `pad_to`, or write tfrecord or parquet."
                )
        return schema, None if all(map(is_fixed_numbers, schema)) else variable_bytes(features)

    def write(self, stem: str, encoded: Encoded, split: str | None = None) -> None:
        """Append a batch to the output shard of this stem."""
        if not encoded.rows:
            return
        self.schema = self.schema or encoded.schema
        _require_same(self.schema, encoded.schema)
        # Those of the first file alone, or the order would depend on the size of blocks.
        if stem == next(iter(self._open), stem):
            self._first_rows = [*self._first_rows, *encoded.first_rows][:PREVIEW_ROWS]
        if stem not in self._open:
            suffixes = self._writer.suffixes([feature["name"] for feature in encoded.schema])
            creations = (self._task.create(stem + suffix, "shard", split) for suffix in suffixes)
            files = list(map(self._stack.enter_context, creations))
            self._open[stem] = files, self._stack.enter_context(self._writer.open(files))
        files, store_batch = self._open[stem]
        if files[0].blocks and encoded.variable_bytes is not None:
            files[0].blocks.expect(encoded.variable_bytes)
        store_batch(encoded.content)
        if split:
            self._splits[split] = self._splits.get(split, 0) + encoded.rows
        for file in files:
            file.rows = (file.rows or 0) + encoded.rows


@contextmanager
def shard_files(
    task: TaskContext, format_name: str, writer: Writer | None = None
) -> Iterator[ShardFiles]:
    """Open output shards, which are complete when the block ends. `writer` is the format's."""
    with ExitStack() as stack:
        yield ShardFiles(task, format_name, stack, writer)


def shard_details(format_name: str, results: Sequence[WriteResult]) -> dict[str, Any]:
    """What a manifest says of its shards, so that they can be read back and shown at once."""
    contents = merged([ShardContents(), *(result.contents for result in results)])
    return {"format": format_name, "schema": contents.features, "first_rows": contents.first_rows}


def _require_same(first: Schema, other: Schema) -> None:
    if first == other:
        return
    if odd := [f["name"] for f in first + other if f not in first or f not in other]:
        raise BadInput(
            f"The feature {odd[0]} differs between parts of the input: it is absent from some, "
            "or a list in some only. Run files without a label apart; make a list with `split`."
        )
