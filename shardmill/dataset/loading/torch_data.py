"""The loader as a PyTorch dataset, for `DataLoader`'s workers and the libraries built on it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from shardmill.core.extras import import_extra
from shardmill.dataset.loading.arrays import ArrayForm, Batch, varies
from shardmill.dataset.loading.callers import (
    Callers,
    Dispatch,
    accelerate_methods,
    callers,
    is_torchdata_calling,
)
from shardmill.dataset.loading.feed import Feed, Place
from shardmill.dataset.loading.loader import Loader
from shardmill.dataset.loading.passes import Pass
from shardmill.dataset.loading.shared_passes import SharedPasses
from shardmill.errors import BadInput

torch = import_extra("torch", "torch")
# The key in a worker's state for what its position is only valid with.
_DEALING = "dealing"
_DO_NOT_PREPARE = (
    "Leave the loader out of `accelerator.prepare`: each process already reads its own rows."
)


def as_tensors(batch: Batch) -> dict[str, Any]:
    """Numbers as tensors over the same memory, and text as lists."""
    return {
        name: values.tolist() if values.dtype.kind == "T" else torch.from_numpy(values)
        for name, values in batch.items()
    }


class Worker(NamedTuple):
    """One of a `DataLoader`'s workers. Without workers, the training process is the only one."""

    number: int = 0
    workers: int = 1


class TorchDataset(Loader, torch.utils.data.IterableDataset):  # type: ignore[name-defined,misc]
    """Whole batches of tensors. Iterate it, or give it to `DataLoader(it, batch_size=None)`."""

    def __init__(
        self, feed: Feed, form: ArrayForm, convert: Callable[[Batch], Any], lists: str
    ) -> None:
        super().__init__(feed, form, SharedPasses())
        self._convert, self._lists = convert, lists
        self._is_placed_by_user = False
        # What `StatefulDataLoader` has loaded for the pass that it is about to begin.
        self._restored: Place | None = None
        # In a worker: who started it, and its passes so far.
        self._callers, self._worker_passes = Callers(), 0

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_callers": callers()}

    def __len__(self) -> int:
        return self._feed_for(callers()).steps().count

    def __iter__(self) -> Iterator[Any]:
        found, worker = callers(), _worker()
        if worker and found == Callers():
            found = self._callers
        feed, (number, workers) = self._feed_for(found), worker or Worker()
        begun = self._passes.begin(number, workers, reads_ahead=bool(worker or found.dispatch))
        start, restored = self._start_of(begun, found)
        self._worker_passes += bool(worker)
        if found.dispatch:
            self._require_exact(found.dispatch, feed, restored or start)
        # A worker's own state points at its own next step.
        start, first = (restored, 0) if restored else (start, number)
        return map(self._convert, self._read(feed, begun.number, start, first, workers))

    def set_epoch(self, epoch: int) -> None:
        methods = accelerate_methods()
        # Accelerate counts epochs from 0 before each pass, which would undo a resume.
        if "__iter__" not in methods or not self._is_placed_by_user:
            super().set_epoch(epoch)
            self._is_placed_by_user = not methods

    def state_dict(self, steps: int | None = None) -> dict[str, Any]:
        if _worker():
            return super().state_dict(steps) | {_DEALING: self._dealing()}
        if steps is None and self._passes.is_read_ahead and not is_torchdata_calling():
            raise BadInput(
                "Workers read ahead, as Accelerate does, so only the training loop knows how far "
                "it has come. Call `state_dict(steps)` there, with the batches taken since "
                "`set_epoch` or `load_state_dict`. Or use torchdata's `StatefulDataLoader`."
            )
        return super().state_dict(steps)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if is_torchdata_calling():
            state = dict(state)
            if (dealing := state.pop(_DEALING, None)) and dealing != self._dealing():
                raise BadInput(
                    f"This state of a `StatefulDataLoader` was saved with {dealing}, not "
                    f"{self._dealing()}. Give the same again. A state from the dataset's own "
                    "`state_dict(steps)` resumes with any."
                )
            self._restored = self._feed.place_of(state)
        elif _worker():
            raise BadInput("Call `load_state_dict` in the training process, not in a worker.")
        else:
            super().load_state_dict(state)
            self._is_placed_by_user = True

    def _start_of(self, begun: Pass, found: Callers) -> tuple[Place, Place | None]:
        """Where a pass starts, and the place that torchdata restored, if that still counts."""
        start, restored, self._restored = begun.start, self._restored, None
        if progress := found.lightning:
            # Lightning calls `set_epoch` only on samplers, and a persistent worker asks it once.
            if self._worker_passes or not progress.steps:
                return Place(progress.epoch + self._worker_passes, 0), None
            if not start.position:
                start = self._feed.after(Place(progress.epoch, 0), progress.steps)
        # torchdata loads a state only as the pass begins, so after the user's `set_epoch`.
        elif restored and begun.follows_set_epoch and restored.epoch != start.epoch:
            return start, None
        return start, restored

    def _feed_for(self, found: Callers) -> Feed:
        """The rank's own batches, or those of all ranks for Accelerate to deal out."""
        if found.is_resharded:
            raise BadInput(f"Accelerate would drop or repeat whole batches. {_DO_NOT_PREPARE}")
        is_dealt = found.dispatch and found.dispatch.processes == self._feed.ranks.world_size
        return self._feed.undivided() if is_dealt else self._feed

    def _dealing(self) -> str:
        """What decides the steps that follow a worker's position."""
        workers = (_worker() or Worker()).workers
        rows = self._feed.batch_size * self._feed.ranks.world_size
        return f"{workers} workers and {rows} rows a step" if workers > 1 else "1 worker"

    def _require_exact(self, dispatch: Dispatch, feed: Feed, start: Place) -> None:
        """Refuse what Accelerate's dispatcher would cut in the wrong place, repeat or lose."""
        lists = [each["name"] for each in feed.schema if varies(each)]
        text = [each["name"] for each in feed.schema if each["type"] == "string"]
        steps, shares = feed.steps(start.position), dispatch.processes
        rows = steps.position(steps.count) - start.position
        if self._lists == "keyed" or (lists and self._lists == "jagged"):
            problem = "would cut jagged lists in the wrong places"
        elif shares > 1 and (lists or text):
            problem = f"cannot join batches of {[*lists, *text][0]!r}, whose length varies"
        elif rows % shares:
            problem = f"would repeat rows, since {rows:,} do not divide among {shares} processes"
        elif shares > 1 and dispatch.saves_state:
            problem = "would save a state that is ahead of the trainer"
        else:
            return
        raise BadInput(f"Accelerate {problem}. {_DO_NOT_PREPARE}")


def _worker() -> Worker | None:
    info = torch.utils.data.get_worker_info()
    return Worker(info.id, info.num_workers) if info else None
