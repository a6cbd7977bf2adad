"""A bounded sample of a dataset's rows, with each feature as it is before it is encoded."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from shardmill.kernels.buffers import Array, column_of, unchunked, values_of
from shardmill.plan.plan import Node, Plan
from shardmill.recipe.model import ADDED_LABEL, Recipe
from shardmill.tables.types import Kind

SAMPLE_FILE = "sample.arrows"
SAMPLE_CELLS = 1_200_000
# A wide table gets more cells than that, to have enough rows.
MOST_CELLS = 6_000_000
FEWEST_ROWS, MOST_ROWS = 4_000, 100_000
EXAMPLE_ROWS = 3
# The columns beside the features. No feature's name has a NUL.
WEIGHT, PART, STEM, LABEL, TIME = "\0weight", "\0part", "\0stem", "\0label", "\0time"

# By split, or under `latest` by period: the number of rows, and the sum of their first label.
LabelTotals = dict[str, tuple[int, float]]


@dataclass
class Sample:
    """Some rows. A feature is float64, int64, text or lists of text.

    `WEIGHT` is how many rows each stands for. `PART` and `STEM` are places in `parts` and `stems`.
    """

    columns: dict[str, pa.Array] = field(default_factory=dict)
    # The splits or periods, and the inputs' stems.
    parts: list[str] = field(default_factory=list)
    stems: list[str] = field(default_factory=list)
    # By feature and label: a few rows' values as text, before and after encoding.
    examples: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    # These two are of all rows, and not only of the sampled ones.
    extremes: dict[str, tuple[float, float]] = field(default_factory=dict)
    totals: dict[str, LabelTotals] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.columns.get(WEIGHT, ()))

    def values(self, name: str) -> Array:
        """A column of numbers."""
        return values_of(self.columns[name])

    def take(self, rows: Array) -> dict[str, pa.Array]:
        """The columns of some rows."""
        return {name: column.take(column_of(rows)) for name, column in self.columns.items()}

    def to_bytes(self) -> bytes:
        """The sample as a task's work file."""
        facts = json.dumps(vars(self) | {"columns": list(self.columns)})
        numbers = list(map(str, range(len(self.columns))))
        table = pa.Table.from_arrays(list(self.columns.values()), numbers, metadata={"": facts})
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as stream:
            stream.write_table(table)
        return bytes(sink.getvalue())

    @classmethod
    def from_bytes(cls, content: bytes) -> "Sample":
        """The sample that `to_bytes` was called on."""
        table = pa.ipc.open_stream(content).read_all()
        facts = json.loads(table.schema.metadata[b""])
        columns = dict(zip(facts["columns"], map(unchunked, table.columns), strict=True))
        return cls(**facts | {"columns": columns})

    def of_inputs(self, stems: Collection[str]) -> "Sample":
        """The sample of some of the inputs. It has no examples or extremes if one is left out."""
        is_kept = np.array([stem in stems for stem in self.stems], np.bool_)
        if is_kept.all():
            return self
        columns = self.take(np.flatnonzero(is_kept[self.values(STEM)])) if len(self) else {}
        totals = {stem: own for stem, own in self.totals.items() if stem in stems}
        return Sample(columns, self.parts, self.stems, totals=totals)


def merge_samples(samples: Iterable[Sample]) -> Sample:
    """The sample of the rows of several, which come in input order."""
    whole, pieces = Sample(), []
    stems: dict[str, int] = {}
    for sample in samples:
        whole.parts = whole.parts or sample.parts
        for name, cells in sample.examples.items():
            whole.examples[name] = [*whole.examples.get(name, ()), *cells][:EXAMPLE_ROWS]
        for name, (low, high) in sample.extremes.items():
            before = whole.extremes.get(name, (low, high))
            whole.extremes[name] = min(low, before[0]), max(high, before[1])
        for stem, totals in sample.totals.items():
            whole.totals[stem] = add_totals([whole.totals.get(stem, {}), totals])
        places = np.array([stems.setdefault(stem, len(stems)) for stem in sample.stems], np.int64)
        if len(sample):
            pieces.append(sample.columns | {STEM: column_of(places[sample.values(STEM)])})
    whole.stems, whole.columns = list(stems), concatenated(pieces)
    return whole


def concatenated(pieces: Sequence[dict[str, pa.Array]]) -> dict[str, pa.Array]:
    """The columns that all pieces have in one type. Inputs may differ, as in having a label."""
    columns = {}
    for name, first in pieces[0].items() if pieces else ():
        own = [piece.get(name) for piece in pieces]
        if all(each is not None and each.type == first.type for each in own):
            columns[name] = pa.concat_arrays(own)
    return columns


def add_totals(parts: Iterable[LabelTotals]) -> LabelTotals:
    """The totals of the rows of several."""
    whole: LabelTotals = {}
    for totals in parts:
        for name, (rows, labels) in totals.items():
            before = whole.get(name, (0, 0.0))
            whole[name] = before[0] + rows, before[1] + labels
    return whole


def sample_rows_for(plan: Plan) -> int:
    """About the most rows to sample. A wide table gets fewer."""
    width = len(plan.outputs)
    return min(max(SAMPLE_CELLS // width, FEWEST_ROWS), MOST_ROWS, MOST_CELLS // width)


def sampling_step(plan: Plan, rows: int) -> int:
    """Of so many input rows, one is sampled. As a power of two, it seldom changes a cache key."""
    return 1 << (max(rows - 1, 0) // sample_rows_for(plan)).bit_length()


def before_encoding(node: Node) -> tuple[Node, bool]:
    """The node whose values a feature encodes, and whether they are read as numbers.

    It lies before the last ops that scale, fill, or give ids. An op that makes new values, such
    as `date_part`, is not undone.
    """
    are_numbers = False
    while node.op and (node.step or node.op.keeps_order or node.type.kind is Kind.ID):
        are_numbers, node = node.op.takes is Kind.NUMBER, node.inputs[0]
    return node, are_numbers or node.type.kind is Kind.NUMBER


def is_summarized(node: Node) -> bool:
    """Whether a sample holds one number in place of each of a node's lists."""
    return bool(node.type.shape) and node.type.kind not in (Kind.TEXT, Kind.NUMERAL)


def label_name(recipe: Recipe) -> str | None:
    """The label that features are scored against: the first, or the one that `negatives` adds."""
    return recipe.label_name or (ADDED_LABEL if recipe.negatives else None)


def has_binary_label(recipe: Recipe) -> bool:
    """Whether that label is 0 or 1."""
    return not recipe.labels or recipe.labels[0].kind == "binary"
