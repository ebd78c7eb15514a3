"""The object that every process of a deployment calls, and the log that they all write to."""

import os

import trio
from starlette.responses import PlainTextResponse

from actorhost import Agent
from actorhost.web import stream_events
from tests.chaos.soak_load import Log

STREAM = "entries"


class Ledger(Agent):
    """However an entry arrives, it is appended to one stream, and the answer is the pid of the holder."""

    async def record(self, entry):
        self.streams.open(STREAM).append(entry)
        return os.getpid()

    async def record_slowly(self, entry):
        await trio.sleep(0.02)
        holder = await self.record(entry)
        await trio.sleep(0.02)
        return holder

    async def close(self):
        self.streams.open(STREAM).close()
        return [chunk.chunk async for chunk in self.streams.read(STREAM)]

    async def fetch(self, request):
        if request.method == "GET":
            self.streams.open(STREAM)
            return stream_events(self.streams, STREAM, request)
        return PlainTextResponse(str(await self.record_slowly((await request.body()).decode())))

    async def web_socket_message(self, ws, message):
        ws.send(f"{message} {await self.record(message)}")


def data():
    return os.path.join(os.environ["DEPLOYMENT"], "data")


def open_log():
    return Log(os.path.join(os.environ["DEPLOYMENT"], "log"))
