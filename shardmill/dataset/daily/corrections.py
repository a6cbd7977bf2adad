"""The work that some changed events cause: which rows to write, and which days to read for that.

It is all worked out from the times in the journal, and no row is read. An ordinary night is the
simplest case: its events are the latest, so they reach no row that is published.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from shardmill.dataset.daily.journal import Journal
from shardmill.dataset.daily.reach import LogName, reach_of
from shardmill.dataset.daily.spans import FOREVER, Span, Spans, between, overlap, united, widened
from shardmill.engine.events.state_files import BASE, StateUpdate
from shardmill.plan.plan import Plan
from shardmill.recipe.durations import nanoseconds_in
from shardmill.recipe.hours import HOUR
from shardmill.recipe.time_rules import LATENESS

# A part of a day's rows: the number of the publication that added it, and the day's stem.
PartKey = tuple[int, str]
# The parts to write, each with the times of the rows that need their features.
Targets = dict[PartKey, Spans]
# Beside its late rows, a day may last so long and still have its past kept for it.
LONGEST_DAY = nanoseconds_in("2d")


class Change(NamedTuple):
    """The times of some events of one log that have come or gone."""

    log: LogName
    spans: Spans
    # Whether they come after all others in the input, so that no row of their own time sees them.
    is_last: bool = False


class Changes(NamedTuple):
    """All that a run has found different."""

    events: Sequence[Change] = ()
    # The stems of the days that are new, and of all those whose input has changed.
    new: Collection[str] = ()
    days: Collection[str] = ()
    # The parts that must be written, whatever their times.
    parts: Collection[PartKey] = ()
    # Whether the stored past is of no use.
    needs_new_state: bool = False


class Replay(NamedTuple):
    """One pass of some days' events through the histories and windows."""

    days: list[str]
    # The parts that get their features from it.
    parts: Collection[PartKey]
    # Whether it goes on from the stored past. If not, its days have all the events that matter.
    continues: bool
    update: StateUpdate


class Work(NamedTuple):
    """What a run has to do."""

    parts: Collection[PartKey]
    replays: Sequence[Replay]
    # The days that labels are found from, and those among them whose orders' credits are complete.
    for_labels: list[str]
    credited: Collection[str]

    @property
    def days(self) -> set[str]:
        """The stems of all days to read."""
        replayed = (stem for replay in self.replays for stem in replay.days)
        return {*(stem for _, stem in self.parts), *replayed, *self.for_labels}


def end_of(journal: Journal, log: LogName) -> int | None:
    """The time that a log has reached, leaving aside any stray rows long after the rest."""
    days = (day for day in journal.counted if day.log == log and day.spans)
    ends = (
        min(spans[-1][1], FOREVER if day.last_hour is None else (day.last_hour + 1) * HOUR - 1)
        for day in days
        if (spans := day.spans)
    )
    return max(ends, default=None)


def mature_until(journal: Journal, plan: Plan) -> int | None:
    """The time up to which rows have complete labels. None if no label needs a second log."""
    bounds = [
        min(end_of(journal, log) or BASE for log in (None, label.log))
        - nanoseconds_in(label.within)
        for label in plan.recipe.labels_from_logs
    ]
    return max(min(bounds), journal.final_until or BASE) if bounds else None


class Planner:
    """Plans the work on a journal that has a run's days already."""

    def __init__(self, plan: Plan, journal: Journal, *, is_shuffled: bool, appends: bool) -> None:
        self._recipe, self._journal, self._reach = plan.recipe, journal, reach_of(plan)
        self._is_shuffled, self._appends = is_shuffled, appends
        days = journal.counted
        self.logs = {day.stem: day.log for day in days}
        # Without times, a day's place in the input stands for them.
        self.spans: dict[str, Spans] = {
            day.stem: day.spans or () if plan.recipe.time else ((at, at),)
            for at, day in enumerate(days)
        }
        self.parts: Targets = {
            (each.number, part.stem): between(self.spans[part.stem], part.after, part.until)
            for each in journal.publications
            for part in each.parts
        }

    def first_run(self, last_time: int | None) -> Work:
        """The work on days that are all new. `last_time` is that of a past that was taken over."""
        days, exact_from = list(self.spans), self._exact_from() if self._reach else None
        if exact_from is not None and last_time is not None:
            exact_from = max(exact_from, last_time)
        replay = Replay(days, self.parts, True, StateUpdate(exact_from=exact_from))
        labelled = {None, *(label.log for label in self._recipe.labels_from_logs)}
        for_labels = [stem for stem in days if self.logs[stem] in labelled]
        return Work(self.parts, [replay], for_labels if len(labelled) > 1 else [], days)

    def work(self, changes: Changes, exact_from: int | None) -> Work:
        """The work that some changes cause. The stored past can be cut from `exact_from` on."""
        if not self._recipe.time:
            exact_from = len(self.spans) - len(changes.new)
        return self._work(self._targets(changes), changes, exact_from)

    def days_at_risk(self, exact_from: int | None) -> set[str]:
        """The days that a later run may need, for rows that wait or come within the lateness."""
        if not self._recipe.time:
            return set()
        changes = self._possible_changes()
        return self._work(self._possible_targets(changes), changes, exact_from).days

    def context_of_kept(self) -> list[str]:
        """The days that any correction of the rows kept could need."""
        spans = united(span for own in self.parts.values() for span in own)
        return self._days_at({None: widened(spans, self._reach.get(None, 0) + self._label_reach)})

    @property
    def _lateness(self) -> int:
        given = self._recipe.time.lateness if self._recipe.time else 0
        return nanoseconds_in(given or LATENESS) if self._appends and given != 0 else 0

    @property
    def _label_reach(self) -> int:
        return max(
            (nanoseconds_in(each.within) for each in self._recipe.labels_from_logs), default=0
        )

    def _reached(self, events: Sequence[Change]) -> Spans:
        """The times of the rows whose features or labels some events may change."""
        found: list[Span] = []
        for log, spans, is_last in events:
            if log in self._reach:
                found += widened(spans, -is_last, self._reach[log])
            for label in self._recipe.labels_from_logs:
                within = nanoseconds_in(label.within)
                if log == label.log or (log is None and label.credit in (None, "last")):
                    found += widened(spans, before=within)
                elif log is None and label.credit == "first":
                    found += widened(spans, after=within)
        return united(found)

    def _targets(self, changes: Changes, also: Spans = ()) -> Targets:
        reached = (*self._reached(changes.events), *also)
        keys = {key for key, spans in self.parts.items() if overlap(spans, reached)}
        keys.update(changes.parts, (key for key in self.parts if key[1] in changes.days))
        if self._is_shuffled:
            numbers = {number for number, _ in keys}
            keys.update(key for key, spans in self.parts.items() if spans and key[0] in numbers)
        # All rows of a changed day are checked, even those that must wait.
        return {
            key: self.spans[key[1]] if key[1] in changes.days else spans
            for key, spans in self.parts.items()
            if key in keys
        }

    def _possible_changes(self) -> Changes:
        ends = {log: end_of(self._journal, log) for log in (None, *self._recipe.logs)}
        known = {log: end for log, end in ends.items() if end is not None}
        return Changes(
            [Change(log, ((end - self._lateness, FOREVER),), True) for log, end in known.items()]
        )

    def _possible_targets(self, changes: Changes) -> Targets:
        # The rows of a side table may come late too.
        has_as_of = self._lateness and any(join.as_of for join in self._recipe.join)
        also = [
            span for each in changes.events if has_as_of and each.log is None for span in each.spans
        ]
        last_parts = (part for part in self._journal.last_parts.values() if part.until is not None)
        waiting = {(0, p.stem): between(self.spans[p.stem], p.until, None) for p in last_parts}
        return self._targets(changes, tuple(also)) | {
            key: own for key, own in waiting.items() if own
        }

    def _exact_from(self) -> int | None:
        """The time from which the new past should be exact, so that late rows need few days."""
        if not self._recipe.time or not (self._appends or self._reach.keys() - {None}):
            return None
        changes = self._possible_changes()
        starts = [each.spans[0][0] for each in changes.events if each.log in (None, *self._reach)]
        if not starts or not self._appends:
            return min(starts, default=None)
        # An input of many days would make it too large. It is replayed from a copy instead.
        earliest = min(starts) - self._label_reach - self._lateness - LONGEST_DAY
        firsts = (spans[0][0] for spans in self._possible_targets(changes).values() if spans)
        return min([*starts, *(first for first in firsts if first >= earliest)])

    def _work(self, targets: Targets, changes: Changes, exact_from: int | None) -> Work:
        replays = self._replays(targets, changes, exact_from) if self._reach else []
        # A part that is written has only its own rows labelled.
        rows = united(span for key, own in targets.items() for span in self.parts.get(key, own))
        moved = [span for each in changes.events if each.log is None for span in each.spans]
        needed: dict[LogName, list[Span]] = {None: []}
        credited: set[str] = set()
        for label in self._recipe.labels_from_logs:
            within = nanoseconds_in(label.within)
            own = {stem for stem in changes.days if self.logs[stem] == label.log}
            own.update(self._days_at({label.log: widened(moved, after=within)}))
            orders = [span for stem in own for span in self.spans[stem]]
            is_first = label.credit == "first"
            needed[None] += widened(rows, within * is_first, within * (not is_first))
            needed[None] += widened(orders, before=within)
            needed.setdefault(label.log, []).extend([*widened(rows, after=within), *orders])
            credited |= own
        for_labels = self._days_at({log: united(spans) for log, spans in needed.items()})
        return Work(targets, replays, for_labels, credited)

    def _replays(self, targets: Targets, changes: Changes, exact_from: int | None) -> list[Replay]:
        """One replay from the first change to the stored past on, and one for earlier rows."""
        if exact_from is None or changes.needs_new_state:
            return [self._from_nothing(targets, stores=True)]
        relevant = [
            each._replace(spans=(span,))
            for each in changes.events
            if each.log in (None, *self._reach)
            for span in each.spans
            if span[1] >= exact_from - self._reach.get(each.log, 0)
        ]
        start = min((each.spans[0][0] for each in relevant), default=FOREVER)
        recent = {key: spans for key, spans in targets.items() if spans and spans[-1][1] >= start}
        earlier = {key: spans for key, spans in targets.items() if spans and key not in recent}
        replays = []
        if relevant:
            if (cut := min([start, *(spans[0][0] for spans in recent.values())])) < exact_from:
                return [self._from_nothing(targets, stores=True)]
            wanted = self._exact_from()
            update = StateUpdate(
                cut, True, cut, None if wanted is None else max(wanted, exact_from)
            )
            days = self._days_from(cut, FOREVER)
            if self._only_adds(relevant, recent, changes):
                days = [stem for stem in days if stem in changes.new]
                update = update._replace(cut=None)
            replays.append(Replay(days, recent, True, update))
        if earlier:
            spans = united(span for own in earlier.values() for span in own)
            if spans[0][0] < exact_from:
                replays.append(self._from_nothing(earlier, stores=False))
            else:
                update = StateUpdate(spans[0][0], stores=False)
                replays.append(
                    Replay(self._days_from(spans[0][0], spans[-1][1]), earlier, True, update)
                )
        return replays

    def _only_adds(self, events: Sequence[Change], targets: Targets, changes: Changes) -> bool:
        """Whether the events all follow their logs' earlier ones, and reach no published row."""
        ends: dict[LogName, int] = {}
        for stem, spans in self.spans.items():
            if spans and stem not in changes.new:
                ends[self.logs[stem]] = max(spans[-1][1], ends.get(self.logs[stem], -FOREVER))
        follow = (
            each.is_last and each.spans[0][0] >= ends.get(each.log, -FOREVER) for each in events
        )
        return all(follow) and all(stem in changes.new for _, stem in targets)

    def _from_nothing(self, targets: Targets, *, stores: bool) -> Replay:
        """A replay that starts with no past, and so reads all the days that its rows can see."""
        spans = [span for own in targets.values() for span in own]
        exact_from = self._exact_from() if stores else None
        if stores:
            spans.append((-FOREVER if exact_from is None else exact_from, FOREVER))
        days = self._days_at(
            {log: widened(spans, self._reach.get(log, 0)) for log in (None, *self._reach)}
        )
        return Replay(days, targets, False, StateUpdate(None, stores, BASE, exact_from))

    def _days_from(self, first: int, last: int) -> list[str]:
        return self._days_at(dict.fromkeys((None, *self._reach), ((first, last),)))

    def _days_at(self, times: Mapping[LogName, Spans]) -> list[str]:
        """In order, the days that have an event at some times of their log."""
        return [
            stem for stem, own in self.spans.items() if overlap(own, times.get(self.logs[stem], ()))
        ]
