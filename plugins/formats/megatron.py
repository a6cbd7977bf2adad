"""Megatron's indexed dataset: ids back to back in `.bin`, and their sequences in `.idx`.

After its header, `.idx` holds S int32 lengths, S int64 byte offsets, and the int64 number of the
sequence that starts each document, ending with S. Everything is little-endian.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from shardmill.errors import BadInput
from shardmill.storage import store

MAX_SEQUENCE_IDS = 2**31 - 1

_MAGIC = b"MMIDIDX\0\0"
_VERSION = 1
_HEADER = struct.Struct("<9sQBQQ")
_ID_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}
_BLOCK = 1 << 18


def id_type(vocab_size: int) -> np.dtype[Any]:
    """The type in which Megatron stores the ids of a vocabulary."""
    return np.dtype("<u2" if vocab_size < 65500 else "<i4")


def write_index(
    file: BinaryIO,
    dtype: np.dtype[Any],
    sequences: int,
    read_lengths: Callable[[], Iterable[NDArray[np.int64]]],
) -> None:
    """Index one sequence per document. The lengths come in blocks, and are read twice."""
    code = next(code for code, name in _ID_TYPES.items() if dtype == name)
    file.write(_HEADER.pack(_MAGIC, _VERSION, code, sequences, sequences + 1))
    for lengths in read_lengths():
        file.write(lengths.astype("<i4").data)
    written = 0
    for lengths in read_lengths():
        starts = written + np.cumsum(lengths) - lengths
        file.write((starts * dtype.itemsize).astype("<i8").data)
        written += int(lengths.sum())
    for first in range(0, sequences + 1, _BLOCK):
        file.write(np.arange(first, min(first + _BLOCK, sequences + 1), dtype="<i8").data)


class IndexedDataset:
    """Reads ranges of sequences from the pair of files with one prefix."""

    def __init__(self, prefix: str) -> None:
        self._bin, self._idx = f"{prefix}.bin", f"{prefix}.idx"
        for uri in (self._bin, self._idx):
            if not store.exists(uri):
                raise BadInput(f"{uri} does not exist. Megatron's .bin and .idx go together.")
        header = self._read(self._idx, 0, _HEADER.size, np.dtype("u1"))
        magic, version, code, sequences, _ = _HEADER.unpack(header.data)
        if magic != _MAGIC or code not in _ID_TYPES:
            raise BadInput(f"{self._idx} is not a Megatron index of integer ids. Check the file.")
        if version != _VERSION:
            raise BadInput(f"{self._idx} has version {version}; only {_VERSION} can be read.")
        if store.stat(self._idx).size < _HEADER.size + 12 * sequences:
            raise BadInput(f"{self._idx} is cut short. Copy or write it again.")
        self.sequences: int = sequences
        self.dtype = np.dtype(_ID_TYPES[code])
        self.size = store.stat(self._bin).size

    def read(
        self, start: int, stop: int, batch_ids: int
    ) -> Iterator[tuple[NDArray[np.integer], NDArray[np.int64]]]:
        """Yield the ids and lengths of whole sequences, about `batch_ids` ids at a time."""
        for first in range(start, stop, _BLOCK):
            offsets, lengths = self._spans(first, min(_BLOCK, stop - first))
            ends = offsets + lengths * self.dtype.itemsize
            batch = offsets // (batch_ids * self.dtype.itemsize)
            cuts = np.flatnonzero((offsets[1:] != ends[:-1]) | (batch[1:] != batch[:-1])) + 1
            for offset, run in zip(offsets[np.r_[0, cuts]], np.split(lengths, cuts), strict=True):
                yield self._read(self._bin, int(offset), int(run.sum()), self.dtype), run

    def _spans(self, first: int, count: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        lengths = self._read(self._idx, _HEADER.size + 4 * first, count, np.dtype("<i4"))
        at = _HEADER.size + 4 * self.sequences + 8 * first
        offsets, lengths = self._read(self._idx, at, count, np.dtype("<i8")), lengths.astype("i8")
        outside = (lengths < 0) | (offsets < 0)
        outside |= offsets > self.size - lengths * self.dtype.itemsize
        if outside.any():
            raise BadInput(
                f"{self._idx}: sequence {first + int(outside.argmax())} lies outside {self._bin}. "
                "One of the two is cut short or belongs to another dataset."
            )
        return offsets, lengths

    @staticmethod
    def _read(uri: str, offset: int, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        content = np.empty(count * dtype.itemsize, np.uint8)
        if store.read_into(uri, offset, content.data) != len(content):
            raise BadInput(f"{uri} is cut short. Copy or write it again.")
        return content.view(dtype)
