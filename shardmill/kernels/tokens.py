"""Making columns of tokens, and indexes of them."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardmill.kernels import buffers
from shardmill.kernels.buffers import MAX_HEAP_BYTES, Array, Text, text_of, values_of
from shardmill.kernels.fingerprint import fingerprints
from shardmill.kernels.numbers import format_integers
from shardmill.kernels.token_table import NO_IDS, TokenTable
from shardmill.kernels.views import can_view, viewed

_BATCH_ROWS = 1 << 16


def split_items(text: pa.Array, separator: str) -> pa.Array:
    """Text as lists of the trimmed, non-empty items between its separators."""
    import pyarrow.compute as pc

    offsets, items = buffers.items_of(pc.split_pattern(text.cast(pa.string()), separator))
    items = pc.ascii_trim(items, " ")
    is_kept = buffers.values_of(pc.binary_length(items)) > 0
    kept_before = np.concatenate([[0], np.cumsum(is_kept)])
    return buffers.list_column(kept_before[offsets], buffers.take(items, np.flatnonzero(is_kept)))


def format_numbers(column: pa.Array) -> pa.Array:
    """Numbers as text, with no fraction for whole ones."""
    floats = column.cast(pa.float64(), safe=False)
    values = buffers.values_of(floats.fill_null(np.nan) if floats.null_count else floats)
    views = np.empty(2 * len(values), np.uint64)
    if format_integers(values, views):
        return buffers.text_column(views)
    if pa.types.is_integer(column.type):
        return column.cast(pa.large_string())
    import pyarrow.compute as pc

    is_whole = (values == np.floor(values)) & (np.abs(values) < 2**63)
    whole = pa.array(np.where(is_whole, values, 0).astype(np.int64)).cast(pa.large_string())
    spelt = pc.if_else(pa.array(is_whole), whole, column.cast(pa.large_string()))
    return pc.if_else(pa.array(np.isnan(values)), None, spelt)


def token_batches(table: pa.Table) -> Iterator[tuple[Text, pa.RecordBatch]]:
    """Give a token table in batches that stay in the CPU's cache, each with its tokens."""
    for batch in table.to_batches(_BATCH_ROWS):
        for part in _viewable_parts(batch):
            tokens = part["token"]
            yield text_of(viewed(tokens, trim=False) if can_view(tokens) else tokens), part


def _viewable_parts(batch: pa.RecordBatch) -> list[pa.RecordBatch]:
    if len(batch) <= 1 or _text_bytes(batch["token"]) <= MAX_HEAP_BYTES:
        return [batch]
    half = len(batch) // 2
    return _viewable_parts(batch[:half]) + _viewable_parts(batch[half:])


def _text_bytes(tokens: pa.Array) -> int:
    """At least the size of some tokens. The exact one, which is slower, only where it matters."""
    most = tokens.get_total_buffer_size()
    return int(most if most <= MAX_HEAP_BYTES else tokens.nbytes)


def find_tokens(index: TokenTable, table: pa.Table) -> Array:
    """What an index finds for each token of a table, however much text that is in all."""
    return np.concatenate([NO_IDS, *(index.find(text) for text, _ in token_batches(table))])


def index_of(table: pa.Table, id_column: str | None = None) -> TokenTable:
    """An index of distinct tokens, which finds a token's row, or its value in `id_column`."""
    index = TokenTable(len(table) + 1, spells=False)
    for text, batch in token_batches(table):
        index.add(text, values_of(batch[id_column]) if id_column else NO_IDS)
    return index


def hashed_where_absent(ids: Array, tokens: pa.Array, first: int, buckets: int) -> Array:
    """Give each token whose id is -1 one of some ids from `first` on, in place."""
    new = np.flatnonzero(ids < 0)
    ids[new] = first
    if buckets > 1:
        ids[new] = first + fingerprints(text_of(buffers.take(tokens, new))) % np.uint64(buckets)
    return ids
