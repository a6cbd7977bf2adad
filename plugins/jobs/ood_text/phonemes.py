"""Spelling to IPA with espeak-ng, in the settings that StyleTTS2's own examples use."""

import logging
import re
import threading
import unicodedata
from typing import Any

from shardmill.core.extras import import_extra
from shardmill.errors import BadInput, ShardmillError, nearest_name
from shardmill.plugins.jobs.ood_text import styletts2
from shardmill.plugins.jobs.ood_text.filter_result import FilterResult
from shardmill.plugins.jobs.ood_text.scripts import has_foreign_letters, latin_words

# espeak-ng keeps its state in globals, so `phonemizer` loads a copy of it for each backend.
_of_thread = threading.local()
_SILENT = logging.Logger("phonemizer", logging.CRITICAL)
# The voice `cmn` turns characters into pinyin, and then reads that as English.
_VOICE_OF = {"cmn": "cmn-latn-pinyin"}
# Such as (en), where espeak-ng switches to another language, and (de), where it is back.
_LANGUAGE_FLAG = re.compile(r"\([^()]+\)")
_ACCENT = re.compile("[\u0300-\u036f\u3099\u309a]")


def espeak_version(language: str) -> str:
    """The version of espeak-ng, which must be there and have this voice."""
    espeak = import_extra("phonemizer.backend", "phonemes").EspeakBackend
    if not espeak.is_available():
        raise ShardmillError("Phonemizing needs espeak-ng. Install it: apt install espeak-ng")
    if language not in (voices := espeak.supported_languages()):
        regional = [voice for voice in voices if voice.startswith(f"{language}-")]
        advice = f"Choose one of {', '.join(regional)}." if regional else None
        raise BadInput(
            f"espeak-ng has no language {language!r}. {advice or nearest_name(language, voices)}"
        )
    return ".".join(map(str, espeak.version()))


def phonemize(text: str, language: str) -> str | FilterResult:
    """A text's phonemes, or why it has none that can be trusted."""
    if has_foreign_letters(text, language):
        return FilterResult.OTHER_LANGUAGE
    # espeak-ng passes over an accent that is a character of its own, and reads Bär as Bar.
    if _ACCENT.search(text):
        text = unicodedata.normalize("NFC", text)
    # One text a call: in a list, `phonemizer` can split or drop entries at unusual punctuation.
    backend = _backend(_VOICE_OF.get(language, language))
    flagged = " ".join(backend.phonemize([text.replace("\0", " ")], strip=True))
    phonemes, flags = _LANGUAGE_FLAG.subn("", flagged)
    # A loanword may be read in its own language. Any other switch spells out a letter's name.
    if flags and flags > 2 * latin_words(text):
        return FilterResult.OTHER_LANGUAGE
    # espeak-ng writes `?` for a sound that it has no IPA for, which would read as a pause.
    if language == "de" and "??" not in text:
        phonemes = phonemes.replace("??", "ʊɾ")
    if phonemes.count("?") > text.count("?"):
        return FilterResult.NO_IPA_FOR_A_SOUND
    return " ".join(phonemes.replace("|", " ").split())


def _backend(language: str) -> Any:
    backends = vars(_of_thread)
    if language not in backends:
        backends[language] = import_extra("phonemizer.backend", "phonemes").EspeakBackend(
            language,
            preserve_punctuation=True,
            punctuation_marks=styletts2.PUNCTUATION,
            with_stress=True,
            language_switch="keep-flags",
            logger=_SILENT,
        )
    return backends[language]
