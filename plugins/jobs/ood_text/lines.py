"""From one row's text to candidate lines, each kept or dropped by a named rule."""

from collections.abc import Iterator
from enum import IntEnum

from shardmill.plugins.jobs.ood_text import styletts2
from shardmill.plugins.jobs.ood_text.phonemes import phonemize
from shardmill.plugins.jobs.ood_text.rules import Rules, identity, training_texts
from shardmill.plugins.jobs.ood_text.sentences import split_sentences

UNKNOWN_TOKEN = "[UNK]"


class Verdict(IntEnum):
    """What became of a text, in the order in which the rules apply. Reports show the names."""

    KEPT = 0
    EMPTY = 1
    IN_TRAINING_LIST = 2
    UNKNOWN_TOKEN = 3
    NO_IPA_FOR_A_SOUND = 4
    UNKNOWN_SYMBOL = 5
    TOO_SHORT = 6
    TOO_LONG = 7
    HOLDS_WAV = 8
    DUPLICATE = 9


class LineMaker:
    """The rules at work, turning one text into its lines."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.symbols = frozenset(rules.symbols or "")
        self.excluded = training_texts(rules.exclude, rules.language)

    def lines(self, text: str) -> Iterator[tuple[Verdict, str]]:
        """At least one candidate, so that every row is counted. A dropped one has no text."""
        rules = self.rules
        pieces = split_sentences(text, rules.language) if rules.split_sentences else None
        for piece in pieces or [text]:
            outcome = self._shape(piece)
            yield (outcome, "") if isinstance(outcome, Verdict) else (Verdict.KEPT, outcome)

    def _shape(self, text: str) -> str | Verdict:
        rules, original = self.rules, text
        if not text.strip():
            return Verdict.EMPTY
        if self._is_excluded(text):
            return Verdict.IN_TRAINING_LIST
        if (rules.phonemize or rules.symbols is not None) and UNKNOWN_TOKEN in text:
            return Verdict.UNKNOWN_TOKEN
        if rules.phonemize:
            assert rules.language
            if (phonemes := phonemize(text, rules.language)) is None:
                return Verdict.NO_IPA_FOR_A_SOUND
            text = phonemes
        if rules.symbols is not None and not self.symbols.issuperset(text):
            if rules.on_unknown_symbol == "drop":
                return Verdict.UNKNOWN_SYMBOL
            spaced = " ".join(text.split())
            text = " ".join("".join(filter(self.symbols.__contains__, spaced)).split())
        if not text:
            return Verdict.EMPTY
        if len(text) < (rules.min_length or 0):
            return Verdict.TOO_SHORT
        if len(text) > (rules.max_length or len(text)):
            return Verdict.TOO_LONG
        # Any line may come first once the user shuffles or cuts the file.
        if rules.is_for_trainer and styletts2.PATH_MARK in text:
            return Verdict.HOLDS_WAV
        if text != original and self._is_excluded(text):
            return Verdict.IN_TRAINING_LIST
        return text

    def _is_excluded(self, text: str) -> bool:
        return bool(self.excluded) and identity(text) in self.excluded
