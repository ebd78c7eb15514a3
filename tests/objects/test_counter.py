import trio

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
