"""Choosing the rows of a dataset that a trainer has asked for."""

import os
from numbers import Integral

from shardmill.core.home import home
from shardmill.core.manifest import Manifest
from shardmill.dataset.loading.bag_files import RowNumbers, written_side
from shardmill.dataset.loading.block_table import BlockTable
from shardmill.dataset.loading.cache import BlockCache
from shardmill.dataset.loading.fetching import Fetcher
from shardmill.dataset.loading.sources import Bag, BagSide, Shards, Source
from shardmill.dataset.loading.text_files import sampled_texts
from shardmill.dataset.loading.tokens import Documents, MegatronDocuments, TokenWindows
from shardmill.dataset.membership import read_description
from shardmill.dataset.shards import PublishedShard, chosen_split, require_size, shards_of
from shardmill.errors import BadInput
from shardmill.storage import store

CACHE_BYTES = 4 << 30
Path = str | os.PathLike[str]


def select(
    root: str,
    manifest: Manifest,
    split: str | None,
    *,
    window: int | None = None,
    bags: Path | None = None,
    bag: int = 0,
    side: str = "train",
    cache_dir: Path | None = None,
    cache_bytes: int = CACHE_BYTES,
) -> Source:
    """A split's rows, those on one side of a bag, or windows of its ids."""
    if window is not None and (manifest.job != "tokenize" or bags is not None):
        raise BadInput("`window` is for the output of `tokenize`, and does not go with `bags`.")
    if manifest.job == "bag":
        if bags is not None:
            raise BadInput(
                f"{root} holds bags itself. Leave out `bags`, and give `bag` and `side`."
            )
        if not any(file.split for file in manifest.shards):
            chosen_split(manifest, split)
            return BagSide(RowNumbers(manifest.rows), Bag(root, bag, side))
        split = chosen_split(manifest, split or f"bag-{bag}/{side}")
        if "schema" not in manifest.details:
            file = next(file for file in manifest.shards if file.split == split)
            return written_side(root, manifest, file)
    chosen = None if bags is None else Bag(store.absolute(bags), bag, side)
    drawn_over = read_description(chosen.folder).split if chosen else None
    split = chosen_split(manifest, split or drawn_over)
    if drawn_over and split and split != drawn_over:
        raise BadInput(f"These bags were drawn over the split {drawn_over!r}, not {split!r}.")
    if manifest.details.get("format") == "text":
        lines = sampled_texts(root, manifest.shards[0])
        return BagSide(lines, chosen) if chosen else lines
    is_megatron = manifest.details.get("format") == "megatron"
    if is_megatron:
        shards = [
            PublishedShard(f.name, [f], f.rows or 0, {})
            for f in manifest.shards
            if f.split == split
        ]
    else:
        shards = shards_of(manifest, split)
    table = BlockTable(shards, _fetcher(root, shards, cache_dir, cache_bytes))
    source: Source
    if manifest.job == "tokenize":
        source = documents = (MegatronDocuments if is_megatron else Documents)(table, manifest)
        if window is not None:
            return TokenWindows(documents, whole_number("window", window, least=1))
    else:
        source = Shards(table, manifest)
    return BagSide(source, chosen) if chosen else source


def whole_number(name: str, value: object, *, least: int) -> int:
    """An argument that must be an integer."""
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise BadInput(f"`{name}` must be a whole number, not {value!r}.")
    if int(value) < least:
        raise BadInput(f"`{name}` must be at least {least}, not {value}.")
    return int(value)


def _fetcher(
    root: str, shards: list[PublishedShard], cache_dir: Path | None, cache_bytes: int
) -> Fetcher:
    limit = whole_number("cache_bytes", cache_bytes, least=0)
    if store.is_local(root):
        # This is cheap on disk, and spares a run that would fail late in its first epoch.
        for shard in shards:
            for file in shard.files:
                require_size(file, root)
        return Fetcher(root, None)
    if not limit:
        return Fetcher(root, None)
    folder = store.join(store.absolute(cache_dir or home()), "block-cache")
    if not store.is_local(folder):
        raise BadInput(f"`cache_dir` must be a local folder, not {cache_dir}.")
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise BadInput(
            f"{folder}: {error.strerror}. Give another `cache_dir`, or `cache_bytes=0`."
        ) from None
    return Fetcher(root, BlockCache(folder, limit))
