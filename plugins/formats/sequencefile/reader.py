"""The batch reader, for a whole file or a byte range of it.

A range owns the records that follow each sync that starts inside it, and the range at 0 also owns
those before the first sync. No record may span a sync, so the ranges of a file yield each record
once, and meet the same damage, wherever they are cut.
"""

import io
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from shardmill.kernels import sequencefile as kernels
from shardmill.kernels.buffers import allocate
from shardmill.kernels.sequencefile import SYNC_BYTES, Bytes, Positions
from shardmill.plugins.formats.sequencefile.codecs import OverLimit
from shardmill.plugins.formats.sequencefile.damage import (
    HIGHEST_RECORD_LIMIT,
    MAX_RECORD_BYTES,
    Damage,
    Malformed,
    OnDamage,
    too_large,
)
from shardmill.plugins.formats.sequencefile.header import Header, read_header, read_header_or_skip
from shardmill.plugins.formats.sequencefile.inflater import Inflater, Spans
from shardmill.plugins.formats.sequencefile.writables import Writable, read_length
from shardmill.storage import store

# Reads start small and double, so that a peek or a resume after damage costs little.
_FIRST_READ_BYTES = 16 << 10
_READ_BYTES = 3 << 20
_MAX_BLOCK_RECORDS = 4_000_000
_CUT = "the file ends inside a record or sync marker"
_PROBLEM_OF_STATUS = {
    kernels.NEEDS_MORE: _CUT,
    kernels.BAD_SYNC: "the sync marker differs from the header's",
    kernels.BAD_LENGTH: "a record's lengths are negative or contradict each other",
    kernels.CROSSES_SYNC: "a record runs into the next sync marker",
}


@dataclass(frozen=True)
class RawRecords:
    """A batch of records: their payloads, and the byte at which each or its block starts.

    `keys` is a `large_binary` array. `values` is a `binary_view` array over the bytes as read.
    """

    uri: str
    header: Header
    keys: pa.Array
    values: pa.Array
    offsets: Positions

    def __len__(self) -> int:
        return len(self.offsets)


def read_batches(
    uri: str,
    start: int = 0,
    end: int | None = None,
    *,
    on_damage: OnDamage | None = None,
    max_record_bytes: int = MAX_RECORD_BYTES,
    threads: int | None = None,
) -> Generator[RawRecords, None, None]:
    """Yield a range's records. Damage raises `BadInput`, or goes to `on_damage` and is skipped."""
    if end is not None and end <= start:
        return
    if on_damage is None:
        header: Header | None = read_header(uri)
    else:
        header = read_header_or_skip(uri, on_damage if start == 0 else lambda _: None)
    if header is None:
        return
    max_bytes = min(max_record_bytes, HIGHEST_RECORD_LIMIT)
    with store.open_read(uri) as file, closing(Inflater(max_bytes, threads)) as inflater:
        body = _Body(uri, file, header, end, inflater)
        at = body.next_sync(max(start, header.size), body.end) if start else header.size
        while at < body.end or (at == header.size and not start):
            try:
                yield from body.blocks(at) if header.layout == "block" else body.records(at)
                return
            except _Damaged as damaged:
                if on_damage is None:
                    raise Damage(uri, damaged.offset, damaged.problem).error() from None
                at = body.next_sync(damaged.offset + 1, body.size)
                on_damage(Damage(uri, damaged.offset, damaged.problem, at - damaged.offset))


class _Damaged(Exception):
    """Damage at a known offset."""

    def __init__(self, offset: int, problem: object) -> None:
        self.offset, self.problem = int(offset), str(problem)


class _Body:
    """Everything after the header of one open file."""

    def __init__(
        self,
        uri: str,
        file: BinaryIO,
        header: Header,
        end: int | None,
        inflater: Inflater,
    ) -> None:
        self.uri, self.file, self.header = uri, file, header
        self.inflater, self.max_bytes = inflater, inflater.max_bytes
        self.size = file.seek(0, io.SEEK_END)
        self.end = self.size if end is None else min(end, self.size)
        self.sync = np.frombuffer(header.sync, np.uint8)

    def next_sync(self, at: int, before: int) -> int:
        """The first sync that starts in [at, before), or else `before`."""
        step = _FIRST_READ_BYTES
        while at < before:
            window = self._read(at, min(step, before - at) + SYNC_BYTES - 1)
            if len(found := kernels.find_syncs(window, self.sync)):
                return at + int(found[0])
            at, step = at + step, min(2 * step, _READ_BYTES)
        return before

    def records(self, at: int) -> Iterator[RawRecords]:
        """Windows are read a little ahead, while threads decompress the values of earlier ones."""
        pending: deque[tuple[int, Iterator[RawRecords]]] = deque()
        ahead_bytes = (self.inflater.threads + 2) * _READ_BYTES if self.header.codec else 0
        damaged = None
        windows = self._windows(at)
        while True:
            try:
                base, window, bounds = next(windows)
            except StopIteration:
                break
            except _Damaged as later:
                damaged = later
                break
            starts, ends = bounds[:, 1], bounds[:, 2]
            runs: Iterable[Spans] = [(window, starts, ends)]
            if self.header.codec:
                runs = self.inflater.start(self.header.codec, window, starts, ends)
            pending.append((len(window), self._record_batches(window, bounds, runs, base)))
            while sum(size for size, _ in pending) > ahead_bytes or len(pending) > 6:
                yield from pending.popleft()[1]
        for _, batches in pending:
            yield from batches
        if damaged:
            raise damaged

    def _windows(self, at: int) -> Iterator[tuple[int, Bytes, Positions]]:
        """Each read's offset and bytes, and the bounds of the whole records in it."""
        step = _FIRST_READ_BYTES
        while at < self.size:
            window = self._read(at, step)
            is_last = at + len(window) == self.size
            # A sync may begin in the last bytes of the window, unseen.
            usable = len(window) if is_last else len(window) - SYNC_BYTES
            syncs = kernels.find_syncs(window, self.sync)
            bounds, scanned, status = kernels.scan_records(
                window, usable, syncs, self.end - at, self.max_bytes
            )
            if len(bounds):
                yield at, window, bounds
            at += scanned
            if status == kernels.AT_STOP or at == self.size:
                return
            if status == kernels.TOO_LARGE:
                raise _Damaged(at, too_large("a record's length", self.max_bytes))
            if status != kernels.NEEDS_MORE or is_last:
                raise _Damaged(at, _PROBLEM_OF_STATUS[status])
            largest = _READ_BYTES if scanned else self.max_bytes + 3 * SYNC_BYTES
            step = min(2 * step, largest)

    def blocks(self, at: int) -> Iterator[RawRecords]:
        while at < self.size:
            starts_with_sync = self._read(at, SYNC_BYTES).tobytes() == self.header.sync
            if not starts_with_sync:
                cut = at + SYNC_BYTES > self.size
                raise _Damaged(at, _CUT if cut else _PROBLEM_OF_STATUS[kernels.BAD_SYNC])
            if at >= self.end:
                return
            try:
                batch, at = self._block(at)
            except Malformed as problem:
                raise _Damaged(at, problem) from None
            except OverLimit:
                raise _Damaged(at, too_large("a block", self.max_bytes)) from None
            if len(batch):
                yield batch

    def _read(self, at: int, size: int) -> Bytes:
        window = allocate(min(size, self.size - at), np.uint8)
        self.file.seek(at)
        if self.file.readinto(window.data) != len(window):  # type: ignore[attr-defined]
            raise Damage(self.uri, at, "the file shrank while it was read").error()
        return window

    def _record_batches(
        self, window: Bytes, bounds: Positions, runs: Iterable[Spans], base: int
    ) -> Iterator[RawRecords]:
        offsets = bounds[:, 0] + (base - 8)
        keys = packed(*_payloads(window, bounds[:, 0], bounds[:, 1], self.header.key))
        done = 0
        try:
            for run in runs:
                values = _viewed(*_payloads(*run, self.header.value))[: len(keys) - done]
                if len(values):
                    rows = slice(done, done + len(values))
                    yield RawRecords(self.uri, self.header, keys[rows], values, offsets[rows])
                done += len(values)
                if len(values) < len(run[1]):
                    raise self._misfit(is_key=done == len(keys))
        except Malformed as problem:
            raise _Damaged(offsets[done], problem) from None
        except OverLimit:
            refusal = too_large("a decompressed value", self.max_bytes)
            raise _Damaged(offsets[done], refusal) from None

    def _block(self, at: int) -> tuple[RawRecords, int]:
        """The block whose sync is at `at`, and where it ends."""
        assert self.header.codec
        farthest = min(self.size, at + SYNC_BYTES + self.max_bytes + 64)
        fence = self.next_sync(at + SYNC_BYTES, farthest)
        overrun = Malformed(
            "the file ends inside a block"
            if fence == self.size
            else "a block runs into the next sync marker"
        )
        buffers: list[Bytes] = []
        budget = self.max_bytes
        try:
            self.file.seek(at + SYNC_BYTES)
            if (count := read_length(self.file)) > _MAX_BLOCK_RECORDS:
                raise Malformed(f"a block claims more than {_MAX_BLOCK_RECORDS:,} records")
            for _ in range(4):
                size = read_length(self.file)
                start = self.file.tell()
                if start + size - at > self.max_bytes:
                    raise OverLimit
                if start + size > fence:
                    raise overrun
                content = self.header.codec.decompress(self._read(start, size).data, budget)
                budget -= len(content)
                buffers.append(np.frombuffer(content.toreadonly(), np.uint8))
        except EOFError:
            raise overrun from None
        keys = packed(*_block_items(count, buffers[0], buffers[1], self.header.key))
        values = _viewed(*_block_items(count, buffers[2], buffers[3], self.header.value))
        if min(len(keys), len(values)) < count:
            raise self._misfit(is_key=len(keys) < count)
        return RawRecords(self.uri, self.header, keys, values, np.full(count, at)), start + size

    def _misfit(self, *, is_key: bool) -> Malformed:
        role, kind = ("key", self.header.key) if is_key else ("value", self.header.value)
        return Malformed(f"a {role}'s size does not fit its class, {kind.name}")


def _block_items(count: int, lengths: Bytes, content: Bytes, kind: Writable) -> Spans:
    if count <= len(lengths):
        bounds = np.empty(count + 1, np.int64)
        if kernels.read_lengths(lengths, bounds) and bounds[-1] == len(content):
            return _payloads(content, bounds[:-1], bounds[1:], kind)
    raise Malformed("a block's lengths do not add up to its content")


def _payloads(data: Bytes, starts: Positions, ends: Positions, kind: Writable) -> Spans:
    # One array type for every caller, so that each kernel compiles once.
    data = data.view()
    data.flags.writeable = False
    ends = np.ascontiguousarray(ends)
    starts = kernels.unwrap(data, np.ascontiguousarray(starts), ends, kind.framing)
    return data, starts, ends[: len(starts)]


def packed(data: Bytes, starts: Positions, ends: Positions) -> pa.Array:
    """A copy of the spans, as a `large_binary` array."""
    content = allocate(int(ends.sum() - starts.sum()), np.uint8)
    offsets = kernels.pack(data, starts, ends, content)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(content)]
    return pa.Array.from_buffers(pa.large_binary(), len(starts), buffers)


def _viewed(data: Bytes, starts: Positions, ends: Positions) -> pa.Array:
    buffers = [None, pa.py_buffer(kernels.binary_views(data, starts, ends)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary_view(), len(starts), buffers)
