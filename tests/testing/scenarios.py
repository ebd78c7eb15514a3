"""Small objects and scenarios for the kit to explore."""

import re

import pytest

from actorhost import Agent, DurableObject, task
from actorhost.testing import ChaosFailure, explore, simulate


class Box(DurableObject):
    async def put(self, value=1):
        self.ctx.storage.kv.put("value", value)

    async def get(self):
        return self.ctx.storage.kv.get("value")


class Runner(Agent):
    """Its one task is the function that it has as `env`."""

    async def begin(self):
        self.tasks.run(self.work, run_id="run")

    async def state(self):
        return self.tasks.get("run").state

    @task("work")
    async def work(self, _, step):
        await self.env(self, step)


async def put_once(sim):
    async with sim.open_host([Box]) as host:
        await sim.retry(host.get(Box, "b").put)


async def run_task(sim, handler):
    async with sim.open_host([Runner], env=handler) as host:
        await sim.retry(host.get(Runner, "r").begin)
        await sim.settle()


def faults_in(sim):
    """Such as "KILL at commit:before", for each fault so far."""
    texts = (line.split("  ")[-1] for line in sim.trace)
    return [text for text in texts if text.partition(" at ")[0].isupper()]


def failure_of(scenario, **options):
    """The failure that `explore` finds, once its token has been seen to tell the same story."""
    with pytest.raises(ChaosFailure) as found:
        explore(scenario, **options)
    assert type(found.value) is ChaosFailure, found.value
    with pytest.raises(ChaosFailure) as replayed:
        simulate(scenario, replay=found.value.replay)
    first, again = (re.sub(r"0x\w+", "", str(each.value)) for each in (found, replayed))
    assert first == again, f"{first}\n\nwas replayed as\n\n{again}"
    return found.value


def headline(failure):
    return str(failure).partition("\n")[0].removeprefix("the scenario fails with ")
