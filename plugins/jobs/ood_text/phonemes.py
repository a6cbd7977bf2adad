"""Spelling to IPA with espeak-ng, in the settings that StyleTTS2's own examples use."""

import logging
import threading
from typing import Any

from shardmill.core.errors import BadInput, ShardmillError, nearest_name
from shardmill.core.extras import import_extra
from shardmill.plugins.jobs.ood_text import styletts2

# espeak-ng keeps its state in globals, so `phonemizer` loads a copy of it for each backend.
_of_thread = threading.local()
_SILENT = logging.Logger("phonemizer", logging.CRITICAL)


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


def phonemize(text: str, language: str) -> str | None:
    """None where espeak-ng has no IPA for a sound: it writes `?` there, which reads as a pause."""
    # One text a call: in a list, `phonemizer` can split or drop entries at unusual punctuation.
    pieces = _backend(language).phonemize([text.replace("\0", " ")], strip=True)
    phonemes = " ".join(" ".join(pieces).replace("|", " ").split())
    return None if phonemes.count("?") > text.count("?") else phonemes


def _backend(language: str) -> Any:
    backends = vars(_of_thread)
    if language not in backends:
        backends[language] = import_extra("phonemizer.backend", "phonemes").EspeakBackend(
            language,
            preserve_punctuation=True,
            punctuation_marks=styletts2.PUNCTUATION,
            with_stress=True,
            language_switch="remove-flags",
            logger=_SILENT,
        )
    return backends[language]
