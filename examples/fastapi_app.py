"""A FastAPI app with a host in its lifespan. `python -m examples.fastapi_app [port]` serves it on loopback.

    curl -X POST 'localhost:8000/counters/alice?amount=2'    # a route of our own, which calls a stub
    curl localhost:8000/objects/Counter/alice                # the object's fetch; a WebSocket here is echoed

Counts are kept in the directory that DATA names, or else in ./data. Any number of processes can serve them:

    uvicorn examples.fastapi_app:app --workers 4
"""

import contextlib
import os
import sys
from collections.abc import AsyncIterator

import uvicorn
from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from actorhost import DurableObject, Host, WebSocket, aio
from actorhost.web import App


class Counter(DurableObject):
    async def add(self, amount: int) -> int:
        total = self.ctx.storage.kv.get("total", 0, type=int) + amount
        self.ctx.storage.kv.put("total", total)
        return total

    async def fetch(self, request: Request) -> Response:
        return JSONResponse({"total": self.ctx.storage.kv.get("total", 0)})

    async def web_socket_message(self, ws: WebSocket, message: str | bytes) -> None:
        ws.send(message)


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with aio.open_host(os.environ.get("DATA", "data"), [Counter], shared=True) as app.state.host:
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/objects", App(lambda: app.state.host))


@app.post("/counters/{name}")
async def add(request: Request, name: str, amount: int = 1) -> dict[str, int]:
    host: Host = request.app.state.host
    return {"total": await host.get(Counter, name).add(amount)}


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]) if len(sys.argv) > 1 else 8000)
