"""Ops from text to text."""

from contextlib import suppress
from typing import Annotated, ClassVar, Literal, Self

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

from shardmill.core.base import mistake_at
from shardmill.expressions.expr import Expr, call
from shardmill.recipe.op import Op, TakesText


class KeepText(TakesText, Op):
    """Keep a column as text, such as a row's id."""

    def lower(self, x: Expr) -> Expr:
        return x


class SplitText(TakesText, Op):
    """Make a list of a field that holds several values. Items are trimmed; empty ones go."""

    shorthand: ClassVar[str] = "separator"
    separator: Annotated[str, Field(min_length=1)] = "|"

    def lower(self, x: Expr) -> Expr:
        return x.split(self.separator)


class Lower(TakesText, Op):
    """Put text in lower case."""

    def lower(self, x: Expr) -> Expr:
        return x.lower()


class NormalizeText(TakesText, Op):
    """Give text one Unicode form and single spaces, so that what looks alike is one token."""

    shorthand: ClassVar[str] = "form"
    form: Literal["NFC", "NFKC", "NFD", "NFKD"] = "NFKC"
    strip_accents: bool = False

    def lower(self, x: Expr) -> Expr:
        return call("normalize", x, form=self.form, strip_accents=self.strip_accents)


class WholeNumber(TakesText, Op):
    """Spell whole numbers one way: `17.0` and `+17` become `17`. Other text stays as it is.

    pandas writes a column of ids so when it has gaps. `1.000` stays, since it may be a thousand.
    """

    def lower(self, x: Expr) -> Expr:
        return call("trim_zeros", x, whole_only=True, has_commas=False)


class Extract(TakesText, Op):
    """Keep the first group of a pattern's first match, or the match if it has no group.

    Text with no match becomes missing. The syntax is RE2's, which takes linear time.
    """

    shorthand: ClassVar[str] = "pattern"
    pattern: Annotated[str, Field(min_length=1)]

    @model_validator(mode="after")
    def _compiles(self) -> Self:
        try:
            pc.match_substring_regex(pa.array([""]), self.pattern)
        except pa.ArrowInvalid as error:
            raise mistake_at(("pattern",), str(error)) from None
        return self

    @property
    def substitution(self) -> tuple[str, str]:
        """A pattern for the whole text, and what replaces it."""
        whole = rf"(?s)^.*?((?-s:{self.pattern})).*$|^.*$"
        with suppress(pa.ArrowInvalid):  # it has no group
            pc.replace_substring_regex(pa.array([""]), whole, r"\2")
            return whole, r"\2"
        return whole, r"\1"

    def lower(self, x: Expr) -> Expr:
        return x.replace(*self.substitution)


# The name in recipes that were pickled with release 0.1.
Split = SplitText
