"""One HTTP request and its response."""

from __future__ import annotations

import functools

import anyio
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response, StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from actorhost.core.errors import ObjectResetError
from actorhost.host.fetch import close_body, fetch_unread
from actorhost.host.host import Host
from actorhost.host.ids import ObjectId

LOOK_SECONDS = 0.001
"""ASGI cannot be asked whether a client has gone, only listened to."""


class Exchange:
    """Both the object and a streaming response read from the client: one for the body, one for a disconnect."""

    def __init__(self, receive: Receive, send: Send, max_body_bytes: int) -> None:
        self._receive = receive
        self._send = send
        self._allowance = max_body_bytes
        self._unread: Message | None = None
        """All of the body that has come and not been read, as one message, in however many pieces it came."""
        self._gone = False

    async def begin(self, host: Host, id: ObjectId, scope: Scope) -> Response:
        for name, value in scope["headers"]:
            if name == b"content-length" and value.isdigit() and (len(value) > 18 or int(value) > self._allowance):
                raise HTTPException(413)
        try:
            return await fetch_unread(host, id, scope, self._read_body, self._is_gone)
        except ClientDisconnect:
            raise HTTPException(400) from None

    async def finish(self, scope: Scope, response: Response | None) -> None:
        assert response is not None
        if not isinstance(response, StreamingResponse):
            await response(scope, self._receive, self._send)
            return
        try:
            if scope["method"] == "HEAD":  # The server would drop the body, however endless, and hold the connection.
                await self._send(
                    {"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers}
                )
                await self._send({"type": "http.response.body"})
                return
            # Before version 2.4 a response listens for the disconnect, and so notices it even while it is silent.
            await response({**scope, "asgi": {"spec_version": "2.3"}}, self._wait_for_disconnect, self._send)
        except ObjectResetError:
            # An EventSource takes an end as its cue to resume. Any other client must see that the body is cut short.
            if scope["method"] != "GET" or "text/event-stream" not in response.headers.get("content-type", ""):
                raise
            await self._send({"type": "http.response.body"})
        finally:
            with anyio.CancelScope(shield=True):
                await close_body(response)

    async def _read_body(self) -> Message:
        while not (self._unread or self._gone):
            async with self._reading:
                if not (self._unread or self._gone):
                    await self._pull()
        if self._allowance < 0:
            raise HTTPException(413)
        unread, self._unread = self._unread, None
        return {**unread, "body": bytes(unread["body"])} if unread else {"type": "http.disconnect"}

    async def _wait_for_disconnect(self) -> Message:
        while not self._gone:
            async with self._reading:
                await self._pull()
        return {"type": "http.disconnect"}

    async def _is_gone(self) -> bool:
        with anyio.move_on_after(LOOK_SECONDS):
            await self._wait_for_disconnect()
        return self._gone

    async def _pull(self) -> None:
        message = await self._receive()
        self._allowance -= len(message.get("body", b""))
        if message["type"] == "http.disconnect" or self._allowance < 0:
            self._gone = True
        else:
            body = self._unread["body"] if self._unread else bytearray()
            body += message.get("body", b"")
            self._unread = {**message, "body": body}

    @functools.cached_property
    def _reading(self) -> anyio.Lock:
        return anyio.Lock(fast_acquire=True)
