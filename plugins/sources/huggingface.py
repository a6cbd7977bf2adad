"""Hugging Face datasets as tables."""

from urllib.parse import parse_qsl

from shardmill.errors import BadInput, nearest_name
from shardmill.storage import store
from shardmill.storage.store import FileRef
from shardmill.tables.source import Source

HUB_SETTINGS = ("config", "split", "revision")


class HuggingFaceSource(Source):
    """A folder that `save_to_disk` wrote, or hf://datasets/NAME?split=S."""

    takes = ("split",)

    def detects(self, location: str) -> bool:
        if _is_on_hub(location):
            return True
        # Only in a folder: without the right to list a bucket, asking for a missing key is refused.
        markers = ("dataset_info.json", "dataset_dict.json")
        return store.is_folder(location) and any(
            store.exists(store.join(location, marker)) for marker in markers
        )

    def files(self, location: str) -> list[FileRef]:
        from shardmill.plugins.formats.huggingface import arrow_files

        name, _, query = location.partition("?") if _is_on_hub(location) else (location, "", "")
        settings, split = dict(parse_qsl(query)), self.selection.split
        if unknown := next((key for key in settings if key not in HUB_SETTINGS), None):
            hint = nearest_name(unknown, HUB_SETTINGS)
            raise BadInput(f"{location}: no setting {unknown!r}. {hint}")
        if split and settings.setdefault("split", split) != split:
            raise BadInput(f"{location} names another split than --split does. Give it once.")
        return arrow_files(name, note=self.note, **settings)


def _is_on_hub(location: str) -> bool:
    name = location.partition("?")[0]
    return name.startswith("hf://datasets/") and name.count("/") <= 4
