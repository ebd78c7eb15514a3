"""Objects for the tests of real clusters, and nodes that are all in the test's own process."""

import contextlib
import itertools
import os
import signal
from time import sleep

import trio
from starlette.responses import PlainTextResponse

from actorhost import Agent, task
from actorhost.web import stream_events
from tests.remote.subjects import running

NAMES = [f"tally {number}" for number in range(24)]


class Tally(Agent):
    """Its `env` has its node's name, and a log."""

    async def add(self):
        self.ctx.storage.kv.put("total", total := await self.total() + 1)
        return total

    async def total(self):
        return self.ctx.storage.kv.get("total", 0)

    async def where(self):
        return self.env.name

    async def add_to(self, name):
        return await self.ctx.get(Tally, name).add()

    async def publish(self, text):
        self.streams.open("news").append(text)

    async def on_request(self, request):
        self.env.log.append(request.url.path)
        if request.url.path.endswith("/news"):
            return stream_events(self.streams, "news", request)
        return PlainTextResponse(f"{self.env.name} got {len(await request.body())}")

    async def web_socket_message(self, ws, message):
        ws.send(f"{self.env.name}: {message}")

    async def block(self, seconds):
        await self.tasks.wait(self.tasks.run(self._block, seconds))

    @task("block")
    async def _block(self, seconds, step):
        await step.do("block", lambda: sleep(seconds))

    async def poison(self):
        self.tasks.run(self._poison)

    @task("poison")
    async def _poison(self, _, step):
        await step.do("die", lambda: os.kill(os.getpid(), signal.SIGKILL))


@contextlib.asynccontextmanager
async def nodes(url, *names, **options):
    """Gives what starts and stops nodes, and the hosts of those that it has started."""
    async with running(url) as cluster:
        yield cluster, *[await cluster.start(name, [Tally], **options) for name in names]


async def name_on(host, node):
    """That of an object which a node has, once it has any."""
    with trio.fail_after(60):
        for name in itertools.cycle(NAMES):
            if await host.get(Tally, name).where() == node:
                return name
            await trio.sleep(0.005)
    return None


def rebalance_at_once(monkeypatch):
    monkeypatch.setattr("actorhost.cluster.membership.STEADY_SECONDS", 0)
    monkeypatch.setattr("actorhost.cluster.membership.SHARDS_AT_ONCE", 256)


def schema_of(url):
    return url.rpartition("=")[2]
