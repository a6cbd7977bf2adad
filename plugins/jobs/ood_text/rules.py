"""The settings that turn a row into lines, and the files that they name."""

import json
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal

import xxhash

from shardmill.core.base import Model
from shardmill.errors import BadInput
from shardmill.plugins.jobs.ood_text import styletts2
from shardmill.plugins.jobs.ood_text.phonemes import espeak_version
from shardmill.plugins.jobs.ood_text.sentences import split_sentences
from shardmill.plugins.jobs.ood_text.symbol_maps import (
    BUILT_IN,
    SymbolMap,
    built_in_map,
    parsed_map,
)
from shardmill.storage import store
from shardmill.storage.store import FileRef


class Rules(Model):
    """How texts become lines. `symbols` are the allowed characters. Defaults filter nothing."""

    column: str = "inputs"
    pieces_from: str | None = None
    language: str | None = None
    split_sentences: bool = False
    phonemize: bool = False
    # Only for cache keys: another espeak-ng gives other phonemes.
    espeak_version: str | None = None
    symbol_map: SymbolMap = ()
    symbols: str | None = None
    on_unknown_symbol: Literal["drop", "strip"] = "drop"
    min_length: int | None = None
    max_length: int | None = None
    max_lines_per_row: int | None = None
    # Picks the sentences of a row that has more.
    seed: int = 0
    drop_duplicates: bool = False
    is_for_trainer: bool = False
    exclude: tuple[FileRef, ...] = ()

    @property
    def columns(self) -> "Rules":
        """The part of the rules that says what to read."""
        return Rules(column=self.column, pieces_from=self.pieces_from)

    @property
    def keeps_every_row(self) -> bool:
        """Whether every row gives exactly one line."""
        return self == Rules(
            column=self.column,
            pieces_from=self.pieces_from,
            language=self.language,
            seed=self.seed,
            on_unknown_symbol=self.on_unknown_symbol,
        )

    def for_styletts2(self) -> "Rules":
        """These rules, tightened until every line is safe to train on."""
        if (self.max_length or 0) > styletts2.MAX_LENGTH:
            raise BadInput(
                f"StyleTTS2 crashes on lines over {styletts2.MAX_LENGTH} symbols, "
                f"but `max_length` is {self.max_length}. Lower it or leave it out."
            )
        allowed = styletts2.SYMBOLS - {styletts2.PAD}
        return self.model_copy(
            update={
                "split_sentences": True,
                "is_for_trainer": True,
                "symbols": "".join(sorted(allowed.intersection(self.symbols or allowed))),
                "min_length": styletts2.MIN_LENGTH if self.min_length is None else self.min_length,
                "max_length": self.max_length or styletts2.MAX_LENGTH,
            }
        )


def rules_from(
    *,
    symbols: str | None,
    symbol_map: str | None,
    exclude: Sequence[str],
    for_styletts2: bool,
    **settings: Any,
) -> Rules:
    """From a user's settings, in which `symbols`, `symbol_map` and `exclude` name files."""
    for uri in exclude:
        if not store.exists(uri) or store.is_folder(uri):
            raise BadInput(f"{uri}: no such training list. Check the path.")
    rules = Rules(
        **settings,
        symbol_map=_read_symbol_map(symbol_map, settings["language"]),
        symbols=symbols and read_symbols(symbols),
        exclude=tuple(map(store.stat, exclude)),
        espeak_version=espeak_version(settings["language"]) if settings["phonemize"] else None,
    )
    rules = rules.for_styletts2() if for_styletts2 else rules
    if rules.max_length and (rules.min_length or 0) > rules.max_length:
        raise BadInput(
            f"No line has at least {rules.min_length} and at most {rules.max_length} characters. "
            "Check `min_length` and `max_length`."
        )
    return rules


def read_symbols(source: str) -> str:
    """The characters of `styletts2`, of a JSON list, or of a text file. A space is always one."""
    if source.casefold() == "styletts2":
        return "".join(sorted(styletts2.SYMBOLS))
    uri = store.absolute(source)
    text = _read_text(uri)
    if uri.lower().endswith(".json"):
        try:
            listed = json.loads(text)
            entries = listed["symbols"] if isinstance(listed, dict) else listed
            text = "".join(unicodedata.normalize("NFC", entry) for entry in entries)
        except (ValueError, KeyError, TypeError, RecursionError):
            raise BadInput(
                f'{uri} is not a JSON list of symbols, alone or under "symbols". Check the file.'
            ) from None
    if not text.strip():
        raise BadInput(f"{uri} lists no symbols. Check the file.")
    return "".join(sorted(set(text) - set("\r\n|") | {" "}))


def _read_symbol_map(source: str | None, language: str | None) -> SymbolMap:
    if source == BUILT_IN:
        return built_in_map(language)
    return parsed_map(source, _read_text(source)) if source else ()


class _Comparable(dict[int, int | None]):
    """A table for `str.translate` that removes spacing and punctuation, filled as it is used."""

    def __missing__(self, code: int) -> int | None:
        self[code] = None if unicodedata.category(chr(code))[0] in "PZC" else code
        return self[code]


_COMPARABLE = _Comparable()


def identity(text: str) -> bytes:
    """Equal for texts that differ only in case, spacing, punctuation or Unicode form."""
    folded = unicodedata.normalize("NFC", text.casefold()).translate(_COMPARABLE)
    return xxhash.xxh3_128_digest(folded.encode())


@lru_cache(maxsize=1)
def training_texts(files: tuple[FileRef, ...], language: str | None) -> frozenset[bytes]:
    """The identities of every field of the training lists, and of each sentence in a field."""
    identities: set[bytes] = set()
    for file in files:
        lines = _read_text(file.uri).splitlines()
        if not any(map(str.strip, lines)):
            raise BadInput(f"{file.uri} is empty, so it would exclude nothing. Check the file.")
        for number, line in enumerate(lines, 1):
            if "|" not in line and any(f".wav{mark}" in line.replace('"', "") for mark in ",;"):
                raise BadInput(
                    f"{file.uri}, line {number}: the fields are not separated by `|` or tabs. "
                    "Save the list as `path|text|speaker`, or with one text per line."
                )
            for text in line.replace("\t", "|").split("|"):
                identities.update(map(identity, [text, *split_sentences(text, language)]))
    return frozenset(identities)


def _read_text(uri: str) -> str:
    try:
        return store.read_bytes(uri).decode("utf-8-sig")
    except (FileNotFoundError, IsADirectoryError):
        raise BadInput(f"{uri}: no such file. Check the path.") from None
    except UnicodeDecodeError as error:
        raise BadInput(f"{uri}, byte {error.start}: not UTF-8. Save it as UTF-8.") from None
