"""Cases for our decoders of Parquet's pages and of Snappy, against other people's."""

from contextlib import suppress
from itertools import pairwise
from unittest import mock

import cramjam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.core.pool import WorkerPool
from shardmill.core.table import Block, Shard, TableInput
from shardmill.errors import BadInput
from shardmill.kernels import snappy
from shardmill.plugins.formats import parquet_columns
from shardmill.plugins.formats.parquet import ParquetReader
from shardmill.storage import store
from shardmill.tables.format import Wanted

TYPES = [pa.string(), pa.large_string(), pa.int32(), pa.int64(), pa.float32(), pa.float64()]
TYPES += [pa.string(), pa.uint64(), pa.dictionary(pa.int32(), pa.string()), pa.bool_()]


def column(chance, kind, rows):
    """Values in runs, with few or many distinct ones, and no nulls, some or only those."""

    def value():
        if kind in TYPES[:2] or pa.types.is_dictionary(kind):
            return "".join(chance.choices("ab é", k=chance.choice([0, 1, 8, 11, 12, 13, 40])))
        return chance.random() < 0.5 if kind == pa.bool_() else chance.getrandbits(20)

    distinct = [value() for _ in range(chance.choice([1, 2, 5, 40, 600]))]
    nulls, values = chance.choice([0, 0, 0.05, 0.5, 1]), []
    while len(values) < rows:
        run = chance.choice([1, 1, 1, 1, 9, 30])
        values += [None if chance.random() < nulls else chance.choice(distinct)] * run
    return pa.array(values[:rows]).cast(kind)


def write(chance, path):
    rows = chance.choice([1, 9, 100, 2000])
    columns = [column(chance, chance.choice(TYPES), rows) for _ in range(chance.randint(1, 3))]
    fields = [
        pa.field(f"c{at}", each.type, nullable=each.null_count > 0 or chance.random() < 0.5)
        for at, each in enumerate(columns)
    ]
    pq.write_table(
        pa.table(columns, schema=pa.schema(fields)),
        path,
        row_group_size=chance.choice([70, 900, 5000]),
        compression=chance.choice(["none", "snappy", "snappy", "zstd"]),
        use_dictionary=chance.random() < 0.7,
        dictionary_pagesize_limit=chance.choice([100, 1 << 20]),
        data_page_size=chance.choice([50, 1 << 20]),
        write_batch_size=chance.choice([13, 1024]),
        data_page_version=chance.choice(["1.0", "2.0"]),
        write_page_checksum=chance.random() < 0.3,
    )
    return rows


def values_in(reads, trim):
    """Each block's values, where null text is empty and any number is its bits."""

    def plain(column, is_trimmed):
        if pa.types.is_primitive(column.type):
            return (
                column.type,
                column.is_null().to_pylist(),
                column.drop_null().to_numpy(False).tobytes(),
            )
        column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
        binary = pa.binary_view() if column.type == pa.string_view() else None
        texts = (column.view(binary) if binary else column.cast(pa.large_binary())).to_pylist()
        return [(each or b"").strip(b" " * (trim and not is_trimmed)) for each in texts]

    blocks = [read() for read in reads]
    values = [[plain(each, raw.is_trimmed) for each in raw.columns.values()] for raw in blocks]
    return values, any(raw.is_trimmed for raw in blocks)


def check(mutate, chance, folder):
    rows = write(chance, path := folder / "case")
    if is_damaged := chance.random() < 0.5:  # in the pages, which keep their places
        content = bytearray(path.read_bytes())
        end = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
        at = chance.choice([4, chance.randrange(4, end)])
        part = bytes(content[at : min(at + 60, end)])
        content[at : at + len(part)] = (mutate(chance, part) + part)[: len(part)]
        path.write_bytes(content)
    reader, file = ParquetReader(TableInput(trim=chance.random() < 0.7)), store.stat(str(path))
    layout = reader.describe(file, Wanted())
    assert reader.scan(file, layout, rows, WorkerPool()).rows == rows
    cuts = sorted({chance.choice([0, chance.randrange(rows)]) for _ in range(3)} | {rows})
    blocks = tuple(Block(start, end, start, end - start, 0) for start, end in pairwise(cuts))
    shard = Shard(name="", file=file, checksum="", layout=layout, blocks=blocks)
    places, trim = {name: at for at, name in enumerate(layout.columns)}, reader.options.trim
    with mock.patch.multiple(
        parquet_columns, LEAST_ROWS=1, WINDOW_BYTES=chance.choice([200, 9999])
    ):
        found, was_ours = values_in(reader.read_views(shard, places), trim)
    try:
        expected, _ = values_in(reader.read(shard, places), trim)
    except (BadInput, pa.ArrowException):
        # Such as in rows before the shard's, or in a field that we have no use for.
        assert is_damaged
        return "damage that we pass"
    assert found == expected
    assert was_ours or is_damaged or set(layout.types.values()) == {"boolean"}
    return "read" if was_ours else "left to Arrow"


def check_snappy(mutate, chance, folder):
    words = [chance.randbytes(chance.choice([1, 3, 8, 17, 70, 300])) for _ in range(9)]
    content = b"".join(chance.choices(words, k=chance.choice([1, 5, 200])))
    stored = mutate(chance, pa.Codec("snappy").compress(content, asbytes=True))
    found = snappy.decompressed(np.frombuffer(stored, np.uint8), len(content))
    expected = None
    with suppress(cramjam.DecompressionError):
        if stored and cramjam.snappy.decompress_raw_len(stored) == len(content):
            expected = bytes(cramjam.snappy.decompress_raw(stored))
    assert (None if found is None else found.tobytes()) == expected
    return "refused" if found is None else "read"
