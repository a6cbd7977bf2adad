"""The loader: one rank's batches, with a place in the epoch that can be saved and restored."""

from collections.abc import Iterator, Mapping
from typing import Any

from shardmill.dataset.loading.arrays import ArrayForm, Batch
from shardmill.dataset.loading.feed import Feed, Place
from shardmill.dataset.loading.passes import Passes
from shardmill.dataset.loading.selection import whole_number


class Loader:
    """One rank's batches, as dicts of NumPy arrays. `Dataset.loader` makes one.

    Each `for` loop over it is one pass: the whole epoch, or after `load_state_dict`, its rest.
    """

    def __init__(self, feed: Feed, form: ArrayForm, passes: Passes | None = None) -> None:
        self._feed, self._form, self._passes = feed, form, passes or Passes()
        # Where the next step of the latest pass starts.
        self._reached = Place(0, 0)

    def __len__(self) -> int:
        """The steps of a whole epoch, which are the same on every rank."""
        return self._feed.steps().count

    def __iter__(self) -> Iterator[Batch]:
        begun = self._passes.begin()
        return self._read(self._feed, begun.number, begun.start)

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass. A loaded state of this same epoch still resumes.

        Args:
            epoch: Its number, from 0. All ranks must give the same.
        """
        self._passes.set_epoch(whole_number("epoch", epoch, least=0))
        self._reached = self._passes.origin

    def state_dict(self, steps: int | None = None) -> dict[str, Any]:
        """The place after the last batch that was handed out, as a few plain values.

        All ranks give the same state after the same step.

        Args:
            steps: If something reads ahead of the trainer, how many batches the trainer has taken
                since the last `set_epoch` or `load_state_dict`.

        Returns:
            A dict that JSON can hold, for `load_state_dict`.

        Example:
            ```python
            checkpoint = {"model": model.state_dict(), "loader": loader.state_dict()}
            ```
        """
        place = self._reached if steps is None else self._feed.after(self._passes.origin, steps)
        return self._feed.state_at(place)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from a state, which any number of ranks may have saved.

        A state from an earlier publication that is still kept takes this loader back to that one.

        Args:
            state: What `state_dict` gave.

        Raises:
            BadInput: If the state was saved on other rows, or in another order.
        """
        self._reached = self._feed.place_of(state)
        self._passes.load(self._reached)

    def _read(
        self, feed: Feed, number: int, start: Place, worker: int = 0, workers: int = 1
    ) -> Iterator[Batch]:
        """One worker's batches in a pass, which keep `state_dict` up to date."""
        steps = feed.steps(start.position, worker, workers)

        def reach(step: int) -> None:
            self._reached = Place(start.epoch, steps.position(min(step, steps.count)))

        def batches() -> Iterator[Batch]:
            read = feed.read(start, self._form, worker, workers)
            for step, batch in zip(steps.own, read, strict=True):
                reach(step + workers)
                if step == steps.count - 1:
                    self._passes.finish(number, steps.count)
                yield batch

        # Not in the generator, since a state may be asked for before the first batch.
        reach(worker)
        if not steps.count:
            self._passes.finish(number, steps.count)
        return batches()
