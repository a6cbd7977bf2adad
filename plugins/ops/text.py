"""Ops from text to text."""

import re
import unicodedata
from contextlib import suppress
from typing import Annotated, ClassVar, Literal, Self

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

from shardmill.core.base import mistake_at
from shardmill.engine.op import Context, Op, TakesText
from shardmill.engine.table.values import split_items
from shardmill.engine.types import ColumnType, Kind
from shardmill.kernels.buffers import strings_of

# Those of Latin, Greek and Cyrillic letters. Other scripts' marks are vowels.
_ACCENTS = re.compile("[\u0300-\u036f]")


class KeepText(TakesText, Op):
    """Keep a column as text, such as a row's id."""

    gives: ClassVar[Kind] = Kind.TEXT
    takes_views: ClassVar[bool] = True

    def apply(self, column: pa.Array, context: Context) -> pa.Array:
        return column


class SplitText(TakesText, Op):
    """Make a list of a field that holds several values. Items are trimmed; empty ones go."""

    shorthand: ClassVar[str] = "separator"
    separator: Annotated[str, Field(min_length=1)] = "|"

    def output_type(self, given: ColumnType) -> ColumnType:
        return ColumnType(kind=Kind.TEXT, shape="list")

    def apply(self, column: pa.Array, context: Context) -> pa.Array:
        return split_items(column, self.separator)


class TextToText(TakesText, Op):
    """An op that rewrites each token."""

    gives: ClassVar[Kind] = Kind.TEXT


class Lower(TextToText):
    """Put text in lower case."""

    def apply(self, column: pa.Array, context: Context) -> pa.Array:
        return pc.utf8_lower(column)


class NormalizeText(TextToText):
    """Give text one Unicode form and single spaces, so that what looks alike is one token."""

    shorthand: ClassVar[str] = "form"
    form: Literal["NFC", "NFKC", "NFD", "NFKD"] = "NFKC"
    strip_accents: bool = False

    def apply(self, column: pa.Array, context: Context) -> pa.Array:
        distinct = column.dictionary_encode()
        tokens = [self._normalized(token) for token in distinct.dictionary.to_pylist()]
        return pa.array(tokens, pa.string()).take(distinct.indices)

    def _normalized(self, token: str) -> str:
        if self.strip_accents:
            token = _ACCENTS.sub("", unicodedata.normalize("NFD", token))
        return " ".join(unicodedata.normalize(self.form, token).split())


class WholeNumber(TextToText):
    """Spell whole numbers one way: `17.0` and `+17` become `17`. Other text stays as it is.

    pandas writes a column of ids so when it has gaps. `1.000` stays, since it may be a thousand.
    """

    pattern: ClassVar[str] = r"^(?:\+|(-))?(\d+)(?:[.,]0{1,2}|\.0{4,})?$"

    def apply(self, column: pa.Array, context: Context) -> pa.Array:
        content = strings_of(column)[1]
        # The marks +, comma and point all lie below the digits. Most columns of ids have none.
        if content.min(initial=ord("0")) >= ord("0"):
            return column
        return pc.replace_substring_regex(column, self.pattern, r"\1\2")


class Extract(TextToText):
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

    def apply(self, column: pa.Array, context: Context) -> pa.Array:
        return pc.replace_substring_regex(column, *self.substitution)


# The name in recipes that were pickled with release 0.1.
Split = SplitText
