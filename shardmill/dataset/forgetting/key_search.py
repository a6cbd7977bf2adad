"""Whether free text, such as a rejected row, mentions one of some keys."""

import re
import unicodedata
from collections.abc import Iterable
from html import unescape
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from shardmill.kernels.buffers import Array, text_of
from shardmill.kernels.fingerprint import fingerprints

_WORD = re.compile(r"[^\W_]+")
# A message may cut a long value short.
_COMPARED_CHARACTERS = 24
_ESCAPE = re.compile(r"(?:\\x[0-9a-fA-F]{2})+|(?:\\u[0-9a-fA-F]{4})+|\\U[0-9a-fA-F]{8}|\\.", re.S)
# JSON in a JSON string, shown in Markdown, is escaped three times.
_MOST_ESCAPINGS = 4


class KeySearch:
    """A test of free text for some keys. It errs toward yes, and holds only hashes."""

    def __init__(self, keys: Iterable[pa.Array], *, is_any_spelling: bool = False) -> None:
        # Whether the recipe rewrites the keys so that an input's row may spell them in any way.
        self.is_any_spelling = is_any_spelling
        # However a key is quoted, its longest word is still there.
        longest = [max(_words(k), key=len, default="") for own in keys for k in own.to_pylist()]
        self._hashes = np.unique(_hashed(longest))

    @property
    def cache_identity(self) -> object:
        return self._hashes.tobytes().hex(), self.is_any_spelling

    def found_in(self, text: str) -> bool:
        """Whether a text may hold one of the keys, as it stands or in any escaping."""
        forms = {text, text.replace("\\", "")}
        for _ in range(_MOST_ESCAPINGS):
            forms.add(text := _ESCAPE.sub(_unescaped, text))
        forms |= {decode(form) for form in forms for decode in (unquote, unescape)}
        hashes = _hashed(["", *(word for form in forms for word in _words(form))])
        places = np.searchsorted(self._hashes, hashes) % len(self._hashes)
        return bool((self._hashes[places] == hashes).any())


def _unescaped(match: re.Match[str]) -> str:
    """What an escape of JSON or Python stands for, as far as words go."""
    escape = match[0]
    if len(escape) == 2:
        return " " if escape[1] in "0abfnrtv" else escape[1]
    data = bytes.fromhex(re.sub(r"\\.", "", escape))
    if escape[1] != "x":
        return data.decode("utf-16-be" if escape[1] == "u" else "utf-32-be", "replace")
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def _words(text: str) -> list[str]:
    words = _WORD.findall(unicodedata.normalize("NFKC", text).casefold())
    return [word[:_COMPARED_CHARACTERS] for word in words]


def _hashed(words: list[str]) -> Array:
    return fingerprints(text_of(pa.array(words, pa.string())))
