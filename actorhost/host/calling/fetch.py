"""The caller's side of `stub.fetch`. This module needs Starlette, and is imported when it is first used."""

from __future__ import annotations

from collections.abc import Coroutine
from typing import Any

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope

from actorhost.core.crossing import in_trio_task
from actorhost.core.errors import InvalidInputError
from actorhost.core.ids import ObjectId
from actorhost.core.trio_internals import is_cancelled
from actorhost.host.calling import message as messages
from actorhost.host.calling.caller import Caller
from actorhost.host.calling.client import Client
from actorhost.host.calling.encoding import Live
from actorhost.host.calling.requests import IsGone, RequestSource, from_caller, from_server
from actorhost.host.calling.streams import Stream


def fetch(client: Client, id: ObjectId, request: Request, *, owner: Caller | None) -> Coroutine[Any, Any, Response]:
    if not isinstance(request, Request):
        raise InvalidInputError(f"fetch takes a starlette.requests.Request, not {request!r}")
    if "namespace" not in request.path_params:  # It has not come through the app, so all of its path is the object's.
        own = {"namespace": id.namespace, "name": id.name, "path": request.scope.get("path", "").removeprefix("/")}
        request.scope["path_params"] = own | request.path_params
    return _send(client, id, from_caller(request, client), owner)


def fetch_unread(
    client: Client, id: ObjectId, scope: Scope, receive: Receive, is_gone: IsGone
) -> Coroutine[Any, Any, Response]:
    """For the app, which has routed a request and has read none of its body."""
    return _send(client, id, from_server(scope, receive, is_gone, client))


def _send(
    client: Client, id: ObjectId, body: RequestSource, owner: Caller | None = None
) -> Coroutine[Any, Any, Response]:
    client.check_thread()
    arguments = Live(((body.request,), {}), body)
    stream = Stream(client, messages.Message(id, messages.Kind.FETCH, "fetch", arguments), owner)
    if not (in_trio_task() and is_cancelled()):
        stream.begin()
    return _response(stream)


async def _response(stream: Stream) -> Response:
    first = await stream.__anext__()
    if type(first) is tuple:
        response = Response.__new__(Response)
        response.status_code, response.body, response.media_type, response.raw_headers = first
        response.background = None
        return response
    response = StreamingResponse(_Body(stream), first["status"])
    response.raw_headers = list(first.get("headers", ()))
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
