"""The scikit-learn face of a recipe."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
from pydantic import ValidationError

from shardmill.core.base import explain
from shardmill.core.extras import import_extra
from shardmill.core.names import positions
from shardmill.dataset.tokens import tokens_of
from shardmill.encoder import fitting, frames, notebook
from shardmill.encoder.running import EncodedRows, run_in_memory
from shardmill.encoder.state import EncoderState
from shardmill.errors import BadInput
from shardmill.kernels.buffers import Array
from shardmill.plugins.jobs.ctr.loading import load_recipe
from shardmill.recipe.model import Recipe

if not TYPE_CHECKING:
    import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted

SPLIT_COLUMN = "split"


class Encoder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn transformer that fits a recipe to a pandas, Polars or Arrow table in memory.

    It needs no server and no folder, and gives the values that the shards would hold.

    Args:
        recipe: A `Recipe`, its keys as a dict, a YAML file or a built-in recipe's name. Without
            it, one is proposed from the table, as with `--label`.
        label: For a proposed recipe, the column to predict, or several. If the table lacks it,
            `y` takes its place.
        with_labels: Whether `fit_transform` also gives each row's labels, weight and `split`.
            Leave it off in a `Pipeline`, where the model would see them.

    Attributes:
        recipe_: The recipe that was fitted.
        embedding_sizes_: The rows that each feature's embedding table needs.

    Example:
        ```python
        encoder = shardmill.Encoder(label="click")
        features = encoder.fit_transform(frame)
        ```
    """

    # Pickles name the class by its public path, which stays.
    __module__ = "shardmill"

    def __init__(
        self,
        recipe: Recipe | Mapping[str, Any] | str | os.PathLike[str] | None = None,
        label: str | Sequence[str] | None = None,
        *,
        with_labels: bool = False,
    ) -> None:
        self.recipe = recipe
        self.label = label
        self.with_labels = with_labels

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the recipe's vocabularies and statistics, and each key's past.

        Args:
            X: The table.
            y: The label, if the table has no column for it.

        Raises:
            BadInput: If a column is absent, or a value cannot be read.
        """
        self._fit(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and give the features of the table's own rows.

        These are the rows that the shards would hold, in the table's order. Use this for training
        rows: `target_encode` then keeps a row's own label out of its value.

        Returns:
            The kind of table that was given. With pandas, each row keeps its index.

        Raises:
            BadInput: With `y`, if the recipe drops or adds rows, since `y` would no longer fit.
        """
        rows, count = self._fit(X, y)
        if y is not None and not self.with_labels:
            _require_every_row(rows, count, "`y` would not fit them. Use `with_labels=True`")
        table = rows.table if self.with_labels else rows.table.select(self._feature_names())
        if self.with_labels and rows.splits is not None:
            if SPLIT_COLUMN in table.column_names:
                raise BadInput(f"A feature is named {SPLIT_COLUMN}. Give it another in `names`.")
            table = table.append_column(SPLIT_COLUMN, rows.splits)
        return frames.like(X, table, None if _are_all(rows, count) else rows.input_rows)

    def transform(self, X: Any) -> Any:
        """Give the features of other rows, one for each. None needs a label.

        Histories and windows see the fit's events, and the earlier ones among these rows.

        Returns:
            The kind of table that was given.

        Raises:
            BadInput: If histories or windows would see the future: a row is older than the fit's.
        """
        check_is_fitted(self)
        given = _checked(X)
        names = frames.column_names(given)
        if names is None and given.shape[1] != self.n_features_in_:
            raise BadInput(
                f"X has {given.shape[1]} features, but Encoder is expecting "
                f"{self.n_features_in_} features as input."
            )
        table = frames.as_table(given, names or self._input_names)
        rows, recipe = fitting.transform(table, self._learnt), self.recipe_
        if not recipe.explode and not recipe.group:
            _require_every_row(rows, len(table), "predictions would not fit the table")
        features = rows.table.select(self._feature_names())
        return frames.like(X, features, None if _are_all(rows, len(table)) else rows.input_rows)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the features, in the order in which `transform` gives them."""
        check_is_fitted(self)
        return np.array(self._feature_names(), object)

    def tokens(self, feature: str, ids: Any) -> Array:
        """The token that each id of a feature stands for, as `Dataset.tokens` gives them."""
        check_is_fitted(self)
        with run_in_memory(0) as run:
            return tokens_of(self._learnt.placed(run.workspace.root), feature, ids)

    def save(self, location: str | os.PathLike[str]) -> None:
        """Write what was learnt to a folder, which `--fitted`, `load` and `export` accept.

        Raises:
            BadInput: If the folder holds a dataset's shards.
        """
        check_is_fitted(self)
        self._learnt.save(os.fspath(location))

    @property
    def recipe_(self) -> Recipe:
        check_is_fitted(self)
        return self._learnt.state.recipe

    @property
    def embedding_sizes_(self) -> dict[str, int]:
        check_is_fitted(self)
        return self._learnt.state.embedding_sizes()

    @property
    def _repr_html_(self) -> Any:
        """In a notebook, a fitted encoder shows the report on its rows."""
        return self._report if self.__sklearn_is_fitted__() else super()._repr_html_

    def _repr_mimebundle_(self, **given: Any) -> Any:
        if not self.__sklearn_is_fitted__():
            return super()._repr_mimebundle_(**given)
        return {"text/plain": repr(self), "text/html": self._report()}

    def _report(self) -> str:
        return notebook.report_for_notebook(self._learnt)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_learnt")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if isinstance(self.recipe, Recipe):
            state["recipe"] = self.recipe.model_dump(mode="json", exclude_defaults=True)
            state["_has_recipe_object"] = True
        if "_learnt" in state:
            state["_learnt"] = self._learnt.to_plain()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if state.pop("_has_recipe_object", False):
            state["recipe"] = Recipe.model_validate(state["recipe"])
        if "_learnt" in state:
            state["_learnt"] = EncoderState.from_plain(state["_learnt"])
        super().__setstate__(state)

    def _fit(self, X: Any, y: Any) -> tuple[EncodedRows, int]:
        """Fit, and give the encoded rows with the number of rows that were given."""
        if self.recipe is not None and self.label is not None:
            raise BadInput("A recipe names its own label. Give only one of `recipe` and `label`.")
        given, recipe, doubts = _checked(X), _loaded(self.recipe), list[str]()
        own_names, width = frames.column_names(given), given.shape[1]
        names = own_names or _names_by_position(recipe, width)
        table = frames.as_table(given, names)
        if recipe:
            table = _with_label(table, [each.column for each in recipe.labels if each.column], y)
        else:
            labels = [self.label] if isinstance(self.label, str) else list(self.label or ())
            recipe, doubts = fitting.proposed_recipe(table := _with_label(table, labels, y), labels)
        self._learnt, rows, notes = fitting.fit(table, recipe)
        self._input_names, self.n_features_in_ = names, width
        self.__dict__.pop("feature_names_in_", None)
        if own_names:
            self.feature_names_in_ = np.array(own_names, object)
        for note in (*doubts, *notes):
            warnings.warn(note, stacklevel=3)
        return rows, len(table)

    def _feature_names(self) -> list[str]:
        return list(self._learnt.state.plan.served_features)


def _checked(given: Any) -> Any:
    """A frame as it is, and anything else as a matrix."""
    if frames.is_frame(given):
        return given
    return check_array(given, dtype=None, ensure_all_finite=False, estimator="Encoder")


def _loaded(recipe: Any) -> Recipe | None:
    if recipe is None or isinstance(recipe, Recipe):
        return recipe
    if not isinstance(recipe, Mapping):
        return load_recipe(os.fspath(recipe))
    try:
        return Recipe.model_validate(dict(recipe))
    except ValidationError as error:
        raise BadInput(f"The recipe: {explain(error)}") from None


def _names_by_position(recipe: Recipe | None, width: int) -> list[str]:
    """The names of columns that have none: the recipe's, or as scikit-learn gives them."""
    if not recipe or not (names := list(recipe.input.columns)):
        return [f"x{at}" for at in range(width)]
    labels = {label.column for label in recipe.labels}
    for choice in (names, [name for name in names if name not in labels]):
        if len(choice) == width:
            return choice
    raise BadInput(f"The table has {width} columns with no names, and the recipe {len(names)}.")


def _with_label(table: pa.Table, labels: Sequence[str], y: Any) -> pa.Table:
    """The table with `y` as the column of the one label that it lacks."""
    absent = [name for name, places in positions(labels, table.column_names).items() if not places]
    if y is None or len(absent) != 1:
        return table
    if np.shape(y) not in ((len(table),), (len(table), 1)):
        raise BadInput(f"`y` must have one value for each of {len(table):,} rows.")
    return table.append_column(absent[0], frames.as_column(np.asarray(y).ravel()))


def _are_all(rows: EncodedRows, count: int) -> bool:
    return bool(np.array_equal(rows.input_rows, np.arange(count)))


def _require_every_row(rows: EncodedRows, count: int, consequence: str) -> None:
    if not _are_all(rows, count):
        raise BadInput(
            f"The recipe drops or adds rows, and makes {len(rows.table):,} of {count:,}, so "
            f"{consequence}. If its `filter` drops them, drop them from the table first."
        )
