"""An object that does what a test tells it to, and clients that speak ASGI to the app on virtual time."""

import contextlib
import math

import attrs
import trio

from actorhost import DurableObject
from actorhost.web import App


@attrs.define
class Script:
    """The objects' `env`. A test sets what the hooks do, and reads what they have seen."""

    on_open: object = None
    on_message: object = None
    on_close: object = None
    wakes: list = attrs.field(factory=list)
    """For each wake, the tags of the sockets that the constructor found."""
    messages: list = attrs.field(factory=list)
    closes: list = attrs.field(factory=list)
    errors: list = attrs.field(factory=list)
    function: object = None


class Room(DurableObject):
    """By default it tags each socket as its query asks, and echoes."""

    def __init__(self, ctx, env):
        super().__init__(ctx, env)
        env.wakes.append([ctx.get_tags(ws) for ws in ctx.get_web_sockets()])

    async def web_socket_open(self, ws):
        if self.env.on_open:
            await self.env.on_open(self.ctx, ws)
        else:
            self.ctx.accept_web_socket(ws, ws.request.query_params.getlist("tag"))

    async def web_socket_message(self, ws, message):
        self.env.messages.append(message)
        if self.env.on_message:
            await self.env.on_message(self.ctx, ws, message)
        else:
            ws.send(message)

    async def web_socket_close(self, ws, code, reason, was_clean):
        self.env.closes.append((code, reason, was_clean))
        if self.env.on_close:
            await self.env.on_close(self.ctx, ws, code, reason)

    async def web_socket_error(self, ws, error):
        self.env.errors.append(error)

    async def run(self):
        return self.env.function(self.ctx)


class Client:
    def __init__(self, site):
        self.status = self.subprotocol = self.code = self.reason = self.fault = None
        self.body = b""
        self.received = []
        self.reading = True
        self.ended = False
        self.scope = trio.CancelScope()
        self._site = site
        self._post, self._events = trio.open_memory_channel(math.inf)
        self._post.send_nowait({"type": "websocket.connect"})

    @property
    def is_open(self):
        return self.status == 101 and not self.ended

    def post(self, message):
        """Send, and let nothing run yet."""
        self._post.send_nowait({"type": "websocket.receive", "text" if isinstance(message, str) else "bytes": message})

    async def say(self, *messages):
        for message in messages:
            self.post(message)
        await self._site.quiet()

    async def leave(self, **details):
        await self.inject({"type": "websocket.disconnect", **details})

    async def inject(self, event):
        """Have the server's `receive` give an event, or raise an exception."""
        self._post.send_nowait(event)
        await self._site.quiet()

    async def run(self, app, scope):
        with self.scope:
            await app(scope, self._receive, self._send)
        self.ended = True

    async def _receive(self):
        event = await self._events.receive()
        if isinstance(event, Exception):
            raise event
        return event

    async def _send(self, event):
        if self.fault:
            raise self.fault
        if not self.reading:
            await trio.sleep_forever()
        match event["type"].removeprefix("websocket."):
            case "accept":
                self.status, self.subprotocol = 101, event["subprotocol"]
            case "send":
                self.received.append(event["text"] if "text" in event else event["bytes"])
            case "close":
                self.status, self.code, self.reason = self.status or 403, event.get("code"), event.get("reason")
            case "http.response.start":
                self.status = event["status"]
            case "http.response.body":
                self.body += event["body"]
        await trio.lowlevel.checkpoint()


@attrs.define
class Site:
    sim: object
    nursery: trio.Nursery
    host: object
    app: App
    script: Script

    @property
    def room(self):
        return self.host.get(Room, "a")

    async def connect(self, url="/Room/a", *, origin=None, **more):
        path, _, query = url.partition("?")
        headers = [(b"host", b"site.test"), *([(b"origin", origin.encode())] if origin else [])]
        scope = {"type": "websocket", "path": path, "query_string": query.encode(), "headers": headers}
        client = Client(self)
        self.nursery.start_soon(client.run, self.app, {**scope, "extensions": {"websocket.http.response": {}}, **more})
        await self.quiet()
        return client

    async def inside(self, function):
        """Call `function(ctx)` as the room's own code."""
        self.script.function = function
        try:
            return await self.room.run()
        finally:
            await self.quiet()

    async def listed(self, tag=None):
        return await self.inside(lambda ctx: [ctx.get_tags(ws) for ws in ctx.get_web_sockets(tag)])

    async def quiet(self):
        await self.sim.advance("10ms")

    async def hibernate(self):
        await self.sim.advance("1 minute")
        assert not self.host.is_resident(self.room)


@contextlib.asynccontextmanager
async def serving(sim, *classes, on_open=None, on_message=None, on_close=None, **options):
    script = Script(on_open, on_message, on_close)
    async with trio.open_nursery() as nursery:
        async with sim.open_host([Room, *classes], env=script) as host:
            site = Site(sim, nursery, host, App(host, **options), script)
            yield site
        await site.quiet()
        nursery.cancel_scope.cancel()
