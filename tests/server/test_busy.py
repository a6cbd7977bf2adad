import asyncio

import httpx
import pytest

from shardmill.server.busy import RetryWhenBusy


def answer_of(*statuses):
    """What a client gets from an app that answers so in turn, and the bodies that the app saw."""
    bodies = []

    async def app(scope, receive, send):
        parts = [await receive()]
        while parts[-1].get("more_body"):
            parts.append(await receive())
        bodies.append(b"".join(part["body"] for part in parts))
        status = statuses[len(bodies) - 1]
        await send({"type": "http.response.start", "status": status, "headers": []})
        await send({"type": "http.response.body", "body": b"try %d" % len(bodies)})
        if status >= 500:
            raise RuntimeError(status)

    async def chunks():
        yield b"in "
        yield b"parts"

    async def ask():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(RetryWhenBusy(app))) as api:
            return await api.post("http://127.0.0.1/", content=chunks())

    return asyncio.run(ask()), bodies


def test_a_busy_request_is_replayed_whole():
    answer, bodies = answer_of(503, 503, 201)

    assert (answer.status_code, answer.text, bodies) == (201, "try 3", [b"in parts"] * 3)


def test_no_other_failure_is_tried_again():
    with pytest.raises(RuntimeError, match="500"):
        answer_of(500, 201)
