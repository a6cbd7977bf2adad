"""The loader as a PyTorch dataset, which knows of process groups and of `DataLoader`'s workers."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from shardmill.core.errors import BadInput
from shardmill.core.extras import import_extra
from shardmill.dataset.loading.arrays import Batch, Form
from shardmill.dataset.loading.feed import Feed, Place
from shardmill.dataset.loading.loader import Loader

torch = import_extra("torch", "torch")
MAX_WORKERS = 1024


def group_ranks() -> tuple[int, int] | tuple[None, None]:
    """This process's rank and world size, if it has joined a process group."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return None, None


def as_tensors(batch: Batch) -> dict[str, Any]:
    """Numbers as tensors over the same memory, and text as lists."""
    return {
        name: values.tolist() if values.dtype.kind == "T" else torch.from_numpy(values)
        for name, values in batch.items()
    }


class TorchDataset(Loader, torch.utils.data.IterableDataset):  # type: ignore[name-defined,misc]
    """Whole batches of tensors. Iterate it, or give it to `DataLoader(it, batch_size=None)`."""

    def __init__(
        self, feed: Feed, form: Form, convert: Callable[[Batch], Any], *, found_rank: bool
    ) -> None:
        super().__init__(feed, form)
        self._convert, self._found_rank = convert, found_rank
        # Persistent workers keep their copy of this object, so they learn the origin from here.
        self._shared_origin = torch.zeros(2, dtype=torch.int64).share_memory_()
        # Which workers have begun a pass since then.
        self._begun = torch.zeros(MAX_WORKERS, dtype=torch.bool).share_memory_()

    def __iter__(self) -> Iterator[Any]:
        if self._found_rank and group_ranks()[1] not in (None, self._feed.world_size):
            raise BadInput(
                "This dataset was made before `init_process_group`, so it does not know its rank. "
                "Make it afterwards, or give `rank` and `world_size`."
            )
        worker = torch.utils.data.get_worker_info()
        batches = self._of_worker(worker.id, worker.num_workers) if worker else super().__iter__()
        return map(self._convert, batches)

    def set_epoch(self, epoch: int) -> None:
        self._has_begun |= bool(self._begun.any())
        super().set_epoch(epoch)

    def state_dict(self, steps: int | None = None) -> dict[str, Any]:
        if steps is None and (torch.utils.data.get_worker_info() or self._begun.any()):
            raise BadInput(
                "Workers read ahead, so only the training loop knows how far it has come. Call "
                "`state_dict(steps)` there, with the batches taken since `set_epoch` or "
                "`load_state_dict`. Or use `num_workers=0`: the dataset has threads of its own."
            )
        return super().state_dict(steps)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if torch.utils.data.get_worker_info():
            raise BadInput("Call `load_state_dict` in the training process, not in a worker.")
        super().load_state_dict(state)

    def _move_to(self, place: Place) -> None:
        super()._move_to(place)
        self._shared_origin[:] = torch.tensor(place)
        self._begun[:] = False

    def _of_worker(self, worker: int, workers: int) -> Iterator[Batch]:
        if workers > MAX_WORKERS:
            raise BadInput(f"A rank can have at most {MAX_WORKERS:,} workers, not {workers:,}.")
        epoch, position = self._shared_origin.tolist()
        start = Place(epoch, 0 if self._begun[worker] else position)
        self._begun[worker::workers] = True
        return self._feed.read(start, self._form, worker, workers)
