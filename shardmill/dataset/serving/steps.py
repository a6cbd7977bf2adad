"""Fitted ops in the form in which they serve: with mapped tables, and many columns to a call.

An op that has no such form is served by its own `bind`, a column at a time.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa

from shardmill.core.manifest import require_intact
from shardmill.dataset.serving.mapped import Arrays, Indexes
from shardmill.engine.op import Context, IdSpace, Kind, State, Transform
from shardmill.engine.recipe.state import Fitted
from shardmill.engine.statistics.tokens import index_of
from shardmill.engine.vocabulary import VocabularyOp, vocabulary_index, with_unseen
from shardmill.kernels.buffers import Array, Text, column_of, text_column, text_of, values_of
from shardmill.kernels.histograms import stacked_buckets
from shardmill.kernels.token_table import TokenIndex

# Where the forms of the built-in ops are registered.
BUILT_IN = "shardmill.plugins.ops.serving_ops"
# Takes columns of one length, one after another, as `Text` or floats, and gives theirs likewise.
Stacked = Callable[[Any], Array]


class Form(ABC):
    """A fitted step that can be applied together with others of its class."""

    @classmethod
    @abstractmethod
    def stacked(cls, forms: Sequence[Self]) -> Stacked:
        """A function that applies each of the forms to its own column."""

    def transform(self, takes: Kind) -> Transform:
        """The step as the batch engine calls it."""
        function, read = self.stacked([self]), text_of if takes is Kind.TEXT else values_of

        def apply(column: pa.Array, context: Context) -> pa.Array:
            return column_of(function(read(column)))

        return apply


@dataclass(frozen=True)
class TokenIds(Form):
    """Each token's id in a vocabulary."""

    index: Arrays
    space: IdSpace

    @classmethod
    def stacked(cls, forms: Sequence[Self]) -> Stacked:
        spaces = [form.space for form in forms]
        absent = [-1 if space.unseen_buckets > 1 else space.unseen or 0 for space in spaces]
        index = TokenIndex(*(form.index for form in forms), absent=absent)

        def with_buckets(text: Text) -> Array:
            ids = index.find(text)
            by_column, views = ids.reshape(len(forms), -1), text.views.reshape(len(forms), -1)
            for at in np.flatnonzero((by_column < 0).any(axis=1)):
                with_unseen(by_column[at], text_column(views[at], text.heap), spaces[at])
            return ids

        return with_buckets if -1 in absent else index.find


@dataclass(frozen=True)
class TokenNumbers(Form):
    """A number for each token. The index has them under `values`, with a last for unseen tokens."""

    index: Arrays

    @classmethod
    def stacked(cls, forms: Sequence[Self]) -> Stacked:
        index = TokenIndex(*(form.index for form in forms))
        tables = [values_of(form.index["values"]) for form in forms]

        def look_up(text: Text) -> Array:
            found = index.find(text).reshape(len(tables), -1)
            return np.concatenate([table[rows] for table, rows in zip(tables, found, strict=True)])

        return look_up


@dataclass(frozen=True)
class Buckets(Form):
    """The number of edges that a value reaches. `missing_as` is NaN if missing has its own id."""

    edges: Array
    is_uniform: bool
    missing_as: float

    @classmethod
    def stacked(cls, forms: Sequence[Self]) -> Stacked:
        edges = np.concatenate([form.edges for form in forms])
        starts = np.cumsum([0, *(len(form.edges) for form in forms)])
        are_uniform = np.array([form.is_uniform for form in forms])
        missing_as = np.array([form.missing_as for form in forms], np.float64)

        def find(values: Array) -> Array:
            ids = np.empty(len(values), np.int64)
            stacked_buckets(values, edges, starts, are_uniform, missing_as, ids)
            return ids

        return find


@dataclass(frozen=True)
class Scaled(Form):
    """(x - shift) / scale."""

    shift: float
    scale: float

    @classmethod
    def stacked(cls, forms: Sequence[Self]) -> Stacked:
        shifts, scales = np.array([[[form.shift], [form.scale]] for form in forms]).swapaxes(0, 1)
        return lambda values: ((values.reshape(len(forms), -1) - shifts) / scales).ravel()


class FittedStep:
    """One step's state, whose table is read only if its index has yet to be derived."""

    def __init__(self, fitted: Fitted, name: str, indexes: Indexes) -> None:
        stored = fitted.steps[name]
        self.op = fitted.plan.steps[name].op
        self.state = State(stored.facts, None, stored.ids)
        self._fitted, self._name, self._indexes = fitted, name, indexes
        self._files = [fitted.files[stored.table]] if stored.table else []

    def token_ids(self) -> TokenIds:
        """The form of a vocabulary."""
        assert self.state.ids is not None
        index = self._index(self.state.ids.missing, lambda state: vocabulary_index(state).arrays())
        return TokenIds(index, self.state.ids)

    def token_numbers(self, numbers_of: Callable[[State], Array]) -> TokenNumbers:
        """The form of an op with a number for each row of its table, and one for unseen tokens."""

        def make(state: State) -> Arrays:
            return index_of(state.table).arrays() | {"values": column_of(numbers_of(state))}

        return TokenNumbers(self._index(self.op, make))

    def bound(self) -> Transform:
        """The op's own transform, with its table in memory."""
        require_intact(self._files, self._fitted.root)
        return self.op.bind(self._fitted.state(self._name))

    def _index(self, kind: object, make: Callable[[State], Arrays]) -> Arrays:
        return self._indexes.get(self._files, kind, lambda: make(self._fitted.state(self._name)))


MakesForm = TypeVar("MakesForm", bound=Callable[[Any, FittedStep], Form])
# By `bind` and not by class, so that a subclass that binds in its own way is served in that way.
_FORMS: dict[object, Callable[[Any, FittedStep], Form]] = {
    VocabularyOp.bind: lambda op, step: step.token_ids()
}


def serves(kind: Any) -> Callable[[MakesForm], MakesForm]:
    """Register the function that gives the form of a class of fitted op."""

    def register(function: MakesForm) -> MakesForm:
        _FORMS[kind.bind] = function
        return function

    return register


def form_of(step: FittedStep) -> Form | None:
    """The form in which a step serves, if its op has one."""
    import_module(BUILT_IN)
    make = _FORMS.get(type(step.op).bind)
    return make(step.op, step) if make else None
