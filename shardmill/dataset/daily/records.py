"""The files in `days/`, which hold what later runs need to know of each publication's rows."""

from collections.abc import Iterable, Mapping, Sequence

from shardmill.core.manifest import StoredFile
from shardmill.dataset.daily.journal import Journal
from shardmill.engine import profile
from shardmill.storage import store
from shardmill.tables.mergeable import merged_by_name

RECORDS_FOLDER = "days/"
USED_IDS_SUFFIX = ".ids.arrows"
# The version of a side table that an earlier release did not keep.
UNKNOWN_VERSION = 0


def profiles_name(publication: int) -> str:
    """The file with a profile of each day that a publication added."""
    return f"{RECORDS_FOLDER}{publication}.json"


def used_ids_name(publication: int) -> str:
    """The file with the ids in the shards that a publication added."""
    return f"{RECORDS_FOLDER}{publication}{USED_IDS_SUFFIX}"


def copy_name(shard: str) -> str:
    """The file with a copy of an input shard's rows."""
    return f"{RECORDS_FOLDER}rows/{shard}.arrows"


def side_version_name(index: int, publication: int) -> str:
    """The file with a join's table, as it was up to some publication."""
    return f"{RECORDS_FOLDER}{publication}.join.{index}.parquet"


def on_arrival(stem: str) -> str:
    """The name of the profile of all of a day's rows, if they must wait for their labels."""
    return f"arrived:{stem}"


def record_names(journal: Journal) -> set[str]:
    """The names that the records of the days kept may have."""
    numbers = [each.number for each in journal.publications if each.parts]
    names = {*map(profiles_name, numbers), *map(used_ids_name, numbers)}
    for day in journal.counted:
        names.update(day.copies, (side_version_name(*each) for each in day.side_tables.items()))
    return names


def stored_profiles(
    root: str, files: Iterable[StoredFile], number: int
) -> dict[str, profile.Profile]:
    """The profiles in a publication's record. There are none if it has no record."""
    file = next((each for each in files if each.name == profiles_name(number)), None)
    return profile.from_json(store.read_bytes(file.uri(root))) if file else {}


def profile_of_kept(
    root: str, files: Iterable[StoredFile], new: dict[str, bytes], journal: Journal
) -> profile.Profile:
    """The profile of the days that a journal keeps, from published records and `new` ones."""
    stored, total = {file.name: file for file in files}, profile.Profile()
    for publication in journal.publications:
        name = profiles_name(publication.number)
        if publication.parts and (name in new or name in stored):
            by_day = profile.from_json(new.get(name) or store.read_bytes(stored[name].uri(root)))
            kept = (by_day.get(profile.of_day(day.stem), {}) for day in publication.parts)
            total = merged_by_name([total, *kept])
    return total


def profiles_of(
    root: str, files: Sequence[StoredFile], journal: Journal, names: Mapping[str, str]
) -> list[profile.Profile]:
    """The profiles that have some names, given by their days' stems. Each may be empty."""
    found = {name: profile.Profile() for name in names.values()}
    for publication in journal.publications:
        if any(part.stem in names for part in publication.parts):
            stored = stored_profiles(root, files, publication.number)
            for name in found.keys() & stored.keys():
                found[name] = merged_by_name([found[name], stored[name]])
    return list(found.values())
