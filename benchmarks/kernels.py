"""Each kernel of the main job beside the library calls that would do its work, on one thread."""

import argparse
import io
import json
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq

from benchmarks.click_logs import generated_log, slice_of
from benchmarks.paths import DENSE, SPARSE, TYPES, table_of
from shardmill.kernels import compact, delimited, histograms, json_values, numbers, token_table
from shardmill.kernels.buffers import allocate, column_of, text_of, values_of
from shardmill.kernels.fingerprint import fingerprints
from shardmill.kernels.matrices import SideBySide
from shardmill.kernels.views import viewed
from shardmill.plugins.formats.dialect import padded
from shardmill.plugins.formats.json_columns import columns_of
from shardmill.plugins.formats.parquet_numbers import PAGE_VALUES, encode_pages
from shardmill.plugins.formats.tfrecord import TFRecord
from shardmill.plugins.formats.tsv import Tsv

# About one block.
ROWS = 65_536
Work = Callable[[], object]
# The work, the library, our way and its way.
Pair = tuple[str, str, Work, Work]


def main(argv: list[str] | None = None) -> None:
    argparse.ArgumentParser(description=__doc__).parse_args(argv)
    pa.set_cpu_count(1)
    log = slice_of(generated_log(10_000_000), ROWS)
    table = table_of(log).combine_chunks()
    pairs = [*_parsing(log.read_bytes(), table), *_tokens(table), *_numbers(table), *_writing()]
    for name, library, ours, theirs in pairs:
        own, other = _nanoseconds_a_row(ours), _nanoseconds_a_row(theirs)
        print(f"| {name} | {own:,.0f} | {library} | {other:,.0f} | {other / own:.1f} |", flush=True)


def _nanoseconds_a_row(work: Work) -> float:
    """The best of a few calls. The first may compile."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < 9 and sum(times[1:]) < 1):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times) / ROWS * 1e9


def _each(function: Callable[[Any], object], columns: list[Any]) -> Work:
    def work() -> None:
        for column in columns:
            function(column)

    return work


def _parsing(text: bytes, table: pa.Table) -> Iterator[Pair]:
    data, size = padded(text)

    def split() -> None:
        views, facts = allocate(80 * ROWS, np.uint64), np.empty((3, ROWS), np.int32)
        delimited.split_fields(data, size, 9, 10, False, True, 40, np.arange(40), views, facts)
        for own in views.reshape(40, -1)[:14]:
            numbers.parse_numbers(own, ord("."), np.empty(ROWS))

    def read_csv() -> pa.Table:
        return pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(column_names=list(TYPES), use_threads=False),
            pyarrow.csv.ParseOptions(delimiter="\t", quote_char=False),
            pyarrow.csv.ConvertOptions(column_types=TYPES),
        )

    yield "Splitting text and parsing its numbers", "`pyarrow.csv`", split, read_csv

    def count() -> None:
        state, cuts = np.zeros(delimited.STATE_SIZE, np.int64), np.empty((9, 3), np.int64)
        delimited.count_rows(data, size, 9, 10, False, (1 << 30,) * 4, state, cuts)

    yield "Finding rows", "`np.flatnonzero`", count, lambda: np.flatnonzero(data == 10)

    lines = "".join(f"{json.dumps(row)}\n" for row in table.to_pylist()).encode()
    objects, filled = padded(lines)

    def parse_json() -> None:
        spans = np.empty((ROWS, 2), np.int32)
        json_values.find_lines(objects, filled, spans, np.empty(ROWS, np.int64))
        columns_of(objects, spans, list(TYPES), ())

    def read_json() -> pa.Table:
        return pyarrow.json.read_json(
            pa.BufferReader(lines),
            pyarrow.json.ReadOptions(use_threads=False),
            pyarrow.json.ParseOptions(explicit_schema=table.schema),
        )

    yield "Parsing JSON Lines", "`pyarrow.json`", parse_json, read_json


def _tokens(table: pa.Table) -> Iterator[Pair]:
    import tensorflow as tf

    strings = [table[name].chunk(0) for name in SPARSE]
    views = [viewed(column, trim=True) for column in strings]
    yield (
        "Trimming strings into views",
        "`pc.ascii_trim` and a cast",
        _each(lambda column: viewed(column, trim=True), strings),
        _each(lambda c: pc.ascii_trim(c, " ").fill_null("").cast(pa.string_view()), strings),
    )
    yield (
        "Numbering tokens",
        "`pc.dictionary_encode`",
        _each(lambda column: token_table.TokenTable().add(text_of(column)), views),
        _each(pc.dictionary_encode, strings),
    )
    tensors = [tf.constant(column.fill_null("").to_pylist()) for column in strings]
    yield (
        "Hashing tokens",
        "`to_hash_bucket_fast`",
        _each(lambda column: fingerprints(text_of(column)), views),
        _each(lambda tensor: tf.strings.to_hash_bucket_fast(tensor, 1 << 30), tensors),
    )
    ids = [token_table.TokenTable().add(text_of(column)) for column in views]
    narrow = [own.astype(np.uint16) for own in ids]
    counts, order = np.zeros(ROWS, np.int64), np.empty(ROWS + 1, np.uint32)
    yield (
        "Counting ids",
        "`np.add.at`",
        _each(lambda own: compact.count_codes(own, counts, order, 0, order[:0]), narrow),
        _each(lambda own: np.add.at(counts, own, 1), narrow),
    )
    known, out = np.arange(ROWS, dtype=np.uint32), np.empty(ROWS, np.int64)
    yield (
        "Looking up codes",
        "`np.take`",
        _each(lambda own: compact.look_up_codes(known, own, out), narrow),
        _each(lambda own: known.take(own).astype(np.int64), narrow),
    )
    bins = np.zeros(histograms.BINS, np.int64)

    def tally(own: np.ndarray) -> object:
        places = np.where(own < 1024, own, np.frexp(own)[1] + 1013)
        return np.bincount(places), np.count_nonzero(own == 0), own.max(), own + 7

    yield (
        "Placing and tallying ids",
        "`np.bincount` and others",
        _each(lambda own: histograms.tally_ids(own, (0, 1), 7, bins, out), ids),
        _each(tally, ids),
    )


def _numbers(table: pa.Table) -> Iterator[Pair]:
    integers = [table[name].chunk(0) for name in DENSE]
    floats = [column.to_numpy(zero_copy_only=False).astype(float) for column in integers]
    views = np.empty(2 * ROWS, np.uint64)
    yield (
        "Spelling integers",
        "Casts",
        _each(lambda own: numbers.format_integers(own, views), floats),
        _each(lambda c: c.cast(pa.string()).fill_null("").cast(pa.string_view()), integers),
    )
    edges, ids = np.linspace(0, 5000, 1001), np.empty(ROWS, np.int64)
    yield (
        "Uniform buckets",
        "`np.searchsorted`",
        _each(lambda own: histograms.uniform_buckets(own, edges, 0.0, ids), floats),
        _each(lambda own: np.searchsorted(edges, np.nan_to_num(own), side="right"), floats),
    )
    narrow = np.empty(ROWS, np.float32)
    yield (
        "Narrowing floats",
        "`astype` and a comparison",
        _each(lambda own: compact.narrow_floats(own, narrow), floats),
        _each(lambda own: np.any((own.astype(np.float32) != own) & (own == own)), floats),
    )


def _writing() -> Iterator[Pair]:
    import tensorflow as tf

    draws = np.random.default_rng(0)
    columns = [column_of(draws.integers(0, 10 ** (at % 7 + 1), ROWS)) for at in range(40)]
    features, arrays = {"ids": columns}, list(map(values_of, columns))
    matrix, step = SideBySide(columns), PAGE_VALUES // len(columns)
    starts = list(range(0, ROWS, step))
    yield (
        "Packing columns, a page at a time",
        "`np.stack`",
        _each(lambda at: matrix.values(at, at + step), starts),
        _each(lambda at: np.stack([array[at : at + step] for array in arrays], 1), starts),
    )
    table = pa.table(columns, [str(at) for at in range(40)])
    plain = {"use_dictionary": False, "write_statistics": False}
    yield (
        "Parquet's pages",
        "`pq.write_table`",
        lambda: encode_pages(features),
        lambda: pq.write_table(table, io.BytesIO(), **plain),
    )
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t")
    yield (
        "TSV",
        "`pyarrow.csv`",
        lambda: Tsv().encode(features),
        lambda: pyarrow.csv.write_csv(table, io.BytesIO(), options),
    )
    rows, example = np.stack(arrays, 1).tolist(), tf.train.Example()
    values = example.features.feature["ids"].int64_list.value

    def serialize() -> None:
        for row in rows:
            values[:] = row
            example.SerializeToString()

    yield "TFRecord", "`tf.train.Example`", lambda: TFRecord().encode(features), serialize


if __name__ == "__main__":
    main()
