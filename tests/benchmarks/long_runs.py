"""Checks how large and endless runs bear growth: `python -m tests.benchmarks.long_runs`.

It prints each figure beside its target, and exits with 1 if one is missed. Costs are CPU time.
"""

import sys
import tempfile
import time

import trio

from actorhost import Agent, open_host, task
from actorhost.testing import simulate
from tests.benchmarks.scale import Figure

DAY = 24 * 3600
ROUNDS = 100_000
SAME = 1.5
"""A cost that is under this many times another has not grown."""


class Family(Agent):
    async def begin(self, children, spread):
        self.tasks.run(self.parent, (children, spread), run_id="parent")

    async def result(self):
        return self.tasks.get("parent").result

    @task("parent")
    async def parent(self, input, step):
        async def one(number):
            seconds = DAY + spread * number / children
            results.append(
                await step.run(f"child:{number}", Family.child, seconds, on=self.ctx.get(Family, str(number)))
            )

        (children, spread), results = input, []
        async with trio.open_nursery() as nursery:
            for number in range(children):
                nursery.start_soon(one, number)
        return len(results)

    @task("child")
    async def child(self, seconds, step):
        await step.sleep("work", seconds)


class Endless(Agent):
    async def go(self):
        await self.tasks.wait(self.tasks.run(self.loop, 0))

    @task("loop")
    async def loop(self, round, step):
        await step.do("work", int, round)
        if round % (ROUNDS // 10) == 0:
            self.env.append((time.process_time(), self.ctx.storage.database_size))
        if round < ROUNDS:
            await step.continue_as_new(round + 1)


def fan_out(spread):
    """Each child has an object of its own, and takes a day of virtual time, and up to `spread` more."""

    async def scenario(sim):
        async with sim.open_host([Family]) as host:
            began, parent = time.process_time(), host.get(Family, "parent")
            await parent.begin(children, spread)
            await sim.advance(60)
            wakes = host.stats().wakes
            await sim.advance(DAY - 120)
            in_memory.append(len(host.stats().residents) + host.stats().wakes - wakes)
            await sim.advance(spread + 120)
            assert await parent.result() == children
            costs.append((time.process_time() - began) / children * 1000)

    costs, in_memory = [], []
    for children in (100, 1000):  # noqa: B007
        simulate(scenario)
    label = f"ending over {spread:,} s"
    return [
        Figure(f"{label}: objects in memory or woken", max(in_memory), "", 1),
        Figure(f"{label}: each of 100 children", costs[0], "ms"),
        Figure(f"{label}: each of 1,000 against that", costs[1] / costs[0], "times", SAME),
    ]


async def endless():
    with tempfile.TemporaryDirectory() as folder:
        async with open_host(folder, [Endless], env=(marks := [])) as host:
            await host.get(Endless, "one").go()
    (times, sizes), tenth = zip(*marks, strict=True), ROUNDS // 10
    first, last = (times[1] - times[0]) / tenth * 1000, (times[-1] - times[-2]) / tenth * 1000
    return [
        Figure(f"{ROUNDS:,} rounds: each of the first tenth", first, "ms"),
        Figure("each of the last tenth against that", last / first, "times", SAME),
        Figure("growth of the file after the first round", max(sizes) - sizes[0], "bytes", 1),
    ]


def main():
    figures = []
    for case in (lambda: fan_out(0), lambda: fan_out(DAY), lambda: trio.run(endless)):
        print(*(found := case()), sep="\n", flush=True)
        figures += found
    sys.exit(any(figure.missed for figure in figures))


if __name__ == "__main__":
    main()
