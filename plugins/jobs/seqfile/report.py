"""A whole run's label counts, thumbnails and losses, from the receipts of its shards."""

import base64
from collections import Counter
from collections.abc import Sequence
from itertools import chain, islice, zip_longest

from shardmill.core.manifest import Receipt
from shardmill.engine.report.model import Bars, Notes, Pictures, Section, Table
from shardmill.plugins.jobs.seqfile.tally import MAX_LABELS

_BARS = 40
_THUMBNAILS = 12


def label_counts(receipts: Sequence[Receipt]) -> dict[str, int] | None:
    """In the labels' order. None where there are too many to be classes."""
    counts: Counter[str] = Counter()
    for receipt in receipts:
        counts.update(receipt.facts["labels"])
        if receipt.facts["labels"] is None or len(counts) > MAX_LABELS:
            return None
    return {label: counts[label] for label in sorted(counts, key=float)}


def lost_bytes(receipts: Sequence[Receipt]) -> int:
    return sum(receipt.facts["lost_bytes"] for receipt in receipts)


def sections(receipts: Sequence[Receipt]) -> list[Section]:
    in_turn = chain.from_iterable(zip_longest(*(r.facts["thumbnails"] for r in receipts)))
    pictures = [
        (f"label {label}", base64.b64decode(picture))
        for label, picture in islice(filter(None, in_turn), _THUMBNAILS)
    ]
    found = _label_sections(label_counts(receipts))
    return [*found, Pictures("First images", pictures)] if pictures else found


def _label_sections(counts: dict[str, int] | None) -> list[Section]:
    if counts is None:
        return [Notes("Labels", [f"Over {MAX_LABELS:,} different labels, which are not counted."])]
    if len(counts) <= _BARS:
        return [Bars("Records by label", list(counts), list(counts.values()))]
    ranked = Counter(counts).most_common()
    most, fewest = dict(ranked[:_BARS]), ranked[: -_BARS // 4 - 1 : -1]
    return [
        Bars(f"The {_BARS} commonest of {len(counts):,} labels", list(most), list(most.values())),
        Table("The rarest labels", [{"label": label, "records": n} for label, n in fewest]),
    ]
