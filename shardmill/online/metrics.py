"""What the server tells Prometheus."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from shardmill.dataset.transform import Transformer
from shardmill.kernels.buffers import Array
from shardmill.recipe.durations import SECOND
from shardmill.serving.events.observed import Observation
from shardmill.serving.loaded import LoadedPlan

SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Metrics:
    """The figures of one server."""

    def __init__(self, transformer: Transformer) -> None:
        self._transformer, self._registry = transformer, CollectorRegistry()
        own: dict[str, Any] = {"namespace": "shardmill", "registry": self._registry}
        self.latency = Histogram(
            "request_seconds", "A request's time.", ["path", "status"], buckets=SECONDS, **own
        )
        self.is_behind = Gauge("behind", "1 if the latest publication cannot be followed.", **own)
        self._events = Counter("events", "Events, by what became of them.", ["outcome"], **own)
        self._ids = Counter("ids", "Values looked up in a vocabulary.", ["feature"], **own)
        self._unseen = Counter("unseen_ids", "Those of them that it lacks.", ["feature"], **own)
        self._totals = 0, 0
        for name, meaning, value in (
            ("unseen_share", "The share of all those values that were unseen.", self._share),
            ("newest_event_age_seconds", "The age of the newest event.", self._age),
            ("observed_events", "Events that no publication has yet.", self._observed),
            ("publication", "The one being served.", lambda: transformer.publication),
        ):
            Gauge(name, meaning, **own).set_function(value)
        self._unseen_ids = transformer.loaded_plan, _unseen_ids(transformer.loaded_plan)

    def count_events(self, observation: Observation) -> None:
        for outcome, count in observation._asdict().items():
            self._events.labels(outcome).inc(count)

    def count_ids(self, features: Mapping[str, Array]) -> None:
        if (loaded := self._transformer.loaded_plan) is not self._unseen_ids[0]:
            self._unseen_ids = loaded, _unseen_ids(loaded)
        for name, (places, first, end) in self._unseen_ids[1].items():
            if len(values := features[name]):
                ids = values.reshape(len(values), -1)[:, places]
                unseen = int(np.count_nonzero((first <= ids) & (ids < end)))
                self._ids.labels(name).inc(ids.size)
                self._unseen.labels(name).inc(unseen)
                self._totals = self._totals[0] + ids.size, self._totals[1] + unseen

    def as_text(self) -> bytes:
        return generate_latest(self._registry)

    def _share(self) -> float:
        return self._totals[1] / max(self._totals[0], 1)

    def _age(self) -> float:
        observed = self._transformer.loaded_plan.observed
        return float("nan") if observed is None else time.time() - observed.newest / SECOND

    def _observed(self) -> float:
        return len(self._transformer.loaded_plan.observed or ())


def _unseen_ids(loaded: LoadedPlan) -> dict[str, Array]:
    """By feature or pack: the places of its single ids, and the range of each one's unseen ids."""
    fitted, found = loaded.fitted, {}
    for name, outputs in loaded.features.items():
        place, own = 0, []
        for output in outputs:
            ids, shape = fitted.ids_of(output.node), output.type.shape
            if ids and ids.unseen is not None and ids.unseen_buckets and not shape:
                first = fitted.slots[output.name].placed_id(ids.unseen)
                own.append((place, first, first + ids.unseen_buckets))
            place += shape if isinstance(shape, int) else 1
        if own:
            found[name] = np.array(own).T
    return found
