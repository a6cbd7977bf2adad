"""A commented recipe, proposed from the first rows of a table."""

from collections import Counter
from typing import Any

from shardmill.core.errors import BadInput, nearest_name
from shardmill.core.names import folded, positions
from shardmill.core.pool import WorkerPool
from shardmill.core.store import FileRef
from shardmill.core.table import Layout, TableInput
from shardmill.core.task_context import TaskContext
from shardmill.core.yaml_file import dump_yaml
from shardmill.engine.format import Wanted
from shardmill.engine.recipe.row_rules import NO, YES
from shardmill.engine.table import source
from shardmill.engine.table.numerals import NUMBER
from shardmill.engine.table.rows import Rows
from shardmill.plugins.jobs.ctr.guessing import Guess, guess

SAMPLE_ROWS = 50_000
SAMPLE_CELLS = 2_000_000
LABEL_NAMES = ("label", "click", "clicked", "isclick", "target", "y", "rating", "class")


def propose(file: FileRef, options: TableInput, label: str | None) -> str:
    """The YAML of a recipe for a file. Without `label`, that column is guessed too."""
    layout = source.describe(file, options, Wanted())
    columns = _sample(file, layout, options)
    label = _label_among(columns, label)
    notation = source.notation_of(options, layout)
    guesses = {name: guess(name, columns[name], notation) for name in columns if name != label}

    reading = options.model_dump(exclude_defaults=True)
    if layout.is_positional:
        reading["columns"] = f"column_1..column_{len(layout.columns)}"
    if markers := {marker for each in guesses.values() for marker in each.missing}:
        reading["missing"] = sorted({*options.missing, *markers})
    if marks := [each.thousands for each in guesses.values() if each.thousands]:
        reading["thousands"] = marks[0]
    rows = len(next(iter(columns.values())))
    lines = [f"# Proposed from the first {rows:,} rows. Check each guess.", "version: 1"]
    if reading:
        lines += ["input:", *(f"  {key}: {dump_yaml(value)}" for key, value in reading.items())]
    lines += _label_lines(label, columns)
    lines += ["# split:", "#   fractions: {train: 0.8, validation: 0.1, test: 0.1}", "features:"]
    for name, each in guesses.items():
        lines += _feature_lines(name, each)
    return "\n".join([*lines, "output:", "  format: tfrecord"])


def _feature_lines(name: str, guessed: Guess) -> list[str]:
    if not guessed.ops:
        return [_comment(f"{name} is left out: {guessed.reason}.")]
    lines, column = [_comment(guessed.reason)], f"  - columns: {dump_yaml(name)}"
    if not guessed.time_format:
        padding = ["    pad_to: 8"] if guessed.is_list else []
        return [*lines, column, f"    ops: {dump_yaml(guessed.ops)}", *padding]
    for part in ("weekday", "hour"):
        ops = [{"date_part": {"part": part, "format": guessed.time_format}}, *guessed.ops]
        lines += [column, f"    names: {dump_yaml(f'{name}_{part}')}", f"    ops: {dump_yaml(ops)}"]
    return lines


def _sample(file: FileRef, layout: Layout, options: TableInput) -> dict[str, list[Any]]:
    names = [name for name in layout.columns if name]
    source.require_columns(file, layout, names)
    rows = min(SAMPLE_ROWS, SAMPLE_CELLS // max(len(names), 1))
    if not names or not (shard := source.first_shard(file, layout, options, rows)):
        raise BadInput(f"No rows in {file.uri}.")

    def texts(block: Rows) -> dict[str, list[Any]]:
        if (is_good := block.checked()[0]) is not None:
            block.keep(is_good)
        return {name: block.text(name).to_pylist() for name in names}

    blocks = list(source.map_rows(TaskContext("", "", WorkerPool()), shard, options, names, texts))
    return {name: [value for block in blocks for value in block[name]] for name in names}


def _label_among(columns: dict[str, list[Any]], given: str | None) -> str | None:
    names = list(columns)
    if given is not None:
        if not (found := positions([given], names)[given]):
            raise BadInput(f"There is no column {given!r}. {nearest_name(given, names)}")
        return names[found[0]]
    by_folded = {folded(name): name for name in names}
    named = [by_folded[name] for name in LABEL_NAMES if name in by_folded]
    filled = [name for name in names if any(columns[name])]
    ends = [name for name in filled[:1] + filled[-1:] if len(set(map(str, columns[name]))) == 2]
    return next(iter(named + ends), None)


def _label_lines(label: str | None, columns: dict[str, list[Any]]) -> list[str]:
    if label is None:
        return ["# No label was found. Name one with --label.", "# label: COLUMN"]
    counts = Counter(str(value) for value in columns[label] if value)
    settings: dict[str, Any] = {"column": label}
    remark = ""
    if {value.casefold() for value in counts} <= {*YES, *NO}:
        pass
    elif len(counts) == 2:
        negative, positive = (value for value, _ in counts.most_common())
        settings |= {"positive": [positive], "negative": [negative]}
        remark = "  # the rarer value is taken for 1"
    elif not (words := [value for value in counts if not NUMBER.fullmatch(value)]):
        settings["kind"] = "number"
        remark = "  # for 0 or 1, replace `kind` by `at_least: N`"
    else:
        found = ", ".join(repr(value[:30]) for value in words[:5])
        raise BadInput(
            f"The label {label} has {len(counts):,} values, and some are not numbers: {found}. "
            "Name a column with two values, or with numbers, by --label."
        )
    return [f"label: {dump_yaml(settings)}{remark}"]


def _comment(text: str) -> str:
    return "  # " + "".join(c if c.isprintable() else " " for c in text)
