"""All that a run's rows get from other rows: the core, labels, and each replay's features."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from shardmill.core.table import Shard
from shardmill.dataset.daily.corrections import PartKey, Replay
from shardmill.dataset.daily.journal import Finding
from shardmill.engine.day_shard import stem_of
from shardmill.engine.events import state_files
from shardmill.engine.events.attribution import Credits
from shardmill.engine.events.state_files import StateUpdate
from shardmill.engine.events.summary import EventSummary
from shardmill.engine.state import Fitted
from shardmill.recipe.model import looks_across_rows
from shardmill.stages.ctr.events import KeyedStreams
from shardmill.stages.ctr.labels import with_labels
from shardmill.stages.ctr.planning import Agenda
from shardmill.stages.run import Run


class AcrossRows:
    """Annotates the shards of an agenda, in two steps with the fit between them."""

    def __init__(self, run: Run, agenda: Agenda) -> None:
        self._run, self._agenda = run, agenda
        self._shards = dict(agenda.shards)
        self._replays: list[tuple[Replay, KeyedStreams]] = []
        # By stem, the shards as each replay has left them.
        self._replayed: list[dict[str, list[Shard]]] = []
        self.summary = EventSummary()
        # What became of second logs' events, by their day and label.
        self.credits: dict[str, dict[str, Credits]] = {}
        # The inputs with rows from before the end of a past that was taken over.
        self.late: dict[str, Finding] = {}

    def before_fit(self, fitted: Fitted) -> None:
        """Work out which rows there are, their labels, and the windows that ops are fitted on."""
        agenda, recipe = self._agenda, fitted.recipe
        if not looks_across_rows(recipe):
            return
        if recipe.core and agenda.mode.samples:
            streams = self._streams(self._shards, StateUpdate(stores=False))
            streams.find_core(fitted)
            self._shards |= _by_stem(streams.shards)
            self.summary.core_rounds = streams.summary.core_rounds
        if recipe.labels_from_logs and not agenda.mode.events:
            shards, logs = self._by_log(agenda.work.for_labels)
            shards, credits = with_labels(self._run, fitted, agenda.mode, shards, logs)
            self._shards |= _by_stem(shards)
            self.credits = {
                stem: own for stem, own in credits.items() if stem in agenda.work.credited
            }
        self._replays = [
            (each, self._streams(each.days, each.update)) for each in agenda.work.replays
        ]
        for replay, streams in self._replays:
            streams.before_fit(_past_for(replay, fitted))
        self._replayed = [_by_stem(streams.shards) for _, streams in self._replays]

    def after_fit(self, fitted: Fitted) -> Fitted:
        """Make the histories and the other windows. Gives the state with each key's new past."""
        stored = fitted
        for replay, streams in self._replays:
            after = streams.after_fit(_past_for(replay, fitted))
            if replay.update.stores:
                stored, found = after, streams.summary
                self.summary.heaviest, self.summary.lengths = found.heaviest, found.lengths
                sees_own_past = fitted.plan.own_look_backs or fitted.recipe.sessions
                self.late = (
                    streams.late if sees_own_past and not self._agenda.setup.published else {}
                )
        self._replayed = [_by_stem(streams.shards) for _, streams in self._replays]
        return stored

    def of_part(self, key: PartKey) -> list[Shard]:
        """The shards of a part's day, with the annotations that the part's rows need."""
        for (replay, _), shards in zip(self._replays, self._replayed, strict=True):
            if key in replay.parts and key[1] in shards:
                return shards[key[1]]
        return self._shards[key[1]]

    def of_days(self, stems: Iterable[str]) -> list[Shard]:
        """The annotated shards of those of some days that are written."""
        keys = {key[1]: key for key in self._agenda.work.parts}
        stems = self._agenda.of_log(None, stems)
        return [shard for stem in stems if stem in keys for shard in self.of_part(keys[stem])]

    def of_logs(self, stems: Iterable[str]) -> dict[str, list[Shard]]:
        """By second log, the shards of those of some days that are its own."""
        return self._by_log(stems)[1]

    def _by_log(self, stems: Iterable[str]) -> tuple[list[Shard], dict[str, list[Shard]]]:
        agenda, stems = self._agenda, set(stems)

        def shards_of(log: str | None) -> list[Shard]:
            return [shard for stem in agenda.of_log(log, stems) for shard in self._shards[stem]]

        return shards_of(None), {log: shards_of(log) for log in agenda.setup.recipe.logs}

    def _streams(self, stems: Iterable[str], update: StateUpdate) -> KeyedStreams:
        shards, logs = self._by_log(stems)
        return KeyedStreams(self._run, shards, self._agenda.mode, logs, update)


def _past_for(replay: Replay, fitted: Fitted) -> Fitted:
    """The state as a replay starts from it."""
    if replay.continues:
        return fitted
    files = {name: f for name, f in fitted.files.items() if not name.startswith(state_files.FOLDER)}
    return replace(fitted, files=files, last_time=None, exact_from=None)


def _by_stem(shards: Sequence[Shard]) -> dict[str, list[Shard]]:
    found: dict[str, list[Shard]] = {}
    for shard in shards:
        found.setdefault(stem_of(shard), []).append(shard)
    return found
