"""What every reader for training shares: one rank's view of an order, and places within it."""

import copy
import json
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import xxhash
from pydantic import NonNegativeInt, ValidationError

from shardmill.core.base import Model, explain, require_readable
from shardmill.core.manifest import Manifest
from shardmill.core.pool import usable_cores
from shardmill.dataset.loading.arrays import ArrayForm, Batch, batches_of
from shardmill.dataset.loading.order import LANES, Order
from shardmill.dataset.loading.ranks import Ranks, checked_ranks, environment_ranks, group_ranks
from shardmill.dataset.loading.reading import read_groups
from shardmill.dataset.loading.selection import select, whole_number
from shardmill.dataset.loading.sources import Source
from shardmill.dataset.loading.steps import Steps
from shardmill.errors import BadInput
from shardmill.storage import store

STATE_VERSION = 1
_LOCAL_THREADS = 8
# Fewer blocks than this, each larger than a buffer, make a poor shuffle.
_FEW_BLOCKS = 8


class State(Model):
    """What `state_dict` gives. It names no rank, worker or batch size, so those can change."""

    format_version: int = STATE_VERSION
    # A digest of the shards, and of any bag or window.
    dataset: str
    shuffle: bool
    seed: int
    epoch: NonNegativeInt
    # The rows of the epoch that all ranks together have taken.
    position: NonNegativeInt


class Place(NamedTuple):
    """A position in an epoch's order."""

    epoch: int
    position: int


class Feed:
    """The batches of one rank, from any place. It holds no place, so workers can have copies."""

    def __init__(
        self,
        root: str,
        manifest: Manifest,
        split: str | None,
        batch_size: int,
        shuffle: bool = False,
        seed: int = 0,
        rank: int | None = 0,
        world_size: int | None = 1,
        drop_last: bool = False,
        earlier: Callable[[], Iterable[tuple[int, Manifest]]] = tuple,
        **selection: Any,
    ) -> None:
        """`earlier` gives the dataset's other publications, on which a saved state may resume."""
        self.root, self._earlier = root, earlier
        self._select = partial(select, root, split=split, **selection)
        self.batch_size = whole_number("batch_size", batch_size, least=1)
        self._shuffle, self._drop_last = bool(shuffle), bool(drop_last)
        self._seed = whole_number("seed", seed, least=-(1 << 63))
        self._detects_ranks = rank is None and world_size is None
        self._ranks = (
            environment_ranks() if self._detects_ranks else checked_ranks(rank, world_size)
        )
        self._read_from(manifest, self._select(manifest=manifest))
        if self._shuffle and not all(file.blocks for file in manifest.shards):
            self._warn_of_few_blocks()

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker is in no process group.
        return self.__dict__ | {"_ranks": self.ranks}

    @property
    def ranks(self) -> Ranks:
        """The ranks as they are now. Lightning makes its process group after the dataset."""
        return (group_ranks() if self._detects_ranks else None) or self._ranks

    def undivided(self) -> "Feed":
        """A feed of all ranks' rows."""
        whole = copy.copy(self)
        whole._detects_ranks, whole._ranks = False, Ranks(0, 1)
        return whole

    def steps(self, start: int = 0, worker: int = 0, workers: int = 1) -> Steps:
        """The steps from a position to the end of its epoch."""
        dealing = self.batch_size, *self.ranks, self._drop_last
        return Steps(self.rows, start, *dealing, worker, workers)

    def read(
        self, start: Place, form: ArrayForm, worker: int = 0, workers: int = 1
    ) -> Iterator[Batch]:
        """One worker's batches, from a place to the end of its epoch."""
        steps = self.steps(start.position, worker, workers)
        # Threads that wait for a store need no core.
        threads = min(usable_cores(), _LOCAL_THREADS) if store.is_local(self.root) else LANES
        order = self._order(start.epoch)
        for group in read_groups(self._source, order, steps, max(threads // workers, 1)):
            yield from batches_of(group, form)

    def after(self, start: Place, steps: int, *, epochs_follow: bool = False) -> Place:
        """The place so many steps on. Any later passes repeat the epoch, or take the next ones."""
        steps = whole_number("steps", steps, least=0)
        first, later = self.steps(start.position), self.steps()
        if steps <= first.count or not later.count:
            return Place(start.epoch, first.position(min(steps, first.count)))
        passes, before_last = divmod(steps - first.count - 1, later.count)
        epoch = start.epoch + (passes + 1 if epochs_follow else 0)
        return Place(epoch, later.position(before_last + 1))

    def state_at(self, place: Place) -> dict[str, Any]:
        """A place as plain values, with what it takes to refuse it in another order."""
        order = {"dataset": self._digest, "shuffle": self._shuffle, "seed": self._seed}
        return State.model_validate(order | place._asdict()).model_dump()

    def place_of(self, state: Mapping[str, Any]) -> Place:
        """The place in a saved state, which must be one in this order."""
        given = dict(state) if isinstance(state, Mapping) else {}
        require_readable("The loader's state", given.get("format_version"), STATE_VERSION)
        try:
            saved = State.model_validate(given)
        except ValidationError as error:
            raise BadInput(f"This is not a loader's state. {explain(error)}") from None
        if saved.dataset != self._digest:
            self._go_back_to(saved.dataset)
        if saved.dataset != self._digest or saved.position > self.rows:
            raise BadInput(
                "This state was saved on other shards, or with another split, bag or window, so "
                "resuming would repeat or miss rows. Load the same data, or leave the state out "
                f"and begin epoch {saved.epoch + 1}."
            )
        if saved.shuffle != self._shuffle or (saved.shuffle and saved.seed != self._seed):
            raise BadInput(
                f"This state was saved with shuffle={saved.shuffle} and seed={saved.seed}, not "
                f"shuffle={self._shuffle} and seed={self._seed}. Give the same ones again."
            )
        return Place(saved.epoch, saved.position)

    def _read_from(self, manifest: Manifest, source: Source) -> None:
        self.manifest, self._source, self.schema = manifest, source, source.schema
        self.rows, self._digest = int(source.blocks.rows.sum()), _digest_of(source)

    def _go_back_to(self, digest: str) -> None:
        """Read the publication whose shards a state was saved on, if it is still kept."""
        for number, manifest in self._earlier():
            try:
                source = self._select(manifest=manifest)
            except BadInput:  # it lacks the split, or a file
                continue
            if _digest_of(source) != digest:
                continue
            if source.schema != self.schema:
                raise BadInput(
                    f"This state was saved on publication {number}, which has other features. "
                    f"Load that one, with `publication={number}`."
                )
            self._read_from(manifest, source)
            return

    def _order(self, epoch: int) -> Order:
        return Order(self._source.blocks, shuffle=self._shuffle, seed=self._seed, epoch=epoch)

    def _warn_of_few_blocks(self) -> None:
        blocks = len(self._source.blocks.rows)
        if blocks < min(_FEW_BLOCKS, self._order(0).buffers):
            warnings.warn(
                f"The manifest of {self.root} has no block offsets, so the shuffle draws from only "
                f"{blocks} of its places at a time. Run its job again, or write smaller shards.",
                stacklevel=4,
            )


def _digest_of(source: Source) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(source.identity).encode())
