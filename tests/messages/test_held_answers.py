"""Giving a held answer must not take its object out of memory in the middle of the method that gives it."""

import pytest

from actorhost import Retry, TaskOptions
from tests.messages.world import Plain, Runner


class Worker(Runner):
    """Its methods have no await, so they run in their caller's task."""

    async def cancel_children(self):
        self.ctx.storage.kv.put("items", ["before"])
        for run in self.tasks.list(definition="child"):
            self.tasks.cancel(run.run_id)
        self.ctx.storage.kv.put("items", ["before", "after"])

    async def start_afresh(self):
        self.ctx.storage.delete_all()
        self.ctx.storage.kv.put("items", ["before", "after"])


@pytest.mark.parametrize("method", ["cancel_children", "start_afresh"])
async def test_a_method_that_ends_a_queued_child_runs_to_its_end_on_a_full_host(sim, world, method):
    async def parent(it, input, step):
        await step.run("kid", "child", on=it.ctx.get(Worker, "w"))

    async def child(it, input, step):
        pass

    async def backs_off(it, input, step):
        await step.do("fail", int, "x", retries=Retry(delay=3600))

    world.options = TaskOptions(max_concurrent=1)
    async with world.open(parent, child, backs_off, classes=(Plain, Runner, Worker), max_resident=1) as host:
        await world.within(lambda it: it.tasks.run("backs_off"), "w", Worker)
        await sim.advance(1)
        await world.start("parent")
        await sim.advance(0.5)  # The start waits for room, and its answer is then held.
        try:
            await getattr(host.get(Worker, "w"), method)()
        finally:
            assert await host.get(Worker, "w").items() == ["before", "after"]
