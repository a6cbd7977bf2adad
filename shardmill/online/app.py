"""The server's routes, and who may use them."""

import asyncio
import hmac
import ipaddress
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from prometheus_client import CONTENT_TYPE_LATEST

from shardmill.errors import BadInput, ShardmillError
from shardmill.online.bodies import (
    ARROW,
    MOST_BYTES,
    Body,
    Events,
    Rows,
    TooLarge,
    as_arrow,
    as_json,
    parsed,
)
from shardmill.online.service import Service

FOLLOW_SECONDS = 1


def is_loopback(host: str | None) -> bool:
    """Whether a name or address stands for this machine alone."""
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def application(service: Service, token: str | None) -> FastAPI:
    """With a token, all routes but `/health` and the OpenAPI page need it."""

    @asynccontextmanager
    async def following(app: FastAPI) -> AsyncIterator[None]:
        task = asyncio.create_task(_follow(service))
        yield
        task.cancel()

    app = FastAPI(title="shardmill online", version="1", lifespan=following, redoc_url=None)

    def post(path: str, kind: type[Body], answer: Callable[[Body, bool], Response]) -> None:
        async def route(request: Request) -> Response:
            began = time.perf_counter()
            response = _refusal(request, token) or await _answered(request, kind, answer)
            seconds = time.perf_counter() - began
            service.metrics.latency.labels(path, response.status_code).observe(seconds)
            return response

        content = {"application/json": {"schema": kind.model_json_schema()}, ARROW: {}}
        extra = {"requestBody": {"required": True, "content": content}}
        app.post(path, name=path[1:], description=answer.__doc__, openapi_extra=extra)(route)

    def events(body: Events, wants_arrow: bool) -> Response:
        """Store events. The answer counts those `added`, `repeated`, `published` and `dropped`."""
        return _json(service.observe(body.events, body.log)._asdict())

    def features(body: Rows, wants_arrow: bool) -> Response:
        """Give `features`, each with a value for each row, and the `publication`."""
        found, number = service.features(body.rows, body.context)
        if wants_arrow:
            return Response(as_arrow(found, number), media_type=ARROW)
        return _json({"features": found, "publication": number})

    def score(body: Rows, wants_arrow: bool) -> Response:
        """Give the model's first output as `scores`, any others by name, and the `publication`."""
        assert service.model
        found, number = service.features(body.rows, body.context)
        outputs = service.model(found)
        if wants_arrow:
            return Response(as_arrow(outputs, number), media_type=ARROW)
        first = outputs.pop(next(iter(outputs)))
        scores = first[:, 0] if getattr(first, "shape", ())[1:] == (1,) else first
        return _json(
            {"scores": scores, "publication": number} | ({"others": outputs} if outputs else {})
        )

    post("/events", Events, events)
    post("/features", Rows, features)
    if service.model:
        post("/score", Rows, score)

    @app.get("/health")
    async def health() -> Response:
        """503 while the store cannot be read. `behind`: a later publication cannot be followed."""
        status = "no store" if service.store_problem else "ok"
        answer = {"status": status, "publication": service.transformer.publication}
        return _json(answer | {"behind": bool(service.why_behind)}, 200 if status == "ok" else 503)

    @app.get("/metrics")
    async def metrics(request: Request) -> Response:
        """For Prometheus."""
        text = service.metrics.as_text
        return _refusal(request, token) or Response(text(), media_type=CONTENT_TYPE_LATEST)

    return app


async def _follow(service: Service) -> None:
    while True:
        await asyncio.sleep(FOLLOW_SECONDS)
        await run_in_threadpool(service.follow)


def _refusal(request: Request, token: str | None) -> Response | None:
    if token:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), token.encode()):
            return None
        response = _json({"error": "Send the token as `Authorization: Bearer TOKEN`."}, 401)
        response.headers["WWW-Authenticate"] = "Bearer"
        return response
    # Any web page can make its reader's browser send a request to loopback.
    own = f"{request.url.scheme}://{request.url.netloc}"
    if is_loopback(request.url.hostname) and request.headers.get("origin", own) == own:
        return None
    return _json({"error": "Another host or origin needs a token. Set SHARDMILL_TOKEN."}, 403)


async def _answered(
    request: Request, kind: type[Body], answer: Callable[[Body, bool], Response]
) -> Response:
    is_arrow = request.headers.get("content-type", "").startswith(ARROW)
    accepted = request.headers.get("accept", "*/*")
    wants_arrow = ARROW in accepted or (is_arrow and accepted == "*/*")
    try:
        content = await _content_of(request)
        return await run_in_threadpool(
            lambda: answer(parsed(kind, content, is_arrow=is_arrow), wants_arrow)
        )
    except TooLarge as error:
        return _json({"error": str(error)}, 413)
    except ShardmillError as error:
        return _json({"error": str(error)}, 400 if isinstance(error, BadInput) else 503)


async def _content_of(request: Request) -> bytes:
    too_large = TooLarge(f"Send at most {MOST_BYTES >> 20} MB at once.")
    if int(request.headers.get("content-length", 0)) > MOST_BYTES:
        raise too_large
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > MOST_BYTES:
            raise too_large
    return bytes(content)


def _json(answer: object, status: int = 200) -> Response:
    return Response(as_json(answer) + b"\n", status, media_type="application/json")
