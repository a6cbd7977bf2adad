"""Working out which rows a run writes, and opening the days that it must read for them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from shardmill.core.manifest import StoredFile
from shardmill.core.table import Shard
from shardmill.dataset.daily.corrections import Change, Changes, PartKey, Planner, Work
from shardmill.dataset.daily.journal import Day, Journal
from shardmill.dataset.daily.new_features import needs_earlier_rows
from shardmill.dataset.daily.reach import (
    LogName,
    events_depend_on_joins,
    reach_of,
    rows_depend_on_joins,
)
from shardmill.dataset.daily.spans import FOREVER, overlap, united
from shardmill.engine.day_shard import as_day_shard
from shardmill.engine.events.keyed_aggregates import stored_aggregates
from shardmill.engine.run_mode import RunMode
from shardmill.engine.state import Fitted
from shardmill.engine.survey import Survey
from shardmill.errors import BadInput
from shardmill.recipe.hours import HOUR, HOURS_A_DAY, hours_in
from shardmill.recipe.model import looks_across_rows, needs_labels
from shardmill.stages.ctr import new_days
from shardmill.stages.ctr.append import Arrivals
from shardmill.stages.ctr.day_shards import DayShards, InputsGone
from shardmill.stages.ctr.setup import RunSetup
from shardmill.stages.ctr.side_tables import follow_side_tables, versions_of
from shardmill.stages.run import Run
from shardmill.tables.mergeable import merged_by_name
from shardmill.tables.rejects import BAD_ROWS


@dataclass(frozen=True)
class Agenda:
    """What a run has to do. On a first run, that is to write every day."""

    setup: RunSetup
    # With the run's publication, whose rows are yet to be counted.
    journal: Journal
    planner: Planner
    work: Work
    days: DayShards
    # The stems of the days that are new or restated, and the surveys of any that had one.
    changed: Collection[str]
    surveys: Mapping[str, Survey]
    # The files made so far: versions of side tables, and the rejects of second logs.
    files: Sequence[StoredFile]
    damaged: Sequence[StoredFile]

    @cached_property
    def by_stem(self) -> dict[str, Day]:
        return {day.stem: day for day in self.journal.counted}

    @cached_property
    def mode(self) -> RunMode:
        """The run's mode, with room for the bad rows that earlier days are known to have."""
        mode, split = self.setup.mode, self.setup.recipe.split
        days = (self.by_stem[stem] for stem in self.work.days if stem not in self.changed)
        known = sum(day.dropped.get(BAD_ROWS, 0) for day in days)
        last_hour = self.journal.last_published_hour if split and split.latest else None
        return replace(mode, max_bad_rows=mode.max_bad_rows + known, last_hour=last_hour)

    @cached_property
    def shards(self) -> dict[str, list[Shard]]:
        """By stem and in order, the shards of each day that is read."""
        published = self.setup.published
        files = {file.name: file for file in (*(published.files if published else ()), *self.files)}
        needed, written = {*self.work.days, *self.changed}, {stem for _, stem in self.work.parts}
        is_ordered, last_parts = looks_across_rows(self.setup.recipe), self.journal.last_parts
        found, position = {}, 0
        for stem, day in self.by_stem.items():
            if stem in needed and day.log:
                found[stem] = self.days[stem]
            elif stem in needed:
                fields = {
                    "until": last_parts[stem].until,
                    "shift": position - (day.first_row or 0) if is_ordered else 0,
                    "side_tables": versions_of(self.setup, day, files, is_written=stem in written),
                }
                found[stem] = [as_day_shard(shard, **fields) for shard in self.days[stem]]
            position += day.input.rows or 0
        return found

    def of_log(self, log: LogName, stems: Iterable[str]) -> list[str]:
        """Those of some days that belong to one log, in order."""
        wanted = set(stems)
        return [stem for stem, day in self.by_stem.items() if stem in wanted and day.log == log]


def plan_run(
    run: Run,
    setup: RunSetup,
    arrivals: Mapping[LogName, Arrivals],
    days: DayShards,
    damaged: Sequence[StoredFile],
    fitted: Fitted,
) -> Agenda:
    """Enter the run's inputs in the journal, and find all that they change."""
    side = follow_side_tables(run, setup, fitted)
    journal = new_days.with_arrivals(side.journal, setup, arrivals)
    changed = {stem for each in arrivals.values() for stem in each.tables.stems}
    _require_same_folds(setup, journal, changed)
    revisited = side.days - changed
    try:
        # A copy has no rejects, nor the rows that the old side table has filtered out.
        lost_rejects = {file.name for file in damaged if file.role == "rejects"}
        days.open({d.stem for d in journal.kept if lost_rejects & {*d.files}}, copies_serve=False)
        refiltered = revisited if rows_depend_on_joins(setup.plan) else set()
        days.open({day.stem for day in journal.kept} & refiltered, copies_serve=False)
        journal, surveys, files = _surveyed(
            run, setup, journal, days, changed, refiltered, fitted, side.files
        )
        journal, parts = new_days.with_mature_rows(journal, setup)
        planner = Planner(
            setup.plan, journal, is_shuffled=setup.is_shuffled, appends=setup.options.append
        )
        if not setup.published:
            work = planner.first_run(fitted.last_time)
            return Agenda(setup, journal, planner, work, days, changed, surveys, files, damaged)
        parts |= _parts_to_redo(setup, journal, planner, revisited, damaged)
        changes = _changes(setup, planner, changed, revisited, parts)
        exact_from = fitted.last_time if fitted.exact_from is None else fitted.exact_from
        if journal.is_stale and (
            whole := _without_forgotten(run, setup, planner, changes, exact_from, days)
        ):
            work = whole
            journal = journal.model_copy(update={"is_stale": False})
        else:
            work = planner.work(changes, exact_from)
            days.open(work.days, copies_serve=not setup.backfills)
    except InputsGone as gone:
        raise _explained(gone, setup, side.paths, damaged, run.workspace.root) from None
    _require_own_past(setup, work)
    return Agenda(setup, journal, planner, work, days, changed, surveys, files, damaged)


def _surveyed(
    run: Run,
    setup: RunSetup,
    journal: Journal,
    days: DayShards,
    changed: Collection[str],
    revisited: Collection[str],
    fitted: Fitted,
    files: Sequence[StoredFile],
) -> tuple[Journal, dict[str, Survey], list[StoredFile]]:
    """The journal with the times of some days, their surveys, and the files with any rejects."""
    if not new_days.needs_survey(setup):
        return journal, {}, list(files)
    published = setup.published.files if setup.published else ()
    versions, shards = (
        {file.name: file for file in (*published, *files)},
        dict[LogName, list[Shard]](),
    )
    stems = {*changed, *revisited}
    chosen = [day for day in journal.counted if day.stem in stems and day.stem in days]
    for day in chosen:
        tables = versions_of(setup, day, versions, is_written=False)
        shards.setdefault(day.log, []).extend(
            as_day_shard(s, side_tables=tables) for s in days[day.stem]
        )
    known = sum(day.dropped.get(BAD_ROWS, 0) for day in chosen if day.stem not in changed)
    mode = replace(setup.mode, max_bad_rows=setup.mode.max_bad_rows + known)
    results = new_days.survey_days(run, fitted, mode, shards)
    surveys = {day.stem: Survey() for day in chosen} | merged_by_name(
        each.inputs for each in results
    )
    rejects = [file for result in results for file in result.files]
    return new_days.with_surveys(journal, surveys), surveys, [*files, *rejects]


def _parts_to_redo(
    setup: RunSetup,
    journal: Journal,
    planner: Planner,
    revisited: Collection[str],
    damaged: Sequence[StoredFile],
) -> set[PartKey]:
    """The published parts that must be written again for other reasons than changed events."""
    names = {file.name for file in damaged}
    keys = {
        (each.number, part.stem)
        for each in journal.publications
        for part in each.parts
        if setup.backfills
        or part.stem in revisited
        or not names.isdisjoint((*part.files, *each.shared_files))
    }
    split, before, now = (
        setup.recipe.split,
        setup.journal.last_published_hour,
        journal.last_published_hour,
    )
    if split and split.latest and before is not None and now is not None and now < before:
        held_out = ((now - sum(map(hours_in, split.latest.values())) - HOURS_A_DAY) * HOUR, FOREVER)
        keys.update(key for key, spans in planner.parts.items() if overlap(spans, (held_out,)))
    return keys


def _changes(
    setup: RunSetup,
    planner: Planner,
    changed: Collection[str],
    revisited: Collection[str],
    parts: Collection[PartKey],
) -> Changes:
    old = {day.stem: day for day in setup.journal.counted}
    moved = {*changed, *(revisited if events_depend_on_joins(setup.plan) else ())}
    events = [
        Change(
            planner.logs[stem],
            united([*spans, *((stem in old and old[stem].spans) or ())]),
            stem not in old,
        )
        for stem, spans in planner.spans.items()
        if stem in moved
    ]
    assert setup.earlier is not None
    stored = {each.name for each in stored_aggregates(setup.earlier.plan)}
    needs_new_state = any(each.name not in stored for each in stored_aggregates(setup.plan))
    return Changes(
        events, {stem for stem in changed if stem not in old}, changed, parts, needs_new_state
    )


def _without_forgotten(
    run: Run,
    setup: RunSetup,
    planner: Planner,
    changes: Changes,
    exact_from: int | None,
    days: DayShards,
) -> Work | None:
    """The work that takes forgotten keys' events out of other rows, if the inputs are all there."""
    work = planner.work(changes._replace(parts=planner.parts, needs_new_state=True), exact_from)
    try:
        _require_own_past(setup, work)
        days.open(work.days, copies_serve=not setup.backfills)
    except BadInput as error:
        cause = (
            f"{error}, so" if isinstance(error, InputsGone) else "With a past that was taken over,"
        )
        run.remark(
            f"{cause} other keys' windows and histories go on counting forgotten keys' events."
        )
        return None
    return work


def _require_same_folds(setup: RunSetup, journal: Journal, changed: Collection[str]) -> None:
    """Refuse to move rows to other folds of an op that has learnt their labels."""
    if not setup.published or not setup.earlier or not setup.mode.samples:
        return
    first, now = setup.journal.publications[0].number, {day.stem: day for day in journal.counted}
    for name, step in setup.earlier.plan.steps.items():
        fitted_in = setup.earlier.steps[name].publication or first
        for each in setup.journal.publications if needs_labels(step.op) else ():
            for day in (
                own for own in each.kept if own.stem in changed and each.number <= fitted_in
            ):
                if day.input.rows != now[day.stem].input.rows:
                    raise BadInput(
                        f"{name} was fitted on the labels of {day.input.uri}. With other rows "
                        "there, some would see their own. Run without append."
                    )


def _require_own_past(setup: RunSetup, work: Work) -> None:
    """Refuse to start from nothing, where the first rows went on from another dataset's past."""
    is_taken_over = (
        not setup.mode.samples and "baseline" in setup.profiles and None in reach_of(setup.plan)
    )
    if is_taken_over and any(not replay.continues for replay in work.replays):
        raise BadInput(
            f"These rows reach back to before the dataset's stored past, which began as that of "
            f"{setup.options.fitted}. Nothing was changed. Run without append, over all days."
        )


def _explained(
    gone: InputsGone,
    setup: RunSetup,
    tables: Sequence[str],
    damaged: Sequence[StoredFile],
    root: str,
) -> BadInput:
    if damaged:
        return BadInput(
            f"{damaged[0].uri(root)} is missing or damaged, and to write it again, {gone}. Restore "
            "it or its input, or run without append to start over."
        )
    if setup.backfills:
        return for_new_features(gone, setup)
    if tables:
        why, way = f"the changes in {tables[0]}", f"give --accept {tables[0]} to leave those rows"
    elif setup.options.restate:
        why, way = "the restated rows", "run without append to start over"
    else:
        why, way = "rows that are late or have waited", "leave out the late input with --skip"
    return BadInput(f"{gone}, and is needed for {why}. Nothing was changed. Restore it, or {way}.")


def for_new_features(gone: InputsGone, setup: RunSetup) -> BadInput:
    """The refusal of new features that some days cannot be given."""
    names = setup.new_features
    way = f"give --accept {names[0]} to have it in the days to come alone"
    if any(needs_earlier_rows(setup.recipe, name) for name in names):
        way = "run without append to start over"
    return BadInput(
        f"{gone}, and is needed for the new feature {', '.join(names)}. Nothing was changed. "
        f"Restore it, or {way}."
    )
