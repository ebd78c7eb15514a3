import trio

from actorhost import ObjectResetError
from actorhost.testing import chaos
from objects.counter import Counter


async def test_concurrent_additions_all_count_and_survive_a_power_loss(sim):
    async with sim.open_host([Counter]) as host:
        counter = host.get(Counter, "alice")
        async with trio.open_nursery() as nursery:
            for amount in range(101):
                nursery.start_soon(counter.add, amount)
        sim.power_loss()
        assert await counter.read() == 5050
        assert await host.get(Counter, "bob").read() == 0


@chaos(kills=2)
async def test_an_addition_that_is_answered_counts_and_one_that_is_cut_off_may(sim):
    async with sim.open_host([Counter]) as host:
        counter, total = host.get(Counter, "alice"), 0
        for amount in (1, 10):
            try:
                assert await counter.add(amount) == total + amount
                possible = {total + amount}
            except ObjectResetError:
                possible = {total, total + amount}
            total = await sim.retry(counter.read)
            assert total in possible
