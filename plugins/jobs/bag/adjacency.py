"""Finding a query whose rows are not adjacent, with only some of the ids in memory at a time.

Each shard stores its queries' ids, and their sorted hashes behind a table of where each bucket of
hashes starts. Equal hashes are only suspects: the ids decide.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shardmill.core import store
from shardmill.core.base import Model
from shardmill.core.errors import BadInput
from shardmill.core.manifest import Receipt, StoredFile
from shardmill.core.task_context import TaskContext
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array
from shardmill.kernels.fingerprint import fingerprints

QUERIES = pa.schema([("id", pa.large_binary()), ("line", pa.int64())])
IDS_FILE = "query-ids"
HASHES_FILE = "query-hashes"
HASHES_IN_MEMORY = 1 << 22
_BUCKET_BITS = 12
_BUCKETS = 1 << _BUCKET_BITS


class QueryList(Model):
    """One shard's queries. `goes_on` if its first began in the shard before."""

    place: str
    ids: StoredFile
    hashes: StoredFile
    goes_on: bool


def save_queries(task: TaskContext, queries: pa.Table) -> None:
    with task.create(IDS_FILE, "work") as file, pa.ipc.new_stream(file, QUERIES) as writer:
        writer.write_table(queries)
    hashes = _hashes(queries)
    first, others = hashes[:1], np.sort(hashes[1:])
    buckets = others >> np.uint64(64 - _BUCKET_BITS)
    starts = np.searchsorted(buckets, np.arange(_BUCKETS + 1, dtype=np.uint64)).astype(np.uint64)
    task.write(HASHES_FILE, "work", np.concatenate([first, starts, others]).astype("<u8").tobytes())


def require_adjacent(task: TaskContext, lists: Sequence[QueryList], queries: int) -> Receipt:
    step = max(_BUCKETS * HASHES_IN_MEMORY // queries, 1)
    for low in range(0, _BUCKETS, step):
        task.pool.check()
        high = min(low + step, _BUCKETS)
        hashes = np.sort(np.concatenate([_read_buckets(task, each, low, high) for each in lists]))
        if len(suspects := hashes[1:][hashes[1:] == hashes[:-1]]):
            _refuse_repeats(task, lists, suspects)
        task.advance((high - low) / _BUCKETS)
    return task.receipt()


def _hashes(queries: pa.Table) -> Array:
    texts = (buffers.text_of(ids.view(pa.large_string())) for ids in queries["id"].chunks)
    return np.concatenate(list(map(fingerprints, texts)))


def _read_buckets(task: TaskContext, queries: QueryList, low: int, high: int) -> Array:
    def read(start: int, count: int) -> Array:
        words = np.empty(count, "<u8")
        if count:
            store.read_into(queries.hashes.uri(task.root), 8 * start, words.data.cast("B"))
        return words

    head = read(0, _BUCKETS + 2)
    start, stop = int(head[1 + low]), int(head[1 + high])
    has_first = not queries.goes_on and low <= int(head[0]) >> 64 - _BUCKET_BITS < high
    return np.concatenate([head[: int(has_first)], read(len(head) + start, stop - start)])


def _refuse_repeats(task: TaskContext, lists: Sequence[QueryList], suspects: Array) -> None:
    began: dict[bytes, str] = {}
    for each in lists:
        queries = pa.ipc.open_stream(task.read(each.ids)).read_all()
        is_suspect = np.isin(_hashes(queries), suspects)
        is_suspect[0] &= not each.goes_on
        for batch in queries.filter(is_suspect).to_batches(1024):
            for query in batch.to_pylist():
                place = f"{each.place} {query['line']}"
                if query["id"] in began:
                    name = query["id"][:60].decode(errors="backslashreplace")
                    raise BadInput(
                        f"{place}: the rows of query {name!r} are not adjacent; it began at "
                        f"{began[query['id']]}. Sort the rows by query."
                    )
                began[query["id"]] = place
