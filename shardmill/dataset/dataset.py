"""The public face of a published dataset."""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from shardmill.core import store
from shardmill.core.manifest import manifest_uri, read_manifest
from shardmill.dataset.batches import Bag, Selection
from shardmill.kernels.buffers import Array

if TYPE_CHECKING:
    from shardmill.dataset.transform import Transformer

Path = str | os.PathLike[str]


def load(location: Path) -> "Dataset":
    """Open the output folder of a run."""
    return Dataset(location)


class Dataset:
    """A dataset as its manifest stood when it was loaded."""

    def __init__(self, location: Path) -> None:
        uri = store.absolute(location)
        self._manifest = read_manifest(uri)
        self._root = store.parent(manifest_uri(uri))

    @property
    def rows(self) -> int:
        return self._manifest.rows

    @property
    def splits(self) -> dict[str, int]:
        """The rows of each split."""
        return dict(self._manifest.details.get("splits") or {"train": self.rows})

    @property
    def schema(self) -> list[dict[str, Any]]:
        """Each feature's name, type and shape."""
        return list(self._manifest.details.get("schema", []))

    @property
    def embedding_sizes(self) -> dict[str, int]:
        """The table size for each column's ids, or under `all` where they share one range."""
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
        """A split's rows in order, as NumPy arrays by name. `bags` keeps one side of one bag."""
        return self._select(split, batch_size, bags, bag, side).numpy_batches()

    def tf_dataset(
        self,
        split: str | None = None,
        batch_size: int = 1024,
        *,
        label: str | None = None,
        shuffle: int = 0,
        seed: int | None = None,
        bags: Path | None = None,
        bag: int = 0,
        side: str = "train",
    ) -> Any:
        """A batched, parsed `tf.data.Dataset` of dicts, or of (features, label) if one is named.

        `shuffle` is the size of a shuffle buffer, in rows.
        """
        from shardmill.dataset.tf_data import tf_dataset

        return tf_dataset(self._select(split, batch_size, bags, bag, side), label, shuffle, seed)

    def transform(self, rows: Any, *, events: Any = None) -> dict[str, Array]:
        """The features of raw rows: a DataFrame, an Arrow table, a dict, or a list of dicts.

        Histories and windows come from each key's stored past, and from `events`: raw rows, in any
        of those forms, that are newer than the dataset.
        """
        return self._transformer(rows, events)

    def transformer(self, *, on_bad: Literal["error", "missing"] = "error") -> "Transformer":
        """Load all that serving needs, and give a callable from raw rows to their features.

        With `on_bad="missing"`, a value that cannot be read counts as missing and is reported.

        Example: `dataset.transformer()(candidates, context=user)`.
        """
        from shardmill.dataset.transform import open_transformer

        return open_transformer(self._root, self._manifest, on_bad)

    def keras_preprocessor(self) -> Any:
        """A Keras model from raw columns, as text, to the features that `transform` gives."""
        from shardmill.dataset.keras_layer import preprocessor
        from shardmill.engine.recipe.state import load_fitted

        return preprocessor(load_fitted(self._root, self._manifest), self.schema)

    @cached_property
    def _transformer(self) -> "Transformer":
        return self.transformer()

    def _select(
        self, split: str | None, batch_size: int, bags: Path | None, bag: int, side: str
    ) -> Selection:
        chosen = None if bags is None else Bag(store.absolute(bags), bag, side)
        return Selection(self._root, self._manifest, split, batch_size, chosen)
