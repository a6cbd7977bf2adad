"""Where each pass over a loader starts."""

from typing import NamedTuple

import numpy as np

from shardmill.dataset.loading.feed import Place
from shardmill.errors import BadInput
from shardmill.kernels.buffers import Array

MAX_WORKERS = 1024
# The cells of `Passes`. Those after the origin hold the number of a pass, from 1, or 0 for none:
# the first since the origin was set, the first since `set_epoch`, the first to reach the epoch's
# end from the origin, the last that was read ahead of the trainer, and each worker's latest.
_EPOCH, _POSITION, _AFTER_MOVE, _AFTER_SET_EPOCH, _FINISHED, _READ_AHEAD, _LATEST = range(7)


class Pass(NamedTuple):
    """One loop over a loader."""

    number: int
    start: Place
    follows_set_epoch: bool


class Passes:
    """A loader's origin, and the passes that were made from it.

    Passes start at the origin until one reaches the end of the epoch, so a look at the first batch
    does not use up a loaded position. Later passes take the whole epoch. All that workers must
    agree on is in one array, which a subclass can put in shared memory.
    """

    def __init__(self) -> None:
        self._cells: Array = np.zeros(_LATEST + MAX_WORKERS, np.int64)
        self._is_just_loaded = False

    @property
    def cells(self) -> Array:
        return self._cells

    @property
    def origin(self) -> Place:
        """Where the last `set_epoch` or `load` put the loader."""
        return Place(int(self.cells[_EPOCH]), int(self.cells[_POSITION]))

    @property
    def is_read_ahead(self) -> bool:
        """Whether a pass from the origin has been read ahead of the trainer."""
        return bool(self.cells[_READ_AHEAD])

    def load(self, place: Place) -> None:
        """Move the origin to a saved place."""
        self._move_to(place)
        self.cells[_AFTER_SET_EPOCH], self._is_just_loaded = 0, True

    def set_epoch(self, epoch: int) -> None:
        """Move the origin to an epoch's start, unless it is a loaded place in that epoch."""
        # A look at the first batch may reach the end, if little is left or workers read ahead.
        resumes = self._is_just_loaded or not self.cells[_FINISHED]
        self._move_to(self.origin if resumes and epoch == self.origin.epoch else Place(epoch, 0))
        self.cells[_AFTER_SET_EPOCH], self._is_just_loaded = self.cells[_AFTER_MOVE], False

    def begin(self, worker: int = 0, workers: int = 1, *, reads_ahead: bool = False) -> Pass:
        """Count a worker's next pass. All workers of a pass get the same answer."""
        if workers > MAX_WORKERS:
            raise BadInput(f"A rank can have at most {MAX_WORKERS:,} workers, not {workers:,}.")
        cells = self.cells
        number = int(cells[_LATEST + worker]) + 1
        # Also for workers that this pass lacks, since the next may have more.
        cells[_LATEST + worker :: workers] = number
        cells[_READ_AHEAD] = number if reads_ahead else 0
        start = Place(self.origin.epoch, 0) if 0 < cells[_FINISHED] < number else self.origin
        return Pass(number, start, number == cells[_AFTER_SET_EPOCH])

    def finish(self, number: int, steps: int) -> None:
        """Record that a pass of so many steps has given the epoch's last."""
        self._is_just_loaded &= steps <= 1
        if number >= self.cells[_AFTER_MOVE] and not self.cells[_FINISHED]:
            self.cells[_FINISHED] = number

    def _move_to(self, place: Place) -> None:
        cells = self.cells
        cells[_EPOCH], cells[_POSITION] = place
        cells[_AFTER_MOVE] = cells[_LATEST] + 1
        cells[_FINISHED] = cells[_READ_AHEAD] = 0
