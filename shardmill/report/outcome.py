"""A dataset's size and losses in sentences, the same in the terminal, the UI and the report."""

from contextlib import suppress

from shardmill.core.manifest import Manifest
from shardmill.core.registries import WRITERS
from shardmill.core.sizes import size_text
from shardmill.errors import BadInput

# The one reason in a manifest's `dropped` that counts no rows.
DAMAGED = "damaged stretches"
_UNITS = {"ood-text": "line", "seqfile": "record", "seqfile-pack": "image"}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def unit_of_shards(manifest: Manifest) -> str:
    """What a shard's `rows` counts."""
    return "document" if "documents" in manifest.details else _UNITS.get(manifest.job, "row")


def shard_count(manifest: Manifest) -> int:
    """How many shards a dataset has. A format such as `npy` keeps each in several files."""
    files, schema = manifest.shards, manifest.details.get("schema")
    suffixes: list[str] = []
    # Only then can a row be in several files, and a writer is slow to import.
    if schema and sum(file.rows or 0 for file in files) > manifest.rows:
        with suppress(BadInput):  # a plugin's format that is not installed here
            writer = WRITERS.find(manifest.details["format"])()
            suffixes = writer.suffixes([feature["name"] for feature in schema])
    stems = (min([file.name, *map(file.name.removesuffix, suffixes)], key=len) for file in files)
    return len(set(stems))


def totals(manifest: Manifest) -> str:
    """Such as "100,000 rows as 2,500 documents in 2 shards (3.1 MB)."."""
    rows = counted(manifest.rows, _UNITS.get(manifest.job, "row"))
    if "documents" in manifest.details:
        rows += f" as {counted(manifest.details['documents'], 'document')}"
    size = size_text(sum(file.bytes for file in manifest.shards))
    return f"{rows} in {counted(shard_count(manifest), 'shard')} ({size})."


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
