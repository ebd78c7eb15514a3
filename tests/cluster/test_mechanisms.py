"""What a cluster's safety rests on. Each scenario passes as things are, and fails with its mechanism removed."""

import contextlib

import trio

from actorhost import ObjectResetError
from actorhost.store.log.backing import LogBacking
from actorhost.store.log.database import Outcome
from actorhost.testing.cluster.database import MemoryDatabase
from objects.counter import Counter
from tests.cluster.simulated import cluster_of, run_inside
from tests.promises.mechanisms import rests_on, variant


class NoLease(LogBacking):
    def check_owned(self):
        pass


class NoDatabaseFence(MemoryDatabase):
    async def commit(self, group):
        if group.node in self.tables.beats:
            return await super().commit(group)
        self.apply(group)
        return Outcome.APPLIED


lease, fence = variant(NoLease), variant(NoDatabaseFence)


def eviction_delay(patch):
    """Members are evicted before their leases have run out."""
    patch.setattr("actorhost.cluster.watching.EVICTION_SECONDS", 1)
    return ["EVICTION_SECONDS"]


@rests_on(lease, eviction_delay, on_postgres=False)
async def test_a_node_that_has_lost_the_database_answers_no_read_once_another_could_write(sim):
    acknowledged, stale = 0, []

    async def keep_reading(counter):
        while True:
            least = acknowledged
            with contextlib.suppress(ObjectResetError):
                stale.extend([least] * (await counter.read() < least))
            await trio.sleep(0.1)

    async with sim.open_cluster([Counter], nodes=2) as host, trio.open_nursery() as nursery:
        await host.get(Counter, "a").add()
        cluster = cluster_of(sim)
        owner = cluster.process_of(host.id_of(host.get(Counter, "a")))
        [other] = [each for each in cluster.alive if each is not owner]
        cluster.partition(owner, 6, from_nodes=True, from_database=True)
        nursery.start_soon(run_inside, sim, owner, keep_reading, owner.joined.host.get(Counter, "a"))
        acknowledged = await sim.retry(other.joined.host.get(Counter, "a").add)
        await trio.sleep(5)
        nursery.cancel_scope.cancel()
    assert stale == []


@rests_on(fence, on_postgres=False)
async def test_a_write_that_a_paused_node_sends_after_its_eviction_is_refused(sim):
    async with sim.open_cluster([Counter], nodes=2) as host:
        counter = host.get(Counter, "a")
        await counter.add()
        sim.kill_at("commit:after", fault="node_pause")
        with contextlib.suppress(ObjectResetError):
            await counter.add(10)
        seen = await counter.read()
        await sim.advance(6)
        sim.crash()
        assert await counter.read() == seen
