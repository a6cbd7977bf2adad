"""A commented recipe, proposed from the first rows of a table."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from shardmill.core.names import as_one_name, bare, folded, positions
from shardmill.core.table import TableInput
from shardmill.core.yaml_file import dump_yaml
from shardmill.errors import BadInput, nearest_name
from shardmill.plugins.jobs.ctr.guessing import BUCKETS, EMPTY, UNKNOWN, Guess, guess
from shardmill.plugins.jobs.ctr.guessing_events import (
    EventLog,
    PastFeature,
    find_log,
    past_features,
    time_column,
    with_shared_vocabulary,
    without_passing_users,
)
from shardmill.plugins.jobs.ctr.guessing_labels import LabelGuess, guess_label, likely_label
from shardmill.plugins.jobs.ctr.guessing_leaks import leaks
from shardmill.plugins.jobs.ctr.guessing_lists import most_items_in
from shardmill.plugins.jobs.ctr.guessing_rates import with_rates
from shardmill.plugins.jobs.ctr.guessing_splits import propose_split, split_of_log
from shardmill.plugins.jobs.ctr.sampling import Sample, sample_of, whole_column
from shardmill.storage.store import FileRef
from shardmill.tables import scanning
from shardmill.tables.format import WRITERS

DEFAULT_FORMAT = "tfrecord"
NAMED_COLUMNS = 20
PADDED_ITEMS, MAX_PADDED_ITEMS = 50, 10_000
ABOUT_PAST = [
    "  # The rest look back at rows of an earlier time. If labels come late, give each a `delay`.",
    "  # An ONNX export takes them as inputs, and Keras refuses them. --plain leaves them out.",
]


class Proposal(NamedTuple):
    """A recipe's YAML, what it does with each column and why, and what the user should check."""

    text: str
    # The same recipe as the keys that the YAML has.
    keys: dict[str, Any]
    decisions: list[dict[str, str]]
    doubts: list[str]
    # What it does about splits, or could do.
    about_split: str | None = None
    # That `recipe init` would add histories and windows, if it would.
    about_past: str | None = None


def propose(
    files: Sequence[FileRef],
    options: TableInput,
    labels: Sequence[str] = (),
    output_format: str | None = None,
    *,
    appends: bool = False,
    guesses_label: bool = True,
    is_rich: bool = False,
) -> Proposal:
    """Propose a recipe from the first rows of the files. Without `labels`, one may be guessed.

    With `appends` it names the rows' time too, so that each new day's times can be checked.
    With `is_rich`, a log of users and items also gets a split by time, a history and windows. Any
    other table with a label gets rates and counts for its columns of many tokens.
    """
    sample = sample_of(files, options, labels)
    names = _recipe_names([*sample.columns, *sample.unreadable])
    found = _labels(sample, labels) if labels or guesses_label else []
    targets = {name: guess_label(name, sample.columns[name]) for name in found}
    guesses = _guesses(sample, options, targets)
    split = propose_split(files, sample, guesses, names)
    if split.column:
        guesses[split.column] = Guess(None, "it says which split a row is in")
    log = find_log(sample, guesses)
    about_past = _offer_of(log, names) if log and not is_rich else None
    past: list[PastFeature] = []
    if log and is_rich:
        guesses[log.item] = with_shared_vocabulary(guesses[log.item], names[log.item])
        guesses[log.user] = without_passing_users(sample, log, guesses[log.user])
        label = next(((name, each, sample.columns[name]) for name, each in targets.items()), None)
        past = past_features(log, names, guesses[log.item].ops, label)
        split = split if split.rule else split_of_log(files, options, sample, log, names[log.time])
    elif is_rich and targets:
        guesses = {n: with_rates(n, each, sample.columns.get(n, ())) for n, each in guesses.items()}
    output_format = output_format or DEFAULT_FORMAT
    needs_padding = WRITERS.find(output_format).fixed_numbers_only
    padded = {
        name: _padded_length(files, options, sample, name, each)
        for name, each in guesses.items()
        if each.is_list and needs_padding
    }
    if all(each.ops is None for each in guesses.values()):
        reasons = [f"{name}: {each.reason}." for name, each in guesses.items()][:NAMED_COLUMNS]
        problem = f"No column of {sample.file.shown} makes a feature."
        raise BadInput(" ".join([problem, *reasons, *sample.layout.guesses]))

    doubts = _doubts_about_files(sample)
    both: dict[str, Guess | LabelGuess] = {**targets, **guesses}
    doubts += _doubts_about_columns(sample, both, names)
    for length in dict.fromkeys(padded.values()):
        listed = _columns([names[name] for name in padded if padded[name] == length])
        doubts.append(
            f"{listed} is padded to {length} items, since {output_format} holds no other lists."
        )
    if targets and not labels:
        doubts.append(f"The label is guessed to be {names[next(iter(targets))]}. See --label.")

    targets_by_name = {names[name]: each for name, each in targets.items()}
    taken = set(names.values())
    features = {
        name: _features(names[name], guessed, taken, padded.get(name))
        for name, guessed in guesses.items()
    }
    taken |= {feature.get("names") or "" for own in features.values() for feature in own}
    for each in past:
        while each.keys["names"] in taken:
            each.keys["names"] += "_"
    keys: dict[str, Any] = {
        "input": _reading(sample, options, both),
        "derive": _own_markers(sample, both, names),
        "label": [{"column": name} | each.settings for name, each in targets_by_name.items()],
        "filter": [{"column": n, "present": True} for n, g in targets_by_name.items() if g.gaps],
        "time": _time_rule(sample, guesses, names) if appends or past else None,
        "split": split.rule,
        "features": [*(each for own in features.values() for each in own), *(p.keys for p in past)],
        "output": {"format": output_format},
    }
    keys = {key: value for key, value in keys.items() if value}

    lines = [_comment(f"Proposed from the first {sample.rows:,} rows. Check each guess.")]
    lines += [_comment(f"Check: {doubt}") for doubt in doubts]
    lines += [_comment(about_past)] if about_past else []
    has_sql = "derive" in keys or any("expr" in each.keys for each in past)
    lines.append(f"version: {2 if has_sql else 1}")
    if "input" in keys:
        lines += ["input:", *(f"  {key}: {dump_yaml(each)}" for key, each in keys["input"].items())]
    if "derive" in keys:
        lines += ["derive:", "  # These words are values in other columns, and missing only here."]
        lines += [f"  - {dump_yaml(each)}" for each in keys["derive"]]
    lines += _label_lines(keys.get("label", []), [each.reason for each in targets.values()])
    lines += [f"{key}: {dump_yaml(keys[key])}" for key in ("filter", "time") if key in keys]
    lines += [*split.lines, "features:"]
    for name, guessed in guesses.items():
        reason = (
            guessed.reason if features[name] else f"{names[name]} is left out: {guessed.reason}."
        )
        lines += _feature_lines(reason, features[name])
    lines += ABOUT_PAST if past else []
    for each in past:
        lines += _feature_lines(each.reason, [each.keys])
    lines += ["output:", f"  format: {dump_yaml(output_format)}"]
    if len(targets) == 1:
        [keys["label"]] = keys["label"]
    decisions = [
        {"column": names[name], "use": _use_of(each), "why": each.reason}
        for name, each in both.items()
    ]
    decisions += [{"column": p.keys["names"], "use": p.use, "why": p.reason} for p in past]
    return Proposal("\n".join(lines), keys, decisions, doubts, split.note, about_past)


def _padded_length(
    files: Sequence[FileRef], options: TableInput, sample: Sample, name: str, guessed: Guess
) -> int:
    """Room for a column's longest list. Where that cannot be found, the write refuses to cut."""
    count = partial(most_items_in, ops=guessed.ops or [])
    longest = None if sample.is_whole else whole_column(files, options, name, count)
    most = guessed.most_items if longest is None else int(longest.max(initial=0))
    return min(max(most, PADDED_ITEMS), MAX_PADDED_ITEMS)


def _offer_of(log: EventLog, names: dict[str, str]) -> str:
    return (
        f"This is a log of {names[log.user]} and {names[log.item]} over {names[log.time]}. "
        "`shardmill recipe init` proposes a richer recipe for it, with a history, counts and label "
        "rates. Its requests then need the user, the item and any newer events."
    )


def _recipe_names(columns: list[str]) -> dict[str, str]:
    """What the recipe calls each column: its bare name, where that finds no other."""
    found = positions(map(bare, columns), columns)
    return {
        name: as_one_name(bare(name) if found[bare(name)] == [at] else name)
        for at, name in enumerate(columns)
    }


def _labels(sample: Sample, given: Sequence[str]) -> list[str]:
    names = list(sample.columns)
    if not given:
        return [label] if (label := likely_label(sample.columns)) else []
    found = positions(given, names)
    for label, places in found.items():
        if len(places) > 1:
            raise BadInput(f"{sample.file.shown} has {len(places)} columns named like {label!r}.")
        if not places:
            advice = nearest_name(label, map(bare, names))
            if sample.layout.is_positional:
                advice = f"It seems to have no header, so it has column_1 to column_{len(names)}."
            problem = f"{sample.file.shown} has no column {label!r}. {advice}"
            raise BadInput(" ".join([problem, *sample.layout.guesses]))
    return list(dict.fromkeys(names[places[0]] for places in found.values()))


def _guesses(
    sample: Sample, options: TableInput, labels: dict[str, LabelGuess]
) -> dict[str, Guess]:
    """A guess for every column but the labels."""
    columns = {name: values for name, values in sample.columns.items() if name not in labels}
    notation = scanning.notation_of(options, sample.layout)
    guesses = {name: guess(name, values, notation) for name, values in columns.items()}
    # What one column shows, of its marks or its ids, bears on the others.
    id_ranges = [each.largest_item for each in guesses.values() if each.largest_item]
    marks = [options.thousands, *(each.thousands for each in guesses.values())]
    mark = next(filter(None, marks), None)
    notation = scanning.notation_of(options.model_copy(update={"thousands": mark}), sample.layout)
    for name, first in guesses.items():
        if (mark or id_ranges) and not first.is_list:
            again = guess(name, columns[name], notation, id_ranges)
            guesses[name] = again._replace(thousands=mark)
            if again.thousands:
                reason = f"its numbers do not fit the thousands mark {mark!r}"
                guesses[name] = Guess(None, reason, f"is left out, since {reason}", thousands=mark)
        if labels and re.fullmatch(r"label\d*", folded(bare(name))):
            doubt = "is left out, since it is named like a label. If it is one, add it to --label"
            guesses[name] = Guess(None, "it is named like a label", doubt)
        elif guesses[name].reason == EMPTY.reason and not sample.is_whole:
            guesses[name] = UNKNOWN
    for name, reason in leaks(
        columns, guesses, {n: (sample.columns[n], g) for n, g in labels.items()}
    ):
        guesses[name] = Guess(None, reason, f"is left out, since {reason}")
    reason = "it holds neither text, numbers nor flat lists of them"
    unreadable = Guess(None, reason, f"is left out, since {reason}")
    guesses |= dict.fromkeys(sample.unreadable, unreadable)
    if sample.layout.format == "jsonl":
        for name in (name for name in guesses if "." in name):
            guesses[name] = guesses[name]._replace(reason=f"nested; {guesses[name].reason}")
    return guesses


def _doubts_about_files(sample: Sample) -> list[str]:
    layout, uri = sample.layout, sample.file.shown
    doubts = [*layout.notes, *layout.guesses]
    if sample.rejects:
        count = len(sample.rejects)
        doubts.append(
            f"{count:,} of the first {sample.rows + count:,} rows cannot be read. "
            f"The first: {sample.rejects[0]}".replace("`encoding`", "--encoding")
        )
    if unnamed := [str(at) for at, name in enumerate(layout.columns, 1) if not name]:
        doubts.append(f"{uri} has no name for column {', '.join(unnamed)}, which is left out.")
    for file in list(dict.fromkeys(sample.later_columns.values()))[:NAMED_COLUMNS]:
        more = [name for name, first in sample.later_columns.items() if first == file]
        doubts.append(f"{_columns(more)} is left out: {file} has it, but {uri} does not.")
    return doubts


def _doubts_about_columns(
    sample: Sample, guesses: dict[str, Guess | LabelGuess], names: dict[str, str]
) -> list[str]:
    by_doubt, gaps = defaultdict(list), []
    for name, each in guesses.items():
        if each.doubt:
            by_doubt[each.doubt].append(names[name])
        if isinstance(each, LabelGuess) and each.gaps:
            gaps.append(
                f"{each.gaps:,} of the first {sample.rows:,} rows have no {names[name]}. "
                "The recipe's `filter` drops such rows."
            )
    return [*(f"{_columns(columns)} {doubt}." for doubt, columns in by_doubt.items()), *gaps]


def _common_markers(sample: Sample, guesses: dict[str, Guess | LabelGuess]) -> set[str]:
    """The words for a missing value that are a value in no column, as `NA` is among countries."""
    markers = {marker for each in guesses.values() for marker in each.missing}
    for name, each in guesses.items() if markers else ():
        if isinstance(each, LabelGuess) or each.ops is not None:
            markers -= (markers - each.missing).intersection(sample.columns.get(name, ()))
    return markers


def _own_markers(
    sample: Sample, guesses: dict[str, Guess | LabelGuess], names: dict[str, str]
) -> list[dict[str, str]]:
    """A derivation for each column that has other words for a missing value than all have."""
    common, derivations = _common_markers(sample, guesses), []
    for name, each in guesses.items():
        if (own := each.missing - common) and (
            isinstance(each, LabelGuess) or each.ops is not None
        ):
            sql = '"' + names[name].replace('"', '""') + '"'
            for marker in sorted(own):
                sql = f"nullif({sql}, '{marker}')"
            derivations.append({"name": names[name], "expr": sql})
    return derivations


def _reading(
    sample: Sample, options: TableInput, guesses: dict[str, Guess | LabelGuess]
) -> dict[str, Any]:
    """The recipe's `input`."""
    reading = options.model_dump(exclude_defaults=True)
    if sample.layout.is_positional:
        width = len(sample.layout.columns) - len(sample.layout.constants)
        reading |= {"columns": f"column_1..column_{width}", "header": False}
    if markers := _common_markers(sample, guesses):
        reading["missing"] = sorted({*options.missing, *markers})
    if marks := [g.thousands for g in guesses.values() if isinstance(g, Guess) and g.thousands]:
        reading["thousands"] = marks[0]
    return reading


def _label_lines(labels: list[dict[str, Any]], reasons: list[str]) -> list[str]:
    if not labels:
        return ["# No label was found. Name one with --label.", "# label: COLUMN"]
    written = [
        f"{dump_yaml(label)}  {_comment(reason)}"
        for label, reason in zip(labels, reasons, strict=True)
    ]
    if len(written) == 1:
        return [f"label: {written[0]}"]
    return ["label:", *(f"  - {label}" for label in written)]


def _time_rule(
    sample: Sample, guesses: dict[str, Guess], names: dict[str, str]
) -> dict[str, Any] | None:
    name = time_column(sample, guesses)
    return {"column": names[name], "format": guesses[name].time_format} if name else None


def _features(
    name: str, guessed: Guess, taken: set[str], pad_to: int | None
) -> list[dict[str, Any]]:
    """The features that are made of one column."""
    if guessed.ops is None:
        return []
    own = {"columns": name, "ops": guessed.ops} | ({"pad_to": pad_to} if pad_to else {})
    features = [] if guessed.time_format else [own]
    further: dict[str, list[Any]] = {"bucket": BUCKETS} if guessed.has_buckets_too else {}
    if guessed.has_rates_too:
        further["rate"] = [*guessed.ops[:-1], "target_encode"]
        further["count"] = [*guessed.ops[:-1], "count_encode", "log"]
    for part in guessed.time_parts:
        further[part] = [{"date_part": {"part": part, "format": guessed.time_format}}, *guessed.ops]
    for suffix, ops in further.items():
        feature = f"{name}_{suffix}"
        while feature in taken:
            feature += "_"
        features.append({"columns": name, "names": feature, "ops": ops})
    return features


def _feature_lines(reason: str, features: list[dict[str, Any]]) -> list[str]:
    lines = ["  " + _comment(reason)]
    for feature in features:
        for at, (key, value) in enumerate(feature.items()):
            lines.append(f"  {' ' if at else '-'} {key}: {dump_yaml(value)}")
    return lines


def _use_of(guessed: Guess | LabelGuess) -> str:
    if isinstance(guessed, LabelGuess):
        return "label"
    if guessed.ops is None:
        return "left out"
    ops = [op if isinstance(op, str) else next(iter(op)) for op in guessed.ops]
    ops = [op for op in ops if op != "whole_number"]  # which only evens out the spelling
    use = ", ".join(guessed.time_parts or ops) or "as it is"
    return f"{use} and bucketize" if guessed.has_buckets_too else use


def _columns(names: list[str]) -> str:
    """The subject of a sentence about one column, or about each of several."""
    if len(names) == 1:
        return f"Column {names[0]}"
    more = f" and {len(names) - NAMED_COLUMNS:,} more" if len(names) > NAMED_COLUMNS else ""
    return f"Each of the columns {', '.join(names[:NAMED_COLUMNS])}{more}"


def _comment(text: str) -> str:
    return "# " + "".join(c if c.isprintable() else " " for c in text)
