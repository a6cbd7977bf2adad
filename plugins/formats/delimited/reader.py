"""The reader of delimited text, which gives each block as columns of text."""

import codecs
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

import numpy as np

from shardmill.core.names import positions
from shardmill.core.pool import WorkerPool
from shardmill.core.table import Block, Layout, Scan, Shard, TableInput
from shardmill.kernels.buffers import Array, allocate, text_column
from shardmill.kernels.delimited import STRAY_TEXT, split_fields
from shardmill.plugins.formats.captions import may_have_caption
from shardmill.plugins.formats.delimited import marks
from shardmill.plugins.formats.delimited.sniff import sniff
from shardmill.plugins.formats.delimited.totals import require_no_totals_on_top, without_totals
from shardmill.plugins.formats.dialect import Dialect, padded
from shardmill.plugins.formats.lines import LineReader, Tail, terminated
from shardmill.plugins.formats.streams import Chunk, TextSource
from shardmill.storage.store import FileRef
from shardmill.tables.format import RawRows, Wanted, require_all_rows
from shardmill.tables.values import as_text

NOT_UTF8 = "the row is not UTF-8 text. Set `encoding` to the file's own, such as cp1252"
ESCAPED_QUOTE = 'a quote is written as \\". Set `escape` to a backslash'
AFTER_QUOTE = (
    "text follows a closing quote. Double each quote inside a field, or set `quoted` to false"
)


class DelimitedReader(LineReader):
    """The reader of CSV and its kin, and the last resort for a file that no other detects."""

    priority = -100

    @classmethod
    def detects(cls, file: FileRef, head: bytes, options: TableInput) -> bool:
        return True

    def describe(self, file: FileRef, wanted: Wanted) -> Layout:
        layout, rows = sniff(TextSource(file, self.options.encoding), self.options, wanted)
        if may_have_caption(text := "".join(map("".join, rows))):
            require_no_totals_on_top(file.uri, rows)
        if self.options.decimal:
            return layout
        names = wanted.numeric if wanted.required else layout.columns
        places = {name: at[0] for name, at in positions(names, layout.columns).items() if at}
        if "." not in text and "," not in text:
            rows = []  # which could only show what `_small_numbers` shows too
        sample = {name: [row[at] for row in rows if at < len(row)] for name, at in places.items()}
        mark = marks.decimal_mark(sample)
        if not self.options.thousands and (wanted.required or mark == "."):
            samples: Iterable[marks.Sample] = [sample]
            # Only where the mark is in real doubt is it worth reading the file once more.
            if wanted.numeric and (mark == "," or layout.dialect["delimiter"] == ";"):
                samples = chain(samples, self._small_numbers(file, layout, places))
            marks.require_one_reading(file.uri, mark, samples)
        return layout.model_copy(update={"decimal": mark})

    def read(self, shard: Shard, columns: Mapping[str, int]) -> Iterator[Callable[[], RawRows]]:
        dialect = Dialect(**shard.layout.dialect)
        for block, chunk in self.chunks(shard):
            yield partial(self._parse, shard.file.uri, dialect, columns, block, chunk)

    def without_footer(self, file: FileRef, layout: Layout, found: Scan, tail: Tail) -> Scan:
        def read(blocks: Sequence[Block], places: Iterable[int]) -> Iterator[RawRows]:
            shard = Shard(name="", file=file, checksum="", layout=layout, blocks=tuple(blocks))
            return (read() for read in self.read(shard, {str(at): at for at in places}))

        return without_totals(file.uri, layout, self.options, found, tail, read)

    def _small_numbers(
        self, file: FileRef, layout: Layout, columns: Mapping[str, int]
    ) -> Iterator[marks.Sample]:
        """Each block's distinct values that have a mark or are below a thousand."""
        import pyarrow.compute as pc

        blocks = self.scan(file, layout, 1 << 60, WorkerPool()).blocks
        shard = Shard(name="", file=file, checksum="", layout=layout, blocks=blocks)
        for read in self.read(shard, columns):
            sample = {}
            for name, column in read().columns.items():
                text = column.cast("large_string")
                telling = text.filter(pc.match_substring_regex(text, r"^.{1,4}$|[.,]"))
                sample[name] = telling.unique().to_pylist()
            yield sample

    def _parse(
        self,
        uri: str,
        dialect: Dialect,
        columns: Mapping[str, int],
        block: Block,
        read: Callable[[], Chunk],
    ) -> RawRows:
        original, size = terminated(read(), dialect.newline)
        # Quotes are removed in place, and a bad row is reported as it was written.
        if dialect.is_plain:
            data, filled = original.copy() if dialect.quoted else original, size
        else:
            data, filled = padded(dialect.for_splitting(original[:size].tobytes()))
        views = allocate(2 * block.rows * len(columns), np.uint64)
        facts = np.empty((3, block.rows), np.int32)
        syntax = *dialect.splitting_syntax, self.options.trim
        wanted = np.array(list(columns.values()), np.int64)
        rows, is_ascii = split_fields(data, filled, *syntax, dialect.width, wanted, views, facts)
        require_all_rows(uri, block, rows)
        starts, lines, widths = facts
        views = views.reshape(len(columns), 2 * rows)
        if not dialect.is_plain:  # the rows have moved, but are on the same lines
            starts = np.r_[0, np.flatnonzero(original[:size] == ord(dialect.newline)) + 1][lines]

        def row_bytes(row: int) -> bytes:
            return original[starts[row] : starts[row + 1] if row + 1 < rows else size].tobytes()

        faults = {
            int(row): f"expected {dialect.width} fields, found {widths[row]}. Check the separators"
            for row in np.flatnonzero(widths != dialect.width)
        }
        faults |= {row: AFTER_QUOTE for row in faults if widths[row] == STRAY_TEXT}
        if dialect.quoted and not dialect.escape:
            faults |= {row: ESCAPED_QUOTE for row in faults if b'\\"' in row_bytes(row)}
        if not is_ascii and not _is_utf8(original[:size]):
            garbled = [row for row in range(rows) if not _is_utf8(row_bytes(row))]
            faults |= dict.fromkeys(garbled, NOT_UTF8)
            views.reshape(len(columns), rows, 2)[:, garbled] = 0
        fields = {name: text_column(run, data) for name, run in zip(columns, views, strict=True)}
        if not dialect.is_plain:
            fields = {name: as_text(dialect.restored(each)) for name, each in fields.items()}
        return RawRows(
            block,
            fields,
            lines=lines.astype(np.int64) + block.first_line,
            faults=faults,
            source_text=lambda row: row_bytes(row).decode(errors="backslashreplace").strip("\r\n"),
            is_trimmed=True,
        )


def _is_utf8(content: bytes | Array) -> bool:
    try:
        codecs.decode(memoryview(content))  # type: ignore[arg-type]
    except UnicodeDecodeError:
        return False
    return True
