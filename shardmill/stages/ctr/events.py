"""The exchanges that let a row see the other rows of its keys, before and after the fit."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, zip_longest

from shardmill.core.errors import BadInput
from shardmill.core.manifest import StoredFile
from shardmill.core.table import Shard
from shardmill.engine.daily.journal import Finding
from shardmill.engine.events import counting, following, item_columns, names, pasts, sending, tracks
from shardmill.engine.events.annotations import annotated, block_starts
from shardmill.engine.events.clock import time_text
from shardmill.engine.events.following import Following, FollowResult
from shardmill.engine.events.rules import Negatives
from shardmill.engine.events.sending import Sending, SendResult
from shardmill.engine.events.summary import EventSummary
from shardmill.engine.events.tracks import Keyed, Track
from shardmill.engine.exchange import Partition, gather
from shardmill.engine.recipe.batch import Mode
from shardmill.engine.recipe.model import looks_across_rows
from shardmill.engine.recipe.state import Fitted
from shardmill.engine.report.outcome import counted
from shardmill.engine.statistics.mergeable import merged
from shardmill.engine.table.rejects import require_few
from shardmill.stages.ctr.vocabulary import task_shards
from shardmill.stages.run import Run
from shardmill.stages.task import shard_task

# Real logs settle in a few rounds. A chain of keys that each hold up the next never might.
MAX_CORE_ROUNDS = 200

send_events = shard_task("send")(sending.send_events)
follow_keys = shard_task("follow")(following.follow_keys)
count_keys = shard_task("count")(counting.count_keys)
find_rare = shard_task("core")(counting.find_rare)
merge_dropped = shard_task("merge")(counting.merge_dropped)
send_dropped = shard_task("send")(counting.send_dropped)


class KeyedStreams:
    """One run's work across rows. `shards` gain annotations as it goes on."""

    def __init__(
        self, run: Run, shards: Sequence[Shard], mode: Mode, horizon: int | None = None
    ) -> None:
        """With `horizon`, pasts are stored without what no row from that time on could see."""
        self._horizon = horizon
        self.shards = list(shards)
        self.summary = EventSummary()
        # The inputs with rows from before the end of the stored past.
        self.late: dict[str, Finding] = {}
        self._run, self._mode = run, mode
        self._pasts: dict[str, StoredFile] = {}
        self._last_time: int | None = None

    def before_fit(self, fitted: Fitted) -> None:
        """Work out which rows there are, and the windows that ops are fitted on."""
        recipe, samples = fitted.recipe, self._mode.samples
        if not self.shards or not looks_across_rows(recipe):
            return
        tracks.require_no_past_of_drawn_items(fitted.plan)
        if recipe.core and samples:
            self._find_core(fitted)
        self._follow(fitted, tracks.session_tracks(recipe))
        self._follow(fitted, tracks.look_back_tracks(fitted.plan)[0])
        if (split := recipe.split) and split.last and split.key and samples:
            too_few = sum(split.last.values())
            self._follow(fitted, [tracks.LastRowsTrack(names.LAST_ROWS, (split.key,), too_few)])
        if recipe.group:
            self._follow(fitted, [tracks.GroupEndTrack(names.GROUP_END, recipe.group.by)])
        if recipe.negatives and samples:
            self._draw_negatives(fitted, recipe.negatives)

    def after_fit(self, fitted: Fitted) -> Fitted:
        """Make the histories and the other windows. Gives the state with each key's new past."""
        if not self.shards or not looks_across_rows(fitted.recipe):
            return fitted
        self._follow(fitted, tracks.look_back_tracks(fitted.plan)[1])
        others = {n: file for n, file in fitted.files.items() if not n.startswith(pasts.FOLDER)}
        times = [time for time in (fitted.last_time, self._last_time) if time is not None]
        return replace(fitted, files=others | self._pasts, last_time=max(times, default=None))

    def _draw_negatives(self, fitted: Fitted, rule: Negatives) -> None:
        """Find the items and the columns that describe them, and draw for every positive row."""
        plan, given = fitted.plan, rule.item_columns
        columns = item_columns.candidates(plan)
        keys = [(rule.column,), rule.by] if columns and given is None else [(rule.column,)]
        sent, _ = self._send(fitted, [[tracks.TrainingKeys("items", by, columns)] for by in keys])
        by_item, *by_key = (
            self._run.all(
                count_keys.on(f"{', '.join(by)} {at}", partition, len(columns))
                for at, partition in enumerate(partitions, 1)
            )
            for by, partitions in zip(keys, sent, strict=True)
        )
        describing = {}
        for at, name in enumerate(columns):
            both = (merged(each.agreements[at] for each in own) for own in (by_item, *by_key))
            if given is not None or item_columns.describes_item(name, rule, *both):
                describing[name] = str(at)
        if describing and given is None:
            self._run.info(f"In negatives, these follow the drawn item: {', '.join(describing)}.")
        tracks.require_no_past_of_drawn_items(plan, describing)
        items = tuple(result.table for result in by_item)
        self._follow(fitted, tracks.negatives_tracks(plan, items, describing))

    def _find_core(self, fitted: Fitted) -> None:
        """Drop the rows of rare keys, and again, until no key is rare."""
        run, core = self._run, fitted.recipe.core
        by_column, _ = self._send(fitted, [[Keyed(names.CORE, (column,))] for column in core])
        dropped = None
        for number in range(1, MAX_CORE_ROUNDS + 1):
            found = run.all(
                find_rare.on(
                    f"{column} {at}, round {number}", partition, place, core[column], dropped
                )
                for place, (column, partitions) in enumerate(zip(core, by_column, strict=True))
                for at, partition in enumerate(partitions, 1)
            )
            if not (rare := [result.table for result in found if result.rows]):
                break
            tables = [dropped, *rare] if dropped else rare
            merged = run.one(merge_dropped.on(f"core, round {number}", tables))
            self.summary.core_rounds.append(merged.rows - sum(self.summary.core_rounds))
            dropped = merged.table
        else:
            raise BadInput(
                f"`core` still drops rows after {MAX_CORE_ROUNDS} rounds. Lower its counts."
            )
        if dropped:
            sent = run.one(
                send_dropped.on("core", dropped, block_starts(self.shards, fitted.recipe))
            )
            self.shards = annotated(self.shards, [names.CORE], gather([sent.scattered]))

    def _follow(self, fitted: Fitted, wanted: Sequence[Track]) -> None:
        """Annotate every row with the results of some tracks, from one pass over the rows."""
        if not wanted:
            return
        timelines = [
            [t for t in wanted if t.by == by] for by in dict.fromkeys(t.by for t in wanted)
        ]
        by_timeline, sent = self._send(fitted, timelines)
        spans = [result.span for result in sent if result.span]
        is_in_order = all(result.is_in_order for result in sent)
        is_in_order &= all(earlier[1] <= later[0] for earlier, later in pairwise(spans))
        starts = block_starts(self.shards, fitted.recipe)
        for own, partitions in zip(timelines, by_timeline, strict=True):
            setting = Following(fitted, own, len(partitions), starts, is_in_order, self._horizon)
            results = self._run.all(
                follow_keys.on(
                    f"{', '.join(own[0].by)} {at + 1}",
                    setting,
                    at,
                    partition,
                    [pasts.past_files(fitted.files, t.name, at, len(partitions)) for t in own],
                )
                for at, partition in enumerate(partitions)
            )
            blocks = gather([result.scattered for result in results])
            self.shards = annotated(self.shards, [track.name for track in own], blocks)
            if own[0].is_stored:
                self._record(own, results)
        if wanted[0].is_stored:
            self._last_time = max((span[1] for span in spans), default=None)
            self._find_late_rows(fitted, sent)

    def _send(
        self, fitted: Fitted, timelines: Sequence[Sequence[Keyed]]
    ) -> tuple[list[list[Partition]], list[SendResult]]:
        """Send all rows to their keys. Gives each timeline's partitions."""
        tracked = [[each for each in own if isinstance(each, Track)] for own in timelines]
        stored = (pasts.past_files(fitted.files, track.name) for own in tracked for track in own)
        past_rows = max((sum(file.rows or 0 for file in files) for files in stored), default=0)
        rows = sum(shard.rows for shard in self.shards) + past_rows
        # Well below a chunk, so that only the partitions of the heaviest keys need several.
        count = math.ceil(rows / (0.75 * min(map(following.chunk_rows, tracked))))
        setting = Sending(fitted, self._mode, timelines, count)
        sent = self._run.all(
            send_events.on([shard.name for shard in own], own, setting)
            for own in task_shards(self.shards)
        )
        require_few(sum(result.bad_rows for result in sent), self._mode.max_bad_rows)
        scattered = zip(*(result.scattered for result in sent), strict=True)
        return [gather(senders) for senders in scattered], sent

    def _record(self, own: Sequence[Track], results: Sequence[FollowResult]) -> None:
        self._pasts |= {f.name: f for result in results for f in result.files if f.role == "state"}
        heaviest = Counter(dict(pair for result in results for pair in result.heaviest))
        self.summary.heaviest[", ".join(own[0].by)] = heaviest.most_common(following.HEAVIEST_KEYS)
        for track in own:
            if lengths := [r.lengths[track.name] for r in results if track.name in r.lengths]:
                self.summary.lengths[track.name] = list(
                    map(sum, zip_longest(*lengths, fillvalue=0))
                )

    def _find_late_rows(self, fitted: Fitted, sent: Sequence[SendResult]) -> None:
        late = sum((Counter(result.late_rows) for result in sent), Counter[str]())
        for uri, rows in late.items():
            assert fitted.last_time is not None
            text = (
                f"it has {counted(rows, 'row')} from before {time_text(fitted.last_time)}, where "
                "the stored past ends. Histories and windows would miss them or count them twice. "
                "A run over the whole log, without append or `fitted`, gets those right"
            )
            column = fitted.recipe.time.column if fitted.recipe.time else ""
            self.late[uri] = Finding(check="late", column=column, value=rows, limit=0, text=text)
