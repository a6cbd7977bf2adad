"""What the written features look like: how often they are missing or unseen, and their spread."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from shardmill.core.base import require_readable
from shardmill.kernels.buffers import Array
from shardmill.kernels.histograms import BINS

PROFILE_VERSION = 2
PROFILE_FILE = "fitted/profile.json"


@dataclass
class FeatureProfile:
    """Counts of one feature's rows and values, and a histogram of the values."""

    rows: int = 0
    missing: int = 0
    unseen: int = 0
    # Whole numbers that changed as they became float32. Version 1 has no such count.
    rounded: int = 0
    bins: Array = field(default_factory=lambda: np.zeros(BINS, np.int64))

    def absorb(self, other: "FeatureProfile") -> None:
        self.rows += other.rows
        self.missing += other.missing
        self.unseen += other.unseen
        self.rounded += other.rounded
        self.bins += other.bins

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


def summed(profiles: Iterable[Profile]) -> Profile:
    total: Profile = {}
    for profile in profiles:
        add_to(total, profile)
    return total


def add_to(total: Profile, profile: Profile) -> None:
    for name, tally in profile.items():
        if name not in total:
            total[name] = FeatureProfile()
        total[name].absorb(tally)


def to_json(**profiles: Profile) -> bytes:
    def stored(tally: FeatureProfile) -> dict[str, object]:
        used = np.flatnonzero(tally.bins)
        return vars(tally) | {"bins": [used.tolist(), tally.bins[used].tolist()]}

    parts = {part: {n: stored(t) for n, t in profile.items()} for part, profile in profiles.items()}
    return json.dumps({"format_version": PROFILE_VERSION, **parts}).encode() + b"\n"


def from_json(content: bytes) -> dict[str, Profile]:
    document = json.loads(content)
    require_readable(PROFILE_FILE, document.pop("format_version", None), PROFILE_VERSION)
    profiles: dict[str, Profile] = {part: {} for part in document}
    for part, features in document.items():
        for name, stored in features.items():
            used, counts = stored.pop("bins")
            profiles[part][name] = tally = FeatureProfile(**stored)
            tally.bins[used] = counts
    return profiles
