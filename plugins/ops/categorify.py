"""Tokens to ids, by a vocabulary."""

from collections.abc import Sequence
from itertools import accumulate
from typing import ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, PositiveInt, model_validator

from shardmill.core.names import Texts
from shardmill.errors import BadInput
from shardmill.expressions.expr import Expr
from shardmill.kernels import buffers
from shardmill.kernels.buffers import MAX_HEAP_BYTES, Array, strings_of, text_of, values_of
from shardmill.recipe.op import BaseOp, FittedOp, IdSpace, State, TakesText
from shardmill.recipe.paths import RecipePath
from shardmill.recipe.vocabulary import VOCABULARY, VocabularyOp
from shardmill.storage import store
from shardmill.tables.types import Kind

Part = Literal["padding", "missing", "unseen", "tokens"]


class Categorify(VocabularyOp):
    """Give each token an id. Tokens that are new, or rarer than `min_count`, get an unseen id.

    Example: `categorify: {order: frequency, min_count: 2}`.

    - `max_size` bounds all ids, reserved ones included, and keeps the commonest tokens. Equal
      counts go by `ties`, where `text_descending` is TensorFlow's rule.
    - Unseen tokens are hashed into `unseen_buckets` ids.
    - `layout` says which ids come first. Add `padding` to keep an id for it, or leave out `missing`
      to give missing values the unseen id.
    - Ops with one `shared` name share a vocabulary and a slot.
    - `vocabulary` gives your own tokens in the order of their ids, as a list or a text file.

    Counts are cached apart from these settings, so changing `min_count` reads no rows to fit.
    """

    order: Literal["first_seen", "frequency"] = "first_seen"
    ties: Literal["first_seen", "text_descending"] = "first_seen"
    min_count: PositiveInt = 1
    max_size: PositiveInt | None = None
    unseen_buckets: PositiveInt = 1
    layout: tuple[Part, ...] = ("tokens", "missing", "unseen")
    shared: str | None = None
    # The tokens in the order of their ids, or a text file with one on each line. Nothing is fitted.
    vocabulary: RecipePath | Texts | None = Field(None, union_mode="left_to_right")

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        if len(set(self.layout)) < len(self.layout) or not {"tokens", "unseen"} <= set(self.layout):
            raise ValueError("`layout` must name `tokens` and `unseen`, and no part twice")
        if self.max_size and self.max_size <= self._reserved:
            raise ValueError(f"`max_size` must be above the {self._reserved} reserved ids")
        if self.vocabulary is not None and (
            self.room or self.min_count > 1 or self.ids_follow_rank
        ):
            raise ValueError("a given `vocabulary` has no `order`, `min_count` or `max_size`")
        return self

    def planned(self) -> BaseOp:
        return self if self.vocabulary is None else GivenVocabulary(settings=self)

    @property
    def shared_name(self) -> str | None:
        return self.shared

    @property
    def room(self) -> int | None:
        return self.max_size - self._reserved if self.max_size else None

    @property
    def ids_follow_rank(self) -> bool:
        return self.order == "frequency"

    @property
    def first_token_id(self) -> int:
        return self._starts(0)["tokens"]

    def id_space(self, tokens: int) -> IdSpace:
        starts = self._starts(tokens)
        return IdSpace(
            size=self._reserved + tokens,
            padding=starts.get("padding"),
            missing=starts.get("missing"),
            unseen=starts["unseen"],
            unseen_buckets=self.unseen_buckets,
        )

    def admits(self, counts: Array) -> Array:
        return counts >= self.min_count

    def rank(self, tokens: pa.Array, counts: Array, rows: Array) -> Array:
        if self.ties == "text_descending":
            rows = rows[_descending(buffers.take(tokens, rows))]
        return super().rank(tokens, counts, rows)

    @property
    def _reserved(self) -> int:
        return len(self.layout) - 2 + self.unseen_buckets

    def _starts(self, tokens: int) -> dict[str, int]:
        sizes = {"padding": 1, "missing": 1, "unseen": self.unseen_buckets, "tokens": tokens}
        ends = accumulate(sizes[part] for part in self.layout)
        return dict(zip(self.layout, [0, *ends], strict=False))


class GivenVocabulary(TakesText, FittedOp):
    """`categorify` with the user's own vocabulary, which reads no rows and never grows."""

    gives: ClassVar[Kind] = Kind.ID
    takes_views: ClassVar[bool] = True
    settings: Categorify

    @property
    def shared_name(self) -> str | None:
        return self.settings.shared

    @property
    def files(self) -> tuple[str, ...]:
        return (self.settings.vocabulary,) if isinstance(self.settings.vocabulary, str) else ()

    def statistic(self) -> None:
        return None

    def fit(self, gathered: pa.Table | None) -> State:
        tokens: Sequence[str] = self.settings.vocabulary or ()
        place = "The given vocabulary, item"
        for uri in self.files:
            text = store.read_bytes(uri).decode("utf-8-sig")
            tokens, place = (
                [line.strip(" \r") for line in text.rstrip().split("\n")],
                f"{uri}, line",
            )
        seen = {""}
        for number, token in enumerate(tokens, 1):
            if token in seen:
                raise BadInput(f"{place} {number}: {token!r} is empty or a repeat. Remove it.")
            seen.add(token)
        ids = np.arange(len(tokens)) + self.settings.first_token_id
        table = pa.table([tokens, ids, np.zeros_like(ids)], schema=VOCABULARY)
        return State({"tokens": len(tokens)}, table, self.settings.id_space(len(tokens)))

    def lower(self, x: Expr, state: State) -> Expr:
        return self.settings.lower(x, state)


def _descending(tokens: pa.Array) -> Array:
    if tokens.nbytes > MAX_HEAP_BYTES or np.diff(strings_of(tokens)[0]).max(initial=0) > 8:
        import pyarrow.compute as pc

        return values_of(pc.array_sort_indices(tokens, order="descending"))
    # Up to 8 bytes sort as one big-endian word, several times faster than as text.
    views = text_of(tokens).views
    words = (views[::2] >> np.uint64(32) | views[1::2] << np.uint64(32)).byteswap()
    return np.argsort(words)[::-1]
