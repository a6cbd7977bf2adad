"""The contract suites for readers and writers."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa

from shardmill.core.output_file import OutputFile
from shardmill.core.pool import WorkerPool
from shardmill.core.table import Layout, TableInput
from shardmill.errors import BadInput
from shardmill.kernels.matrices import packed
from shardmill.storage import store
from shardmill.tables.format import Features, RawRows, Reader, Wanted, Writer, shapes_of
from shardmill.tables.scanning import HEAD_BYTES
from shardmill.tables.schema import arrow_schema, schema_of
from shardmill.tables.sharding import cut_into_shards
from shardmill.tables.values import as_text, each_item
from shardmill.testing.promise import require_equal

NUMBERS: Features = {
    "id": [pa.array([0, -1, 2**24 + 1, 2**63 - 1, -(2**62)])],
    "float": [pa.array([0.1, -3e38, 1e-30, 0, 7], pa.float32())],
    "packed": [pa.array([1, 2, 3, 4, 5]), pa.array([6, 7, 8, 9, 0])],
    "padded": [pa.array([[row, -row] for row in range(5)], pa.list_(pa.int64(), 2))],
}
DOUBLES: Features = {"double": [pa.array([0.1, 1 / 3, 1e150, -1e-150, 1711111200.123456])]}
VARYING: Features = {
    "text": [pa.array(["", "é", "a\tb\n", '"', "x" * 200])],
    "list": [pa.array([[], [1], [2, 3], [], [2**40] * 200])],
}


def check_reader(
    reader: type[Reader],
    path: str | os.PathLike[str],
    expected: Mapping[str, Sequence[Any]],
    **options: Any,
) -> None:
    """Check that a reader gives a file's rows for any size of shard, and notices a cut file.

    Args:
        reader: The reader's class.
        path: A small file in its format.
        expected: The values of each column to read.
        **options: The keys of a recipe's `input`.

    Raises:
        AssertionError: With the promise that was broken.

    Example:
        ```python
        check_reader(LedgerReader, "two.ledger", {"x": [1, 2]}, options={"page": 1})
        ```
    """
    table, file, names = TableInput(**options), store.stat(store.absolute(path)), list(expected)
    content = store.read_bytes(file.uri)
    texts = {name: _texts(pa.array(values)) for name, values in expected.items()}
    checksum, _ = _read(reader(table), file, names, 1)
    for shard_rows in (1, 2, 3, 1 << 40):
        again, found = _read(reader(table), file, names, shard_rows)
        require_equal(found, texts, f"Shards of {shard_rows} rows hold the file's values")
        require_equal(again, checksum, "The checksum is the same for any size of shard")
    with TemporaryDirectory() as folder:
        Path(cut := store.join(folder, store.name(file.uri))).write_bytes(content[:-5])
        try:
            is_noticed = _read(reader(table), store.stat(cut), names, 2)[0] != checksum
        except Exception as error:  # any other kind would reach users as a traceback
            is_noticed = isinstance(error, BadInput)
        require_equal(is_noticed, True, "A cut file raises BadInput, or has another checksum")
        if "detects" in vars(reader):
            Path(other := store.join(folder, "other.csv")).write_bytes(head := b"a,b\n1,2\n")
            is_greedy = reader.priority >= 0 and reader.detects(store.stat(other), head, table)
            require_equal(bool(is_greedy), False, "A CSV file is left to its own reader")
            is_detected = reader.detects(file, content[:HEAD_BYTES], table)
            require_equal(bool(is_detected), True, "The reader detects its own file")


def check_writer(writer: type[Writer]) -> None:
    """Check that a writer gives the same bytes each time, and reads every type back exactly.

    Args:
        writer: The writer's class.

    Raises:
        AssertionError: With the promise that was broken.

    Example:
        ```python
        check_writer(LinesWriter)
        ```
    """
    varying = [] if writer.fixed_numbers_only else [{**NUMBERS, **VARYING}]
    for features in [NUMBERS, {**NUMBERS, **DOUBLES}, *varying]:
        expected = {name: packed(columns).to_pylist() for name, columns in features.items()}
        for batch_rows in (2, 5):
            with TemporaryDirectory() as first, TemporaryDirectory() as second:
                paths, again = (_write(writer(), features, batch_rows, f) for f in (first, second))
                for path, other in zip(paths, again, strict=True):
                    content = store.read_bytes(path)
                    require_equal(store.read_bytes(other), content, "Equal rows give equal bytes")
                if writer.read is not Writer.read:
                    batches = writer().read(paths, arrow_schema(schema_of(features)))
                    found = pa.Table.from_batches(batches).to_pydict()
                    require_equal(found, expected, "The rows come back exactly")


def _read(
    reader: Reader, file: store.FileRef, names: list[str], shard_rows: int
) -> tuple[str, dict[str, list[Any]]]:
    """A file's checksum and values, read as a run would read them."""
    layout = Layout.model_validate_json(reader.describe(file, Wanted(names)).model_dump_json())
    if absent := [name for name in names if name not in layout.columns]:
        raise BadInput(f"{file.uri} has no column {absent[0]!r}.")
    scan = reader.scan(file, layout, shard_rows, WorkerPool())
    places = {name: layout.columns.index(name) for name in names}
    calls: list[Callable[[], RawRows]] = []
    for shard in cut_into_shards("shard", file, layout, scan, shard_rows, 0):
        require_equal(shard.rows <= shard_rows, True, "No block crosses the end of a shard")
        calls += reader.read(shard, places)
    with ThreadPoolExecutor(4) as threads:
        blocks = list(threads.map(lambda call: call(), reversed(calls)))[::-1]
    found: dict[str, list[Any]] = {name: [] for name in names}
    for raw in blocks:
        types = {name: raw.columns[name].type for name in names}
        first_types = {name: blocks[0].columns[name].type for name in names}
        require_equal(types, first_types, "Every block has the same types")
        for name, column in raw.columns.items():
            counted = raw.block.first_row, raw.block.rows
            require_equal(counted, (len(found[name]), len(column)), "Blocks count their rows")
            found[name] += _texts(column)
            if layout.shapes is not None and layout.shapes.get(name) != "unknown":
                shape = shapes_of(types).get(name)
                require_equal(shape, layout.shapes.get(name), f"{name} has its declared shape")
    return scan.checksum, found


def _texts(column: pa.Array) -> list[Any]:
    return list(each_item(column, as_text).to_pylist())


def _write(writer: Writer, features: Features, batch_rows: int, folder: str) -> list[str]:
    paths = [store.join(folder, f"shard{suffix}") for suffix in writer.suffixes(list(features))]
    batches = [
        {name: [column[at : at + batch_rows] for column in each] for name, each in features.items()}
        for at in range(0, len(features["id"][0]), batch_rows)
    ]
    with ExitStack() as stack, ThreadPoolExecutor(4) as threads:
        files = [stack.enter_context(OutputFile(path)) for path in paths]
        store_batch = stack.enter_context(writer.open(files))
        for encoded in list(threads.map(writer.encode, reversed(batches)))[::-1]:
            store_batch(encoded)
    return paths
