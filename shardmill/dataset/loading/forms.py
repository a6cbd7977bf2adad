"""Choosing the form in which a loader gives lists."""

from collections.abc import Collection
from functools import partial

from shardmill.dataset.loading import arrays
from shardmill.dataset.loading.feed import Feed
from shardmill.engine.state import Slot
from shardmill.errors import BadInput, nearest_name


def form_of(
    feed: Feed, lists: str, choices: Collection[str] = ("padded", "jagged")
) -> arrays.ArrayForm:
    """The form that the argument `lists` names. Any but `padded` starts from jagged lists."""
    if lists not in choices:
        raise BadInput(f"`lists` cannot be {lists!r}. {nearest_name(str(lists), choices)}")
    endings = [arrays.LENGTHS] if lists == "padded" else [arrays.VALUES, arrays.OFFSETS]
    made = {each["name"] + end for each in feed.schema if arrays.varies(each) for end in endings}
    if taken := sorted(made & {feature["name"] for feature in feed.schema}):
        raise BadInput(f"{taken[0]!r} is both a feature and a part of a list. Rename the feature.")
    if lists != "padded":
        return arrays.jagged
    slots = {name: Slot(**slot) for name, slot in feed.manifest.details.get("slots", {}).items()}
    return partial(arrays.padded, {name: s.placed_id(s.padding or 0) for name, s in slots.items()})
