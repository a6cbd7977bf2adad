"""The scripts that espeak-ng's voices read. In any other, a voice says the letters' names."""

import re
import unicodedata
from functools import cache

# Besides Latin, which every voice reads. A script is the first word of its letters' Unicode names.
_LANGUAGES_OF_SCRIPT = {
    "ARABIC": "ar fa sd ug ur",
    "ARMENIAN": "hy hyw",
    "BENGALI": "as bn bpy",
    "CHEROKEE": "chr",
    "CJK": "cmn hak yue",
    "CYRILLIC": "ba be bg bs cv kk ky mk nog ru sr tt uk",
    "DEVANAGARI": "hi kok mr ne",
    "ETHIOPIC": "am ti",
    "GEORGIAN": "ka",
    "GREEK": "el grc",
    "GUJARATI": "gu",
    "GURMUKHI": "pa",
    "HANGUL": "ko",
    "HEBREW": "he",
    "HIRAGANA": "ja",
    "KANNADA": "kn",
    "KATAKANA": "ja",
    "MALAYALAM": "ml",
    "MYANMAR": "my shn",
    "ORIYA": "or",
    "SINHALA": "si",
    "TAMIL": "ta",
    "TELUGU": "te",
    "THAI": "th",
}
# A Greek letter that stands alone, as in a formula, is rightly read by its name.
_LONE_GREEK = re.compile(r"(?<![\u0370-\u03ff])[\u0370-\u03ff](?![\u0370-\u03ff])")


def has_foreign_letters(text: str, language: str) -> bool:
    """Whether a text has letters that the voice of a language cannot read."""
    if text.isascii():
        return False
    letters = set(_LONE_GREEK.sub("", unicodedata.normalize("NFKC", text)))
    code = language.split("-")[0]
    return any(
        code not in _LANGUAGES_OF_SCRIPT.get(script, "").split()
        for script in set(map(_script, letters)) - {"LATIN", "MODIFIER"}
        if script
    )


def latin_words(text: str) -> int:
    """How many words, or parts of words, are in Latin letters."""
    marked = "".join("x" if _script(character) == "LATIN" else " " for character in text)
    return len(marked.split())


@cache
def _script(character: str) -> str | None:
    name = unicodedata.name(character, "UNNAMED")
    return re.split("[ -]", name)[0] if character.isalpha() else None
