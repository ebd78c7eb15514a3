import asyncio

import pytest
import sniffio
import trio

from actorhost import (
    FencedError,
    InvalidInputError,
    ObjectFailedError,
    ObjectResetError,
    TransactionError,
    current_object,
)
from actorhost.aio import run_in_asyncio
from tests.bridges.subjects import Subject, until


@pytest.fixture
def in_asyncio(env):
    """Decorates what the object's method and step are to run on asyncio."""

    def in_asyncio(fn):
        env.act = lambda self: run_in_asyncio(fn, self)

    return in_asyncio


@pytest.fixture
def writes_when_cancelled(in_asyncio, env):
    @in_asyncio
    async def _(self):
        try:
            env.log.append("waiting")
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            await asyncio.sleep(0.001)
            for effect in (lambda: self.ctx.storage.kv.put("total", 99), lambda: self.ctx.get(Subject, "b").add()):
                try:
                    effect()
                except Exception as error:
                    env.log.append(type(error))
            raise


def test_a_method_and_a_step_get_the_result(hosted, in_asyncio):
    @in_asyncio
    async def _(self):
        await asyncio.sleep(0.001)
        return [sniffio.current_async_library(), current_object() is self]

    @hosted
    async def _(host, stub):
        assert await stub.act() == ["asyncio", True]
        await stub.start()
        assert (await stub.finished()).result == ["asyncio", True]


@pytest.mark.parametrize(
    ("raised", "seen"),
    [(KeyError, KeyError), (SystemExit, ObjectFailedError), (asyncio.CancelledError, ObjectFailedError)],
)
def test_what_it_raises_fails_only_that_call_or_step(hosted, in_asyncio, raised, seen):
    @in_asyncio
    async def _(self):
        raise raised

    @hosted
    async def _(host, stub):
        with pytest.raises(seen):
            await stub.act()
        await stub.start()
        assert (await stub.finished()).error.name == seen.__name__


def test_it_can_write_and_call_other_objects(hosted, in_asyncio):
    @in_asyncio
    async def _(self):
        self.ctx.storage.kv.put("total", 5)
        return await self.ctx.get(Subject, "b").add(2)

    @hosted
    async def _(host, stub):
        assert await stub.act() == 2
        await host.kill(stub)
        assert await stub.add(0) == 5


def test_it_can_sync_before_a_side_effect(hosted, in_asyncio):
    @in_asyncio
    async def _(self):
        self.ctx.storage.kv.put("total", 5)
        await self.ctx.storage.sync()
        self.ctx.abort()

    @hosted
    async def _(host, stub):
        with pytest.raises(ObjectResetError):
            await stub.act()
        assert await stub.add(0) == 5


def test_a_transaction_inside_it_commits_or_is_undone_by_an_await(hosted, in_asyncio):
    @in_asyncio
    async def _(self):
        with self.ctx.storage.transaction():
            self.ctx.storage.kv.put("total", 5)
        with self.ctx.storage.transaction():
            self.ctx.storage.kv.put("total", 99)
            await asyncio.sleep(0.01)

    @hosted
    async def _(host, stub):
        with pytest.raises(TransactionError):
            await stub.act()
        assert await stub.add(0) == 5


def test_a_trio_timeout_cancels_it_and_waits_for_its_cleanup(hosted, env):
    async def slow_to_stop(scope):
        try:
            scope.cancel()
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.005)
            env.log.append("cleaned up")

    async def act(self):
        with trio.CancelScope() as scope:
            await run_in_asyncio(slow_to_stop, scope)
        return scope.cancelled_caught, env.log

    @hosted
    async def _(host, stub):
        env.act = act
        assert await stub.act() == (True, ["cleaned up"])


def test_a_step_timeout_cancels_and_fences_it(hosted, env, writes_when_cancelled):
    @hosted
    async def _(host, stub):
        env.step_timeout = 0.1
        await stub.start()
        assert (await stub.finished()).error.name == "StepTimeoutError"
        await until(lambda: env.log == ["waiting", FencedError, FencedError])
        assert await stub.add(0) == 0


def test_a_kill_cancels_and_fences_it(hosted, env, writes_when_cancelled):
    @hosted
    async def _(host, stub):
        call = stub.act()
        await until(lambda: env.log)
        await host.kill(stub)
        with pytest.raises(ObjectResetError):
            await call
        await until(lambda: env.log == ["waiting", ObjectResetError, ObjectResetError])
        assert await stub.add(0) == 0


@pytest.mark.parametrize("a_call_is_waiting", [False, True])
def test_a_loop_that_cancels_all_its_tasks_to_exit_fails_no_run(run, opening, in_asyncio, env, a_call_is_waiting):
    @in_asyncio
    async def _(self):
        env.log.append("began")
        if len(env.log) == 1:
            await asyncio.Event().wait()
        return "done"

    async def hold():
        async with opening() as host:
            stub = host.get(Subject, "a")
            await stub.start()
            await (stub.finished() if a_call_is_waiting else asyncio.Event().wait())

    async def exit_midway():
        holder = asyncio.create_task(hold())
        await until(lambda: env.log)
        return holder

    async def resume():
        async with opening() as host:
            return await host.get(Subject, "a").finished()

    run(exit_midway())
    assert run(resume()).state == "completed"


def test_a_coroutine_in_place_of_a_function_is_refused(hosted, env):
    @hosted
    async def _(host, stub):
        env.act = lambda self: run_in_asyncio(asyncio.sleep(0))
        with pytest.raises(InvalidInputError, match="a function and its arguments"):
            await stub.act()
