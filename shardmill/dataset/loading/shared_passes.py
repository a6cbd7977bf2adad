"""A loader's passes in shared memory, through which persistent workers hear `set_epoch`."""

import os
from typing import Any
from weakref import WeakSet

from shardmill.core.extras import import_extra
from shardmill.dataset.loading.passes import Passes
from shardmill.kernels.buffers import Array

torch = import_extra("torch", "torch")
_instances: WeakSet["SharedPasses"] = WeakSet()


class SharedPasses(Passes):
    """Passes that a process shares with its `DataLoader` workers, and with no other process.

    A copy that `pickle` made, or that a rank got from its launcher, moves to memory of its own.
    """

    def __init__(self) -> None:
        super().__init__()
        self._cells, self._owner = torch.from_numpy(self._cells), os.getpid()
        _instances.add(self)

    @property
    def cells(self) -> Array:
        cells: Array = self.shared().numpy()
        return cells

    def shared(self) -> Any:
        """The cells as a tensor that workers started from now on will share."""
        tensor: Any = self._cells
        is_ours = tensor.is_shared() and self._owner == os.getpid()
        if not is_ours and not torch.utils.data.get_worker_info():
            self._cells, self._owner = tensor.clone().share_memory_(), os.getpid()
        return self._cells

    def __getstate__(self) -> dict[str, Any]:
        self.shared()
        return self.__dict__

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        _instances.add(self)


def _share_all() -> None:
    for passes in list(_instances):
        passes.shared()


os.register_at_fork(before=_share_all)
