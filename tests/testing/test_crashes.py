"""No code of a crashed host runs while the scenario does."""

import asyncio

import pytest
import trio

from actorhost import Capability, aio
from actorhost.testing import simulate
from tests.testing.scenarios import Runner


def held_open(log, kind):
    async def on_trio():
        try:
            log.append("began")
            await (trio.to_thread.run_sync(int) if kind == "thread" else trio.sleep(10))
            await trio.sleep(10)
        finally:
            log.append("cleaned up")

    async def on_asyncio():
        try:
            log.append("began")
            await asyncio.gather(asyncio.sleep(10))
        finally:
            log.append("cleaned up")

    if kind == "asyncio":
        return lambda self, step: aio.run_in_asyncio(step.do, "work", on_asyncio)
    return lambda self, step: step.do("work", on_trio)


@pytest.mark.parametrize("opening", ["open_host", "open_cluster"])
@pytest.mark.parametrize("kind", ["trio", "thread", "asyncio"])
@pytest.mark.parametrize(("fault", "cleanups"), [("crash", 0), ("power_loss", 0), ("kill", 1)])
def test_a_crash_runs_no_finally_block_and_a_kill_does(opening, kind, fault, cleanups):
    async def scenario(sim):
        async with getattr(sim, opening)([Runner], env=held_open(log, kind)) as host:
            sim.kill_at("await:on_asyncio" if kind == "asyncio" else "await:on_trio", fault=fault)
            await sim.retry(host.get(Runner, "r").begin)
            await sim.settle()
        return sorted(log)

    log = []
    assert simulate(scenario).result == ["began"] * 2 + ["cleaned up"] * (1 + cleanups)
    assert log.count("cleaned up") == 2


async def test_nor_any_hook(sim):
    class Noting(Capability):
        name = "noting"

        def on_stop(self, *, clean):
            stops.append(clean)

    class Noted(Runner):
        def __init__(self, ctx, env):
            super().__init__(ctx, env)
            self.lifecycle.use(Noting())

    stops = []
    async with sim.open_host([Noted], env=lambda self, step: step.sleep("rest", 1)) as host:
        await host.get(Noted, "n").begin()
        sim.crash()
        await sim.settle()
    assert stops == [True]
