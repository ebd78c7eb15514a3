"""`exists` follows the calls that were made before it, even if their turn's commit has been put off."""

import pytest

from actorhost import DurableObject, Lifecycle, Tasks
from actorhost.testing import simulate


class Starter(DurableObject):
    def __init__(self, ctx, env):
        super().__init__(ctx, env)
        self.tasks = Tasks({"job": self.job})
        Lifecycle.install(self).use(self.tasks)

    async def job(self, input, step):
        await step.do("one", int)

    async def wake(self):
        pass

    async def start(self):
        self.tasks.run("job")


@pytest.mark.parametrize("on_a_cluster", [False, True])
def test_an_object_exists_once_a_call_has_started_its_first_run(on_a_cluster):
    async def scenario(sim):
        async with (sim.open_cluster if on_a_cluster else sim.open_host)([Starter]) as host:
            await (stub := host.get(Starter, "a")).wake()
            started = stub.start()
            exists = await host.namespace(Starter).exists("a")
            await started
            return exists

    assert [seed for seed in range(12) if not simulate(scenario, seed=seed).result] == []
