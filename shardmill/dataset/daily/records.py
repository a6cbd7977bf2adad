"""The files in `days/`, which hold what later runs need to know of each publication's rows."""

from collections.abc import Iterable, Sequence

from shardmill.core.manifest import StoredFile
from shardmill.dataset.daily.journal import Day, Journal
from shardmill.engine import profile
from shardmill.storage import store
from shardmill.tables.mergeable import merged_by_name

RECORDS_FOLDER = "days/"


def profiles_name(publication: int) -> str:
    """The file with a profile of each day that a publication added."""
    return f"{RECORDS_FOLDER}{publication}.json"


def used_ids_name(publication: int) -> str:
    """The file with the ids in the shards that a publication added."""
    return f"{RECORDS_FOLDER}{publication}.ids.arrows"


def record_names(journal: Journal) -> set[str]:
    """The names that the records of the days kept may have."""
    numbers = [each.number for each in journal.publications if each.kept]
    return {*map(profiles_name, numbers), *map(used_ids_name, numbers)}


def profile_of_kept(
    root: str, files: Iterable[StoredFile], new: dict[str, bytes], journal: Journal
) -> profile.Profile:
    """The profile of the days that a journal keeps, from published records and `new` ones."""
    stored, total = {file.name: file for file in files}, profile.Profile()
    for publication in journal.publications:
        name = profiles_name(publication.number)
        if publication.kept and (name in new or name in stored):
            by_day = profile.from_json(new.get(name) or store.read_bytes(stored[name].uri(root)))
            kept = (by_day.get(profile.of_day(day.stem), {}) for day in publication.kept)
            total = merged_by_name([total, *kept])
    return total


def profiles_of(
    root: str, files: Iterable[StoredFile], journal: Journal, days: Sequence[Day]
) -> list[profile.Profile]:
    """The profile of each of some published days. It is empty where there is no record."""
    stored, stems = {file.name: file for file in files}, {day.stem for day in days}
    by_day: dict[str, profile.Profile] = {}
    for publication in journal.publications:
        file = stored.get(profiles_name(publication.number))
        if file and any(day.stem in stems for day in publication.kept):
            by_day |= profile.from_json(store.read_bytes(file.uri(root)))
    return [by_day.get(profile.of_day(day.stem), {}) for day in days]
