"""A dataset's size and losses in sentences, the same in the terminal, the UI and the report."""

from shardmill.core.manifest import Manifest
from shardmill.core.sizes import size_text

# The one reason in a manifest's `dropped` that counts no rows.
DAMAGED = "damaged stretches"
_UNITS = {"ood-text": "line", "seqfile": "record", "seqfile-pack": "image"}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def unit_of_shards(manifest: Manifest) -> str:
    """What a shard's `rows` counts."""
    return "document" if "documents" in manifest.details else _UNITS.get(manifest.job, "row")


def totals(manifest: Manifest) -> str:
    """Such as "100,000 rows as 2,500 documents in 2 shards (3.1 MB)."."""
    rows = counted(manifest.rows, _UNITS.get(manifest.job, "row"))
    if "documents" in manifest.details:
        rows += f" as {counted(manifest.details['documents'], 'document')}"
    size = size_text(sum(file.bytes for file in manifest.shards))
    return f"{rows} in {counted(len(manifest.shards), 'shard')} ({size})."


def losses(manifest: Manifest) -> list[str]:
    """What the input holds and the dataset lacks."""
    drops = [f"{rows:,} {why}" for why, rows in manifest.dropped.items() if why != DAMAGED]
    lines = [f"Dropped: {', '.join(drops)}."] if drops else []
    if places := manifest.dropped.get(DAMAGED):
        lost = manifest.details["lost_bytes"]
        read = sum(file.bytes or 0 for file in manifest.inputs) - lost
        records = round(lost * sum(file.rows or 0 for file in manifest.inputs) / max(read, 1))
        lines.append(
            f"Lost: about {counted(max(records, 1), 'record')}, estimated from the "
            f"{size_text(lost)} that could not be read in {counted(places, 'damaged place')}."
        )
    return lines
