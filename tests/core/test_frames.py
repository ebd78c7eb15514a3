import functools

import trio
import trio.testing

from actorhost.core.frames import frames_of


async def test_a_task_that_waits_shows_all_that_it_is_inside():
    async def items():
        yield await trio.sleep_forever()

    async def read():
        await anext(items())

    async with trio.open_nursery() as nursery:
        nursery.start_soon(read)
        await trio.testing.wait_all_tasks_blocked()
        [task] = nursery.child_tasks
        assert [frame.f_code.co_name for frame in frames_of(task.coro)][:3] == ["read", "items", "sleep_forever"]
        nursery.cancel_scope.cancel()


def test_a_task_can_look_at_itself():
    """Python 3.11 takes a call's counter for an instruction, so only one of many calls would crash."""

    async def look():
        frames = functools.partial(frames_of, trio.lowlevel.current_task().coro)
        counts = set()
        for _ in range(20_000):
            counts.add(len(frames()))
        return counts

    assert trio.run(look) == {1}
