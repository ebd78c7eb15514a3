import asyncio
import contextlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

from actorhost import HostClosedError, HostLockedError, InvalidInputError, ObjectResetError, UsageError, aio
from actorhost.core.wakeup import Wakeup
from objects.counter import Counter
from tests.bridges.subjects import Subject, until


@pytest.fixture
def add_once(opening):
    async def add_once(name="data"):
        async with opening(name) as host:
            return await host.get(Subject, "a").add()

    return add_once


def test_a_directory_reopens_on_the_same_loop_a_later_one_and_another_threads(run, add_once):
    async def twice():
        return [await add_once(), await add_once()]

    assert run(twice()) == [1, 2]
    assert run(twice()) == [3, 4]
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(run, twice()).result() == [5, 6]


def test_a_closed_host_leaves_no_task_descriptor_or_hook(run, add_once):
    def held():
        return asyncio.all_tasks(), len(os.listdir("/dev/fd")), sys.get_asyncgen_hooks()

    async def main():
        await add_once()
        before = held()
        await add_once()
        assert held() == before

    run(main())


def test_an_error_in_opening_is_raised_as_itself_and_spoils_nothing(run, opening, add_once, tmp_path):
    async def main():
        with pytest.raises(InvalidInputError, match="not a subclass"):
            async with aio.open_host(tmp_path, [int]):
                pass
        with pytest.raises(TypeError, match="colour"):
            async with opening(colour="red"):
                pass
        async with opening() as host:
            with pytest.raises(HostLockedError):
                await add_once()
            assert await host.get(Subject, "a").add() == 1

    run(main())


async def test_under_trio_it_says_what_to_use(opening):
    with pytest.raises(UsageError, match=r"use actorhost\.open_host"):
        async with opening():
            pass


def test_a_host_outlives_one_that_was_opened_before_it(run, opening):
    async def main():
        async with contextlib.AsyncExitStack() as stack:
            first = await stack.enter_async_context(opening("first"))
            async with opening("second") as second:
                assert await first.get(Subject, "a").add(5) == 5
                await stack.aclose()
                assert await second.get(Subject, "a").add() == 1

    run(main())


def test_hosts_open_at_every_stage_of_anothers_closing(run, opening, add_once):
    async def main():
        for ticks in range(0, 40, 4):
            async with opening("first"):
                later = asyncio.create_task(after(ticks))
            assert await later == ticks // 4 + 1

    async def after(ticks):
        for _ in range(ticks):
            await asyncio.sleep(0)
        return await add_once()

    run(main())


def test_an_error_in_the_block_comes_out_bare_and_the_host_closes(run, opening, add_once):
    async def main():
        with pytest.raises(KeyError):
            async with opening() as host:
                await host.get(Subject, "a").fail()
        assert await add_once() == 1

    run(main())


def test_cancelling_at_any_stage_of_opening_frees_the_directory(run, opening, add_once):
    async def hold():
        async with opening():
            await asyncio.Event().wait()

    async def main():
        for ticks in range(15):
            holder = asyncio.create_task(hold())
            for _ in range(ticks):
                await asyncio.sleep(0)
            holder.cancel()
            with pytest.raises(asyncio.CancelledError):
                await holder
        assert await add_once() == 1

    run(main())


def test_cancelling_the_block_again_and_again_still_lets_calls_finish(run, opening, add_once, env):
    calls = []

    async def hold():
        async with opening() as host:
            calls.append(host.get(Subject, "a").add_when_told())
            await asyncio.Event().wait()

    async def main():
        holder = asyncio.create_task(hold())
        await until(lambda: env.log)
        for _ in range(3):
            holder.cancel()
            await asyncio.sleep(0.002)
        env.go.set()
        assert await calls[0] == 1
        with pytest.raises(asyncio.CancelledError):
            await holder
        assert await add_once() == 2

    run(main())


def test_a_timeout_around_the_block_cuts_off_a_call_that_never_ends(run, opening, env):
    async def main():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as limit, opening(drain=0.01) as host:
                call = host.get(Subject, "a").add_when_told()
                await until(lambda: env.log)
                limit.reschedule(0)
                await asyncio.Event().wait()
        with pytest.raises(ObjectResetError):
            await call

    run(main())


@pytest.mark.parametrize("another_is_open", [False, True])
def test_a_closed_host_says_so(run, opening, another_is_open):
    async def main():
        async with opening("other") if another_is_open else contextlib.nullcontext():
            async with opening() as host:
                stub = host.get(Subject, "a")
            for use in (
                stub.add,
                lambda: anext(stub.count(1)),
                lambda: host.evict(stub),
                lambda: host.delete(stub),
                lambda: anext(host.namespace(Subject).list()),
            ):
                with pytest.raises(HostClosedError):
                    await use()

    run(main())


def test_a_host_that_is_never_left_closes_with_its_loop(run, opening, add_once):
    forgotten = opening()

    async def main():
        host = await forgotten.__aenter__()
        await host.get(Subject, "a").add()

    run(main())
    assert run(add_once()) == 2


def test_leaving_does_not_wait_for_an_objects_thread(run, opening, env, monkeypatch):
    monkeypatch.setattr("actorhost.aio.LINGER_SECONDS", 0.01)

    async def main():
        async with opening() as host:
            await host.get(Subject, "a").leave_a_thread_running()
            await until(lambda: env.log)
        assert env.log == ["in thread"]
        env.go.set()

    run(main())
    assert env.log == ["in thread", "thread ended"]


def test_an_interrupt_in_an_objects_code_ends_the_block(run, opening, env):
    async def interrupted(self):
        raise KeyboardInterrupt

    async def main():
        env.act = interrupted
        with pytest.raises(KeyboardInterrupt):
            async with opening() as host:
                with contextlib.suppress(ObjectResetError):
                    await host.get(Subject, "a").act()
                await asyncio.sleep(2)
                env.log.append("went on without a host")
        assert (env.log, asyncio.current_task().cancelling()) == ([], 0)

    run(main())


def test_no_ctrl_c_can_land_in_the_task_that_keeps_the_trio_run_going(tmp_path, monkeypatch):
    protected, take = [], Wakeup.wait

    def watched(nap):
        if trio.lowlevel.current_task().parent_nursery.parent_task is trio.lowlevel.current_root_task():
            protected.append(trio.lowlevel.currently_ki_protected())
        return take(nap)

    async def main():
        async with aio.open_host(tmp_path, [Counter]) as host:
            await host.get(Counter, "a").add()

    monkeypatch.setattr(Wakeup, "wait", watched)
    asyncio.run(main())
    assert set(protected) == {True}
