"""What a changed side table means for the days that are published.

Each day keeps the table that it was added with, and the dataset keeps that version for it. A change
reaches back only where it says when it holds, with `as_of`, or where the table gives the labels.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from shardmill.core.manifest import StoredFile, TaskResult
from shardmill.core.task_context import TaskContext
from shardmill.dataset.daily.journal import Day, Journal
from shardmill.dataset.daily.reach import events_depend_on_joins
from shardmill.dataset.daily.records import UNKNOWN_VERSION, side_version_name
from shardmill.dataset.daily.spans import ALWAYS, FOREVER, Spans, overlap
from shardmill.engine.side_table import differences, side_table_name
from shardmill.engine.state import Fitted
from shardmill.errors import BadInput
from shardmill.recipe.row_rules import Join
from shardmill.report.outcome import counted
from shardmill.stages.ctr.append import is_named
from shardmill.stages.ctr.setup import RunSetup
from shardmill.stages.run import Run
from shardmill.stages.task import shard_task


class SideTableChanges(NamedTuple):
    """The journal with each day's versions, the files of new versions, and the days to redo."""

    journal: Journal
    files: list[StoredFile]
    days: set[str]
    # The tables that have caused that.
    paths: list[str]


@shard_task("join")
def keep_version(task: TaskContext, name: str, file: StoredFile) -> TaskResult:
    """Copy a stored side table that is about to be replaced."""
    task.copy(name, "state", file.uri(task.root))
    return TaskResult()


def follow_side_tables(run: Run, setup: RunSetup, now: Fitted) -> SideTableChanges:
    """Compare each side table with the one that the dataset has."""
    earlier, journal = setup.earlier, setup.journal
    files, stems, paths = list[StoredFile](), set[str](), list[str]()
    for index, join in enumerate(earlier.recipe.join if earlier and setup.published else ()):
        assert earlier is not None
        old = earlier.files[name := side_table_name(index)]
        if old.checksum == now.files[name].checksum:
            continue
        reached, is_as_good = _reach_of_change(run, setup, join, name, now)
        fields: dict[str, dict[str, Any]] = {}
        for day in (each for each in journal.counted if not each.log):
            versions = dict(day.side_tables)
            if overlap(day.spans or ALWAYS, reached):
                versions.pop(index, None)
                stems.add(day.stem)
            elif not is_as_good:
                versions.setdefault(index, journal.number)
            fields[day.stem] = {"side_tables": versions}
        journal = journal.updating_days(fields)
        paths += [join.path] if reached else []
        if not is_as_good:
            version = side_version_name(index, journal.number)
            files += run.one(keep_version.on(version, version, old)).files
    return SideTableChanges(journal, files, stems, paths)


def versions_of(
    setup: RunSetup, day: Day, files: Mapping[str, StoredFile], *, is_written: bool
) -> dict[str, StoredFile]:
    """The side tables that a day is joined with in place of today's. A lost one is refused."""
    found = {}
    if not is_written and not events_depend_on_joins(setup.plan):
        return {}
    for index, version in day.side_tables.items():
        path = setup.recipe.join[index].path
        if version != UNKNOWN_VERSION and (file := files.get(side_version_name(index, version))):
            found[side_table_name(index)] = file
        elif not is_named(path, setup.options.accept):
            raise BadInput(
                f"{day.input.uri} must be read again, and the dataset does not have {path} as it "
                f"was then. Nothing was changed. To join it as it is today, give --accept {path}."
            )
    return found


def _reach_of_change(
    run: Run, setup: RunSetup, join: Join, name: str, now: Fitted
) -> tuple[Spans, bool]:
    """The times of the rows that a change reaches, and whether the new table serves all others."""
    assert setup.earlier is not None
    columns = (now.plan.columns[own] for label in now.plan.targets for own in label.columns)
    labels = {source.name for column in columns for source in column.sources} & {*join.columns}
    if not labels and not join.as_of:
        return (), False
    compared = join.columns if join.as_of else labels
    changed, added, removed, since = differences(
        join, compared, setup.earlier.table(name), now.table(name)
    )
    is_accepted = is_named(join.path, setup.options.accept)
    if join.as_of:
        reached = () if since is None or is_accepted else ((since, FOREVER),)
        return reached, not removed and not is_accepted
    has_only_labels = not removed and labels == {*join.columns}
    if not (count := changed + (added if _may_have_missed(setup, join) else 0)):
        return (), has_only_labels
    problem = (
        f"{join.path} has {counted(count, 'new or changed label')}, and the rows that are "
        "published would keep their old ones."
    )
    if is_accepted:
        run.note(problem)
        return (), False
    if not has_only_labels:
        raise BadInput(
            f"{problem} They cannot follow it, since it has lost rows or has other columns too. "
            "Give the labels a table of their own, or make it a second log. If none of those "
            f"labels is a published row's, give --accept {join.path}."
        )
    return ALWAYS, True


def _may_have_missed(setup: RunSetup, join: Join) -> bool:
    """Whether an earlier row may have looked in vain for a key that the table has only now."""
    # A derivation or an expression may make a label of a missing value.
    takes_missing = any(
        label.expr
        or label.column in {rule.result for rule in setup.recipe.derive}
        or (label.column in join.columns and "" in (*label.positive, *label.negative))
        for label in setup.recipe.labels
    )
    return takes_missing or not setup.journal.dropped.keys().isdisjoint(["bad", "filtered"])
