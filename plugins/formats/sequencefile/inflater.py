"""Decompressing the values of a record-compressed file, on threads and in bounded memory."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from shardmill.core.pool import usable_cores
from shardmill.kernels.buffers import allocate
from shardmill.kernels.sequencefile import Bytes, Positions
from shardmill.plugins.formats.sequencefile.codecs import Codec, OverLimit
from shardmill.plugins.formats.sequencefile.damage import Malformed

# A buffer, and where each item in it starts and ends.
Spans = tuple[Bytes, Positions, Positions]

_RUN_BYTES = 16 << 20
# Below this size, a value's time goes to Python and not to the codec, so threads cannot help.
_THREADED_VALUE_BYTES = 8 << 10


class Inflater:
    """A pool of threads that decompresses records' values."""

    def __init__(self, max_bytes: int, threads: int | None) -> None:
        self.max_bytes = max_bytes
        self.threads = threads or min(4, usable_cores())
        self._pool = ThreadPoolExecutor(self.threads)

    def close(self) -> None:
        """Stop the threads."""
        self._pool.shutdown(cancel_futures=True)

    def start(
        self, codec: Codec, data: Bytes, starts: Positions, ends: Positions
    ) -> Iterator[Spans]:
        """Decompress values, and yield them in runs. A damaged one raises in its turn."""
        spans = np.stack([starts, ends], axis=1)
        is_threaded = self.threads > 1 and len(data) > len(spans) * _THREADED_VALUE_BYTES
        first = self._pool.submit(self._run, codec, data, spans) if is_threaded else None
        return self._runs(codec, data, spans, first)

    def _runs(
        self, codec: Codec, data: Bytes, spans: Positions, begun: Future[Spans] | None
    ) -> Iterator[Spans]:
        while len(spans):
            run = begun.result() if begun else self._run(codec, data, spans)
            if not len(run[1]):
                value = codec.decompress(data.data[spans[0, 0] : spans[0, 1]], self.max_bytes)
                run = np.frombuffer(value, np.uint8), np.array([0]), np.array([len(value)])
            yield run
            spans, begun = spans[len(run[1]) :], None

    def _run(self, codec: Codec, data: Bytes, spans: Positions) -> Spans:
        """Leading values, up to one that is damaged or does not fit."""
        out = allocate(_RUN_BYTES, np.uint8)
        source, target = data.data, out.data
        bounds = [filled := 0]
        with suppress(Malformed, OverLimit):
            for start, end in spans[:20_000].tolist():
                room = min(_RUN_BYTES - filled, self.max_bytes)
                value = codec.decompress(source[start:end], room)
                target[filled : filled + len(value)] = value
                bounds.append(filled := filled + len(value))
        return out[:filled], np.array(bounds[:-1], np.int64), np.array(bounds[1:], np.int64)
