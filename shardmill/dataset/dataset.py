"""The public face of a published dataset."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

from shardmill.core.extras import import_extra
from shardmill.core.history import History, history_at
from shardmill.core.manifest import MANIFEST, Manifest, manifest_uri, read_manifest
from shardmill.dataset.loading.arrays import one_array
from shardmill.dataset.loading.feed import Feed, Place
from shardmill.dataset.loading.forms import form_of
from shardmill.dataset.loading.loader import Loader
from shardmill.dataset.loading.selection import CACHE_BYTES, whole_number
from shardmill.errors import BadInput
from shardmill.kernels.buffers import Array
from shardmill.storage import store

if TYPE_CHECKING:
    from shardmill.dataset.publications import IdChanges
    from shardmill.dataset.transform import Transformer

Path = str | os.PathLike[str]


def load(location: Path, *, since: int | None = None, publication: int | None = None) -> "Dataset":
    """Open the output of a run.

    Args:
        location: Its folder or URL.
        since: A `Dataset.publication`. Only the rows that were added after it are then read.
        publication: The number of an earlier publication that is still kept. Default: the latest.

    Returns:
        The dataset as it is now. Load it again to see what a later run adds.

    Raises:
        BadInput: If there is no dataset at that location, or no such publication.

    Example:
        ```python
        dataset = shardmill.load("shards")
        new_rows = shardmill.load("shards", since=dataset.publication)
        ```
    """
    return Dataset(location, since=since, publication=publication)


class Dataset:
    """A run's output, for training on its shards or encoding new rows. `load` opens one."""

    # A pickle of an earlier release has none of its own.
    _since: int | None = None
    _is_by_number = False

    def __init__(
        self, location: Path, *, since: int | None = None, publication: int | None = None
    ) -> None:
        uri = store.absolute(location)
        self._manifest = read_manifest(uri)
        self._root = store.parent(manifest_uri(uri))
        self._since, self._is_by_number = since, publication is not None
        if publication is not None:
            from shardmill.dataset.snapshots import snapshot_of

            number = whole_number("publication", publication, least=1)
            self._manifest = snapshot_of(history_at(uri), self._manifest, number).manifest
        if since is not None:
            from shardmill.dataset.publications import added_since

            self._manifest = added_since(self._manifest, since)

    @property
    def publication(self) -> int:
        """The dataset's version. It is 1 at first, and each run that changes the dataset adds 1."""
        from shardmill.dataset.daily.journal import journal_of

        return journal_of(self._manifest).number

    @property
    def fingerprint(self) -> str:
        """A digest of the shards. Store it with a model, to tell later what that was trained on."""
        from shardmill.dataset.snapshots import fingerprint_of

        return fingerprint_of(self._manifest)

    def id_changes(self, since: int) -> dict[str, "IdChanges"]:
        """Say how each embedding table must change to follow the days that were appended.

        Args:
            since: The publication that the model was last trained on.

        Returns:
            The changes, by the names in `embedding_sizes`. Enlarge each table to `size`, and reset
            the rows in `reused`, which now stand for other tokens.

        Example:
            ```python
            for name, change in dataset.id_changes(since=1).items():
                print(name, change.size, change.reused)
            ```
        """
        from shardmill.dataset.publications import id_changes
        from shardmill.engine.state import load_fitted

        return id_changes(self._manifest, load_fitted(self._root, self._manifest), since)

    @property
    def rows(self) -> int:
        """The number of rows, in all splits together."""
        return self._manifest.rows

    @property
    def splits(self) -> dict[str, int]:
        """The number of rows in each split. A dataset without splits has only `train`."""
        return dict(self._manifest.details.get("splits") or {"train": self.rows})

    @property
    def schema(self) -> list[dict[str, Any]]:
        """Each feature's name, type and shape."""
        return list(self._manifest.details.get("schema", []))

    @property
    def embedding_sizes(self) -> dict[str, int]:
        """The rows that each feature's embedding table needs, or `all` if they share one table."""
        return dict(self._manifest.details.get("embedding_sizes", {}))

    def batches(
        self,
        split: str | None = None,
        batch_size: int = 1024,
        *,
        bags: Path | None = None,
        bag: int = 0,
        side: str = "train",
    ) -> Iterator[dict[str, Array]]:
        """Read a split once, in order. For training, use `loader`.

        Args:
            split: The split to read. By default, `train`.
            batch_size: The rows in each batch but the last.
            bags: The output of `shardmill bag`, to keep only one side of one bag.
            bag: That bag's number.
            side: `train` or `out_of_bag`.

        Returns:
            Dicts of NumPy arrays by feature. Text and lists of varying length are object arrays.

        Example:
            ```python
            clicks = sum(batch["label"].sum() for batch in dataset.batches())
            ```
        """
        feed = Feed(self._root, self._manifest, split, batch_size, bags=bags, bag=bag, side=side)
        return feed.read(Place(0, 0), one_array)

    def to_pandas(self, split: str | None = None) -> Any:
        """Read a whole split into a pandas DataFrame, with a column for each feature.

        Args:
            split: The split to read. By default, `train`.

        Returns:
            Its rows in order. A feature of several values has an array in each cell.

        Example:
            ```python
            frame = dataset.to_pandas("train")
            ```
        """
        from shardmill.dataset.shards import read_split

        import_extra("pandas", "pandas")
        return read_split(self._root, self._manifest, split).to_pandas()

    def tokens(self, feature: str, ids: Any) -> Array:
        """Give the token that each id of a feature stands for.

        Args:
            feature: A feature that has a vocabulary. Of a pack, name the feature within it.
            ids: Ids as the shards hold them: an array of any shape, or lists of them.

        Returns:
            An array of text in the same shape. It has None for missing, unseen and padding.

        Raises:
            BadInput: If the feature has no vocabulary, or an id is not one of its own.

        Example:
            ```python
            best_items = dataset.tokens("item", [2, 0, 1])
            ```
        """
        from shardmill.dataset.tokens import tokens_of
        from shardmill.engine.state import load_fitted

        return tokens_of(load_fitted(self._root, self._manifest), feature, ids)

    def loader(
        self,
        split: str | None = None,
        batch_size: int = 1024,
        shuffle: bool = False,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool = False,
        *,
        lists: str = "padded",
        window: int | None = None,
        bags: Path | None = None,
        bag: int = 0,
        side: str = "train",
        cache_dir: Path | None = None,
        cache_bytes: int = CACHE_BYTES,
    ) -> Loader:
        """One rank's batches for training, as dicts of NumPy arrays.

        The order of rows depends only on the dataset, the seed and the epoch. At each step, the
        ranks share out the next `world_size * batch_size` rows.

        Args:
            split: The split to read. By default, `train`.
            batch_size: The rows of one rank at one step.
            shuffle: Whether to mix the rows, anew for each epoch.
            seed: With the epoch, it picks the order. All ranks must give the same.
            rank: This process, from 0. By default, that of PyTorch's process group, or `RANK` in
                the environment, or else 0.
            world_size: The number of ranks. By default, the group's, or `WORLD_SIZE`, or else 1.
            drop_last: Whether to leave out a last step that cannot be filled.
            lists: How a list of varying length comes: `padded` gives NAME and NAME__lengths, and
                `jagged` gives NAME__values and NAME__offsets.
            window: For tokenized data, a row is this many ids, across the ends of documents.
            bags: The output of `shardmill bag`, to keep only one side of one bag.
            bag: That bag's number.
            side: `train` or `out_of_bag`.
            cache_dir: Where remote blocks are kept. By default, shardmill's home.
            cache_bytes: The most that they may take there. With 0, none is kept.

        Returns:
            An iterable with `len`, `set_epoch`, `state_dict` and `load_state_dict`.

        Example:
            ```python
            loader = dataset.loader("train", 4096, shuffle=True)
            for epoch in range(3):
                loader.set_epoch(epoch)
                for batch in loader:
                    print(batch["label"].mean())
            ```
        """
        feed = Feed(
            self._root,
            self._manifest,
            split,
            batch_size,
            shuffle,
            seed,
            rank,
            world_size,
            drop_last,
            self._earlier,
            window=window,
            bags=bags,
            bag=bag,
            side=side,
            cache_dir=cache_dir,
            cache_bytes=cache_bytes,
        )
        return Loader(feed, form_of(feed, lists))

    def torch_dataset(
        self,
        split: str | None = None,
        batch_size: int = 1024,
        shuffle: bool = False,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool = False,
        *,
        lists: str = "padded",
        **selection: Any,
    ) -> Loader:
        """Make a `loader` that is PyTorch's `IterableDataset` and gives dicts of tensors.

        It takes the arguments of `loader`. A `DataLoader`'s workers share their rank's steps. Under
        Lightning, the trainer's epoch chooses the order.

        Args:
            lists: `padded`, `jagged`, or `keyed`, which puts all ids in one TorchRec
                `KeyedJaggedTensor` under `sparse_features`.

        Returns:
            A dataset of whole batches. Iterate it, or give it to a `DataLoader` with no batch size.

        Example:
            ```python
            rows = dataset.torch_dataset("train", 4096, shuffle=True)
            batches = torch.utils.data.DataLoader(rows, batch_size=None, pin_memory=True)
            ```
        """
        from shardmill.dataset.loading.keyed_jagged import KeyedJagged
        from shardmill.dataset.loading.torch_data import TorchDataset, as_tensors

        order = shuffle, seed, rank, world_size, drop_last
        feed = Feed(
            self._root, self._manifest, split, batch_size, *order, self._earlier, **selection
        )
        form = form_of(feed, lists, ("padded", "jagged", "keyed"))
        convert = KeyedJagged(feed) if lists == "keyed" else as_tensors
        return TorchDataset(feed, form, convert, lists)

    def tf_dataset(
        self,
        split: str | None = None,
        batch_size: int = 1024,
        *,
        label: str | None = None,
        shuffle: int = 0,
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool = False,
        epoch: int = 0,
        state: Mapping[str, Any] | None = None,
        bags: Path | None = None,
        bag: int = 0,
        side: str = "train",
        **selection: Any,
    ) -> Any:
        """The `loader` as a `tf.data.Dataset`, in which lists of varying length are ragged.

        Each finished pass is followed by the next epoch. Other arguments are those of `loader`.

        Args:
            label: The feature to give apart, in pairs of (features, label).
            shuffle: Any true value shuffles.
            epoch: The epoch of the first pass.
            state: Where the first pass resumes, in place of `epoch`.

        Returns:
            A dataset of dicts, or of pairs. Its `state_dict(steps)` is the state after that many.

        Example:
            ```python
            model.fit(dataset.tf_dataset("train", 4096, label="label", shuffle=True))
            ```
        """
        from shardmill.dataset.tf_data import tf_dataset

        order = bool(shuffle), seed or 0, rank, world_size, drop_last
        selection |= {"bags": bags, "bag": bag, "side": side}
        feed = Feed(
            self._root, self._manifest, split, batch_size, *order, self._earlier, **selection
        )
        first = Place(whole_number("epoch", epoch, least=0), 0)
        return tf_dataset(feed, label, first if state is None else feed.place_of(state))

    def transform(self, rows: Any, *, events: Any = None) -> dict[str, Array]:
        """Compute the features of raw rows, as the shards would hold them.

        This calls a `transformer` that is loaded on first use.

        Args:
            rows: A dict, a list of dicts, a dict of columns, a DataFrame or an Arrow table.
            events: For histories and windows: raw rows that are newer than the dataset.

        Returns:
            A NumPy array for each feature, with one entry for each row.

        Raises:
            BadInput: If a column is absent, or a value cannot be read.

        Example:
            ```python
            features = dataset.transform({"user": "ann", "item": "boots", "price": 79.9})
            ```
        """
        return self._transformer(rows, events)

    def transformer(
        self,
        *,
        on_bad: Literal["error", "missing"] = "error",
        features: Sequence[str] | None = None,
        store: str | None = None,
        event_id: str | None = None,
    ) -> "Transformer":
        """Load all that serving needs, so that no request waits for it.

        Args:
            on_bad: What to do with a value that cannot be read: raise an `error`, or count it as
                `missing` and report it.
            features: The features or packs to compute. A request then needs only the columns
                that they come from. Default: all.
            store: The URL of a Redis database for the events of `observe`. Default: a file.
            event_id: The column by which `observe` knows an event that it was given before.

        Returns:
            A callable from raw rows to their features.

        Example:
            ```python
            transformer = dataset.transformer(on_bad="missing")
            features = transformer([{"item": "boots"}, {"item": "scarf"}], context={"user": "ann"})
            ```
        """
        from shardmill.dataset.transform import Observing, open_transformer

        observing = Observing(store, event_id) if store or not self._is_by_number else None
        return open_transformer(self._root, self._manifest, on_bad, features, observing)

    def keras_preprocessor(self) -> Any:
        """Build the recipe from TensorFlow's operations, to save it with a model.

        Returns:
            A Keras model from raw columns, as strings, to the features that `transform` gives.

        Raises:
            BadInput: If the recipe has an op or a rule that TensorFlow cannot compute.

        Example:
            ```python
            preprocessor = dataset.keras_preprocessor()
            serving = keras.Model(preprocessor.input, model(preprocessor.output))
            ```
        """
        from shardmill.dataset.keras_layer import preprocessor
        from shardmill.engine.state import load_fitted

        return preprocessor(load_fitted(self._root, self._manifest), self.schema)

    def _repr_html_(self) -> str | None:
        """In a notebook, a dataset shows as its report."""
        from shardmill.dataset.notebook import report_for_notebook

        return report_for_notebook(self._root, self._manifest)

    @property
    def _earlier(self) -> Callable[[], Iterator[tuple[int, Manifest]]]:
        return partial(_earlier_manifests, self._root, self._since)

    @cached_property
    def _transformer(self) -> "Transformer":
        return self.transformer()


def _earlier_manifests(root: str, since: int | None) -> Iterator[tuple[int, Manifest]]:
    """The publications before the latest, each as `load` would give it."""
    from shardmill.dataset.publications import added_since
    from shardmill.dataset.snapshots import earlier_snapshots

    has_own_folder = store.exists(store.join(root, MANIFEST))
    for each in earlier_snapshots(History(root), read_manifest(root)) if has_own_folder else ():
        with suppress(BadInput):  # it does not go back to `since`
            yield each.number, each.manifest if since is None else added_since(each.manifest, since)
