"""A two-dimensional NumPy file per feature, as TorchRec reads them: day_0_dense.npy and so on."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO
from urllib.parse import quote

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from shardmill.core import store
from shardmill.core.names import MAX_FILE_NAME, shortened
from shardmill.core.output_file import OutputFile
from shardmill.engine.format import Features, Writer
from shardmill.kernels.buffers import Array, batch_of, matrix_of
from shardmill.plugins.formats.columnar import BLOCK_ROWS


def _file_name_part(feature: str) -> str:
    """A feature's name, cut short only if no file name could hold it."""
    part = quote(feature, safe=" ")
    return part if len(f"x_{part}.npy") <= MAX_FILE_NAME else shortened(part, 64)


class Npy(Writer):
    """The writer of NumPy matrices, with a file for each feature."""

    bytes_per_value = 6
    fixed_numbers_only = True

    def suffixes(self, names: Sequence[str]) -> list[str]:
        return [f"_{_file_name_part(name)}.npy" for name in names]

    def encode(self, features: Features) -> list[Array]:
        return list(map(matrix_of, features.values()))

    @contextmanager
    def open(self, files: Sequence[OutputFile]) -> Iterator[Callable[[list[Array]], None]]:
        first: list[Array] = []
        rows = 0

        def write_headers() -> None:
            # NumPy pads a header so that its row count can be rewritten in place.
            for file, matrix in zip(files, first, strict=True):
                shape = (rows, matrix.shape[1])
                header = {"descr": matrix.dtype.str, "fortran_order": False, "shape": shape}
                npy.write_array_header_1_0(file, header)

        def store_batch(matrices: list[Array]) -> None:
            nonlocal rows
            if not first:
                first.extend(matrices)
                write_headers()
            for file, matrix in zip(files, matrices, strict=True):
                file.write(matrix.ravel())
            rows += len(matrices[0])

        yield store_batch
        for file in files:
            file.seek(0)
        write_headers()

    def read(self, uris: Sequence[str], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        with ExitStack() as stack:
            files = [stack.enter_context(store.open_read(uri)) for uri in uris]
            shapes, _, dtypes = zip(*map(_read_header, files), strict=True)
            for _ in range(0, shapes[0][0], BLOCK_ROWS):
                matrices = []
                for file, (_, width), dtype in zip(files, shapes, dtypes, strict=True):
                    content = file.read(BLOCK_ROWS * width * dtype.itemsize)
                    matrices.append(np.frombuffer(content, dtype).reshape(-1, width))
                yield batch_of(matrices, schema)


def _read_header(file: BinaryIO) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    npy.read_magic(file)
    return npy.read_array_header_1_0(file)
