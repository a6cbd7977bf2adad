"""Telling a Hugging Face dataset from an ordinary folder of tables."""

from urllib.parse import parse_qsl

from shardmill.core import store
from shardmill.core.errors import BadInput, nearest_name
from shardmill.core.splits import Note
from shardmill.core.store import FileRef

HUB_SETTINGS = ("config", "split", "revision")


def dataset_files(location: str, split: str | None, note: Note) -> list[FileRef] | None:
    """The files of a saved dataset or of hf://datasets/NAME?split=S, if the location is one."""
    name, _, query = location.partition("?")
    is_on_hub = name.startswith("hf://datasets/") and name.count("/") <= 4
    if not is_on_hub:
        markers = ("dataset_info.json", "dataset_dict.json")
        # Only in a folder: without the right to list a bucket, asking for a missing key is refused.
        if not store.is_folder(location) or not any(
            store.exists(store.join(location, marker)) for marker in markers
        ):
            return None
        name, query = location, ""
    from shardmill.plugins.formats.huggingface import arrow_files

    settings = dict(parse_qsl(query))
    if unknown := next((key for key in settings if key not in HUB_SETTINGS), None):
        raise BadInput(f"{location}: no setting {unknown!r}. {nearest_name(unknown, HUB_SETTINGS)}")
    if split and settings.setdefault("split", split) != split:
        raise BadInput(f"{location} names another split than --split does. Give it once.")
    return arrow_files(name, note=note, **settings)
