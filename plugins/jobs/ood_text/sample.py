"""Drawing rows in the order of `Dataset.shuffle(seed)`, and writing their lines in that order.

A *position* is a place in that order. Positions are drawn in windows until enough lines have
passed the rules. The result is a prefix of one fixed sequence of lines, so it depends on neither
the windows nor the shards.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.core.base import Model
from shardmill.core.task_context import TaskContext
from shardmill.errors import BadInput
from shardmill.kernels.buffers import column_of, strings_of, values_of
from shardmill.kernels.text import Positions
from shardmill.plugins.formats.huggingface import read_batches
from shardmill.plugins.jobs.ood_text import diphones, report, styletts2
from shardmill.plugins.jobs.ood_text.check import SPELLING, Characters, Check, count_characters
from shardmill.plugins.jobs.ood_text.filter_result import FilterResult
from shardmill.plugins.jobs.ood_text.joining import check_columns, join_rows
from shardmill.plugins.jobs.ood_text.lines import LineMaker
from shardmill.plugins.jobs.ood_text.report import SampleResult
from shardmill.plugins.jobs.ood_text.rules import Rules, identity
from shardmill.storage import store
from shardmill.storage.store import FileRef

_CANDIDATES = pa.schema(
    {
        "position": pa.int64(),
        "verdict": pa.uint8(),
        "bars": pa.int64(),
        "line_breaks": pa.int64(),
        "identity": pa.large_binary(),
        "text": pa.large_string(),
        "unknown": pa.large_string(),
    }
)
_GROUP_LINES = 2048
_TRIAL_ROWS = 256
_MAX_WINDOW_ROWS = 250_000


class ArrowFile(Model):
    """One Arrow file, and the rows of the whole dataset that it holds."""

    file: FileRef
    first_row: int
    rows: int

    @property
    def name(self) -> str:
        return store.name(self.file.uri)


def count_rows(dataset: str, uri: str, columns: Rules) -> int:
    """Count a file's rows, and check its columns before any work is done."""
    rows = 0
    for batch in read_batches(uri):
        if not rows:
            check_columns(f"{dataset} (in {store.name(uri)})", batch.schema, columns)
        rows += batch.num_rows
    return rows


def next_window(drawn: int, kept: int, *, limit: int, total: int, rules: Rules) -> range:
    """The positions to draw next, from the yield so far. Empty when there is no more to do."""
    if kept >= limit:
        size = 0
    elif rules.keeps_every_row:
        size = limit
    elif not drawn:
        size = min(limit, _TRIAL_ROWS)
    else:
        estimate = math.ceil(1.1 * (limit - kept) * drawn / kept) + 32 if kept else 16 * drawn
        size = min(estimate, _MAX_WINDOW_ROWS)
    return range(drawn, min(drawn + size, total))


def write_rows(file: BinaryIO, window: range, *, total: int, seed: int) -> None:
    """Store the row numbers at a window of positions."""
    file.write(np.random.default_rng(seed).permutation(total)[window.start : window.stop].data)


def write_candidates(
    task: TaskContext,
    file: BinaryIO,
    shard: ArrowFile,
    drawn_file: str,
    first: int,
    rules: Rules,
) -> None:
    """Store the candidate lines of the drawn rows in one shard. `first` is the window's start."""
    uri = shard.file.uri
    drawn = np.frombuffer(store.read_bytes(drawn_file), np.int64) - shard.first_row
    mine = np.flatnonzero((drawn >= 0) & (drawn < shard.rows))
    mine = mine[np.argsort(drawn[mine])]
    rows, positions = drawn[mine], mine + first
    maker = None if rules.keeps_every_row else LineMaker(rules)
    # Rules run in Python, so smaller steps keep the progress moving and a stop prompt.
    step = 64 if maker else 1000

    def chunks() -> Iterator[tuple[pa.RecordBatch, int, slice]]:
        batch_start = 0
        if not len(rows):
            return
        for batch in read_batches(uri):
            low, high = np.searchsorted(rows, [batch_start, batch_start + batch.num_rows])
            for start in range(low, high, step):
                yield batch, batch_start, slice(start, min(start + step, high))
            batch_start += batch.num_rows

    def candidates(chunk: tuple[pa.RecordBatch, int, slice]) -> pa.RecordBatch:
        batch, batch_start, span = chunk
        try:
            texts, cleaned = join_rows(batch, rows[span] - batch_start, rules)
        except (pa.ArrowInvalid, pa.ArrowIndexError) as error:
            raise BadInput(
                f"{uri}, rows {rows[span][0]} to {rows[span][-1]}, "
                f"column {rules.column!r}: {error}. Check the dataset."
            ) from None
        task.advance(len(texts) / len(rows))
        return _candidates(positions[span], texts, cleaned, maker)

    with pa.ipc.new_stream(file, _CANDIDATES) as writer:
        for found in task.map(candidates, chunks()):
            writer.write_batch(found)
    store.require_unchanged(shard.file)


def count_kept(parts: Sequence[str], rules: Rules) -> int:
    """Count the candidates that pass the rules."""
    return int((_Ordered.of(parts, rules).verdicts == FilterResult.KEPT).sum())


def write_lines(
    task: TaskContext,
    file: BinaryIO,
    parts: Sequence[str],
    rules: Rules,
    *,
    limit: int,
    speaker: str,
    by_diphones: bool = False,
) -> SampleResult:
    """Write `limit` kept candidates as `text|speaker`: the first, or those that cover the most."""
    ordered = _Ordered.of(parts, rules)
    wanted = diphones.pool_size(limit) if by_diphones else limit
    kept = np.flatnonzero(ordered.verdicts == FilterResult.KEPT)[:wanted]
    seen = kept[-1] + 1 if len(kept) == wanted else len(ordered.order)
    coverage: dict[str, diphones.Coverage] = {}
    if by_diphones and len(kept):
        pool = ordered.table["text"].take(ordered.order[kept]).to_pylist()
        picked, coverage = diphones.pick(pool, limit, task.pool.check)
        ordered.verdicts[np.delete(kept, picked)] = FilterResult.NOT_PICKED
        kept = kept[picked]
    check = Check(rules.min_length or 0) if rules.is_for_trainer else Check()
    ending = f"|{speaker}\n".encode()

    def as_lines(texts: list[memoryview]) -> tuple[bytes, Characters]:
        lines = ending.join([*texts, b""])
        offsets = np.cumsum([0, *(len(text) + len(ending) for text in texts)])
        return lines, count_characters(offsets, np.frombuffer(lines, np.uint8), len(ending))

    groups = _gather(ordered.table["text"], ordered.order[kept])
    for index, (lines, characters) in enumerate(task.map(as_lines, groups)):
        if index == 0 and styletts2.PATH_MARK.encode() in lines[: lines.index(b"|")]:
            check.note_path_mark_in_first_text()
        check.add(characters)
        file.write(lines)
        task.advance(len(characters.of_lines) / len(kept))

    def of_seen(column: str) -> Positions:
        return np.asarray(_numbers(ordered.table, column)[ordered.order[:seen]])

    verdicts = np.bincount(ordered.verdicts[:seen], minlength=len(FilterResult))
    summary = SampleResult(
        rows=int(of_seen("position").max(initial=-1)) + 1,
        dropped={rule.label: verdicts[rule] for rule in FilterResult if rule},
        rows_with_lines=len(np.unique(of_seen("position")[kept])),
        dropped_symbols=ordered.unknown_symbols(FilterResult.UNKNOWN_SYMBOL, seen),
        stripped_symbols=ordered.unknown_symbols(FilterResult.KEPT, seen),
        coverage=coverage,
        cleaned={name: of_seen(name).sum() for name in ("bars", "line_breaks")},
        findings=check.findings(),
    )
    _require_usable(summary, rules)
    return summary


def _require_usable(summary: SampleResult, rules: Rules) -> None:
    drops = ", ".join(f"{rule} {count:,}" for rule, count in summary.dropped.items())
    if not summary.findings.lines:
        advice = report.dropped_symbols_note(summary) or "Loosen those rules."
        raise BadInput(f"No rows: every text was dropped ({drops}). {advice}")
    if rules.is_for_trainer and summary.findings.problems:
        raise BadInput(
            f"Only one line passed the rules (dropped: {drops or 'none'}). "
            f"{summary.findings.problems[0]} Give more text, or a higher `limit`."
        )
    if rules.is_for_trainer and SPELLING in summary.findings.warnings:
        raise BadInput(
            f"{SPELLING} Add --phonemize, or name a --column of phonemes. For a model that reads "
            "spelling, use --split-sentences, --symbols and the lengths in place of "
            "--for-styletts2."
        )


@dataclass(frozen=True)
class _Ordered:
    """All candidates. `order` sorts them by position, and `verdicts` is in that order."""

    table: pa.Table
    order: Positions
    verdicts: NDArray[np.uint8]

    @classmethod
    def of(cls, parts: Sequence[str], rules: Rules) -> "_Ordered":
        batches = [batch for part in parts for batch in read_batches(part)]
        table = pa.Table.from_batches(batches, _CANDIDATES)
        order = np.argsort(_numbers(table, "position"), kind="stable")
        verdicts = _numbers(table, "verdict")[order]
        if rules.drop_duplicates and len(kept := np.flatnonzero(verdicts == FilterResult.KEPT)):
            identities = table["identity"].combine_chunks().take(order[kept])
            _, firsts = np.unique(identities.dictionary_encode().indices, return_index=True)
            verdicts[np.delete(kept, firsts)] = FilterResult.DUPLICATE
        return cls(table, order, verdicts)

    def unknown_symbols(self, verdict: FilterResult, seen: int) -> dict[str, int]:
        """The unknown symbols of the first candidates with one verdict, the most frequent first."""
        column = self.table["unknown"]
        if column.null_count == len(column):
            return {}
        chosen = self.order[:seen][self.verdicts[:seen] == verdict]
        return dict(Counter("".join(column.take(chosen).drop_null().to_pylist())).most_common())


def _candidates(
    positions: Positions, texts: pa.Array, cleaned: Positions, maker: LineMaker | None
) -> pa.RecordBatch:
    verdicts = np.full(len(texts), FilterResult.KEPT, np.uint8)
    identities = pa.nulls(len(texts), pa.large_binary())
    unknown = pa.nulls(len(texts), pa.large_string())
    if maker:
        per_row = [maker.lines(text) for text in texts.to_pylist()]
        counts = np.array([len(lines) for lines in per_row])
        candidates = [line for lines in per_row for line in lines]
        verdicts = np.array([line.verdict for line in candidates], np.uint8)
        texts = [line.text for line in candidates]
        unknown = [line.unknown or None for line in candidates]
        identities = [identity(t) if t and maker.rules.drop_duplicates else b"" for t in texts]
        positions = positions.repeat(counts)
        per_candidate = np.zeros((len(texts), 2), np.int64)
        per_candidate[counts.cumsum() - counts] = cleaned
        cleaned = per_candidate
    numbers = [column_of(positions), column_of(verdicts), *map(column_of, cleaned.T)]
    return pa.RecordBatch.from_arrays([*numbers, identities, texts, unknown], schema=_CANDIDATES)


def _numbers(table: pa.Table, name: str) -> NDArray[Any]:
    return values_of(table[name].combine_chunks())


def _gather(texts: pa.ChunkedArray, indices: Positions) -> Iterator[list[memoryview]]:
    """Views of the texts, in groups. Arrow's `take` would first copy all chunks into one."""
    offsets, contents = zip(*map(strings_of, texts.chunks), strict=True)
    views = [content.data for content in contents]
    places = np.stack(
        [
            np.repeat(np.arange(len(views)), [len(each) - 1 for each in offsets]),
            np.concatenate([each[:-1] for each in offsets]),
            np.concatenate([each[1:] for each in offsets]),
        ],
        axis=1,
    )
    for first in range(0, len(indices), _GROUP_LINES):
        group = places[indices[first : first + _GROUP_LINES]].tolist()
        yield [views[chunk][start:end] for chunk, start, end in group]
