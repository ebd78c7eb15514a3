import contextlib
import itertools

import pytest
import trio

from actorhost import ObjectResetError, SerializationError, UsageError
from tests.host.stage import Actor, outcome


class Source(Actor):
    async def count(self, pause=0):
        try:
            for number in itertools.count():
                self.kv.put("last", number)
                yield number
                await trio.sleep(pause)
        finally:
            self.env.log.append("ended")

    async def growing(self):
        items = []
        for number in range(3):
            items.append(number)
            yield items

    async def failing(self):
        yield 1
        raise KeyError("no more")

    async def uncopyable(self):
        yield lambda: None

    async def failing_cleanup(self):
        try:
            yield 1
        finally:
            raise KeyError("in cleanup")

    async def doubled(self):
        async for number in self.ctx.get(Source, "inner").count():
            yield number * 2


@pytest.fixture
async def host(stage):
    async with stage.open([Source]) as opened:
        yield opened


@pytest.fixture
def source(host):
    return host.get(Source, "s")


async def test_items_arrive_in_order_as_copies(sim, source):
    assert [items async for items in source.growing()] == [[0], [0, 1], [0, 1, 2]]


async def test_a_generator_runs_no_further_than_its_reader_has_asked(sim, stage, source):
    stream = source.count()
    await sim.advance(1)
    assert stage.starts == []
    assert [await anext(stream), await anext(stream)] == [0, 1]
    await sim.advance(1)
    assert await source.get("last") == 1


async def test_an_item_arrives_only_once_the_writes_before_it_are_durable(sim, source):
    stream = source.count()
    assert [await anext(stream), await anext(stream)] == [0, 1]
    sim.power_loss()
    assert await source.get("last") == 1


async def test_an_error_follows_the_items_before_it_and_ends_the_stream(sim, source):
    stream = source.failing()
    assert await anext(stream) == 1
    with pytest.raises(KeyError, match="no more") as caught:
        await anext(stream)
    assert caught.traceback[-1].name == "failing"
    assert [item async for item in stream] == []


async def test_an_item_that_cannot_be_copied_fails_the_stream(sim, source):
    with pytest.raises(SerializationError, match="uncopyable"):
        await anext(source.uncopyable())


async def leave_by_break(source):
    async for _ in source.count():
        break


async def leave_by_error(source):
    with contextlib.suppress(KeyError):
        async for _ in source.count():
            raise KeyError


async def leave_by_aclose(source):
    async with contextlib.aclosing(source.count()) as stream:
        await anext(stream)
    return stream


async def leave_by_cancelled_read(source):
    stream = source.count(pause=3600)
    with trio.move_on_after(1):
        async for _ in stream:
            pass
    return stream


async def leave_by_cancelled_body(source):
    with trio.move_on_after(1):
        async for _ in source.count():
            await trio.sleep_forever()


@pytest.mark.parametrize(
    "leave", [leave_by_break, leave_by_error, leave_by_aclose, leave_by_cancelled_read, leave_by_cancelled_body]
)
async def test_a_generator_ends_with_its_reader_and_lets_the_object_sleep(sim, stage, host, source, leave):
    _still_referenced = await leave(source)
    await sim.advance(11)
    assert stage.log == ["ended"]
    assert not host.is_resident(source)


async def test_an_error_in_cleanup_after_the_reader_has_left_is_reported(sim, stage, source):
    async with contextlib.aclosing(source.failing_cleanup()) as stream:
        await anext(stream)
    await sim.advance(1)
    assert [type(event.error) for event in stage.events if event.error] == [KeyError]


async def test_a_waiting_reader_keeps_the_object_awake(sim, stage, source):
    stream = source.count()
    await anext(stream)
    await sim.advance("1 day")
    assert await anext(stream) == 1
    assert stage.starts == ["s"]


@pytest.mark.parametrize("reading", [False, True])
@pytest.mark.parametrize("end", ["kill", "evict", "delete"])
async def test_a_reader_learns_that_the_object_has_died(sim, stage, host, source, nursery, end, reading):
    stream = source.count(pause=3600)
    await anext(stream)
    nursery.start_soon(getattr(host, end), source)
    if not reading:
        await sim.advance(60)
    with pytest.raises(ObjectResetError):
        await anext(stream)
    await sim.advance(1)
    assert stage.log == ["ended"]


async def test_a_generator_ends_when_the_object_that_reads_it_dies(sim, stage, host, source):
    stream = source.doubled()
    assert [await anext(stream), await anext(stream)] == [0, 2]
    await host.kill(source)
    await sim.advance(11)
    assert stage.log == ["ended"]
    assert not host.is_resident(host.get(Source, "inner"))


async def test_a_second_task_cannot_read_a_stream_that_is_being_read(sim, source, nursery):
    stream = source.count(pause=5)
    await anext(stream)
    nursery.start_soon(outcome, anext(stream))
    await sim.advance(1)
    with pytest.raises(UsageError, match="two tasks"):
        await anext(stream)
    await sim.advance(5)
    assert await anext(stream) == 2
