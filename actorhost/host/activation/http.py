"""The callee's side of `fetch`. This module needs Starlette, and is imported when it is first used."""

from __future__ import annotations

import functools

import trio
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message

from actorhost.core.errors import UsageError
from actorhost.core.failures import as_object_error
from actorhost.host.activation.invocation import StreamInvocation
from actorhost.host.calling.encoding import Live
from actorhost.host.calling.fetch import close_body, is_event_stream


class FetchInvocation(StreamInvocation):
    """Runs the hook `fetch`, and answers with a copy of a plain response.

    Any other response has code of its own, such as a generator or a background task. That is the object's code too, so
    it is played inside the object, and its ASGI messages pass the output gate one by one, as items.
    """

    @trio.lowlevel.disable_ki_protection
    async def run(self) -> None:
        callee, self.task = self.callee, trio.lowlevel.current_task()
        try:
            if callee.tracer is None:
                response = await self._call()
            else:
                with self._span():
                    response = await self._call()
            if not isinstance(response, Response):
                name = type(callee.object).__name__
                raise UsageError(f"{name}.fetch must return a Starlette Response, not {response!r:.80}")
            if type(response).__call__ is Response.__call__:
                self._value = _parts_of(response)
                rest = None if response.background is None else self._answer_then_run_background
            else:
                rest = self._play
            if rest is not None:
                callee.file.check()
                callee.spawn(self._stream, functools.partial(rest, response))  # This may have no task of its own.
                return
        except BaseException as raised:
            self._error = as_object_error(raised)
        finally:
            self.task = None
        self._finish()

    async def _answer_then_run_background(self, response: Response) -> None:
        await self.callee.file.sync()
        self.release(None)
        self.cancel()
        await self._run_background(response)

    async def _play(self, response: Response) -> None:
        assert isinstance(self.message.arguments, Live)
        request: Request = self.message.arguments.value[0][0]

        if is_event_stream(request.scope, response):
            self.callee.in_flight.do_not_wait_for(self)  # Its reader resumes, under the next host.

        async def send(message: Message) -> None:
            if "body" in message:
                message = {**message, "body": bytes(message["body"])}
            if message["type"] == "http.response.start" or message.get("more_body"):
                await self._offer(message)
                return
            self._send(message)
            self._scope, self._abandoned = None, True  # From here on the reader's leaving stops nothing.
            if response.background is not None:
                await self.callee.file.sync()

        with self._until_cancelled() as scope:
            try:
                # From version 2.4 a response does not listen for a disconnect. Here that comes as a cancellation.
                await response(
                    {**request.scope, "asgi": {"spec_version": "2.4"}, "extensions": {}}, request.receive, send
                )
            finally:
                await close_body(response)
        if scope.cancel_called:
            await self._run_background(response)  # It often cleans up, so it runs although the reader has left.

    async def _run_background(self, response: Response) -> None:
        if response.background is not None:
            await self.callee.file.sync()
            await response.background()


def _parts_of(response: Response) -> tuple[object, ...]:
    """A copy, since the object may keep its response, and callers and middleware change theirs."""
    return response.status_code, bytes(response.body), response.media_type, list(response.raw_headers)
