"""Telling which training library is iterating a dataset.

Accelerate, Lightning and torchdata each change what a pass must give, and tell an
`IterableDataset` nothing. So the call stack is read. A forked worker inherits that stack, and for
a spawned one it is read while the dataset is pickled.
"""

import inspect
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

_ACCELERATE = "accelerate.data_loader"
_LIGHTNING_LOOPS = "lightning.pytorch.loops", "pytorch_lightning.loops"


class Dispatch(NamedTuple):
    """Accelerate's `DataLoaderDispatcher`, whose process 0 reads, joins and cuts all batches."""

    processes: int
    saves_state: bool


class Progress(NamedTuple):
    """Where Lightning's trainer is: its epoch, and the steps taken in it before a restart."""

    epoch: int
    steps: int


class Callers(NamedTuple):
    """The libraries that a pass is for."""

    dispatch: Dispatch | None = None
    # Accelerate's `IterableDatasetShard`, which keeps only some batches on each process.
    is_resharded: bool = False
    lightning: Progress | None = None


def callers() -> Callers:
    """The libraries on the call stack."""
    found = Callers()
    is_fetching = False
    for module, frame in _frames():
        if module == _ACCELERATE:
            caller: Any = frame.f_locals.get("self")
            if type(caller).__name__ == "IterableDatasetShard":
                found = found._replace(is_resharded=True)
            elif type(caller).__name__ == "DataLoaderDispatcher":
                found = found._replace(dispatch=_dispatch_of(caller))
        elif module.startswith(_LIGHTNING_LOOPS):
            is_fetching |= module.endswith(".fetchers")
            if is_fetching and module.endswith(".fit_loop"):
                loop = frame.f_locals["self"]
                return found._replace(
                    lightning=_progress_of(loop) if loop.trainer.training else None
                )
    return found


def accelerate_methods() -> set[str]:
    """The methods of Accelerate's loaders that are on the call stack."""
    return {frame.f_code.co_name for module, frame in _frames() if module == _ACCELERATE}


def is_torchdata_calling() -> bool:
    """Whether the call comes from torchdata's `StatefulDataLoader`."""
    return any(module.startswith("torchdata.stateful_dataloader") for module, _ in _frames())


def _frames() -> Iterator[tuple[str, FrameType]]:
    frame = inspect.currentframe()
    while frame:
        yield frame.f_globals.get("__name__", ""), frame
        frame = frame.f_back


def _dispatch_of(loader: Any) -> Dispatch:
    from accelerate import PartialState

    # A stateful loader begins its first pass before it has all of its attributes.
    saves_state = vars(loader).get("use_stateful_dataloader", False)
    return Dispatch(PartialState().num_processes, saves_state)


def _progress_of(fit_loop: Any) -> Progress:
    epochs, batches = fit_loop.epoch_progress.total, fit_loop.epoch_loop.batch_progress
    if not fit_loop.restarting or not batches.current.processed:
        return Progress(epochs.processed, 0)
    # After a checkpoint that was saved on an epoch's last batch, the first pass is the next epoch.
    is_validating = epochs.processed < epochs.started and (
        batches.current.completed == batches.current.processed
    )
    if batches.is_last_batch and not is_validating:
        return Progress(epochs.started, 0)
    return Progress(epochs.started - 1, batches.current.processed)
