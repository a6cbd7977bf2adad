"""Files of ids to one table, with every run of ids that is not a row listed beside it."""

import json
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

from shardmill.core.output_file import OutputFile
from shardmill.core.task_context import TaskContext
from shardmill.errors import BadInput
from shardmill.plugins.jobs.tokenize.decode import TableDecoder
from shardmill.plugins.jobs.tokenize.id_files import read_sequences
from shardmill.plugins.jobs.tokenize.tabular_tokens import ColumnCodes
from shardmill.plugins.jobs.tokenize.tabular_tokens.coders import MISSING, FloatCode, NumberCode
from shardmill.storage import store
from shardmill.storage.store import FileRef

SUFFIXES = (".csv", ".parquet")
_EXAMPLES = 5


@dataclass
class Outcome:
    """What was decoded, and the runs of ids that were not, by reason."""

    rows: int = 0
    documents: int = 0
    invalid: Counter[str] = field(default_factory=Counter)
    examples: list[str] = field(default_factory=list)


def invalid_rows_uri(out: str) -> str:
    """Where the runs of ids that are no rows are listed."""
    return f"{out}.invalid.jsonl"


def columns_without_range(codes: ColumnCodes) -> list[str]:
    """The numeric columns whose coder does not know the largest value that it was fitted on."""
    return [
        name
        for name, code in codes.column_codes.items()
        if isinstance(code, NumberCode)
        and code.fitted_steps is None
        and not (isinstance(code, FloatCode) and code.scaler.transform == "quantile")
    ]


def write_table(
    files: Sequence[FileRef],
    codes: ColumnCodes,
    out: str,
    document_column: str | None,
    *,
    checks_range: bool = True,
) -> Outcome:
    """Replace `out` all at once. `document_column` adds each row's document number, from 0."""
    if not out.lower().endswith(SUFFIXES):
        raise BadInput(f"--out must end with {' or '.join(SUFFIXES)}, unlike {out}.")
    if document_column in codes.columns:
        raise BadInput(f"The table has a column {document_column!r} already. Choose another name.")
    decoder, outcome = TableDecoder(codes, checks_range=checks_range), Outcome()
    schema = decoder.schema
    if document_column:
        schema = schema.insert(0, pa.field(document_column, pa.int64()))
    root, aside = store.parent(out), f".{uuid.uuid4().hex}.partial"
    task = TaskContext(root, aside)
    try:
        with task.create("table", "shard") as table, task.create("invalid", "rejects") as invalid:
            batches = _decode(files, decoder, outcome, invalid, document_column)
            _write(table, out, schema, batches)
        store.place(store.join(root, aside, "table"), out)
        if outcome.invalid:
            store.place(store.join(root, aside, "invalid"), invalid_rows_uri(out))
        else:
            store.remove(invalid_rows_uri(out))
    finally:
        store.remove(store.join(root, aside))
    return outcome


def _decode(
    files: Sequence[FileRef],
    decoder: TableDecoder,
    outcome: Outcome,
    invalid: OutputFile,
    document_column: str | None,
) -> Iterator[pa.RecordBatch]:
    for file in files:
        sequences_before = 0
        for sequences in read_sequences(file):
            decoded = decoder.decode(sequences)
            for row in decoded.invalid:
                record: dict[str, Any] = {"file": file.uri, **row._asdict()}
                record["sequence"] += sequences_before + 1
                record["position"] += 1
                invalid.write(json.dumps(record, ensure_ascii=False).encode() + b"\n")
                outcome.invalid[row.reason] += 1
                if len(outcome.examples) < _EXAMPLES:
                    example = "{file}, sequence {sequence}, position {position}: {detail}."
                    outcome.examples.append(example.format(**record))
            rows = decoded.rows
            if document_column:
                rows = rows.add_column(
                    0, document_column, pa.array(decoded.document + outcome.documents)
                )
            yield rows
            outcome.rows += len(rows)
            outcome.documents += decoded.documents
            sequences_before += len(sequences.lengths)


def _write(
    file: OutputFile, uri: str, schema: pa.Schema, batches: Iterator[pa.RecordBatch]
) -> None:
    is_text = uri.lower().endswith(".csv")
    if is_text and len(schema) == 1:  # a lone missing value would be a blank line
        schema = pa.schema([(schema.names[0], pa.large_string())])
        batches = (
            pa.record_batch([batch[0].cast(pa.large_string()).fill_null(MISSING)], schema=schema)
            for batch in batches
        )
    with (csv.CSVWriter if is_text else pq.ParquetWriter)(file, schema) as writer:
        for batch in filter(len, batches):
            writer.write_batch(batch)
