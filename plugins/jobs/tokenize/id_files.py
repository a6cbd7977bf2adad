"""Sequences of ids from the files that a tokenizer or a sampler leaves."""

import io
import json
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import count
from tokenize import TokenError

import numpy as np
import pyarrow as pa

from shardmill.core.table import MAX_ROW_BYTES, TableInput
from shardmill.dataset.loading.tokens import IDS_FEATURE
from shardmill.errors import BadInput, explaining_damage
from shardmill.kernels import buffers
from shardmill.plugins.formats.megatron import IndexedDataset
from shardmill.plugins.formats.streams import TextSource
from shardmill.plugins.formats.tfrecord import GzipTFRecord, TFRecord, has_one_feature
from shardmill.plugins.formats.tfrecord_reader import TFRecordReader
from shardmill.plugins.jobs.tokenize.decode import Sequences
from shardmill.plugins.jobs.tokenize.tabular_tokens.digits import Integers
from shardmill.storage import store
from shardmill.storage.store import FileRef
from shardmill.tables.parquet_files import open_parquet

ID_KEYS = (IDS_FEATURE, "input_ids", "token_ids", "tokens")
MAX_JSON_BYTES = 64 << 20
_BATCH_IDS = 1 << 19
_SEPARATORS = str.maketrans(',;"', "   ")
_TEXT_BYTES = 2 << 20
_RECORDS = pa.schema([(IDS_FEATURE, pa.list_(pa.int64()))])


def read_sequences(file: FileRef) -> Iterator[Sequences]:
    """Read a binary format by its suffix, and anything else as a sequence on each line."""
    uri = file.uri
    if uri.endswith(".bin"):
        dataset = IndexedDataset(uri.removesuffix(".bin"))
        return map(Sequences._make, dataset.read(0, dataset.sequences, _BATCH_IDS))
    if uri.endswith((".tfrecord", ".tfrecord.gz")):
        return _read_records(uri)
    if uri.endswith(".parquet"):
        return _read_parquet(uri)
    if uri.endswith(".json") and (whole := _read_json(file)):
        return iter([whole])
    return _read_npy(uri) if uri.endswith(".npy") else _read_text(file)


def _read_records(uri: str) -> Iterator[Sequences]:
    is_gzip = uri.endswith(".gz")
    with _explaining_damage(uri, "TFRecord"):
        if has_one_feature(uri, "gzip" if is_gzip else None):
            batches = (GzipTFRecord if is_gzip else TFRecord)().read([uri], _RECORDS)
        else:
            batches = TFRecordReader(TableInput()).batches(uri)
        for batch in batches:
            yield _of_lists(uri, batch[_id_key(uri, batch.schema.names)])


def _read_json(file: FileRef) -> Sequences | None:
    """One document with a list of sequences, as `json.dump` saves a batch. None for other text."""
    if file.size > MAX_JSON_BYTES:
        return None
    try:
        value = json.loads(store.read_bytes(file.uri))
        batch = value[_id_key(file.uri, value)] if isinstance(value, dict) else value
        return _joined([_flat(ids) for ids in (batch if isinstance(batch[0], list) else [batch])])
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        return None


def _read_parquet(uri: str) -> Iterator[Sequences]:
    with _explaining_damage(uri, "Parquet"):
        file = open_parquet(uri)
        key = _id_key(uri, file.schema_arrow.names)
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            ids = max(group.column(at).num_values for at in range(group.num_columns))
            rows = max(_BATCH_IDS * group.num_rows // max(ids, 1), 1)
            for batch in file.iter_batches(rows, [number], [key]):
                yield _of_lists(uri, batch[0])


def _explaining_damage(uri: str, kind: str) -> AbstractContextManager[None]:
    problem = f"{uri} is not a whole {kind} file of ids"
    return explaining_damage(problem, "Write it again", pa.ArrowException)


def _of_lists(uri: str, lists: pa.Array) -> Sequences:
    if not buffers.is_list(lists) or not pa.types.is_integer(lists.type.value_type):
        raise BadInput(f"{uri}: the ids must be lists of integers, not {lists.type}.")
    offsets, items = buffers.items_of(lists)
    # A null is no id at all, so its row is reported as invalid.
    return Sequences(items.cast(pa.int64(), safe=False).fill_null(-1).to_numpy(), np.diff(offsets))


def _read_npy(uri: str) -> Iterator[Sequences]:
    array: buffers.Array
    try:
        if store.is_local(uri):
            array = np.lib.format.open_memmap(uri, "r")
        else:
            array = np.lib.format.read_array(io.BytesIO(store.read_bytes(uri)), allow_pickle=False)
    except (ValueError, EOFError, SyntaxError, TokenError) as error:
        raise BadInput(f"{uri} is not a whole NumPy array of integers ({error}).") from None
    if array.dtype.kind not in "iu" or array.ndim not in (1, 2):
        raise BadInput(
            f"{uri} holds {array.dtype} in {array.ndim} dimensions. "
            "Save integers, with a sequence in each row."
        )
    matrix = np.atleast_2d(array)
    step = max(_BATCH_IDS // max(matrix.shape[1], 1), 1)
    for start in range(0, len(matrix) if matrix.size else 0, step):
        rows = matrix[start : start + step]
        yield Sequences(rows.ravel(), np.full(len(rows), rows.shape[1]))


def _read_text(file: FileRef) -> Iterator[Sequences]:
    ranges = ((start, start + _TEXT_BYTES) for start in count(0, _TEXT_BYTES))
    waiting, lines_before = bytearray(), 0
    for read in TextSource(file, "utf-8").chunks(ranges):
        data, size = read()
        whole, newline, rest = data[:size].tobytes().rpartition(b"\n")
        if newline:
            lines = (waiting + whole + newline).splitlines()
            yield _of_lines(file.uri, lines, lines_before)
            waiting, lines_before = bytearray(), lines_before + len(lines)
        waiting += rest
        if len(waiting) > MAX_ROW_BYTES:
            raise BadInput(
                f"{file.uri}, line {lines_before + 1}: past the limit of "
                f"{MAX_ROW_BYTES >> 20} MiB for a line. Write one sequence on each, or use .npy."
            )
    yield _of_lines(file.uri, waiting.splitlines(), lines_before)


def _of_lines(uri: str, lines: Iterable[bytearray], lines_before: int) -> Sequences:
    """A blank line is an empty sequence, so that a sequence's number is its line's."""
    sequences = []
    for number, line in enumerate(lines, lines_before + 1):
        place = f"{uri}, line {number}"
        try:
            sequences.append(_parse_line(place, line.decode("utf-8-sig").strip()))
        except BadInput:
            raise
        except (ValueError, OverflowError, RecursionError) as error:
            raise BadInput(
                f"{place}: expected ids, as in `3 14 15`, `[3, 14, 15]` or "
                f'`{{"ids": [3, 14, 15]}}`, one sequence on each line ({error}).'
            ) from None
    return _joined(sequences)


def _joined(sequences: list[Integers]) -> Sequences:
    lengths = np.array([len(ids) for ids in sequences], np.int64)
    return Sequences(np.concatenate([np.empty(0, np.int64), *sequences]), lengths)


def _parse_line(place: str, line: str) -> Integers:
    if line.startswith(("[", "{")):
        value = json.loads(line)
        return _flat(value[_id_key(place, value)] if isinstance(value, dict) else value)
    # As floats, because that is how `numpy.savetxt` and spreadsheets may write them.
    numbers = np.array(line.translate(_SEPARATORS).split(), np.float64)
    if not (is_id := (numbers == np.trunc(numbers)) & (np.abs(numbers) < 2**53)).all():
        raise ValueError(f"{numbers[~is_id][0]} is no id")
    return numbers.astype(np.int64)


def _flat(ids: object) -> Integers:
    if not isinstance(ids, list) or set(map(type, ids)) - {int}:
        raise ValueError("this is not a flat list of integers")
    return np.array(ids, np.int64)


def _id_key(place: str, names: Iterable[str]) -> str:
    by_folded = {name.casefold(): name for name in names}
    for key in ID_KEYS:
        if key in by_folded:
            return by_folded[key]
    raise BadInput(f"{place} has no ids. Name them one of: {', '.join(ID_KEYS)}.")
