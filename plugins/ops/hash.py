"""Tokens to ids, by a hash."""

from typing import Annotated, ClassVar, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from shardmill.engine.op import Context, IdSpace, Op, TakesText
from shardmill.engine.types import Kind
from shardmill.kernels.buffers import column_of, text_of
from shardmill.kernels.fingerprint import fingerprints
from shardmill.kernels.numbers import parse_hex


class Hash(TakesText, Op):
    """An id with no vocabulary.

    `farmhash` equals TensorFlow's `to_hash_bucket_fast`, and hashes missing as empty text.
    `hex` reads the token as a hexadecimal number, and missing as 0.
    """

    shorthand: ClassVar[str] = "buckets"
    gives: ClassVar[Kind] = Kind.ID
    takes_views: ClassVar[bool] = True
    buckets: Annotated[int, Field(ge=1, le=2**32)]
    method: Literal["farmhash", "hex"] = "farmhash"

    @property
    def may_refuse(self) -> bool:
        return self.method == "hex"

    @property
    def ids(self) -> IdSpace:
        return IdSpace(size=self.buckets)

    def apply(self, column: pa.Array, context: Context) -> pa.Array:
        text = text_of(column)
        if self.method == "farmhash":
            return column_of((fingerprints(text) % np.uint64(self.buckets)).view(np.int64))
        ids = np.empty(len(column), np.int64)
        if parse_hex(*text, self.buckets, ids):
            context.refuse(ids < 0, lambda token: f"expected hexadecimal digits, found {token!r}")
            ids[ids < 0] = 0
        return column_of(ids)
