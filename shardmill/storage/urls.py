"""Web addresses, kept apart from their queries, which may hold a signature.

Only the public form of an address is passed around, stored and shown. The whole of it stays in
this process's memory, and is looked up for each request.
"""

import re
from urllib.parse import quote

import xxhash

# Parameters that grant access to a file or ask for its download, but do not choose the file:
# those of S3, Cloud Storage, CloudFront and Azure, and a few that are common.
_ACCESS_PARAMETER = re.compile(
    r"(x-amz-[\w-]+|x-goog-[\w-]+|response-[\w-]+|x-id|awsaccesskeyid|googleaccessid|signature"
    r"|expires|policy|key-pair-id|sig|s[eiprstv]|spr|sip|srt|sk[estv]|sk[ot]id|token|download|dl)"
    r"(=.*)?",
    re.IGNORECASE,
)

_SECRET_NAME = (
    r"(x-amz-signature|x-amz-security-token|x-goog-signature|signature|sig|(access_)?token"
    r"|api_?key|\w*password)"
)
# Finds a URL with a signature or a password. Prefect's server checks parameters by it too.
SECRET_PATTERN = rf"(?i)://([^/]*:[^/]*@|.*[?&]{_SECRET_NAME}=)"
SECRET_ADVICE = (
    "Prefect would store this URL's signature or password for all its users to read. Leave it "
    "out here, and put it in the Secret block that `credentials` names: a signed URL as "
    '{"signed_urls": ["https://..."]}'
)

# Whole addresses, by their public form.
whole_urls: dict[str, str] = {}


def is_web(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def public(uri: str) -> str:
    """The URI without its secret query.

    A query that may choose the file, such as `?id=7`, leaves a short digest as a fragment, so
    that two files never share a URI.
    """
    if not is_web(uri) or "?" not in uri:
        return uri
    address, _, query = uri.partition("?")
    choice = "&".join(part for part in query.split("&") if not _ACCESS_PARAMETER.fullmatch(part))
    return f"{address}#{xxhash.xxh3_64_hexdigest(choice.encode())}" if choice else address


def remember(uri: str) -> str:
    """The public form of a URI, by which this process can reach the file from now on."""
    if (shown := public(uri)) != uri:
        whole_urls[shown] = _escaped(uri)
    return shown


def remember_signed(uri: str) -> None:
    """From now on, request this address in place of the same one without its signature."""
    address, _, query = uri.partition("?")
    rest = (part for part in query.split("&") if not re.match(f"(?i){_SECRET_NAME}=", part))
    whole_urls[public(f"{address}?{'&'.join(rest)}")] = _escaped(uri)


def holds_secret(value: object) -> bool:
    """Whether a parameter is a URL with a signature or a password, or a list with one."""
    if isinstance(value, list | tuple):
        return any(map(holds_secret, value))
    return isinstance(value, str) and bool(re.search(SECRET_PATTERN, value))


def _escaped(uri: str) -> str:
    """Escape no more than needed: a signature covers the very characters."""
    return quote(uri, safe="%:/?#[]@!$&'()*+,;=")


def whole(uri: str) -> str:
    """The address to request. Never show or store it."""
    return whole_urls.get(remember(uri), uri)


def without_queries(text: object) -> str:
    """A library's message, made fit to show."""
    return re.sub(r"(://[^\s?]*)\?\S+", r"\1", str(text))
