"""The bridge under each kind of real host: on the program's own loop, and on the one that trio drives."""

import asyncio
import functools
import sys

import anyio
import attrs
import pytest
import sniffio
import trio
import uvloop

from actorhost import (
    Agent,
    DurableObject,
    Lifecycle,
    Step,
    Tasks,
    WrongAsyncLibraryError,
    aio,
    blocking,
    open_host,
    task,
)
from actorhost.core.bridge.crossing import run_in_trio
from tests.bridges.subjects import CLASSES, Subject


def on_trio(directory, classes, env, scenario):
    async def main():
        async with open_host(directory, classes, env=env) as host:
            return await scenario(host)

    return trio.run(main)


def on_a_thread(directory, classes, env, scenario):
    with blocking.open_host(directory, classes, env=env) as host:
        return host.call(scenario, host)


def as_guest(loop_factory, directory, classes, env, scenario):
    async def main():
        async with aio.open_host(directory, classes, env=env) as host:
            return await run_in_trio(scenario, host)

    with asyncio.Runner(loop_factory=loop_factory) as runner:
        return runner.run(main())


HOSTS = {
    "trio": on_trio,
    "blocking": on_a_thread,
    "asyncio": functools.partial(as_guest, asyncio.new_event_loop),
    "uvloop": functools.partial(as_guest, uvloop.new_event_loop),
}


@pytest.fixture(params=HOSTS)
def under_a_host(request, tmp_path, env):
    return lambda scenario, classes=CLASSES: HOSTS[request.param](tmp_path, classes, env, scenario)


async def call_it(host):
    return await host.get(Subject, "a").act()


def test_sockets_threads_processes_storage_and_stubs_work(under_a_host, env):
    async def echo(reader, writer):
        writer.write(await reader.readline())
        writer.close()

    async def work(self):
        async with await asyncio.start_server(echo, "127.0.0.1", 0) as server:
            reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
            writer.write(b"hello\n")
            self.ctx.storage.kv.put("total", len(await reader.read()))
            writer.close()
        await self.ctx.storage.sync()
        process = await asyncio.create_subprocess_exec("true")
        added = await self.ctx.get(Subject, "a").add(await asyncio.to_thread(int, "4"))
        return sniffio.current_async_library(), added, await process.wait()

    env.act = lambda self: aio.run_in_asyncio(work, self)
    assert under_a_host(call_it) == ("asyncio", 10, 0)


@attrs.frozen
class Trip:
    stops: tuple[str, ...]


class Planner(DurableObject):
    def __init__(self, ctx, env):
        super().__init__(ctx, env)
        self.tasks = Tasks({"plan": functools.partial(aio.run_in_asyncio, self._plan)})
        Lifecycle.install(self).use(self.tasks)

    async def plan(self, trip):
        return await aio.run_in_asyncio(self.tasks.wait, self.tasks.run("plan", trip))

    async def _plan(self, trip: Trip, step: Step) -> Trip:
        booked = []

        async def book(stop):
            booked.append(await step.do(stop, asyncio.sleep, 0.001, stop))

        await asyncio.gather(*map(book, trip.stops))
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.02):
                await step.wait_for_event("asyncio", "never")
        with anyio.move_on_after(0.02):
            await step.sleep("anyio", "1 day")
        self.env.log.append(list(booked))
        await asyncio.gather(step.sleep("rest", 0.3), step.sleep("rest too", 0.3))
        return Trip(tuple(booked))


def test_a_handler_of_asyncio_code_parks_and_replays_alike(under_a_host, env):
    run = under_a_host(lambda host: host.get(Planner, "a").plan(Trip(("x", "y", "z"))), [Planner])
    assert sorted(run.result.stops) == ["x", "y", "z"]
    assert env.log == [list(run.result.stops)] * max(len(env.log), 2)


def test_the_loop_is_left_as_it_was(under_a_host, env):
    def hooks():
        loop = asyncio.get_running_loop()
        return loop.get_task_factory(), {"call_at", "call_later"} & vars(loop).keys()

    async def scenario(host):
        await host.get(Planner, "a").plan(Trip(()))
        return await aio.run_in_asyncio(lambda: asyncio.sleep(0, hooks()))

    assert under_a_host(scenario, [Planner]) == (None, set())


async def sleep(self):
    await asyncio.sleep(0.01)


async def time_out(self):
    async with asyncio.timeout(1):
        pass


async def wrap(self):
    try:
        await asyncio.get_running_loop().create_future()
    except Exception as error:
        raise ConnectionError("the library has its own errors") from error


async def the_other_way(self):
    await aio.run_in_asyncio(trio.sleep, 0.01)


class Careless(Agent):
    async def work(self):
        run = await self.tasks.wait(self.tasks.run(self.job))
        return run.error, self.tasks.steps(run.run_id)[0].attempts

    @task("job")
    async def job(self, _: None, step: Step) -> None:
        await step.do("act", self.env.act, self)


@pytest.mark.parametrize("mistake", [sleep, time_out, wrap, the_other_way])
def test_the_wrong_library_fails_at_once_and_says_how_to_mend_it(under_a_host, env, mistake):
    async def scenario(host):
        with pytest.raises(WrongAsyncLibraryError, match="run_in_asyncio"):
            await call_it(host)
        return await host.get(Careless, "a").work()

    env.act = mistake
    error, attempts = under_a_host(scenario, [*CLASSES, Careless])
    assert (error.name, "aio.run_in_asyncio" in error.message, attempts) == ("WrongAsyncLibraryError", True, 1)


@pytest.mark.parametrize("runner", [trio.to_thread.run_sync, functools.partial(aio.run_in_asyncio, asyncio.to_thread)])
async def test_a_thread_without_a_loop_is_not_taken_for_that(sim, env, runner):
    env.act = lambda self: runner(asyncio.get_running_loop)
    async with sim.open_host(CLASSES, env=env) as host:
        with pytest.raises(RuntimeError, match=r"^no running event loop$"):
            await call_it(host)


def test_trios_own_loop_ends_with_the_run(env):
    async def linger():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.001)
            env.log.append("cleaned up")

    async def begin():
        env.log.append(asyncio.create_task(linger()))
        await asyncio.sleep(0)
        return asyncio.get_running_loop()

    assert trio.run(aio.run_in_asyncio, begin).is_closed()
    assert env.log[1:] == ["cleaned up"]


def test_an_exit_in_it_reaches_its_caller():
    async def leave():
        sys.exit(3)

    with pytest.raises(SystemExit):
        trio.run(aio.run_in_asyncio, leave)
