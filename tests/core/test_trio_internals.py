"""These fail when a release of trio changes a private name that we rely on."""

import math

import trio
import trio.testing

from actorhost.core import trio_internals


async def test_a_tasks_children_deadline_and_wait_for_them_can_be_seen():
    async def parent(leave, task_status):
        with trio.CancelScope(deadline=1e12):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(trio.sleep_forever, name="child")
                task_status.started(trio.lowlevel.current_task())
                await leave.wait()

    leave = trio.Event()
    async with trio.open_nursery() as nursery:
        task = await nursery.start(parent, leave, name="parent")
        assert [(found.name, trio_internals.deadline_of(found)) for found in trio_internals.descendants(task)] == [
            ("parent", 1e12),
            ("child", 1e12),
        ]
        assert not trio_internals.waits_for_children(task)
        leave.set()
        await trio.testing.wait_all_tasks_blocked()
        assert trio_internals.waits_for_children(task)
        nursery.cancel_scope.cancel()
        assert trio_internals.deadline_of(task) == -math.inf


async def test_a_task_that_waits_for_idleness_can_be_seen():
    assert not trio_internals.anyone_waits_for_idle()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio.testing.wait_all_tasks_blocked)
        for _ in range(2):
            await trio.lowlevel.checkpoint()
        assert trio_internals.anyone_waits_for_idle()


def test_the_seed_alone_decides_the_order_of_tasks():
    async def race():
        order = []

        async def note(number):
            order.append(number)

        async with trio.open_nursery() as nursery:
            for number in range(20):
                nursery.start_soon(note, number)
        return order

    def order_with(seed):
        with trio_internals.seeded_scheduling(seed):
            return tuple(trio.run(race))

    orders = [order_with(seed) for seed in range(4)]
    assert orders == [order_with(seed) for seed in range(4)]
    assert len(set(orders)) == 4


async def test_a_task_can_tell_that_it_is_cancelled():
    with trio.CancelScope() as scope:
        assert not trio_internals.is_cancelled()
        scope.cancel()
        assert trio_internals.is_cancelled()
        with trio.CancelScope(shield=True):
            assert not trio_internals.is_cancelled()
