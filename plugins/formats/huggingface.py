"""Hugging Face datasets, pinned to the Arrow files that hold their rows.

Nothing is ever written into a dataset's folder. Whatever `datasets` has to download or convert
goes to its own cache.
"""

import glob
import json
import mmap
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import pyarrow as pa

from shardmill.core.extras import import_extra
from shardmill.core.identity import digest
from shardmill.core.inputs import expand, find_inputs
from shardmill.core.splits import Note, choose_split
from shardmill.errors import BadInput, ShardmillError, explaining_damage
from shardmill.storage import store
from shardmill.storage.remote import with_retries
from shardmill.storage.store import FileRef

_HUB_NAME = re.compile(r"hf://datasets/(\w[\w.-]*(?:/\w[\w.-]*)?)")
_DATA_FILE = re.compile(r"\.(parquet|pq|arrow|jsonl|ndjson|json)(?:\.(?:gz|zst|bz2|xz))?$", re.I)
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
_BUILDER_OF_SUFFIX = {"parquet": "parquet", "pq": "parquet", "arrow": "arrow"}


def is_saved_dataset(uri: str) -> bool:
    """Whether `save_to_disk` wrote this folder."""
    return any(store.exists(store.join(uri, name)) for name in ("state.json", "dataset_dict.json"))


def is_for_datasets(dataset: str) -> bool:
    """Whether a location is on the Hub, is a saved dataset, or has files that `datasets` reads."""
    if _HUB_NAME.fullmatch(dataset) or (store.is_folder(dataset) and is_saved_dataset(dataset)):
        return True
    uris = [file.uri for file in find_inputs([dataset]).files]
    return any(map(_DATA_FILE.search, uris))


class PendingSplit(NamedTuple):
    """A split that `datasets` has to download or convert."""

    dataset: str
    path: str
    split: str
    arguments: dict[str, Any]
    # Changes with the files' content, or the Hub's commit.
    version: str

    # Files at URLs, which we fetch for `datasets`, with our credentials and retries.
    downloads: tuple[FileRef, ...] = ()

    def files(self) -> list[FileRef]:
        """Download or convert the split, and give its Arrow streams."""
        with _datasets(self.dataset) as datasets:
            arguments = dict(self.arguments)
            if self.downloads:
                cache = os.path.join(datasets.config.HF_DATASETS_CACHE, "shardmill")
                copies = (_downloaded(file, cache) for file in self.downloads)
                arguments["data_files"] = list(map(glob.escape, copies))
            builder = _load_builder(datasets, self.path, arguments)
            builder.download_and_prepare()
            loaded = builder.as_dataset(self.split)
        return [store.stat(file["filename"]) for file in loaded.cache_files]


def arrow_files(dataset: str, **choice: Any) -> list[FileRef]:
    """The Arrow streams that hold one split's rows, in row order."""
    found = locate(dataset, **choice)
    return found.files() if isinstance(found, PendingSplit) else found


def locate(
    dataset: str,
    *,
    config: str | None = None,
    split: str | None = None,
    revision: str | None = None,
    note: Note = lambda text: None,
) -> list[FileRef] | PendingSplit:
    """A split's Arrow streams, or how to make them.

    `dataset` is a `save_to_disk` folder, `hf://datasets/NAME`, or Parquet or JSON Lines files as a
    path, a folder or a pattern. The default split is the only one, or else `train`.
    """
    if hub_name := _HUB_NAME.fullmatch(dataset):
        commit = _commit(dataset, hub_name[1], revision)
        # By its whole URL: a bare name would be taken for a local folder, if there is one.
        return _pending_split(dataset, dataset, split, note, name=config, revision=commit)
    uri = store.absolute(dataset)
    if revision is not None:
        raise BadInput(f"{uri} is not a Hub dataset, so it has no revisions. Leave out `revision`.")
    if store.is_folder(uri) and not is_saved_dataset(uri) and store.is_local(uri):
        return _pending_split(uri, uri, split, note, name=config)
    if config is not None:
        raise BadInput(f"{uri} has no configs. Leave out `config`.")
    if store.is_folder(uri) and is_saved_dataset(uri):
        return _saved_files(uri, split, note)
    files = expand(store.join(uri, "*") if store.is_folder(uri) else uri)
    if not store.is_local(uri):
        only_split = choose_split(uri, ["train"], split, note)
        return PendingSplit(uri, _builder(files), only_split, {}, "", tuple(map(store.stat, files)))
    return _pending_split(
        uri, _builder(files), split, note, data_files=[glob.escape(file) for file in files]
    )


def read_batches(uri: str) -> Iterator[pa.RecordBatch]:
    """The batches of one Arrow stream. Of a local file, only the bytes that are used are read."""
    problem, advice = f"{uri} is not a whole Arrow stream", "Copy or save the dataset again"
    with explaining_damage(problem, advice, ValueError, pa.ArrowException):
        with store.open_read(uri) as file:
            # Arrow takes a stream that was cut between two batches for a whole one.
            file.seek(max(0, file.seek(0, os.SEEK_END) - len(_END_OF_STREAM)))
            if file.read() != _END_OF_STREAM:
                raise ValueError("its end marker is missing")
            if not store.is_local(uri):
                file.seek(0)
                yield from pa.ipc.open_stream(file)
                return
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        for batch in pa.ipc.open_stream(pa.py_buffer(mapped)):
            yield batch
            # Unmaps the pages just used, so that resident memory does not grow with the file.
            mapped.madvise(mmap.MADV_DONTNEED)


def _saved_files(folder: str, split: str | None, note: Note) -> list[FileRef]:
    # `load_from_disk` would map a part of every batch of every file just to return this list.
    splits_file = store.join(folder, "dataset_dict.json")
    if store.exists(splits_file):
        splits = _names(splits_file, "splits")
        folder = store.join(folder, choose_split(folder, splits, split, note))
    elif split not in (None, "train", store.name(folder)) and split != _own_split(folder):
        raise BadInput(f"{folder} is a single dataset without splits. Leave out `split`.")
    state_file = store.join(folder, "state.json")
    try:
        names = _names(state_file, "_data_files")
        return [store.stat(store.join(folder, name)) for name in names]
    except FileNotFoundError as error:
        raise BadInput(
            f"{folder} is incomplete: {error.filename or error} is missing. "
            "Copy or save the dataset again."
        ) from None


def _own_split(folder: str) -> object:
    """The split that a single dataset was when it was saved."""
    with suppress(ValueError, AttributeError, RecursionError):
        return json.loads(store.read_bytes(store.join(folder, "state.json"))).get("_split")
    return None


def _names(uri: str, key: str) -> list[str]:
    try:
        entries = json.loads(store.read_bytes(uri))[key]
        return [entry if isinstance(entry, str) else str(entry["filename"]) for entry in entries]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise BadInput(
            f"{uri} does not list `{key}` as `save_to_disk` writes it. Save the dataset again."
        ) from None


def _builder(files: Sequence[str]) -> str:
    builders = set()
    for file in files:
        if not (suffix := _DATA_FILE.search(store.name(file))):
            raise BadInput(f"{file} is not named as a Parquet or JSON Lines file. Check the path.")
        builders.add(_BUILDER_OF_SUFFIX.get(suffix[1].lower(), "json"))
    if len(builders) > 1:
        raise BadInput(f"{files[0]} and the files beside it mix formats. Give one kind of file.")
    return builders.pop()


def _commit(dataset: str, name: str, revision: str | None) -> str:
    """The commit that a revision stands for now. Only the Hub itself can say."""
    hub = import_extra("huggingface_hub", "huggingface")
    if hub.is_offline_mode():
        raise BadInput(
            f"{dataset}: HF_HUB_OFFLINE is set, and the cache of `datasets` does not tell "
            "revisions apart. Unset it, or give a folder that `save_to_disk` wrote."
        )

    def ask_hub() -> str:
        try:
            return str(hub.dataset_info(name, revision=revision, timeout=30).sha)
        except hub.errors.RevisionNotFoundError:
            raise BadInput(f"{dataset}: the revision {revision!r} doesn't exist.") from None
        except hub.errors.RepositoryNotFoundError:
            raise BadInput(
                f"{dataset} doesn't exist on the Hub, or needs an HF_TOKEN that may read it."
            ) from None

    return with_retries(dataset, ask_hub)


def _downloaded(file: FileRef, cache: str) -> str:
    """A local copy of this version of a file. Copies of its other versions are removed."""
    versions = os.path.join(cache, digest(file.uri))
    path = os.path.join(versions, digest(file), store.name(file.uri))
    if not os.path.exists(path):
        store.remove(versions)
        os.makedirs(versions, exist_ok=True)
        with store.open_read(file.uri) as source, tempfile.NamedTemporaryFile(dir=cache) as copy:
            shutil.copyfileobj(source, copy, store.READ_AHEAD_BYTES)
            copy.flush()
            store.require_unchanged(file)
            store.place(copy.name, path)
    return path


def _pending_split(
    dataset: str, path: str, split: str | None, note: Note, **arguments: Any
) -> PendingSplit:
    with _datasets(dataset) as datasets:
        builder = _load_builder(datasets, path, arguments)
    split = choose_split(dataset, [str(name) for name in builder.config.data_files], split, note)
    return PendingSplit(dataset, path, split, arguments, f"{builder.config_id} {builder.hash}")


def _load_builder(datasets: Any, path: str, arguments: dict[str, Any]) -> Any:
    builder = datasets.load_dataset_builder(path, **arguments)
    # After any error from the Hub, `datasets` falls back on whichever revision it cached last.
    if builder.config.data_files is None:
        raise ShardmillError(
            f"{path}: the Hub did not answer, and the cached copy may be of another revision. "
            "Run again once it is back."
        )
    return builder


@contextmanager
def _datasets(dataset: str) -> Iterator[Any]:
    """The library, with its failures explained."""
    datasets = import_extra("datasets", "huggingface")
    datasets.disable_progress_bars()
    # Otherwise even a local file is announced to a download counter on the internet.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    try:
        yield datasets
    except ShardmillError:
        raise
    except (
        datasets.exceptions.DatasetsError,
        pa.ArrowException,
        FileNotFoundError,
        RuntimeError,
        StopIteration,
        TypeError,
        ValueError,
    ) as error:
        cause = error.__cause__
        if isinstance(cause, OSError) and cause.errno:
            raise cause from None  # a full disk or a lost connection is worth a retry
        reason = str(cause or error) if "while generating" in str(error) else str(error)
        raise BadInput(
            f"{dataset} could not be loaded: {reason.rstrip('.') or 'it has no rows'}."
        ) from None
