"""Regrouping Arrow batches into batches of other sizes."""

from collections.abc import Iterable, Iterator
from itertools import repeat

import pyarrow as pa


def rebatch(
    batches: Iterable[pa.RecordBatch], rows: int | Iterable[int]
) -> Iterator[pa.RecordBatch]:
    """Regroup batches of any size into batches of exactly `rows`, except the last.

    `rows` may also give each batch's size in turn. Rows past those sizes are not read.
    """
    source = iter(batches)
    rest = None
    for needed in repeat(rows) if isinstance(rows, int) else rows:
        parts = []
        while needed and (rest := rest or next(filter(len, source), None)):
            parts.append(rest.slice(0, needed))
            rest = rest.slice(len(parts[-1]))
            needed -= len(parts[-1])
        if not parts:
            return
        yield parts[0] if len(parts) == 1 else pa.concat_batches(parts)
