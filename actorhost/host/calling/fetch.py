"""The caller's side of `stub.fetch`. This module needs Starlette, and is imported when it is first used."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import trio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Message, Receive, Scope

from actorhost.core.crossing import in_trio_task, run_in_asyncio
from actorhost.core.errors import InvalidInputError
from actorhost.core.ids import ObjectId
from actorhost.host.calling import message as messages
from actorhost.host.calling.caller import Caller
from actorhost.host.calling.calls import is_cancelled
from actorhost.host.calling.client import Client
from actorhost.host.calling.encoding import Live
from actorhost.host.calling.streams import Stream

IsGone = Callable[[], Awaitable[bool]]


def fetch(client: Client, id: ObjectId, request: Request, *, owner: Caller | None) -> Coroutine[Any, Any, Response]:
    if not isinstance(request, Request):
        raise InvalidInputError(f"fetch takes a starlette.requests.Request, not {request!r}")
    if "namespace" not in request.path_params:  # It has not come through the app, so all of its path is the object's.
        own = {"namespace": id.namespace, "name": id.name, "path": request.scope.get("path", "").removeprefix("/")}
        request.scope["path_params"] = own | request.path_params
    if not in_trio_task():
        is_gone = functools.partial(run_in_asyncio, _is_disconnected, request)
        request = Request(request.scope, _noticing_polls(_for_trio(_receiving(request)), is_gone))
    return _send(client, id, request, owner)


def fetch_unread(
    client: Client, id: ObjectId, scope: Scope, receive: Receive, is_gone: IsGone
) -> Coroutine[Any, Any, Response]:
    """For the app, which has routed a request and has read none of its body."""
    if not in_trio_task():
        receive, is_gone = _for_trio(receive), functools.partial(run_in_asyncio, is_gone)
    return _send(client, id, Request(scope, _noticing_polls(receive, is_gone)))


def _send(client: Client, id: ObjectId, request: Request, owner: Caller | None = None) -> Coroutine[Any, Any, Response]:
    client.check_thread()
    stream = Stream(client, messages.Message(id, messages.Kind.FETCH, "fetch", Live(((request,), {}))), owner)
    if not (in_trio_task() and is_cancelled()):
        stream.begin()
    return _response(stream)


async def _response(stream: Stream) -> Response:
    first = await stream.__anext__()
    if isinstance(first, Response):
        return first
    response = StreamingResponse(_Body(stream), first["status"])
    response.raw_headers = list(first.get("headers", ()))
    return response


def _receiving(request: Request) -> Receive:
    """Gives a request's body, even if its owner has read that already."""
    chunks = request.stream()

    async def receive() -> Message:
        chunk = await anext(chunks, None)
        return {"type": "http.request", "body": chunk or b"", "more_body": chunk is not None}

    return receive


async def _is_disconnected(request: Request) -> bool:
    """Starlette's own test throws away any of the body that it meets, so it is not asked while some is to come."""
    if request.headers.get("content-length", "0") == "0" and "transfer-encoding" not in request.headers:
        with contextlib.suppress(RuntimeError, ClientDisconnect):
            await request.body()
    return request._is_disconnected or (request._stream_consumed and await request.is_disconnected())


def _noticing_polls(receive: Receive, is_gone: IsGone) -> Receive:
    """`Request.is_disconnected` receives under a scope that is cancelled already, which would never get to ask."""

    async def noticing() -> Message:
        if is_cancelled():
            with trio.CancelScope(shield=True):
                if await is_gone():
                    return {"type": "http.disconnect"}
            await trio.lowlevel.checkpoint()
        return await receive()

    return noticing


def _for_trio(from_asyncio: Receive) -> Receive:
    ended = broken = False

    async def receive() -> Message:
        nonlocal ended, broken
        if ended:
            await trio.sleep_forever()
        await trio.lowlevel.checkpoint_if_cancelled()
        if broken:
            return {"type": "http.disconnect"}
        try:
            message = await run_in_asyncio(from_asyncio)
        except BaseException:
            broken = True  # A chunk may have been lost, and the rest must not pass for the whole body.
            raise
        ended = message["type"] == "http.request" and not message.get("more_body")
        return message

    return receive


async def close_body(response: Response) -> None:
    """Starlette leaves a generator that it has not finished to the garbage collector."""
    if isinstance(response, StreamingResponse) and (close := getattr(response.body_iterator, "aclose", None)):
        await close()


class _Body:
    def __init__(self, messages: Stream) -> None:
        self._messages = messages
        self._ended = False
        self.aclose = messages.aclose

    def __aiter__(self) -> _Body:
        return self

    async def __anext__(self) -> bytes:
        if self._ended:
            raise StopAsyncIteration
        message = await anext(self._messages)
        self._ended = not message.get("more_body")
        if self._ended and not message.get("body"):
            raise StopAsyncIteration
        return bytes(message.get("body", b""))
