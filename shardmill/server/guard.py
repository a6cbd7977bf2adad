"""Keeps other sites' pages away from the server, and knows when it was last used."""

import time
from typing import Any

LOOPBACK_NAMES = (b"127.0.0.1", b"localhost")


class Guard:
    """An ASGI application that admits only our own origin to another."""

    def __init__(self, app: Any) -> None:
        self._app = app
        self._last_used: float | None = None

    @property
    def idle_seconds(self) -> float:
        self._last_used = self._last_used or time.monotonic()
        return time.monotonic() - self._last_used

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif _is_ours(dict(scope["headers"])):
            self._last_used = time.monotonic()
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await send({"type": "http.response.start", "status": 403, "headers": []})
            await send({"type": "http.response.body", "body": b"This origin is not admitted.\n"})


def _is_ours(headers: dict[bytes, bytes]) -> bool:
    """The host's name stops DNS rebinding. Any port will do, so that an SSH tunnel works."""
    host = headers.get(b"host", b"")
    own_origin = b"http://" + host
    return (
        host.split(b":")[0] in LOOPBACK_NAMES and headers.get(b"origin", own_origin) == own_origin
    )
