"""The split that a proposed recipe has, or offers."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.table import TableInput
from shardmill.core.yaml_file import dump_yaml
from shardmill.kernels.buffers import Array
from shardmill.kernels.times import seconds_of
from shardmill.plugins.jobs.ctr.guessing import Guess
from shardmill.plugins.jobs.ctr.guessing_events import HELD_OUT_SHARE, EventLog
from shardmill.plugins.jobs.ctr.named_splits import file_patterns, names_splits
from shardmill.plugins.jobs.ctr.sampling import Sample, whole_column
from shardmill.storage.store import FileRef
from shardmill.tables.values import as_text


class SplitGuess(NamedTuple):
    """A recipe's lines for its split, which are comments if it is only offered."""

    lines: list[str]
    note: str | None = None
    # The column that names each row's split.
    column: str | None = None
    # The recipe's `split`, unless it is only offered.
    rule: dict[str, Any] | None = None


def propose_split(
    files: Sequence[FileRef], sample: Sample, guesses: Mapping[str, Guess], names: Mapping[str, str]
) -> SplitGuess:
    """The split that the data names, or else an offer. `names` has each column's in the recipe."""
    for name in filter(sample.columns.__contains__, guesses):
        column = sample.columns[name]
        if not names_splits(column[:1]):  # which rules out most columns at once
            continue
        values = {str(value).casefold() for value in column}
        # The first rows of a long table may all be for training.
        is_telling = len(values) > 1 or not sample.is_whole
        if is_telling and values & {"train", "training"} and names_splits(values):
            note = f"The column {names[name]} says which split each row is in."
            rule = {"column": names[name]}
            return SplitGuess([f"split: {dump_yaml(rule)}"], note, name, rule)
    if patterns := file_patterns([file.shown for file in files]):
        note = f"The files' names say which are held out: {dump_yaml(patterns)}."
        by_file = {"files": patterns}
        return SplitGuess([f"split: {dump_yaml(by_file)}"], note, rule=by_file)
    for name, guessed in guesses.items():
        if guessed.time_format and all(sample.columns[name]):
            return _by_time(sample, name, names[name], guessed.time_format)
    return SplitGuess(["# split:", "#   fractions: {train: 0.8, validation: 0.1, test: 0.1}"])


def split_of_log(
    files: Sequence[FileRef], options: TableInput, sample: Sample, log: EventLog, name: str
) -> SplitGuess:
    """Hold out a log's last fifth by time. `name` is the recipe's for the column of times."""
    why = "# A model will predict later rows than it has learnt from, so it is validated on"
    read = partial(seconds_of, time_format=log.time_format)
    if sample.is_whole:
        seconds: Array | None = read(as_text(pa.array(sample.columns[log.time])))
    else:  # the first rows of a sorted log do not show where it ends
        seconds = whole_column(files, options, log.time, read)
    if seconds is None:
        rule: dict[str, Any] = {"latest": {"validation": "1d"}}
        return SplitGuess([f"{why} the last day.", f"split: {dump_yaml(rule)}"], rule=rule)
    rule = _last_share(seconds, name, log.time_format)
    lines = [f"{why} the last fifth.", "# To append days, use `split: {latest: {validation: 1d}}`."]
    return SplitGuess([*lines, f"split: {dump_yaml(rule)}"], rule=rule)


def _last_share(seconds: Array, name: str, time_format: str) -> dict[str, Any]:
    """The split that holds out the last rows, and leaves at least the first second to train."""
    seconds = np.floor(seconds[np.isfinite(seconds)])
    start = max(np.quantile(seconds, 1 - HELD_OUT_SHARE, method="higher"), seconds.min() + 1)
    starts = {"validation": str(np.datetime64(int(start), "s"))}
    return {"time": name, "time_format": time_format, "starts": starts}


def _by_time(sample: Sample, column: str, name: str, time_format: str) -> SplitGuess:
    seconds = seconds_of(as_text(pa.array(sample.columns[column])), time_format)
    split = _last_share(seconds, name, time_format)
    lines = [
        "# Validate on later rows than you train on. This holds out the sample's last fifth:",
        f"# split: {dump_yaml(split)}",
    ]
    return SplitGuess(lines, f"All rows are for training. The recipe offers a split by {name}.")
