"""Tries a request again while the server's database is busy.

Prefect begins most SQLite transactions as readers. One that then wants to write while another
writes cannot wait: it is rolled back, and the answer is 503. Prefect's client tries again, but its
UI does not, so a click on Run or Save would fail whenever a large run is being recorded.
"""

import asyncio
import random
import time
from typing import Any

BUSY = 503
PATIENCE_SECONDS = 45
LONGEST_PAUSE_SECONDS = 0.1


class RetryWhenBusy:
    """ASGI middleware."""

    def __init__(self, app: Any) -> None:
        self._app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request = [await receive()]
        while request[-1].get("more_body"):
            request.append(await receive())
        deadline = time.monotonic() + PATIENCE_SECONDS
        while await self._finds_it_busy(dict(scope), list(request), receive, send, deadline):
            await asyncio.sleep(random.uniform(0, LONGEST_PAUSE_SECONDS))

    async def _finds_it_busy(
        self, scope: Any, request: list[Any], receive: Any, send: Any, deadline: float
    ) -> bool:
        """One attempt. Before the deadline, an answer of 503 is held back."""
        is_busy = False

        async def replay() -> Any:
            return request.pop(0) if request else await receive()

        async def send_unless_busy(message: Any) -> None:
            nonlocal is_busy
            is_busy = is_busy or (message.get("status") == BUSY and time.monotonic() < deadline)
            if not is_busy:
                await send(message)

        try:
            await self._app(scope, replay, send_unless_busy)
        except Exception:  # Starlette raises the error again after it has answered
            if not is_busy:
                raise
        return is_busy
