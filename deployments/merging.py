"""A three-way merge of settings: what the file last said, what it says now, and what is live."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

# Each key is one thing that a person can set, such as `paused`, `parameters.out` or `tags.demo`.
Settings = dict[str, Any]
RULES = ("cron", "interval", "rrule")


def flattened(**parts: Any) -> Settings:
    """Settings from a model's fields, with a key for each parameter and each tag."""
    parameters, tags = parts.pop("parameters"), parts.pop("tags", ())
    return {
        **parts,
        **{f"parameters.{name}": value for name, value in parameters.items()},
        **{f"tags.{tag}": True for tag in tags},
    }


def group(settings: Settings, name: str) -> dict[str, Any]:
    """The parameters or the tags."""
    prefix = f"{name}."
    return {key.removeprefix(prefix): settings[key] for key in settings if key.startswith(prefix)}


def merged(last: Settings, now: Settings, live: Settings) -> Settings:
    """The live settings, but for those that the file has changed, added or removed."""
    changed = {key: value for key, value in now.items() if key not in last or last[key] != value}
    return {key: value for key, value in live.items() if key in now or key not in last} | changed


def paired(old: Mapping[str, Settings], new: Sequence[Settings]) -> dict[int, str]:
    """Match new schedules to the old ones that they continue: positions, to old ids."""
    pairs: dict[int, str] = {}

    def pair_by(identity: Callable[[Settings], object]) -> None:
        for place, schedule in enumerate(new):
            for key, earlier in old.items():
                is_free = place not in pairs and key not in pairs.values()
                if is_free and identity(schedule) and identity(schedule) == identity(earlier):
                    pairs[place] = key

    pair_by(lambda schedule: schedule["slug"])
    pair_by(lambda schedule: schedule)
    pair_by(lambda schedule: schedule["rule"])
    if len(old) == len(new):  # the rest were edited in place
        pair_by(lambda schedule: not schedule["slug"])
    return pairs
