"""`stub.fetch`: a request goes to an object, and its response comes back through the output gate.

This module needs Starlette, and is imported when it is first used.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any

import attrs
import trio
from starlette.background import BackgroundTask
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Message, Receive, Scope

from actorhost.core.crossing import in_trio_task, run_in_asyncio
from actorhost.core.errors import InvalidInputError, UsageError
from actorhost.host.calls import Call, Stream, StreamCall, make_call
from actorhost.host.current import current_activation
from actorhost.host.ids import ObjectId
from actorhost.host.methods import Method, never_suspends
from actorhost.host.object import DurableObject

if TYPE_CHECKING:
    from actorhost.host.activation import Activation
    from actorhost.host.host import Host

IsGone = Callable[[], Awaitable[bool]]


def fetch(host: Host, id: ObjectId, request: Request, *, owner: Activation | None) -> Coroutine[Any, Any, Response]:
    if not isinstance(request, Request):
        raise InvalidInputError(f"fetch takes a starlette.requests.Request, not {request!r}")
    if "namespace" not in request.path_params:  # It has not come through the app, so all of its path is the object's.
        own = {"namespace": id.namespace, "name": id.name, "path": request.scope.get("path", "").removeprefix("/")}
        request.scope["path_params"] = own | request.path_params
    if not in_trio_task():
        is_gone = functools.partial(run_in_asyncio, _is_disconnected, request)
        request = Request(request.scope, _noticing_polls(_for_trio(_receiving(request)), is_gone))
    return _send(host, id, request, owner)


def fetch_unread(
    host: Host, id: ObjectId, scope: Scope, receive: Receive, is_gone: IsGone
) -> Coroutine[Any, Any, Response]:
    """For the app, which has routed a request and has read none of its body."""
    if not in_trio_task():
        receive, is_gone = _for_trio(receive), functools.partial(run_in_asyncio, is_gone)
    return _send(host, id, Request(scope, _noticing_polls(receive, is_gone)))


def _send(host: Host, id: ObjectId, request: Request, owner: Activation | None = None) -> Coroutine[Any, Any, Response]:
    return _received(make_call(host, id, _fetching(host.settings.classes[id.namespace].fetch), (request,), {}, owner))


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
        if in_trio_task() and trio.current_effective_deadline() == -math.inf:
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


async def _answer(instance: DurableObject[Any], request: Request) -> Response | Stream:
    response = await type(instance).fetch(instance, request)
    if not isinstance(response, Response):
        raise UsageError(f"{type(instance).__name__}.fetch must return a Starlette Response, not {response!r:.80}")
    whole = type(response).__call__ is Response.__call__
    if whole and response.background is None:
        return _copy(response)
    # The rest of it is the object's code too, and belongs to this activation.
    activation = current_activation.get()
    assert activation is not None
    activation.file.check()
    if whole:
        _run_background(activation, response)
        return _copy(response)
    call = _Responding(activation.id, _FETCH, (response, request), {})
    call.depth = 1  # So that it gets in even while the object is being evicted.
    stream = Stream(activation.runtime.host, call)
    stream.begin(lambda: activation.submit(call, inline=False))
    return stream


def _copy(response: Response) -> Response:
    """The object may keep its response, and callers and middleware change theirs."""
    twin = Response.__new__(Response)
    twin.status_code, twin.body, twin.background = response.status_code, bytes(response.body), None
    twin.media_type, twin.raw_headers = response.media_type, list(response.raw_headers)
    return twin


def _run_background(activation: Activation, response: Response) -> None:
    """As a call that nobody waits for, so that an eviction gives it time and its failure is reported."""
    if response.background is not None and not activation.ended:
        call = Call(activation.id, _BACKGROUND, (response.background,), {})
        call.abandoned, call.depth = True, 1
        activation.submit(call, inline=False)


async def _once_durable(instance: DurableObject[Any], work: BackgroundTask) -> None:
    await instance.ctx.storage.sync()
    await work()


_FETCH = Method("fetch", _answer, streams=False, instant=False, copies=False)
_BACKGROUND = Method("fetch", _once_durable, streams=False, instant=False, copies=False)


@functools.lru_cache(maxsize=256)
def _fetching(hook: Callable[..., object]) -> Method:
    """`_answer` awaits nothing but the hook."""
    return attrs.evolve(_FETCH, instant=never_suspends(hook))


class _Responding(StreamCall):
    """Plays a response inside its object. The items are ASGI messages."""

    __slots__ = ()

    async def _produce(self, activation: Activation) -> None:
        response, request = self._args
        assert isinstance(response, Response) and isinstance(request, Request)

        async def send(message: Message) -> None:
            last = message["type"] != "http.response.start" and not message.get("more_body")
            await self._offer(activation, message, last=last)
            if last and response.background is not None and activation.instance is not None:
                await activation.instance.ctx.storage.sync()

        try:
            # From version 2.4 a response does not listen for a disconnect. Here that comes as a cancellation.
            await response({**request.scope, "asgi": {"spec_version": "2.4"}, "extensions": {}}, request.receive, send)
        finally:
            if self._scope.cancel_called:
                _run_background(activation, response)  # It often cleans up, so it runs although the reader has left.
            await close_body(response)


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


async def _received(call: Coroutine[Any, Any, Response | Stream]) -> Response:
    answer = await call
    if isinstance(answer, Response):
        return answer
    start = await anext(answer)
    response = StreamingResponse(_Body(answer), start["status"])
    response.raw_headers = list(start.get("headers", ()))
    return response
