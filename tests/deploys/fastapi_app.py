"""For uvicorn."""

import contextlib
import os

from fastapi import FastAPI, Request

from actorhost import aio
from actorhost.web import App
from tests.deploys.ledger import Ledger, data, open_log

log = open_log()


@contextlib.asynccontextmanager
async def lifespan(api):
    async with aio.open_host(data(), [Ledger], shared=True) as api.state.host:
        log("worker", os.getppid(), os.getpid())
        yield


api = FastAPI(lifespan=lifespan)
api.mount("/objects", App(lambda: api.state.host))


@api.post("/{method}")
async def call(request: Request, method: str) -> int:
    return await getattr(api.state.host.get(Ledger, "main"), method)((await request.body()).decode())


async def app(scope, receive, send):
    """Tells the log of each request that uvicorn has passed on, and the client which worker has its socket."""

    async def send_with_worker(event):
        if event["type"] == "websocket.accept":
            event = {**event, "headers": [(b"worker", b"%d" % os.getpid())]}
        await send(event)

    if scope["type"] == "http":
        log("arrived", scope["query_string"].decode())
    await api(scope, receive, send_with_worker)
