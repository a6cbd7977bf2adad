"""What the written features look like: how often they are missing or unseen, and their spread."""

import json
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from shardmill.core.base import require_readable
from shardmill.kernels.buffers import Array
from shardmill.kernels.histograms import BINS, EXACT_BINS

PROFILE_VERSION = 3
PROFILE_FILE = "fitted/profile.json"
WORK_FILE = "profiles.bin"


@dataclass
class FeatureProfile:
    """Counts of one feature's rows and values, and a histogram of the values."""

    rows: int = 0
    missing: int = 0
    unseen: int = 0
    # Whole numbers that changed as they became float32. Version 1 has no such count.
    rounded: int = 0
    bins: Array = field(default_factory=lambda: np.zeros(BINS, np.int64))
    # From version 3 on, of a sample: the range of its ids, or of its numbers before any op.
    low: float | None = None
    high: float | None = None
    # How many of those numbers are not 0, with the sums that give their mean power of two.
    amounts: int = 0
    exponents: int = 0
    squared_exponents: int = 0

    def merge(self, later: Self) -> Self:
        """Add the counts of later rows, in place."""
        self.rows += later.rows
        self.missing += later.missing
        self.unseen += later.unseen
        self.rounded += later.rounded
        self.bins += later.bins
        ends = [end for end in (self.low, self.high, later.low, later.high) if end is not None]
        self.low, self.high = min(ends, default=None), max(ends, default=None)
        self.amounts += later.amounts
        self.exponents += later.exponents
        self.squared_exponents += later.squared_exponents
        return self

    @property
    def zeros(self) -> int:
        """For a feature of numbers: how many are 0 or missing."""
        return int(self.bins[EXACT_BINS // 2])

    @property
    def values(self) -> int:
        return int(self.bins.sum())

    def drift_from(self, baseline: "FeatureProfile") -> float:
        """The share of values that would have to change bins, from 0 to 1.

        Neighbouring bins are pooled into at most 20 groups of like share, so that a small
        sample does not look like drift.
        """
        if not self.values or not baseline.values:
            return 0.0
        before, now = baseline.bins / baseline.values, self.bins / self.values
        groups = np.minimum((np.cumsum(before) - before / 2) * 20, 19).astype(np.int64)
        # What lies beyond all that the baseline has seen forms a group of its own.
        seen = np.flatnonzero(before)
        groups[: seen[0]], groups[seen[-1] + 1 :] = 20, 21
        return float(np.abs(np.bincount(groups, now - before)).sum() / 2)


Profile = dict[str, FeatureProfile]


def of_day(stem: str) -> str:
    """The name of one input's profile, in a file that has several."""
    return f"day:{stem}"


def to_json(**profiles: Profile) -> bytes:
    """The content of a file of named profiles."""

    def stored(tally: FeatureProfile) -> dict[str, object]:
        used = np.flatnonzero(tally.bins)
        return vars(tally) | {"bins": [used.tolist(), tally.bins[used].tolist()]}

    parts = {part: {n: stored(t) for n, t in profile.items()} for part, profile in profiles.items()}
    return json.dumps({"format_version": PROFILE_VERSION, **parts}).encode() + b"\n"


def from_json(content: bytes) -> dict[str, Profile]:
    """Read a file of named profiles, of any version."""
    document = json.loads(content)
    require_readable(PROFILE_FILE, document.pop("format_version", None), PROFILE_VERSION)
    profiles: dict[str, Profile] = {part: {} for part in document}
    for part, features in document.items():
        for name, stored in features.items():
            used, counts = stored.pop("bins")
            profiles[part][name] = tally = FeatureProfile(**stored)
            tally.bins[used] = counts
    return profiles


def to_bytes(profiles: dict[str, Profile]) -> bytes:
    """Named profiles as a task's work file. JSON would spell out thousands of bins for each."""
    tallies = [(part, *each) for part, profile in profiles.items() for each in profile.items()]
    bins = np.array([tally.bins for _, _, tally in tallies], np.int64).ravel()
    facts = [(part, name, vars(tally) | {"bins": None}) for part, name, tally in tallies]
    used = np.flatnonzero(bins)
    return (
        json.dumps([list(profiles), facts]).encode()
        + b"\n"
        + np.stack([used, bins[used]]).tobytes()
    )


def from_bytes(content: bytes) -> dict[str, Profile]:
    """The profiles that `to_bytes` was given."""
    head, _, rest = content.partition(b"\n")
    parts, facts = json.loads(head)
    used, counts = np.frombuffer(rest, np.int64).reshape(2, -1)
    bins = np.zeros((len(facts), BINS), np.int64)
    bins.ravel()[used] = counts
    profiles: dict[str, Profile] = {part: {} for part in parts}
    for (part, name, stored), own in zip(facts, bins, strict=True):
        profiles[part][name] = FeatureProfile(**stored | {"bins": own})
    return profiles
