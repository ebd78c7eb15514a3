"""The caller's side of `stub.fetch`. This module needs Starlette, and is imported when it is first used."""

from __future__ import annotations

from collections.abc import Coroutine, Mapping
from typing import Any

import trio
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope
from trio.lowlevel import in_trio_task

from actorhost.core.errors import InvalidInputError
from actorhost.core.ids import ObjectId
from actorhost.core.trio_internals import is_cancelled
from actorhost.host.calling.caller import Caller
from actorhost.host.calling.client import Client
from actorhost.host.calling.encoding import Live
from actorhost.host.calling.message import Kind, Message
from actorhost.host.calling.requests import IsGone, RequestSource, from_caller, from_server
from actorhost.host.calling.streams import Items, Stream


def fetch(client: Client, id: ObjectId, request: Request, *, owner: Caller | None) -> Coroutine[Any, Any, Response]:
    if not isinstance(request, Request):
        raise InvalidInputError(f"fetch takes a starlette.requests.Request, not {request!r}")
    if "namespace" not in request.path_params:  # It has not come through the app, so all of its path is the object's.
        own = {"namespace": id.namespace, "name": id.name, "path": request.scope.get("path", "").removeprefix("/")}
        request.scope["path_params"] = own | request.path_params
    client.check_thread()
    stream = Stream(client, _message(id, from_caller(request, client)), owner)
    if not (in_trio_task() and is_cancelled()):
        stream.begin()
    return _response(stream)


async def fetch_unread(client: Client, id: ObjectId, scope: Scope, receive: Receive, is_gone: IsGone) -> Response:
    """For the app, which has routed a request and has read none of its body."""
    client.check_thread()
    if in_trio_task():
        await trio.lowlevel.checkpoint_if_cancelled()
    items = Items(client)
    items.begin(_message(id, from_server(scope, receive, is_gone, client)), None)
    first = await items.wait()
    return _whole(first) if type(first) is tuple else _streaming(first, Stream(client, None, None, items))


def _message(id: ObjectId, source: RequestSource) -> Message:
    return Message(id, Kind.FETCH, "fetch", Live(((source.request,), {}), source))


async def _response(stream: Stream) -> Response:
    first = await anext(stream)
    return _whole(first) if type(first) is tuple else _streaming(first, stream)


def _whole(parts: tuple[Any, ...]) -> Response:
    response = Response.__new__(Response)
    response.status_code, response.body, response.media_type, response.raw_headers = parts
    response.background = None
    return response


def _streaming(start: Mapping[str, Any], rest: Stream) -> Response:
    response = StreamingResponse(_Body(rest), start["status"])
    response.raw_headers = list(start.get("headers", ()))
    return response


def is_event_stream(scope: Scope, response: Response) -> bool:
    """Whether its reader may be an `EventSource`, which can only GET, and which resumes when its response ends."""
    return scope.get("method") == "GET" and "text/event-stream" in response.headers.get("content-type", "")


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
