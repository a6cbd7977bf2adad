"""Storage behind a URL, through fsspec: its credentials, and patience while it is away."""

import errno
import io
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from shardmill.core.errors import BadInput, ShardmillError

Result = TypeVar("Result")
# fsspec's storage options, by protocol.
StorageOptions = Mapping[str, Mapping[str, Any]]

PATIENCE_SECONDS = 60
# By name, since botocore's and aiohttp's errors are not Python's and both are optional.
_OUTAGES = {
    *("ConnectionError", "TimeoutError", "HTTPClientError", "IncompleteReadError"),
    *("ClientConnectionError", "ClientPayloadError"),
}
_options: ContextVar[StorageOptions | None] = ContextVar("storage options", default=None)


@contextmanager
def storage_options(options: StorageOptions) -> Iterator[None]:
    token = _options.set(options)
    try:
        yield
    finally:
        _options.reset(token)


def options_for(uri: str) -> Mapping[str, Any]:
    return (_options.get() or {}).get(uri.partition("://")[0], {})


def filesystem(uri: str) -> Any:
    from fsspec.core import url_to_fs

    try:
        return url_to_fs(uri, **{**options_for(uri), "use_listings_cache": False})[0]
    except (ImportError, ValueError) as error:
        raise BadInput(f"{uri}: {error}") from None


def patiently(uri: str, request: Callable[[], Result]) -> Result:
    """Repeat a request through an outage. A task's retries would not cover the flow's own."""
    deadline = None
    while True:
        try:
            return request()
        except PermissionError as error:
            raise ShardmillError(f"{uri}: {error}. Check the storage's credentials.") from None
        except Exception as error:
            kinds = {kind.__name__ for kind in type(error).__mro__}
            if not kinds & _OUTAGES and http_status(error) < 500:
                if "BotoCoreError" in kinds:
                    raise BadInput(f"{uri}: {error}. Check the URL and credentials.") from None
                raise
            deadline = deadline or time.monotonic() + PATIENCE_SECONDS
            if time.monotonic() >= deadline:
                raise ShardmillError(
                    f"{uri}: the storage has not answered for {PATIENCE_SECONDS} s ({error}). "
                    "Run again once it is back: finished shards are kept."
                ) from None
        time.sleep(1)


def http_status(error: Exception) -> int:
    """s3fs raises an OSError from the error that holds the response."""
    response = getattr(error.__cause__, "response", None)
    status = response.get("ResponseMetadata", {}) if isinstance(response, dict) else {}
    return int(status.get("HTTPStatusCode", 0))


def read_range(remote: Any, uri: str, offset: int, buffer: memoryview) -> int:
    buffer, end = buffer.cast("B"), offset + buffer.nbytes
    if end == offset:  # an empty range is invalid, and a server answers it with the whole file
        return 0
    try:
        content = patiently(uri, lambda: remote.cat_file(uri, start=offset, end=end))
    except OSError as error:
        if error.errno == errno.EINVAL and offset >= patiently(uri, lambda: remote.size(uri)):
            return 0
        raise
    if len(content) > len(buffer):  # fsspec passes on whatever an HTTP server sends
        raise BadInput(f"{uri}: the server does not send parts of a file. Download it first.")
    buffer[: len(content)] = content
    return len(content)


class RangedFile(io.RawIOBase):
    """Fetches what is asked for. fsspec's own files read up to 50 MB ahead, and give up sooner."""

    def __init__(self, uri: str) -> None:
        self._uri = uri
        self._remote = filesystem(uri)
        self._size: int = patiently(uri, lambda: self._remote.size(uri))
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any, /) -> int:
        wanted = memoryview(buffer).cast("B")[: max(self._size - self._position, 0)]
        filled = read_range(self._remote, self._uri, self._position, wanted)
        self._position += filled
        return filled

    def readall(self) -> bytes:
        content = bytearray(max(self._size - self._position, 0))
        return bytes(content[: self.readinto(content)])
