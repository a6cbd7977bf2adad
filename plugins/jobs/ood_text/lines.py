"""From one row's text to candidate lines, each kept or dropped by a named rule."""

from typing import NamedTuple

import xxhash

from shardmill.plugins.jobs.ood_text import styletts2
from shardmill.plugins.jobs.ood_text.filter_result import FilterResult
from shardmill.plugins.jobs.ood_text.phonemes import phonemize
from shardmill.plugins.jobs.ood_text.rules import Rules, identity, training_texts
from shardmill.plugins.jobs.ood_text.sentences import split_sentences
from shardmill.plugins.jobs.ood_text.symbol_maps import respeller

UNKNOWN_TOKEN = "[UNK]"


class Candidate(NamedTuple):
    """A line, or a text that was dropped. `unknown` has the symbols that cost it or were cut."""

    verdict: FilterResult
    text: str = ""
    unknown: str = ""


class LineMaker:
    """The rules at work, turning one text into its lines."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.symbols = frozenset(rules.symbols or "")
        self.excluded = training_texts(rules.exclude, rules.language)
        self.respell = respeller(rules.symbol_map) if rules.symbol_map else None

    def lines(self, text: str) -> list[Candidate]:
        """At least one candidate, so that every row is counted."""
        rules = self.rules
        pieces = (rules.split_sentences and split_sentences(text, rules.language)) or [text]
        if not (room := rules.max_lines_per_row):
            return list(map(self._shape, pieces))

        def draw(at: int) -> int:
            return xxhash.xxh3_64_intdigest(f"{rules.seed} {at} {pieces[at]}".encode())

        # In random order, since first sentences are all alike. The rest are never phonemized.
        candidates = [Candidate(FilterResult.OVER_THE_CAP_FOR_A_ROW)] * len(pieces)
        for at in sorted(range(len(pieces)), key=draw):
            candidates[at] = self._shape(pieces[at])
            if not (room := room - (candidates[at].verdict == FilterResult.KEPT)):
                break
        return candidates

    def _shape(self, original: str) -> Candidate:
        text, unknown = self._respelled(original), ""
        if isinstance(text, FilterResult):
            return Candidate(text)
        if self.rules.symbols is not None and not self.symbols.issuperset(text):
            is_dropped = self.rules.on_unknown_symbol == "drop"
            text = text if is_dropped else " ".join(text.split())
            unknown = "".join(symbol for symbol in text if symbol not in self.symbols)
            if is_dropped:
                return Candidate(FilterResult.UNKNOWN_SYMBOL, unknown=unknown)
            text = " ".join("".join(filter(self.symbols.__contains__, text)).split())
        verdict = self._verdict(text, original)
        return (
            Candidate(verdict, text, unknown)
            if verdict == FilterResult.KEPT
            else Candidate(verdict)
        )

    def _respelled(self, text: str) -> str | FilterResult:
        rules = self.rules
        if not text.strip():
            return FilterResult.EMPTY
        if self._is_excluded(text):
            return FilterResult.IN_TRAINING_LIST
        if (rules.phonemize or rules.symbols is not None) and UNKNOWN_TOKEN in text:
            return FilterResult.UNKNOWN_TOKEN
        if rules.phonemize:
            assert rules.language
            if isinstance(phonemes := phonemize(text, rules.language), FilterResult):
                return phonemes
            text = phonemes
        if not self.respell:
            return text
        return FilterResult.IN_TRAINING_LIST if self._is_excluded(text) else self.respell(text)

    def _verdict(self, text: str, original: str) -> FilterResult:
        rules = self.rules
        if not text:
            return FilterResult.EMPTY
        if len(text) < (rules.min_length or 0):
            return FilterResult.TOO_SHORT
        if len(text) > (rules.max_length or len(text)):
            return FilterResult.TOO_LONG
        # Any line may come first once the user shuffles or cuts the file.
        if rules.is_for_trainer and styletts2.PATH_MARK in text:
            return FilterResult.HOLDS_WAV
        if text != original and self._is_excluded(text):
            return FilterResult.IN_TRAINING_LIST
        return FilterResult.KEPT

    def _is_excluded(self, text: str) -> bool:
        return bool(self.excluded) and identity(text) in self.excluded
