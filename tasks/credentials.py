"""Storage credentials from a Prefect block. Only the block's name is passed around."""

from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any, NamedTuple

from shardmill.errors import BadInput
from shardmill.storage.remote import StorageOptions, storage_options
from shardmill.storage.urls import remember_signed, whole_urls

# The key under which a block lists whole web addresses.
SIGNED_URLS = "signed_urls"


class Credentials(NamedTuple):
    """Each process loads the block once for each run, so a changed one is soon in use."""

    block: str | None = None
    run_id: str = ""

    def in_use(self) -> AbstractContextManager[None]:
        """Use these credentials for storage within a block."""
        return storage_options(_load(self.block, self.run_id) if self.block else {})

    def __reduce__(self) -> tuple[Any, ...]:
        """On their way to a Dask worker, they take along the queries of web addresses."""
        return _on_a_worker, (self.block, self.run_id, dict(whole_urls))


def _on_a_worker(block: str | None, run_id: str, urls: dict[str, str]) -> Credentials:
    whole_urls.update(urls)
    return Credentials(block, run_id)


@lru_cache(maxsize=16)
def _load(block: str, run_id: str) -> StorageOptions:
    from prefect.blocks.system import Secret

    try:
        options: Any = Secret.load(block, _sync=True).get()  # type: ignore[call-arg, union-attr]
    except ValueError:
        raise BadInput(f"credentials: there is no Secret block named {block!r}.") from None
    urls = options.pop(SIGNED_URLS, []) if isinstance(options, dict) else None
    are_urls = isinstance(urls, list) and all(isinstance(url, str) for url in urls)
    if not are_urls or not all(isinstance(each, dict) for each in options.values()):
        raise BadInput(
            f"credentials: the block {block!r} must hold fsspec's options by protocol, such as "
            f'{{"s3": {{"key": "...", "secret": "..."}}}}, or {{"{SIGNED_URLS}": ["https://..."]}}.'
        )
    for url in urls or ():
        remember_signed(url)
    return dict(options)
