"""Splitting a text into sentences."""

import re
from itertools import pairwise

import sentencex  # type: ignore[import-untyped,unused-ignore]

_END_OF_PHRASE = re.compile(r'(?<=[.!?…])\s+(?![\s.!?…])|(?<=[.!?…]["”“»«])\s+')
_ENDS_IN_ORDINAL = re.compile(r"(?:^|[^\d\s.,:/–-])\s*(?<!\d)\d{1,2} ?\.$")
# These write "19th" as "19.", which `sentencex` takes for an end unless a month follows.
_ORDINAL_DOT = {"cs", "da", "de", "et", "fi", "hr", "hu", "is", "nb", "pl", "sk", "sl", "sr", "tr"}
_LINE = re.compile(r"[^\r\n]+")
_ENDS_A_SENTENCE = re.compile(r"[.!?…。！？।][\"'”“»«)]*$")
_MAX_HEADING_WORDS = 10
_LEAST_WRAP_WIDTH = 50


def split_sentences(text: str, language: str | None) -> list[str]:
    """Sentences with single spaces. `language` may be an espeak-ng voice such as `en-us`."""
    code = (language or "en").split("-")[0].lower()
    # Phonemes have no capitals, which the splitter needs to tell an end from an abbreviation.
    if text.islower():
        pieces = _END_OF_PHRASE.split(text)
    else:
        pieces = [piece for part in _at_headings(text) for piece in sentencex.segment(code, part)]
    sentences: list[str] = []
    continues = False
    for piece in filter(None, (" ".join(piece.split()) for piece in pieces)):
        if continues:
            sentences[-1] += " " + piece
        else:
            sentences.append(piece)
        continues = code in _ORDINAL_DOT and bool(_ENDS_IN_ORDINAL.search(piece[-8:]))
    return sentences


def _at_headings(text: str) -> list[str]:
    """A text cut after each heading: a short line with no punctuation at its end.

    A line that was only wrapped differs: it starts in mid-sentence, or the next word did not fit.
    """
    lines = [line for line in _LINE.finditer(text) if line[0].strip()]
    width = max([_LEAST_WRAP_WIDTH, *(len(line[0]) for line in lines)])
    cuts, is_at_start = [0], True
    for line, following in pairwise(lines):
        words, next_word = line[0].strip(), following[0].split(maxsplit=1)[0]
        is_heading = (
            is_at_start
            and len(line[0]) + 1 + len(next_word[: _LEAST_WRAP_WIDTH // 2]) <= width
            and len(words.split()) <= _MAX_HEADING_WORDS
            and not _ENDS_A_SENTENCE.search(words)
            and words[-1] not in ",;:-–—"
            and not next_word[0].islower()
        )
        if is_heading:
            cuts += [line.start(), following.start()]
        is_paragraph_end = text.count("\n", line.end(), following.start()) > 1
        is_at_start = is_heading or is_paragraph_end or bool(_ENDS_A_SENTENCE.search(words[-8:]))
    return [text[start:end] for start, end in pairwise([*cuts, len(text)]) if start < end]
