"""Tokens to ids, by a hash."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from shardmill.expressions.expr import Expr
from shardmill.recipe.op import IdSpace, Op, TakesText


class Hash(TakesText, Op):
    """An id with no vocabulary.

    `farmhash` equals TensorFlow's `to_hash_bucket_fast`, and hashes missing as empty text.
    `hex` reads the token as a hexadecimal number, and missing as 0.
    """

    shorthand: ClassVar[str] = "buckets"
    buckets: Annotated[int, Field(ge=1, le=2**32)]
    method: Literal["farmhash", "hex"] = "farmhash"

    @property
    def ids(self) -> IdSpace:
        return IdSpace(size=self.buckets)

    def lower(self, x: Expr) -> Expr:
        return x.hash(self.buckets, self.method)
