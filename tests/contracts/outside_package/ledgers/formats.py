import json

import pyarrow as pa

from shardmill.formats import BatchReader, Model, Writer, open_read


class LedgerReader(BatchReader):
    """The line LEDGER, and then a JSON list of pages, each with its columns by name."""

    class Settings(Model):
        page: int = 0

    @classmethod
    def detects(cls, file, head, options):
        return head.startswith(b"LEDGER\n")

    def batches(self, uri):
        with open_read(uri) as file:
            pages = json.loads(file.read().removeprefix(b"LEDGER\n"))
        return pa.table(pages[self.settings.page]).to_batches(3)


class RowsWriter(Writer):
    """A JSON object on each line."""

    def suffixes(self, names):
        return [".rows"]

    def encode(self, features):
        columns = {}
        for name, parts in features.items():
            values = [part.to_pylist() for part in parts]
            columns[name] = values[0] if len(parts) == 1 else list(zip(*values, strict=True))
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        return "".join(json.dumps(row) + "\n" for row in rows).encode()

    def read(self, uris, schema):
        with open_read(uris[0]) as file:
            yield pa.RecordBatch.from_pylist(list(map(json.loads, file)), schema)
