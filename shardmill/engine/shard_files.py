"""Writing one shard's files in any format."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from shardmill.core.errors import BadInput
from shardmill.core.manifest import Receipt
from shardmill.core.output_file import OutputFile
from shardmill.core.task_context import TaskContext
from shardmill.engine.format import WRITERS, Features, Writer, row_count
from shardmill.engine.preview import PREVIEW_ROWS, preview
from shardmill.engine.schema import Schema, is_fixed_numbers, schema_of


class Encoded(NamedTuple):
    content: Any
    rows: int
    schema: Schema
    first_rows: list[dict[str, Any]]


class ShardFiles:
    """`encode` on any thread, then `write` in order. A shard that gets no rows has no files."""

    def __init__(self, task: TaskContext, format_name: str, stack: ExitStack) -> None:
        self.schema: Schema | None = None
        self._first_rows: list[dict[str, Any]] = []
        self._splits: dict[str, int] = {}
        self._work = task
        self._format_name = format_name
        self._writer: Writer = WRITERS.find(format_name)()
        self._stack = stack
        self._open: dict[str, tuple[list[OutputFile], Callable[[Any], object]]] = {}

    @property
    def facts(self) -> dict[str, Any]:
        """For the task's receipt, from which `shard_details` takes them."""
        return {"schema": self.schema, "first_rows": self._first_rows, "splits": self._splits}

    def encode(self, features: Features) -> Encoded:
        schema = schema_of(features)
        for feature in schema if self._writer.fixed_numbers_only else ():
            if not is_fixed_numbers(feature):
                raise BadInput(
                    f"The format {self._format_name} cannot hold {feature['name']}, which is text "
                    "or a list of varying length. Use `pad_to`, or write tfrecord or parquet."
                )
        first_rows = preview(features) if len(self._first_rows) < PREVIEW_ROWS else []
        return Encoded(self._writer.encode(features), row_count(features), schema, first_rows)

    def write(self, stem: str, encoded: Encoded, split: str | None = None) -> None:
        if not encoded.rows:
            return
        self.schema = one_schema([self.schema, encoded.schema])
        # Those of the first file alone, or the order would depend on the size of blocks.
        if stem == next(iter(self._open), stem):
            self._first_rows = [*self._first_rows, *encoded.first_rows][:PREVIEW_ROWS]
        if stem not in self._open:
            suffixes = self._writer.suffixes([feature["name"] for feature in encoded.schema])
            creations = (self._work.create(stem + suffix, "shard", split) for suffix in suffixes)
            files = list(map(self._stack.enter_context, creations))
            self._open[stem] = files, self._stack.enter_context(self._writer.open(files))
        files, store_batch = self._open[stem]
        store_batch(encoded.content)
        if split:
            self._splits[split] = self._splits.get(split, 0) + encoded.rows
        for file in files:
            file.rows = (file.rows or 0) + encoded.rows


@contextmanager
def shard_files(task: TaskContext, format_name: str) -> Iterator[ShardFiles]:
    with ExitStack() as stack:
        yield ShardFiles(task, format_name, stack)


def shard_details(format_name: str, receipts: Sequence[Receipt]) -> dict[str, Any]:
    """What a manifest says of its shards, so that they can be read back and shown at once."""
    facts = [receipt.facts for receipt in receipts if receipt.facts.get("schema")]
    return {
        "format": format_name,
        "schema": one_schema([each["schema"] for each in facts]) if facts else [],
        "first_rows": facts[0].get("first_rows", []) if facts else [],
    }


def one_schema(schemas: list[Schema | None]) -> Schema:
    first, *others = [schema for schema in schemas if schema]
    for other in others:
        if odd := [f["name"] for f in first + other if f not in first or f not in other]:
            raise BadInput(
                f"The feature {odd[0]} differs between parts of the input: it is absent from some, "
                "or a list in some only. Run files without a label apart; make a list with `split`."
            )
    return first
