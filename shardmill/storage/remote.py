"""Storage behind a URL, through fsspec: its credentials, its errors, and retries."""

import errno
import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from http import HTTPStatus
from http.client import responses
from typing import Any, TypeVar

from shardmill.errors import BadInput, ShardmillError
from shardmill.storage import urls

Result = TypeVar("Result")
# fsspec's storage options, by protocol.
StorageOptions = Mapping[str, Mapping[str, Any]]

PATIENCE_SECONDS = 60
# An upload is made again after so long, plus its size at this many bytes a second.
UPLOAD_SECONDS, SLOWEST_UPLOAD = 20, 20_000
FIRST_DELAY_SECONDS, LONGEST_DELAY_SECONDS = 0.5, 8
# Errors go by name, since those of botocore, aiohttp, Azure and httpx are not Python's, and
# the libraries are optional.
_OUTAGES = {
    *("ConnectionError", "TimeoutError", "HTTPClientError", "IncompleteReadError"),
    *("ClientConnectionError", "ClientPayloadError", "TransportError"),
    *("ServiceRequestError", "ServiceResponseError"),
}
_MISTAKES = {"BotoCoreError", "ClientError", "AzureError"}
_SAME_STORE = (("s3", "s3a"), ("gs", "gcs"), ("az", "abfs", "abfss"))
_options: ContextVar[StorageOptions | None] = ContextVar("storage options", default=None)


class Refused(ShardmillError):
    """The storage answered with an HTTP status that asking again would not change."""

    status = 0


class _Outage(Exception):
    """A failure that may pass."""


@contextmanager
def storage_options(options: StorageOptions) -> Iterator[None]:
    token = _options.set(options)
    try:
        yield
    finally:
        _options.reset(token)


def protocol_of(uri: str) -> str:
    """The first name of the URI's protocol: `s3` also for `s3a://`."""
    given = uri.partition("://")[0]
    return next((names[0] for names in _SAME_STORE if given in names), given)


def options_for(uri: str) -> Mapping[str, Any]:
    options = _options.get() or {}
    alike = (options[name] for name in options if protocol_of(name) == protocol_of(uri))
    return options.get(uri.partition("://")[0]) or next(alike, {})


def locate(uri: str) -> tuple[Any, str]:
    """The URI's file system, and its path there."""
    from fsspec.core import url_to_fs

    options = {**options_for(uri), "use_listings_cache": False}
    if urls.is_web(uri):
        # Otherwise a server may compress the file, and count ranges in the compressed bytes.
        options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity"}
        options["encoded"] = urls.public(uri) in urls.whole_urls or options.get("encoded", False)
    try:
        remote, path = url_to_fs(urls.public(uri), **options)
    except (ImportError, TypeError, ValueError) as error:
        raise BadInput(f"{urls.public(uri)}: {urls.without_queries(error)}") from None
    return remote, path


def filesystem(uri: str) -> Any:
    return locate(uri)[0]


def ask(uri: str, method: str, *args: Any, **kwargs: Any) -> Any:
    """Call a method of fsspec on a URI."""
    request = getattr(filesystem(uri), method)
    return with_retries(uri, lambda: request(urls.whole(uri), *args, **kwargs))


def upload_limit(uri: str, size: int) -> dict[str, float]:
    """The argument with which fsspec gives up an upload of so many bytes.

    S3's client first waits to be told to go on, and none of its own timeouts covers that wait.
    """
    is_async = filesystem(uri).async_impl
    return {"timeout": UPLOAD_SECONDS + size / SLOWEST_UPLOAD} if is_async else {}


def with_retries(uri: str, request: Callable[[], Result]) -> Result:
    """Repeat a request while the storage is away or busy, with exponential back-off and jitter.

    A task's retries would not cover the flow's own requests.
    """
    import tenacity

    def attempt() -> Result:
        try:
            return request()
        except (ShardmillError, FileExistsError):
            raise
        except Exception as error:
            raise _Outage(_outage_or_raise(urls.public(uri), error)) from None

    failures: list[float] = []

    def is_hopeless(state: tenacity.RetryCallState) -> bool:
        # Counted from the first failure, since a large upload may take longer than the patience.
        failures.append(state.seconds_since_start or 0)
        return failures[-1] - failures[0] >= PATIENCE_SECONDS

    # Half of each pause is certain and half is random, so pauses grow and clients drift apart.
    half = FIRST_DELAY_SECONDS / 2, LONGEST_DELAY_SECONDS / 2
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(_Outage),
        wait=tenacity.wait_exponential(*half) + tenacity.wait_random_exponential(*half),
        stop=is_hopeless,
        reraise=True,
    )
    try:
        return retrying(attempt)
    except _Outage as outage:
        raise ShardmillError(
            f"{urls.public(uri)}: the storage has been away or busy for {PATIENCE_SECONDS} s "
            f"({outage}). Run again once it is back: finished shards are kept."
        ) from None


def _outage_or_raise(uri: str, error: Exception) -> str:
    """Describe a failure that may pass. Raise any other, in words that hold no signature."""
    # fsspec raises Python's errors from the real ones: over HTTP, FileNotFoundError from any.
    cause = error.__cause__ or error
    kinds = {kind.__name__ for each in (error, cause) for kind in type(each).__mro__}
    status = _http_status(error) or _http_status(cause)
    reason = urls.without_queries(cause).partition("\n")[0].rstrip(".") or type(cause).__name__
    if status >= 400:
        answer = f"HTTP {status} {responses.get(status, '')}".rstrip()
        reason = answer if urls.is_web(uri) else f"{answer}: {reason}"
    is_busy = status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
    is_down = status >= 500 and status != HTTPStatus.NOT_IMPLEMENTED
    if is_busy or is_down or kinds & _OUTAGES:
        return reason
    is_plainly_missing = isinstance(error, FileNotFoundError) and not kinds & _MISTAKES
    if status == HTTPStatus.NOT_FOUND or (is_plainly_missing and not status):
        raise FileNotFoundError(errno.ENOENT, "No such file or directory", uri) from None
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) or "PermissionError" in kinds:
        advice = "Check the storage's credentials, or whether a signed URL has expired."
    elif status >= 400 or kinds & _MISTAKES:
        advice = "Check the URL and credentials."
    else:
        raise error
    refusal = Refused(f"{uri}: {reason}. {advice}")
    refusal.status = status
    raise refusal from None


def _http_status(error: BaseException) -> int:
    """An error's HTTP status, from botocore, httpx, Azure, aiohttp or gcsfs; 0 if it has none."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        return int(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))
    places = (response, "status_code"), (error, "status"), (error, "code")
    given = (getattr(holder, name, None) for holder, name in places)
    return next((status for status in given if isinstance(status, int)), 0)


def read_range(remote: Any, uri: str, offset: int, buffer: memoryview) -> int:
    buffer, end = buffer.cast("B"), offset + buffer.nbytes
    if end == offset:  # an empty range is invalid, and a server answers it with the whole file
        return 0
    url = urls.whole(uri)
    try:
        content = with_retries(uri, lambda: remote.cat_file(url, start=offset, end=end))
    except Refused as refusal:
        is_outside = refusal.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE
        if is_outside and offset >= with_retries(uri, lambda: remote.size(url)):
            return 0
        raise
    if len(content) > len(buffer):  # fsspec passes on whatever an HTTP server sends
        raise BadInput(
            f"{urls.public(uri)}: the server does not send parts of a file. Download it first."
        )
    buffer[: len(content)] = content
    return len(content)


class RangedFile(io.RawIOBase):
    """Fetches what is asked for. fsspec's own files read up to 50 MB ahead, and give up sooner."""

    def __init__(self, uri: str) -> None:
        self._uri = uri
        self._remote = filesystem(uri)
        self._size: int = ask(uri, "size")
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
