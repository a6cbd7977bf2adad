"""Splitting a text into sentences."""

import re

import sentencex  # type: ignore[import-untyped,unused-ignore]

_END_OF_PHRASE = re.compile(r'(?<=[.!?…])\s+(?![\s.!?…])|(?<=[.!?…]["”“»«])\s+')
_ENDS_IN_ORDINAL = re.compile(r"(?:^|[^\d\s.,:/–-])\s*(?<!\d)\d{1,2} ?\.$")
# These write "19th" as "19.", which `sentencex` takes for an end unless a month follows.
_ORDINAL_DOT = {"cs", "da", "de", "et", "fi", "hr", "hu", "is", "nb", "pl", "sk", "sl", "sr", "tr"}


def split_sentences(text: str, language: str | None) -> list[str]:
    """Sentences with single spaces. `language` may be an espeak-ng voice such as `en-us`."""
    code = (language or "en").split("-")[0].lower()
    # Phonemes have no capitals, which the splitter needs to tell an end from an abbreviation.
    pieces = _END_OF_PHRASE.split(text) if text.islower() else sentencex.segment(code, text)
    sentences: list[str] = []
    continues = False
    for piece in filter(None, (" ".join(piece.split()) for piece in pieces)):
        if continues:
            sentences[-1] += " " + piece
        else:
            sentences.append(piece)
        continues = code in _ORDINAL_DOT and bool(_ENDS_IN_ORDINAL.search(piece[-8:]))
    return sentences
