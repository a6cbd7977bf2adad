"""What a run of a recipe refuses, because its shards would be wrong."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from shardmill.core.contents import ContentIndex
from shardmill.core.yaml_file import dump_yaml
from shardmill.dataset.daily.journal import Day, Finding
from shardmill.engine.forgotten import ForgottenKeys, is_same_column
from shardmill.engine.profile import Profile
from shardmill.engine.state import Fitted
from shardmill.errors import BadInput
from shardmill.plugins.jobs.ctr import misplaced_days
from shardmill.plugins.jobs.ctr.lost_values import values_lost
from shardmill.plugins.jobs.ctr.named_splits import file_patterns, held_out_files
from shardmill.plugins.jobs.ctr.ordering import require_known_order
from shardmill.recipe.splits import TRAIN
from shardmill.recipe.vocabulary import TWO_SPELLINGS
from shardmill.stages.ctr.checks import Found, NewDays
from shardmill.stages.ctr.setup import RunSetup
from shardmill.stages.run import Run
from shardmill.stages.split import Tables
from shardmill.tables.shard_files import WriteResult

# Fewer rows than this may have one class, or match no side row, by chance.
CLASS_ROWS, JOINED_ROWS = 20, 100
# Such as int_0 to int_12 and cat_0 to cat_25, without their numbers.
_CRITEO_HEADER = re.compile(
    r"(label|click|clicked|target|y)( (\S+))( \3){12}( (?!\3 )(\S+))( \6){25}"
)


def require_suitable_inputs(run: Run, setup: RunSetup, tables: Tables) -> None:
    """Refuse files that the recipe would take for something else than they are."""
    if setup.is_default:
        _require_criteo_header(tables)
    if setup.mode.samples:
        _require_test_files_apart(setup, tables)
    if setup.mode.in_fit:
        require_known_order(setup.recipe, tables.shards[0])
    if not setup.published and setup.fitted_inputs:
        _require_later_data(setup, tables)
    _require_forgotten_columns(run, setup)


def require_right_rows(setup: RunSetup, fitted: Fitted, new: NewDays, written: Profile) -> None:
    """Refuse what the written rows show to be wrong. With append, single days are held instead."""
    _require_one_spelling(setup, fitted)
    if setup.mode.in_fit:
        _require_two_classes(setup, written)
    if setup.published:
        return
    for finding in values_lost(fitted, written, setup.profiles.get("rows", {})):
        raise BadInput(f"Column {finding.column}: {finding.text}.")
    if setup.options.append:
        return
    days = [day for day, _ in new.days]
    clocks = misplaced_days.wrong_clocks(fitted.recipe, days, new.hours, setup.journal)
    last_hour = max((hour for hours in new.hours.values() for hour in hours), default=0)
    for uri, finding in clocks if misplaced_days.is_in_the_future(last_hour) else ():
        raise BadInput(f"{finding.about(uri)} Mend those times, or leave them out by `filter`.")
    for uri, finding in new.findings:
        raise BadInput(finding.about(uri))


def require_kept_values(setup: RunSetup, fitted: Fitted, written: Profile) -> None:
    """Refuse a new feature that would not hold the numbers of the days kept."""
    for finding in values_lost(fitted, written, {}):
        if finding.column in setup.new_features:
            raise BadInput(f"Column {finding.column}: {finding.text}.")


def unmatched_inputs(
    setup: RunSetup, days: Sequence[Day], written: Sequence[WriteResult]
) -> Iterator[Found]:
    """The inputs in which a join found nothing, where that is no accident."""
    for at, join in enumerate(setup.recipe.join):
        matches = Counter[str]()
        for result in written:
            matches.update({uri: counts[at] for uri, counts in result.matches.items()})
        text = f"the join with {join.path} matched none of its rows. Check both tables' keys"
        text += ", and that their times are on one clock" if join.as_of else ""
        never_matches = setup.mode.in_fit and not matches.total()
        for day in days:
            is_large = day.rows >= JOINED_ROWS and not join.as_of
            if day.rows and not matches[day.input.uri] and (never_matches or is_large):
                column = ", ".join(join.keys)
                yield (
                    day.input.uri,
                    Finding(check="join", column=column, value=0, limit=1, text=text),
                )


def _require_criteo_header(tables: Tables) -> None:
    for shard in tables.shards:
        if not (names := shard.layout.replaced_names):
            continue
        words = [re.sub(r"\W|\d", "", name.lower()) or "#" for name in names]
        if not _CRITEO_HEADER.fullmatch(" ".join(words)):
            raise BadInput(
                f"{shard.file.shown} has no column 'label': it begins with {names[0]!r}."
            )


def _require_test_files_apart(setup: RunSetup, tables: Tables) -> None:
    split = setup.recipe.split
    if split and not split.files:  # the recipe divides the rows anew
        return
    new = [file.uri for file in tables.inputs]
    uris = [*(day.input.uri for day in setup.journal.kept), *new]
    for uri in held_out_files(uris):
        if uri not in new or (
            split and (TRAIN in split.files or split.split_of_file(uri) != TRAIN)
        ):
            continue
        advice = (
            "Leave it out with --skip, rename it, or run without append and a"
            if setup.published
            else "Give the recipe a"
        )
        raise BadInput(
            f"{uri} is named as held-out data, and would be trained on. {advice} "
            f"`split: {dump_yaml({'files': file_patterns(uris)})}`. To train on every file, write "
            '`split: {files: {train: "*"}}`.'
        )


def _require_later_data(setup: RunSetup, tables: Tables) -> None:
    """Refuse rows that the fitted dataset's stored past has counted already."""
    if not setup.plan.own_look_backs:
        return
    contents, uris = ContentIndex(setup.fitted_inputs), {file.uri for file in setup.fitted_inputs}
    for file in tables.inputs:
        # With times, a file that has new content under an old name is judged by those.
        if file.rows and (contents.find(file) or (file.uri in uris and not setup.recipe.time)):
            raise BadInput(
                f"{file.uri} is an input of {setup.options.fitted}, whose stored past has its "
                "events. Histories and windows would count them twice. Run without `fitted`."
            )


def _require_forgotten_columns(run: Run, setup: RunSetup) -> None:
    """Refuse a recipe that cannot tell which rows have a forgotten key."""
    read = {*setup.plan.wanted(labelled=True).required, *(r.result for r in setup.recipe.derive)}
    for name in ForgottenKeys.load(run.workspace.root, setup.forgotten).hashes:
        if not any(is_same_column(name, each) for each in read):
            raise BadInput(
                f"Keys of the column {name} were forgotten in {run.workspace.root}, and this "
                "recipe does not read it, so their rows would come back. Add a feature or a "
                f"`filter` for {name}, or choose another output."
            )


def _require_one_spelling(setup: RunSetup, fitted: Fitted) -> None:
    earlier = setup.earlier.steps if setup.earlier else {}
    for name, step in fitted.plan.steps.items():
        warning = fitted.steps[name].warning or ""
        if not warning.startswith(TWO_SPELLINGS) or (name in earlier and earlier[name].warning):
            continue
        features = (out.feature for out in fitted.plan.outputs if out.node.item in step.all_nodes)
        if not any(op.name == "text" for feature in features for op in feature.ops):
            advice = " Then run without append." if setup.published else ""
            raise BadInput(
                f"Column {name} {warning}. To make them one, begin its ops with `whole_number`. "
                f"To keep them apart, begin with `text`.{advice}"
            )


def _require_two_classes(setup: RunSetup, written: Profile) -> None:
    for label in setup.recipe.labels if not setup.recipe.group else ():
        counts = written.get(label.output_name)
        if label.kind != "binary" or not counts or counts.bins[:2].all():
            continue
        if label.log and counts.rows >= CLASS_ROWS:
            raise BadInput(
                f"The label {label.output_name} is {int(counts.bins[1] > 0)} in all "
                f"{counts.rows:,} rows. Check that both logs spell {', '.join(label.columns)} "
                "alike, and that their times are on one clock."
            )
        if counts.rows >= CLASS_ROWS or setup.decisions:
            raise BadInput(
                f"The label {label.source} is {int(counts.bins[1] > 0)} in all {counts.rows:,} "
                "rows, so nothing can be learnt from it. Check the column and the recipe's "
                "`label`. For a log of positives alone, see `negatives`. To write it as it is, "
                "give it `kind: number`."
            )
