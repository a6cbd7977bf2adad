"""A whole run's label counts, thumbnails and losses, from the results of its shards."""

import base64
from collections import Counter
from collections.abc import Sequence
from itertools import chain, islice, zip_longest

from shardmill.plugins.jobs.seqfile.convert import ConvertResult
from shardmill.plugins.jobs.seqfile.label_summary import MAX_LABELS, LabelSummary
from shardmill.report.model import Bars, Notes, Pictures, Section, Table
from shardmill.tables.mergeable import merged

_BARS = 40
_THUMBNAILS = 12


def label_counts(results: Sequence[ConvertResult]) -> dict[str, int] | None:
    """The records of each label, in the labels' order. None if there are too many to be classes."""
    counts = merged([LabelSummary(), *(result.labels for result in results)]).counts
    return counts and {label: counts[label] for label in sorted(counts, key=float)}


def lost_bytes(results: Sequence[ConvertResult]) -> int:
    """The damaged bytes that were skipped."""
    return sum(result.lost_bytes for result in results)


def sections(results: Sequence[ConvertResult]) -> list[Section]:
    """The report's label counts and first images."""
    in_turn = chain.from_iterable(zip_longest(*(r.thumbnails for r in results)))
    pictures = [
        (f"label {label}", base64.b64decode(picture))
        for label, picture in islice(filter(None, in_turn), _THUMBNAILS)
    ]
    found = _label_sections(label_counts(results))
    return [*found, Pictures("First images", pictures)] if pictures else found


def _label_sections(counts: dict[str, int] | None) -> list[Section]:
    if counts is None:
        return [Notes("Labels", [f"Over {MAX_LABELS:,} different labels, which are not counted."])]
    return count_sections("Records by label", counts) if counts else []


def count_sections(title: str, counts: dict[str, int]) -> list[Section]:
    """A bar for each label, or if there are many, the commonest and the rarest."""
    if len(counts) <= _BARS:
        return [Bars(title, list(counts), list(counts.values()))]
    ranked = Counter(counts).most_common()
    most, fewest = dict(ranked[:_BARS]), ranked[: -_BARS // 4 - 1 : -1]
    return [
        Bars(f"The {_BARS} commonest of {len(counts):,} labels", list(most), list(most.values())),
        Table("The rarest labels", [{"label": label, "records": n} for label, n in fewest]),
    ]
