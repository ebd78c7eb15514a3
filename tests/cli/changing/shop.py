"""A small program to operate on, and the operator's tools."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import trio
from click.testing import CliRunner

from actorhost import Agent, DurableObject, NonRetryableError, aio, blocking, callback, open_host, task
from actorhost.cli import main


class World:
    """While it is `stuck`, no step, callback or alarm gets to its end."""

    def __init__(self, stuck=False):
        self.stuck = stuck
        self.broken = True
        self.seen = []

    async def note(self, *what):
        if self.stuck:
            self.seen.append(("stuck", *what))
            await trio.sleep_forever()
        self.seen.append(what)


class Box(DurableObject):
    async def put(self, value, ring=False):
        self.ctx.storage.kv.put("value", value)
        if ring:
            self.ctx.storage.set_alarm(timedelta(0))

    async def get(self):
        return self.ctx.storage.kv.get("value")

    async def hang(self):
        await self.env.note("hang")

    async def alarm(self, info):
        await self.env.note("alarm", self.ctx.id.name)


class Till(Agent):
    @task("approve")
    async def approve(self, _, step):
        self.env.seen.append(("approved", await step.wait_for_event("approval", "verdict")))

    @task("ship")
    async def ship(self, _, step):
        await step.do("pack", self.env.seen.append, ("packed", self.ctx.id.name))
        await step.do("send", self._send)

    async def _send(self):
        if self.env.broken and not self.env.stuck:
            raise NonRetryableError("courier down")
        await self.env.note("sent", self.ctx.id.name)

    @callback("remind")
    async def remind(self, payload, schedule):
        await self.env.note("reminded", self.ctx.id.name)

    async def begin(self, definition):
        self.tasks.run(definition, run_id=definition, idempotency_key=f"key-{definition}")

    async def run_of(self, run_id):
        return self.tasks.get(run_id)

    async def open_books(self):
        self.ctx.storage.sql.exec("CREATE TABLE sales (note)")
        self.scheduler.set(0, "remind")
        await self.begin("ship")

    async def remind_later(self):
        self.scheduler.set("1 hour", "remind")

    async def hoard(self, size):
        self.ctx.storage.sql.exec("CREATE TABLE IF NOT EXISTS hoard (data)")
        self.ctx.storage.sql.exec("INSERT INTO hoard VALUES (randomblob(?))", size)

    async def sell(self):
        self.ctx.storage.sql.exec("INSERT INTO sales VALUES (randomblob(3000))")
        self.ctx.storage.kv.put("sales", self.ctx.storage.kv.get("sales", 0) + 1)

    async def books(self):
        rows = self.ctx.storage.sql.exec("SELECT count(*) AS n FROM sales").one()["n"]
        return self.ctx.storage.kv.get("sales", 0), rows


DRAIN = 0.01
"""The tests leave work stuck on purpose."""
CLASSES = [Box, Till]


def running(directory, world=None, **options):
    return blocking.open_host(directory, CLASSES, env=world or World(), drain=DRAIN, **options)


def stock(directory, **values):
    """A stopped directory, with a box for each value."""
    with running(directory) as host:
        for name, value in values.items():
            host.call(host.get(Box, name).put, value)
    return directory


def value_in(directory, name):
    with running(directory) as host:
        return host.call(host.get(Box, name).get)


def file_of(directory, name):
    with running(directory) as host:
        return host.path(host.get(Box, name))


def beside(kind, directory, world, scenario):
    """Run `scenario(call, get)` in a thread, beside a host of one of the three kinds."""

    async def on_trio():
        async with open_host(directory, CLASSES, env=world, drain=DRAIN) as host:

            def call(method, *args):
                async def make():
                    return await method(*args)

                return trio.from_thread.run(make)

            await trio.to_thread.run_sync(scenario, call, host.get)

    async def on_asyncio():
        loop = asyncio.get_running_loop()
        async with aio.open_host(directory, CLASSES, env=world, drain=DRAIN) as host:

            def call(method, *args):
                async def make():
                    return await method(*args)

                return asyncio.run_coroutine_threadsafe(make(), loop).result()

            await asyncio.to_thread(scenario, call, host.get)

    if kind == "trio":
        trio.run(on_trio)
    elif kind == "aio":
        asyncio.run(on_asyncio())
    else:
        with running(directory, world) as host:
            scenario(host.call, host.get)


@contextlib.contextmanager
def in_a_thread(work):
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    yield
    thread.join(10)
    assert not thread.is_alive()


def die_after_writing(directory, name, value):
    """Leave what a host leaves when it is killed: a socket, and acknowledged writes that are only in a WAL."""
    program = """if True:
        import os, signal, sys
        from actorhost import DurableObject, blocking
        class Box(DurableObject):
            async def put(self, value):
                self.ctx.storage.kv.put("value", value)
        host = blocking.open_host(sys.argv[1], [Box])
        host.call(host.get(Box, sys.argv[2]).put, sys.argv[3])
        os.kill(os.getpid(), signal.SIGKILL)"""
    assert subprocess.run([sys.executable, "-c", program, directory, name, value], timeout=30).returncode == -9


def cli(*arguments, code=0, input=None):
    result = CliRunner().invoke(main, [str(each) for each in arguments], input=input, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stdout if "--json" in arguments else result.output


def cli_json(*arguments, code=0):
    return json.loads(cli(*arguments, "--json", code=code))


def until(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)


def tree(directory):
    return sorted(Path(folder, name) for folder, folders, files in os.walk(directory) for name in folders + files)


def damage(file, where):
    content = bytearray(file.read_bytes())
    start = 0 if where == "header" else len(content) - 4096
    content[start : start + 4096] = b"\xff" * 4096
    file.write_bytes(content)
