import asyncio
import traceback

import pytest
import trio

from actorhost import ObjectResetError, UsageError
from tests.bridges.subjects import Sleeper, Subject, until


def test_gathered_calls_start_in_the_order_written(hosted):
    @hosted
    async def _(host, stub):
        assert await asyncio.gather(*(stub.add() for _ in range(200))) == list(range(1, 201))


def test_an_exception_arrives_as_itself_with_the_frames_of_both_sides(hosted):
    @hosted
    async def caller(host, stub):
        with pytest.raises(KeyError, match="no such thing") as caught:
            await stub.fail()
        assert {"caller", "fail"} <= {frame.name for frame in traceback.extract_tb(caught.tb)}


def test_a_generator_gives_its_items_and_then_its_error(hosted):
    @hosted
    async def _(host, stub):
        assert [number async for number in stub.count(3)] == [0, 1, 2]
        stream = stub.count(1, "fail")
        assert await anext(stream) == 0
        with pytest.raises(KeyError):
            await anext(stream)


def test_breaking_out_of_a_loop_ends_the_generator(hosted, env):
    @hosted
    async def _(host, stub):
        async for _ in stub.count(100):
            break
        await until(lambda: env.log == ["generator ended"])


def test_a_read_that_times_out_ends_the_generator(hosted, env):
    @hosted
    async def _(host, stub):
        stream = stub.count(1, "hang")
        await anext(stream)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.01):
                await anext(stream)
        await until(lambda: "generator ended" in env.log)


def test_a_cancelled_caller_stops_waiting_and_the_method_goes_on(hosted, env):
    @hosted
    async def _(host, stub):
        call = asyncio.create_task(stub.add_when_told())
        await until(lambda: env.log)
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
        env.go.set()
        await until(lambda: "went on" in env.log)
        assert await stub.add(0) == 1


def test_objects_can_be_evicted_listed_and_deleted(hosted):
    @hosted
    async def _(host, stub):
        await asyncio.gather(stub.add(5), host.get(Subject, "b").add())
        await host.evict(stub)
        assert not host.is_resident(stub)
        assert await stub.add(0) == 5
        assert {id.name async for id in host.namespace(Subject).list()} == {"a", "b"}
        await host.delete(stub)
        assert [id.name async for id in host.namespace(Subject).list()] == ["b"]
        assert await stub.add(0) == 0


def test_a_kill_fails_calls_and_reads_in_flight(hosted, env):
    @hosted
    async def _(host, stub):
        both = asyncio.gather(stub.add_when_told(), anext(stub.count(0, "hang")), return_exceptions=True)
        await until(lambda: len(env.log) == 2)
        await host.kill(stub)
        assert [type(error) for error in await both] == [ObjectResetError] * 2
        assert await stub.add() == 1


def test_an_alarm_wakes_an_object_while_the_loop_is_idle(hosted, env):
    @hosted
    async def _(host, stub):
        sleeper = host.get(Sleeper, "s")
        await sleeper.wake_in(0.05)
        await host.evict(sleeper)
        await until(lambda: env.log == ["alarm"])


def test_a_task_runs_on_trio(hosted, env):
    async def act(self):
        await trio.sleep(0.001)
        return await trio.to_thread.run_sync(str, 7)

    @hosted
    async def _(host, stub):
        env.act = act
        await stub.start()
        assert (await stub.finished()).result == "7"


def test_another_thread_is_refused(hosted):
    @hosted
    async def _(host, stub):
        with pytest.raises(UsageError, match="another thread"):
            await asyncio.to_thread(stub.add)
        with pytest.raises(UsageError, match="another thread"):
            await asyncio.to_thread(lambda: asyncio.run(first_id(host)))


async def first_id(host):
    return await anext(host.namespace(Subject).list())
