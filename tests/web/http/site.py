"""An object whose answer each test chooses, and ways to reach it."""

import asyncio
import contextlib
import socket

import httpx
import uvicorn
import uvloop
from starlette.requests import Request
from starlette.responses import JSONResponse

from actorhost import DurableObject, aio
from actorhost.web import App
from actorhost.web.server import Server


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


@contextlib.asynccontextmanager
async def served(app, **options):
    """A client of a real server, on the running asyncio loop."""
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", log_config=None, **options))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        serving = asyncio.create_task(server.serve([listener]))
        try:
            async with httpx.AsyncClient(base_url=url, trust_env=False, verify=False) as client, asyncio.timeout(10):
                yield client
        finally:
            server.should_exit = server.force_exit = True
            await serving


def against_server(folder, classes, env, client, make_app=App, *, plain=False, max_connections=100, **options):
    """Runs `client(port)` against the server that `serve` uses, or against plain uvicorn."""

    async def run():
        async with aio.open_host(folder, classes, env=env) as host:
            with socket.create_server(("127.0.0.1", 0)) as listener:
                if plain:
                    server = uvicorn.Server(uvicorn.Config(make_app(host), lifespan="off", log_config=None, **options))
                else:
                    server = Server(make_app(host), listener, max_connections, log_config=None, **options)
                serving = asyncio.create_task(server.serve([listener]))
                try:
                    return await asyncio.wait_for(client(listener.getsockname()[1]), 30)
                finally:
                    server.should_exit = server.force_exit = True
                    await serving

    return uvloop.run(run())


@contextlib.asynccontextmanager
async def connected(port):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        yield reader, writer
    finally:
        writer.transport.abort()
