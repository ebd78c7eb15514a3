"""An object whose answer each test chooses, and ways to reach it."""

import contextlib

import httpx
from starlette.requests import Request
from starlette.responses import JSONResponse

from actorhost import DurableObject
from actorhost.web import App


class Site(DurableObject):
    """Its `env` is the handler."""

    async def fetch(self, request):
        return await self.env(self, request)

    async def get(self, key):
        return self.ctx.storage.kv.get(key)

    async def put(self, key, value):
        self.ctx.storage.kv.put(key, value)


async def where(site, request):
    return JSONResponse([site.ctx.id.name, request.path_params["path"]])


def request(*chunks, query="", **headers):
    unread = list(chunks) or [b""]

    async def receive():
        return {"type": "http.request", "body": unread.pop(0), "more_body": bool(unread)}

    pairs = [(name.replace("_", "-").encode(), value.encode()) for name, value in headers.items()]
    scope = {"type": "http", "method": "POST", "path": "/", "query_string": query.encode(), "headers": pairs}
    return Request(scope, receive)


async def body_of(response):
    if hasattr(response, "body_iterator"):
        return b"".join([chunk async for chunk in response.body_iterator])
    return response.body


def client_of(app, **options):
    """For whole responses only: this transport does not stream."""
    return httpx.AsyncClient(transport=httpx.ASGITransport(app, **options), base_url="http://test")


@contextlib.asynccontextmanager
async def simulated(sim, handler, classes=(Site,), **options):
    async with sim.open_host(classes, env=handler) as host, client_of(App(host, **options)) as client:
        yield host, client


def wakes(sim):
    return [line for line in sim.trace if "object:started" in line]
