"""A two-dimensional NumPy file per feature, as TorchRec reads them: day_0_dense.npy and so on."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO
from urllib.parse import quote

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from shardmill.core.blocks import BLOCK_BYTES, BlockRecorder
from shardmill.core.names import MAX_FILE_NAME, shortened
from shardmill.core.output_file import OutputFile
from shardmill.kernels.buffers import Array, batch_of, numpy_type
from shardmill.kernels.matrices import matrix_of
from shardmill.plugins.formats.columnar import BLOCK_ROWS
from shardmill.storage import store
from shardmill.tables.format import BlockWriter, Features, StoredBlock


def _file_name_part(feature: str) -> str:
    """A feature's name, cut short only if no file name could hold it."""
    part = quote(feature, safe=" ")
    return part if len(f"x_{part}.npy") <= MAX_FILE_NAME else shortened(part, 64)


class Npy(BlockWriter):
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
        recorders = [BlockRecorder() for _ in files]
        rows = 0

        def write_headers() -> None:
            # NumPy pads a header so that its row count can be rewritten in place.
            for file, matrix in zip(files, first, strict=True):
                shape = (rows, matrix.shape[1])
                header = {"descr": matrix.dtype.str, "fortran_order": False, "shape": shape}
                npy.write_array_header_1_0(file, header)

        def end_blocks(block_rows: int) -> None:
            for recorder in recorders:
                recorder.end(block_rows)

        def store_batch(matrices: list[Array]) -> None:
            nonlocal rows
            if not first:
                first.extend(matrices)
                write_headers()
                end_blocks(0)
            step, start = _block_rows(first), 0
            while count := min(step - rows % step, len(matrices[0]) - start):
                for file, matrix in zip(files, matrices, strict=True):
                    file.write(matrix[start : start + count].ravel())
                start, rows = start + count, rows + count
                if rows % step == 0:
                    end_blocks(step)

        for file, recorder in zip(files, recorders, strict=True):
            file.blocks = recorder
        yield store_batch
        end_blocks(rows % _block_rows(first))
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

    def read_block(self, block: StoredBlock, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        matrices = [
            content.view(numpy_type(getattr(field.type, "value_type", field.type))).reshape(
                -1, getattr(field.type, "list_size", 1)
            )
            for content, field in zip(block.contents(), schema, strict=True)
        ]
        yield batch_of(matrices, schema)


def _block_rows(matrices: Sequence[Array]) -> int:
    """Each file has its own index and its own reads, so many files get larger blocks."""
    row_bytes = sum(matrix.shape[1] * matrix.itemsize for matrix in matrices)
    return max(BLOCK_BYTES * max(len(matrices) // 4, 1) // max(row_bytes, 1), 1)


def _read_header(file: BinaryIO) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    npy.read_magic(file)
    return npy.read_array_header_1_0(file)
