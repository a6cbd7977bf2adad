"""Symbol maps, which respell the sounds that a trainer's table has no symbols for."""

import json
import re
from collections.abc import Callable, Mapping

from shardmill.errors import BadInput

BUILT_IN = "styletts2"
MAX_ENTRIES = 10_000
# Pairs of a pattern and what replaces it. The first that matches at a place wins.
SymbolMap = tuple[tuple[str, str], ...]

_FOR_ANY_LANGUAGE = {
    "\u0303": "ŋ",  # a nasal vowel
    "ã": "aŋ",
    "ẽ": "eŋ",
    "ĩ": "iŋ",
    "õ": "oŋ",
    "ũ": "uŋ",
    "ä": "a",
    "r\u031d\u030a": "rʃ",  # Czech ř, voiceless and voiced
    "r\u031d": "rʒ",
    # Ties, and the marks for dental, lowered, non-syllabic, compressed and linked sounds.
    "[\u0361\u032a\u031e\u032fᵝ-]": "",
}
# espeak-ng writes a tone as a digit. Each gets its own arrows, which claim no contour.
_TONES = dict(zip("1234567", ["→", "↗", "↓", "↘", "↑", "↓↗", "↓↘"], strict=True))
# It leaves a retroflex consonant in its own notation, with a dot that would read as a pause.
_RETROFLEX = {r"ts\.(?=\w)": "ʈʂ", r"s\.(?=\w)": "ʂ", r"i\.(?=\d|ɜ)": "ɨ"}
_FOR_LANGUAGE = {
    "cmn": _RETROFLEX | _TONES,
    "hak": _TONES,
    "hi": {r"r\.(?=\w)": "ɽ"},
    "th": _TONES,
    "vi": _TONES,
    "yue": _TONES,
}


def built_in_map(language: str | None) -> SymbolMap:
    """The map from espeak-ng's phonemes for a language to StyleTTS2's symbols."""
    own = _FOR_LANGUAGE.get((language or "").split("-")[0], {})
    return (*own.items(), *_FOR_ANY_LANGUAGE.items())


def parsed_map(uri: str, text: str) -> SymbolMap:
    """The map in a JSON file. Longer keys come first."""
    try:
        entries = json.loads(text)
    except (ValueError, RecursionError):
        entries = None
    if not isinstance(entries, Mapping) or not all(
        key and isinstance(value, str) and "|" not in value and value.isprintable()
        for key, value in entries.items()
    ):
        raise BadInput(
            f'{uri} is not a JSON object from symbols to their replacements, such as {{"ä": "a"}}. '
            "A replacement may hold no `|` or line break."
        )
    if len(entries) > MAX_ENTRIES:
        raise BadInput(f"{uri} has {len(entries):,} entries; the limit is {MAX_ENTRIES:,}.")
    return tuple((re.escape(key), entries[key]) for key in sorted(entries, key=len, reverse=True))


def respeller(symbol_map: SymbolMap) -> Callable[[str], str]:
    """The function that applies a map, in one pass, so that no replacement is replaced again."""
    pattern = re.compile("|".join(f"({source})" for source, _ in symbol_map))

    def replacement(found: re.Match[str]) -> str:
        assert found.lastindex
        return symbol_map[found.lastindex - 1][1]

    return lambda text: " ".join(pattern.sub(replacement, text).split())
