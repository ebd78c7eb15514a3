"""The object that the bridges are tested on. Its behaviour comes from the test, through `env`."""

import asyncio
import threading
import time
from datetime import timedelta

import attrs
import trio

from actorhost import Agent, DurableObject, Retry, Step, task


@attrs.define
class Env:
    act: object = None
    """An async function of the object, which `Subject.act` and the task's one step await."""
    step_timeout: float = 60
    log: list = attrs.Factory(list)
    go: threading.Event = attrs.Factory(threading.Event)


class Subject(Agent):
    async def add(self, amount=1):
        total = self.ctx.storage.kv.get("total", 0) + amount
        self.ctx.storage.kv.put("total", total)
        return total

    async def fail(self):
        raise KeyError("no such thing")

    async def act(self):
        return await self.env.act(self)

    async def add_when_told(self):
        self.env.log.append("waiting")
        while not self.env.go.is_set():
            await trio.sleep(0.001)
        self.env.log.append("went on")
        return await self.add()

    async def count(self, limit, then=None):
        try:
            for number in range(limit):
                yield number
            if then == "fail":
                await self.fail()
            if then == "hang":
                self.env.log.append("hanging")
                await trio.sleep_forever()
        finally:
            self.env.log.append("generator ended")

    async def leave_a_thread_running(self):
        def work():
            self.env.log.append("in thread")
            self.env.go.wait(20)
            self.env.log.append("thread ended")

        self.ctx.wait_until(trio.to_thread.run_sync, work)

    @task("work")
    async def work(self, _: None, step: Step) -> object:
        return await step.do("act", self.act, retries=Retry(limit=1), timeout=self.env.step_timeout)

    async def start(self):
        self.tasks.run(self.work, run_id="run")

    async def finished(self):
        return await self.tasks.wait("run")


class Sleeper(DurableObject):
    async def wake_in(self, seconds):
        self.ctx.storage.set_alarm(timedelta(seconds=seconds))

    async def alarm(self, info):
        self.env.log.append("alarm")


CLASSES = [Subject, Sleeper]


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.001)


def block_until(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)
