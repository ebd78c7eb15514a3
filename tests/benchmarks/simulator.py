"""Times the testing kit: `python -m tests.benchmarks.simulator`."""

import statistics
import time

from actorhost import Agent, callback, task
from actorhost.testing import explore, simulate


class Worker(Agent):
    async def begin(self):
        self.tasks.run(self.three_steps, run_id="run")

    async def every_day(self):
        self.scheduler.cron("@daily", self.tick)

    @task("three-steps")
    async def three_steps(self, _, step):
        for name in ("one", "two", "three"):
            await step.do(name, self.env.add, step.idempotency_key(name))

    @callback("tick")
    async def tick(self, _, schedule):
        self.env.add(schedule.time)


async def three_step_task(sim):
    effects = set()
    async with sim.open_host([Worker], env=effects) as host:
        await sim.retry(host.get(Worker, "w").begin)
        await sim.settle()
    assert len(effects) == 3


async def year_of_daily_cron(sim):
    ticks = set()
    async with sim.open_host([Worker], env=ticks) as host:
        await host.get(Worker, "w").every_day()
        await sim.advance("365 days")
    assert len(ticks) == 365


def timed(function, *args, **kwargs):
    started = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - started


def main():
    for kills in (1, 2):
        report, seconds = timed(explore, three_step_task, kills=kills)
        print(f"explore, three steps, kills={kills}: {report.runs:,} runs, {report.runs / seconds:.0f} a second")
    seconds = statistics.median(timed(simulate, year_of_daily_cron)[1] for _ in range(3))
    print(f"a year of a daily cron: {seconds:.2f} s")


if __name__ == "__main__":
    main()
