"""The loader: one rank's batches, with a place in the epoch that can be saved and restored."""

from collections.abc import Iterator, Mapping
from typing import Any

from shardmill.dataset.loading.arrays import Batch, Form
from shardmill.dataset.loading.feed import Feed, Place
from shardmill.dataset.loading.selection import whole_number


class Loader:
    """One rank's batches, as dicts of NumPy arrays. `Dataset.loader` makes one.

    Each `for` loop over it is one pass: the whole epoch, or after `load_state_dict`, its rest.
    """

    def __init__(self, feed: Feed, form: Form) -> None:
        self._feed, self._form = feed, form
        # Where the last `set_epoch` or `load_state_dict` put it, and how far it has come since.
        self._origin = self._reached = Place(0, 0)
        self._has_begun = False

    def __len__(self) -> int:
        """The steps of a whole epoch, which are the same on every rank."""
        return self._feed.steps().count

    def __iter__(self) -> Iterator[Batch]:
        start = Place(self._origin.epoch, 0) if self._has_begun else self._origin
        self._has_begun, self._reached = True, start
        steps = self._feed.steps(start.position)
        for taken, batch in enumerate(self._feed.read(start, self._form), 1):
            self._reached = Place(start.epoch, steps.position(taken))
            yield batch

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass. A loaded state of this same epoch still resumes.

        Args:
            epoch: Its number, from 0. All ranks must give the same.
        """
        epoch = whole_number("epoch", epoch, least=0)
        if self._has_begun or epoch != self._origin.epoch:
            self._move_to(Place(epoch, 0))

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
        place = self._reached if steps is None else self._feed.after(self._origin, steps)
        return self._feed.state_at(place)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from a state, which any number of ranks may have saved.

        Args:
            state: What `state_dict` gave.

        Raises:
            BadInput: If the state was saved on other rows, or in another order.
        """
        self._move_to(self._feed.place_of(state))

    def _move_to(self, place: Place) -> None:
        self._origin = self._reached = place
        self._has_begun = False
