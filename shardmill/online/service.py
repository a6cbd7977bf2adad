"""What the server does, apart from HTTP: it answers, observes, and follows new publications."""

import logging
import threading
from collections.abc import Callable
from typing import Any

from shardmill.core.manifest import Manifest, manifest_uri, read_manifest
from shardmill.dataset.publications import id_changes
from shardmill.dataset.transform import Observing, goes_on_from, open_transformer, state_of
from shardmill.engine.state import load_fitted
from shardmill.errors import BadInput, ShardmillError, explained
from shardmill.kernels.buffers import Array
from shardmill.online.metrics import Metrics
from shardmill.online.model import Model
from shardmill.serving.events.observed import Observation, Outdated
from shardmill.storage import store

logger = logging.getLogger("shardmill")


class Service:
    """Any number of threads may use it."""

    def __init__(self, location: str, observing: Observing, model: str | None) -> None:
        self._first = manifest = read_manifest(location)
        self._root = root = store.parent(manifest_uri(location))
        fitted = load_fitted(root, manifest, checks_tables=False)
        # A feature that is added later may need columns that today's clients do not send.
        names = list(fitted.plan.served_features)
        self.model = Model(model, names) if model else None
        self.transformer = open_transformer(root, manifest, "error", names, observing)
        self._sizes, self._number = fitted.embedding_sizes(), self.transformer.publication
        self.metrics = Metrics(self.transformer)
        # One request at a time: several would only hand the GIL to and fro at every small kernel.
        self._answering = threading.Lock()
        self._following, self._version = threading.Lock(), ""
        # Why the latest publication is not the one served, and why the store cannot be read.
        self.why_behind = self.store_problem = ""

    def features(self, rows: Any, context: Any) -> tuple[dict[str, Array], int]:
        """A request's features, and the publication that they come from."""
        with self._answering:
            try:
                features, number = self.transformer.answer(rows, context=context)
            except Outdated:  # another server has been quicker
                self.follow()
                features, number = self.transformer.answer(rows, context=context)
            self.metrics.count_ids(features)
        return features, number

    def observe(self, events: Any, log: str | None) -> Observation:
        """Store some events."""
        observation = self.transformer.observe(events, log=log)
        self.metrics.count_events(observation)
        return observation

    def follow(self) -> None:
        """Switch to the latest publication if its ids allow, and take in other servers' events."""
        with self._following:
            self.why_behind = _problem_of(self._switch, self.why_behind)
            self.store_problem = _problem_of(self._catch_up, self.store_problem)
            self.metrics.is_behind.set(bool(self.why_behind))

    def _catch_up(self) -> None:
        if (observed := self.transformer.loaded_plan.observed) is not None:
            observed.catch_up()

    def _switch(self) -> None:
        version = store.stat(manifest_uri(self._root)).fingerprint
        if version == self._version:
            if self.why_behind:
                raise BadInput(self.why_behind)
            return
        latest, self._version = read_manifest(self._root), version
        self._require_same_ids(latest)
        self._version = ""  # any other failure may pass, so the next call tries again
        if self.transformer.switch_to(latest):
            logger.info("Serving publication %d.", self.transformer.publication)
        self._version = version

    def _require_same_ids(self, latest: Manifest) -> None:
        """Refuse a publication whose ids a model of the first one would misread."""
        if latest.job == self._first.job and state_of(latest) == state_of(self._first):
            return
        way = "Start the server again, with a model that was trained on it."
        if latest.job != self._first.job or not goes_on_from(self._first, latest):
            raise BadInput(f"{self._root} has been fitted anew, and has other ids. {way}")
        if self.model:
            fitted = load_fitted(self._root, latest, checks_tables=False)
            for name, change in id_changes(latest, fitted, self._number).items():
                if name in self._sizes and (change.size > self._sizes[name] or len(change.reused)):
                    raise BadInput(f"The ids of {name} have grown or been reused. {way}")


def _problem_of(step: Callable[[], None], known: str) -> str:
    """Take a step, and give the message of its failure. A new one is logged."""
    try:
        with explained():
            step()
    except ShardmillError as error:
        if str(error) != known:
            logger.warning("%s", error)
        return str(error)
    return ""
