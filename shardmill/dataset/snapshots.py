"""A dataset's publications that can still be read, and what each of them was."""

from collections.abc import Iterator
from typing import Any

from shardmill.core.history import History, Snapshot
from shardmill.core.identity import digest
from shardmill.core.manifest import Manifest
from shardmill.dataset.daily.journal import JOURNAL, Day, Publication, journal_of
from shardmill.errors import BadInput
from shardmill.report.outcome import counted
from shardmill.storage import store

NAMED_INPUTS = 3


def kept_numbers(history: History, current: Manifest) -> list[int]:
    """The publications that can be read, oldest first."""
    latest = history.number_of(current)
    return [*(number for number in history.numbers() if number < latest), latest]


def snapshot_of(history: History, current: Manifest, number: int) -> Snapshot:
    """One publication, with its files where they lie now."""
    if number not in (kept := kept_numbers(history, current)):
        raise BadInput(
            f"{history.root} has no publication {number}. It keeps {', '.join(map(str, kept))}."
        )
    if number == kept[-1]:
        return Snapshot(number=number, manifest=current)
    snapshot = history.read(number)
    files = tuple(history.located(snapshot.manifest.files))
    return snapshot.model_copy(
        update={"manifest": snapshot.manifest.model_copy(update={"files": files})}
    )


def earlier_snapshots(history: History, current: Manifest) -> Iterator[Snapshot]:
    """The publications before the current one that are kept, latest first."""
    for number in reversed(kept_numbers(history, current)[:-1]):
        yield snapshot_of(history, current, number)


def fingerprint_of(manifest: Manifest) -> str:
    """A digest of the bytes of each split's shards, in order, and of how they are read."""
    shards = [(file.split, file.checksum) for file in manifest.shards]
    absent = manifest.details.get("absent", {})
    fills = [absent.get(file.name) for file in manifest.shards] if absent else None
    return digest([shards, [each["name"] for each in manifest.details.get("schema", [])], fills])


def log_of(history: History, current: Manifest) -> list[dict[str, Any]]:
    """What is known of each publication, latest first."""
    kept = {
        number: snapshot_of(history, current, number) for number in kept_numbers(history, current)
    }
    known: dict[int, Publication] = {}
    # A rollback blanks the entries that it undoes, so the first record of each is the fullest.
    for snapshot in reversed(kept.values()):
        if JOURNAL in snapshot.manifest.details:
            known |= {each.number: each for each in journal_of(snapshot.manifest).publications}
    entries = []
    for number in sorted({*known, *kept}, reverse=True):
        publication, found = known.get(number) or Publication(number=number), kept.get(number)
        entries.append(
            {
                "publication": number,
                "parent": publication.rolled_back_to or number - 1 or None,
                "cause": publication.cause
                or ("append" if number > min(known, default=number) else "full run"),
                "changes": _changes(publication),
                "findings": [
                    each.about(day.input.uri) for day in publication.days for each in day.findings
                ],
                "readable": found is not None,
                "pinned": bool(found and found.is_pinned),
                "rows": found.manifest.rows if found else None,
                "fingerprint": fingerprint_of(found.manifest) if found else None,
            }
        )
    return entries


def _changes(publication: Publication) -> list[str]:
    days = (*publication.days, *publication.log_days)
    by_verb = {
        "added": [_name_of(day) for day in days if not day.is_left_out],
        "restated": list(map(store.name, publication.restated)),
        "skipped": [_name_of(day) for day in days if day.status == "skipped"],
        "undid": [_name_of(day) for day in days if day.status == "undone"],
    }
    changes = [f"went back to {publication.rolled_back_to}"] if publication.rolled_back_to else []
    for verb, names in by_verb.items():
        shown = ", ".join(names) if len(names) <= NAMED_INPUTS else counted(len(names), "input")
        changes += [f"{verb} {shown}"] if names else []
    if publication.new_features:
        changes.append(f"added the feature {', '.join(publication.new_features)}")
    if rows := sum(part.rows for part in publication.matured):
        changes.append(f"published {counted(rows, 'row')} that had waited")
    if publication.rewritten_shards:
        changes.append(f"wrote {counted(publication.rewritten_shards, 'shard')} again")
    return changes


def _name_of(day: Day) -> str:
    return store.name(day.input.uri) + (f" of {day.log}" if day.log else "")
