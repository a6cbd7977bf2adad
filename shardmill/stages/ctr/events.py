"""The exchanges that let a row see the other rows of its keys, before and after the fit."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest

from shardmill.core import memory
from shardmill.core.manifest import StoredFile, TaskResult
from shardmill.core.table import Shard
from shardmill.dataset.daily.journal import Finding
from shardmill.engine import event_names, item_columns
from shardmill.engine.clock import time_text
from shardmill.engine.events import (
    aggregating,
    codebooks,
    counting,
    keyed_aggregates,
    shuffling,
    state_files,
    walking,
)
from shardmill.engine.events.aggregating import AggregateSpec, FromLogs, PartitionResult
from shardmill.engine.events.annotations import (
    ItemCache,
    annotated,
    block_starts,
    row_number_bound,
)
from shardmill.engine.events.keyed_aggregates import Aggregate, KeyBy
from shardmill.engine.events.shuffling import EventTotals, ShuffleSpec
from shardmill.engine.events.state_files import StateUpdate
from shardmill.engine.events.summary import EventSummary
from shardmill.engine.exchange import Partition, gather
from shardmill.engine.run_mode import RunMode
from shardmill.engine.state import Fitted
from shardmill.errors import BadInput
from shardmill.recipe.time_rules import Negatives
from shardmill.report.outcome import counted
from shardmill.stages.ctr.vocabulary import task_shards
from shardmill.stages.run import Run
from shardmill.stages.task import shard_task
from shardmill.tables.mergeable import merged
from shardmill.tables.rejects import require_few

# Real logs settle in a few rounds. A chain of keys that each hold up the next never might.
MAX_CORE_ROUNDS = 200
# The most bytes of items that the histories of a block's rows may be ranges of.
SHARED_BYTES = 128 << 20

# The results of each stream's partitions, and the totals of the events.
Aggregated = tuple[list[list[PartitionResult]], EventTotals]

walk_events = shard_task("walk")(walking.walk_events)
shuffle_events = shard_task("send")(shuffling.shuffle_events)
aggregate_partition = shard_task("follow")(aggregating.aggregate_partition)
count_keys = shard_task("count")(counting.count_keys)
find_rare = shard_task("core")(counting.find_rare)
merge_dropped = shard_task("merge")(counting.merge_dropped)
send_dropped = shard_task("send")(counting.send_dropped)


class KeyedStreams:
    """The work across some days' rows. `shards` gain annotations as it goes on."""

    def __init__(
        self,
        run: Run,
        shards: Sequence[Shard],
        mode: RunMode,
        logs: Mapping[str, Sequence[Shard]],
        update: StateUpdate,
    ) -> None:
        """`logs` has the shards of the second logs."""
        self._logs, self._update = logs, update
        self.shards = list(shards)
        self.summary = EventSummary()
        # The inputs with rows from before the end of the stored past.
        self.late: dict[str, Finding] = {}
        self._run, self._mode = run, mode
        self._key_states: dict[str, StoredFile] = {}
        self._last_time: int | None = None

    def before_fit(self, fitted: Fitted) -> None:
        """Work out which rows there are, and the windows that ops are fitted on."""
        recipe, samples = fitted.recipe, self._mode.samples
        keyed_aggregates.require_no_past_of_drawn_items(fitted.plan)
        self._aggregate(fitted, keyed_aggregates.session_aggregates(recipe))
        self._aggregate(fitted, keyed_aggregates.look_back_aggregates(fitted.plan)[0])
        if (split := recipe.split) and split.last and split.key and samples:
            too_few = sum(split.last.values())
            self._aggregate(
                fitted,
                [keyed_aggregates.LastRowsAggregate(event_names.LAST_ROWS, (split.key,), too_few)],
            )
        if recipe.group:
            self._aggregate(
                fitted, [keyed_aggregates.GroupEndAggregate(event_names.GROUP_END, recipe.group.by)]
            )
        if recipe.negatives and samples:
            self._draw_negatives(fitted, recipe.negatives)

    def after_fit(self, fitted: Fitted) -> Fitted:
        """Make the histories and the other windows. Gives the state with each key's new past."""
        self._aggregate(fitted, keyed_aggregates.look_back_aggregates(fitted.plan)[1])
        others = {n: f for n, f in fitted.files.items() if not n.startswith(state_files.FOLDER)}
        earlier, cut = fitted.last_time, self._update.cut
        earlier = earlier if earlier is None or cut is None else min(earlier, cut)
        times = [time for time in (earlier, self._last_time) if time is not None]
        return replace(
            fitted,
            files=others | dict(sorted(self._key_states.items())),
            last_time=max(times, default=None),
            exact_from=self._update.exact_from,
        )

    def _draw_negatives(self, fitted: Fitted, rule: Negatives) -> None:
        """Find the items and the columns that describe them, and draw for every positive row."""
        plan, given = fitted.plan, rule.item_columns
        columns = item_columns.candidates(plan)
        keys = [(rule.column,), rule.by] if columns and given is None else [(rule.column,)]
        streams = [[keyed_aggregates.TrainingKeys("items", by, columns)] for by in keys]
        sent, _ = self._shuffle(self._shuffle_spec(fitted, streams), self.shards)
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
        keyed_aggregates.require_no_past_of_drawn_items(plan, describing)
        items = tuple(result.table for result in by_item)
        self._aggregate(fitted, keyed_aggregates.negatives_aggregates(plan, items, describing))

    def find_core(self, fitted: Fitted) -> None:
        """Drop the rows of rare keys, and again, until no key is rare."""
        run, core = self._run, fitted.recipe.core
        streams = [[KeyBy(event_names.CORE, (column,))] for column in core]
        by_column, _ = self._shuffle(self._shuffle_spec(fitted, streams), self.shards)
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
            self.shards = annotated(self.shards, [event_names.CORE], [sent.annotations])

    def _aggregate(self, fitted: Fitted, wanted: Sequence[Aggregate]) -> None:
        """Annotate every row with the results of some aggregates."""
        if not wanted:
            return
        streams = [
            [each for each in wanted if each.by == by]
            for by in dict.fromkeys(each.by for each in wanted)
        ]
        shuffle = self._shuffle_spec(fitted, streams)
        spec = AggregateSpec(
            fitted,
            streams,
            shuffle.partitions,
            shuffle.codebooks,
            block_starts(self.shards, fitted.recipe),
            sum(shard.rows for shard in self.shards),
            self._shared_bytes(),
            self._update,
        )
        logs = self._send_logs(shuffle)
        for each in (own for own in wanted if own.is_stored):
            kept = state_files.storage_plan(fitted.files, each, self._update).kept
            self._key_states |= {file.name: file for file in kept}
        by_stream, totals = self._walk(shuffle, spec, logs) or self._exchange(shuffle, spec, logs)
        items = ItemCache(spec.shared_bytes)
        for own, results in zip(streams, by_stream, strict=True):
            files = [file for result in results for file in result.annotations]
            self.shards = annotated(self.shards, [each.name for each in own], files, items)
            if own[0].is_stored:
                self._record(own, results)
        if wanted[0].is_stored:
            self._last_time = totals.span[1] if totals.span else None
            self._find_late_rows(fitted, totals)

    def _send_logs(self, spec: ShuffleSpec) -> list[list[FromLogs]]:
        """Send the second logs' events to their keys. Gives them by stream and partition."""
        found = [[dict[str, Partition]() for _ in range(spec.partitions)] for _ in spec.streams]
        for log, shards in self._logs.items():
            if shards and any(each.log == log for own in spec.streams for each in own):
                own = replace(spec, fitted=spec.fitted.of_log(log), log=log, row_type="int64")
                for stream, partitions in zip(found, self._shuffle(own, shards)[0], strict=True):
                    for at, partition in enumerate(partitions):
                        stream[at][log] = partition
        return [list(stream) for stream in found]

    def _walk(
        self, shuffle: ShuffleSpec, spec: AggregateSpec, logs: list[list[FromLogs]]
    ) -> Aggregated | None:
        """Aggregate in one task's memory. None if the events or the run do not allow that."""
        runner, room = self._run.runner, self._room()
        # On a cluster one task has one thread. What looks ahead needs all of a key's rows first.
        is_cramped = runner.cluster_size is not None or (
            room is not None and room < walking.WALK_MEMORY
        )
        if self.shards and (is_cramped or not spec.streams[0][0].is_stored):
            return None
        names = [shard.name for shard in self.shards] or ["past"]
        result = self._run.one(walk_events.on(names, task_shards(self.shards), shuffle, spec, logs))
        self._keep_states([result])
        return (result.streams, result.totals) if result.streams else None

    def _exchange(
        self, shuffle: ShuffleSpec, spec: AggregateSpec, logs: list[list[FromLogs]]
    ) -> Aggregated:
        """Send the events to their keys through work files, and aggregate each partition."""
        by_stream, totals = self._shuffle(shuffle, self.shards)
        calls = (
            aggregate_partition.on(
                f"{', '.join(own[0].by)} {at + 1}",
                spec,
                stream,
                at,
                partition,
                totals.is_in_order,
                logs[stream][at],
            )
            for stream, own in enumerate(spec.streams)
            for at, partition in enumerate(by_stream[stream])
        )
        # What looks ahead holds more than a chunk, so bounded memory takes one at a time.
        is_light = spec.streams[0][0].is_stored or not self._run.runner.memory
        results = self._run.all(calls, single_threaded=is_light)
        self._keep_states(results)
        partitions = (result.partition for result in results)
        return [[next(partitions) for _ in own] for own in by_stream], totals

    def _keep_states(self, results: Sequence[TaskResult]) -> None:
        files = (file for result in results for file in result.files)
        self._key_states |= {file.name: file for file in files if file.role == "state"}

    def _room(self) -> int | None:
        """The bytes that a worker has beside its threads' blocks, if its memory is bounded."""
        runner = self._run.runner
        return memory.room(runner.memory, runner.pool.workers) if runner.memory else None

    def _shared_bytes(self) -> int:
        """How much of the histories' items the write may hold, in place of a list for each row."""
        if self._run.runner.cluster_size is not None:  # where every task would fetch them all
            return 0
        room = self._room()
        return SHARED_BYTES if room is None else min(SHARED_BYTES, room // 4)

    def _shuffle_spec(self, fitted: Fitted, streams: Sequence[Sequence[KeyBy]]) -> ShuffleSpec:
        aggregated = [[each for each in own if isinstance(each, Aggregate)] for own in streams]
        aggregates = [each for own in aggregated for each in own]
        stored = (state_files.key_state_files(fitted.files, each.name) for each in aggregates)
        state_rows = max((sum(file.rows or 0 for file in files) for files in stored), default=0)
        of_logs = (self._logs.get(log or "", ()) for log in {each.log for each in aggregates})
        rows = sum(shard.rows for own in (self.shards, *of_logs) for shard in own) + state_rows
        # Well below a chunk, so that only the partitions of the heaviest keys need several.
        count = math.ceil(rows / (0.75 * min(map(aggregating.chunk_rows, aggregated)))) or 1
        chosen = codebooks.choose_codebooks(fitted, aggregates, count, rows, self._room())
        is_narrow = aggregates and row_number_bound(self.shards, fitted.recipe) <= 2**32
        row_type = "uint32" if is_narrow else "int64"
        return ShuffleSpec(fitted, self._mode, streams, count, chosen, row_type, self._update.cut)

    def _shuffle(
        self, spec: ShuffleSpec, shards: Sequence[Shard]
    ) -> tuple[list[list[Partition]], EventTotals]:
        """Send some shards' rows to their keys. Gives each stream's partitions."""
        sent = self._run.all(
            shuffle_events.on([shard.name for shard in own], own, spec)
            for own in task_shards(shards)
        )
        totals = merged(result.totals for result in sent)
        require_few(totals.bad_rows, self._mode.max_bad_rows)
        scattered = zip(*(result.scattered for result in sent), strict=True)
        return [gather(senders) for senders in scattered], totals

    def _record(self, own: Sequence[Aggregate], results: Sequence[PartitionResult]) -> None:
        heaviest = Counter(dict(pair for result in results for pair in result.heaviest))
        self.summary.heaviest[", ".join(own[0].by)] = heaviest.most_common(
            aggregating.HEAVIEST_KEYS
        )
        for aggregate in own:
            if lengths := [
                r.lengths[aggregate.name] for r in results if aggregate.name in r.lengths
            ]:
                self.summary.lengths[aggregate.name] = list(
                    map(sum, zip_longest(*lengths, fillvalue=0))
                )

    def _find_late_rows(self, fitted: Fitted, totals: EventTotals) -> None:
        for uri, rows in totals.late_rows.items():
            assert fitted.last_time is not None
            text = (
                f"it has {counted(rows, 'row')} from before {time_text(fitted.last_time)}, where "
                "the stored past ends. Histories and windows would miss them or count them twice. "
                "A run over the whole log, without `fitted`, gets those right"
            )
            column = fitted.recipe.time.column if fitted.recipe.time else ""
            self.late[uri] = Finding(check="late", column=column, value=rows, limit=0, text=text)
