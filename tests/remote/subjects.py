"""Objects for the tests of links, and hosts that those can stop one by one. All are in the test's own process."""

import contextlib
import itertools

import trio

from actorhost import Agent, callback, open_host, task
from actorhost.web import stream_events


class Unreadable:
    """It can be pickled, and not unpickled, as if its module were missing at the other end."""

    def __reduce__(self):
        return __import__, ("a_module_of_the_other_process",)


class Ledger(Agent):
    """Its `env` is its host's name, and a log that all hosts share."""

    async def note(self, value=None, seconds=0):
        self.env.log.append(value)
        if seconds:
            await trio.sleep(seconds)
        self.ctx.storage.kv.put("last", value)
        return self.env.name

    async def echo(self, value):
        return value

    async def zeros(self, size):
        self.env.log.append(size)
        return bytes(size)

    async def fail(self, depth=0):
        def descend(left):
            if not left:
                raise LookupError("at the bottom")
            descend(left - 1)

        descend(depth)

    async def fail_in_a_nursery(self):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.fail)

    async def fail_with_details(self):
        raise ValueError({"sku": "cup", "unreadable": Unreadable()}, {"sku": "pot", "unpicklable": lambda: 0})

    async def unreadable(self):
        return Unreadable()

    async def count(self):
        try:
            for number in itertools.count():
                yield number
        finally:
            self.env.log.append("ended")

    async def helper(self):
        return self.ctx.get(Helper, "h")

    async def arm(self, seconds):
        self.scheduler.set(seconds, "ring")

    @callback("ring")
    async def ring(self, *_):
        self.env.log.append(f"rang in {self.env.name}")

    async def wait_for_a_sleeper(self, timeout=float("inf")):
        with trio.move_on_after(timeout):
            return await self.tasks.wait(self.tasks.run(self.sleeper))
        return "gave up"

    async def follow(self):
        self.streams.open("s")
        async for chunk in self.streams.read("s"):
            yield chunk

    @task("sleeper")
    async def sleeper(self, _, step):
        await step.sleep("nap", "1 day")

    async def on_request(self, request):
        self.streams.open("s")
        return stream_events(self.streams, "s", request)

    async def web_socket_message(self, ws, message):
        ws.send(self.env.name)


class Helper(Agent):
    async def double(self, number):
        return number * 2

    async def letters(self):
        yield "a"


class Env:
    def __init__(self, name, log):
        self.name, self.log = name, log


class Hosts:
    def __init__(self, directory, nursery):
        self.directory, self.log = directory, []
        self._nursery, self._running = nursery, {}

    async def start(self, name, classes=(Ledger, Helper), **options):
        async def run(task_status):
            try:
                async with open_host(self.directory, classes, env=Env(name, self.log), **options) as host:
                    task_status.started(host)
                    await stop.wait()
            finally:
                stopped.set()

        self._running[name] = stop, stopped = trio.Event(), trio.Event()
        return await self._nursery.start(run)

    def begin_to_stop(self, name):
        self._running[name][0].set()

    async def stop(self, name):
        self.begin_to_stop(name)
        await self._running[name][1].wait()


@contextlib.asynccontextmanager
async def running(directory):
    async with trio.open_nursery() as nursery:
        yield Hosts(directory, nursery)
        nursery.cancel_scope.cancel()
