"""A text file's syntax, and how a rarer one is rewritten for the kernels.

The kernels know a delimiter of one byte, and doubled quotes. Longer delimiters, runs of white space
and escapes are first replaced by stand-ins: bytes that UTF-8 never uses. Every line stays a line.
"""

import codecs
import re

import numpy as np
import pyarrow as pa

from shardmill.core.base import Model
from shardmill.kernels.buffers import Array
from shardmill.kernels.delimited import PADDING

_WHITE_SPACE = b" \t\r\n\v\f"
_DELIMITER, _ESCAPED_DELIMITER, _ESCAPED_QUOTE = b"\xff", b"\xfe", b"\xfd"
_QUOTED_SPACE = b"\xf7\xf8\xf9\xfa\xfb\xfc"
# A file's own such bytes become another that is not UTF-8, so their row is still refused.
_WITHOUT_STAND_INS = bytes.maketrans(bytes(range(0xF7, 0x100)), b"\xf6" * 9)
_QUOTED_WORD = re.compile(rb'(?<!\S)(?:"[^"]*")+')


class Dialect(Model):
    """A text file's syntax. `start` and `lines_before` are the bytes and lines above its rows."""

    delimiter: str
    # Whether any run of white space is one delimiter.
    runs: bool = False
    escape: str | None = None
    newline: str = "\n"
    quoted: bool = False
    width: int = 1
    start: int = 0
    lines_before: int = 0
    title_lines: int = 0

    @property
    def is_plain(self) -> bool:
        """Whether the kernels read the text as it is."""
        return len(self.delimiter.encode()) == 1 and not self.runs and not self.escape

    @property
    def counting_syntax(self) -> tuple[int, int, bool]:
        """The delimiter, line end and quoting of the text that `for_counting` gives."""
        delimiter = ord(self.delimiter) if self.is_plain or self.runs else ord(_DELIMITER)
        return delimiter, ord(self.newline), self.quoted

    @property
    def splitting_syntax(self) -> tuple[int, int, bool]:
        """The delimiter, line end and quoting of the text that `for_splitting` gives."""
        return ord(self.delimiter if self.is_plain else _DELIMITER), ord(self.newline), self.quoted

    def for_counting(self, lines: bytes) -> bytes:
        """Whole lines, rewritten such that every row keeps its place."""
        lines = self._without_escapes(lines, keep_length=True)
        if self.runs:
            spaces = _WHITE_SPACE.replace(self.newline.encode(), b"")
            return lines.translate(bytes.maketrans(spaces, b" " * len(spaces)))
        delimiter = self.delimiter.encode()
        return lines.replace(delimiter, _DELIMITER.ljust(len(delimiter)))

    def for_splitting(self, rows: bytes) -> bytes:
        """Whole rows, rewritten with one byte between their fields."""
        rows = self._without_escapes(rows, keep_length=False)
        if not self.runs:
            return rows.replace(self.delimiter.encode(), _DELIMITER)
        newline = self.newline.encode()
        if self.quoted:
            hidden = bytearray(bytes.maketrans(_WHITE_SPACE, _QUOTED_SPACE))
            hidden[ord(newline)] = ord(newline)

            def hide_spaces(field: re.Match[bytes]) -> bytes:
                # A field of nothing else must not make a blank row count.
                has_text = field[0].strip(_WHITE_SPACE + b'"')
                return field[0].translate(hidden) if has_text else field[0]

            rows = _QUOTED_WORD.sub(hide_spaces, rows)
        return newline.join(_DELIMITER.join(line.split()) for line in rows.split(newline))

    def restored(self, fields: pa.Array) -> pa.Array:
        """Fields that were split from `for_splitting`, with their own characters again."""
        import pyarrow.compute as pc

        fields = fields.view(pa.binary_view()).cast(pa.large_binary())
        content = fields.buffers()[2].to_pybytes()
        for stand_in, meaning in self._meanings.items():
            if stand_in in content:
                fields = pc.replace_substring(fields, stand_in, meaning)
        return fields.cast(pa.large_string())

    def restored_field(self, field: bytes) -> bytes:
        """One field, as `restored` would give it."""
        for stand_in, meaning in self._meanings.items():
            field = field.replace(stand_in, meaning)
        return field

    @property
    def _meanings(self) -> dict[bytes, bytes]:
        spaces = {bytes([a]): bytes([b]) for a, b in zip(_QUOTED_SPACE, _WHITE_SPACE, strict=True)}
        delimiters = dict.fromkeys([_DELIMITER, _ESCAPED_DELIMITER], self.delimiter.encode())
        return delimiters | {_ESCAPED_QUOTE: b'"'} | spaces

    def _without_escapes(self, text: bytes, *, keep_length: bool) -> bytes:
        text = text.translate(_WITHOUT_STAND_INS)
        if not self.escape:
            return text
        escape = self.escape.encode()
        plain = {
            escape + b'"': _ESCAPED_QUOTE,
            escape + self.delimiter.encode(): _ESCAPED_DELIMITER,
            escape + escape: escape,
        }
        if keep_length:
            plain = {written: b"x" * len(written) for written in plain}
        return re.sub(b"|".join(map(re.escape, plain)), lambda match: plain[match[0]], text)


def padded(text: bytes) -> tuple[Array, int]:
    """A text as a buffer that the kernels may read past and write to, and its size."""
    return np.frombuffer(bytearray(text) + bytes(PADDING), np.uint8), len(text)


def newline_of(head: bytes) -> str:
    """What ends the lines of a text, given its first bytes. A CRLF counts as its LF."""
    return "\r" if head.count(b"\r") > 2 * head.count(b"\n") else "\n"


def dialect_of_words(head: bytes) -> Dialect:
    """The dialect of a text with spaces between its words and no header, given its first bytes."""
    start = len(head) - len(head.removeprefix(codecs.BOM_UTF8))
    return Dialect(delimiter=" ", newline=newline_of(head), start=start)
