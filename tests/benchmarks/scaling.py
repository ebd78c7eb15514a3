"""Shows whether cost grows with the work and no faster: `python -m tests.benchmarks.scaling`.

Each row is the time for one item at two sizes, on a real host and a real disk. A ratio near 1 means linear growth, and
one near 10 means quadratic. Rows marked * time one operation beside that many items, so there 10 means linear.
"""

import argparse
import contextlib
import tempfile
import time
from datetime import timedelta

import trio

from actorhost import Agent, TaskOptions, callback, open_host, task

SIZES = 1_000, 10_000
WAKES = 5
SLEEP = 0.01


class Meter:
    """The env of the objects, and the times taken at one size."""

    def __init__(self, size):
        self.size = size
        self.seconds = {}
        self.passes = []
        self.ticks = 0
        self.done = trio.Event()

    @contextlib.contextmanager
    def timing(self, label, items=None):
        started = time.perf_counter()
        yield
        self.seconds[label] = (time.perf_counter() - started) / (items or self.size)

    def tick(self):
        self.ticks += 1
        if self.ticks == self.size:
            self.done.set()


class Worker(Agent):
    # A run can have 10,000 steps, and sleeps beyond that. So each handler that is to be replayed ends in a sleep.

    @task("serial")
    async def serial(self, count, step):
        for i in range(count):
            await step.do(f"s{i}", int, i)
        await self._await_replay(step)

    @task("parallel")
    async def parallel(self, count, step):
        async with trio.open_nursery() as nursery:
            for i in range(count):
                nursery.start_soon(step.do, f"s{i}", int, i)
        await self._await_replay(step)

    async def _await_replay(self, step):
        self.env.passes.append(time.perf_counter())
        await step.sleep("replay", SLEEP)

    @task("short")
    async def short(self, number, step):
        return await step.do("only", int, number)

    @task("parked")
    async def parked(self, number, step):
        self.env.tick()
        await step.sleep("long", "1 day")

    @task("listener")
    async def listener(self, count, step):
        for i in range(count - 1):
            await step.wait_for_event(f"e{i}", "ping")
        self.env.done.set()
        await step.wait_for_event("last", "ping")

    @callback("tick")
    def tick(self, payload, schedule):
        self.env.tick()

    async def start(self, definition, inputs):
        return [self.tasks.run(definition, input).run_id for input in inputs]

    async def finish(self, run_ids):
        for run_id in run_ids:
            run = await self.tasks.wait(run_id)
            assert run.state == "completed", run

    async def state_of(self, run_id):
        return self.tasks.get(run_id).state

    async def page_through(self):
        count, page = 0, []
        while page := self.tasks.list(after=page[-1] if page else None):
            count += len(page)
        return count

    async def delete_runs(self):
        return self.tasks.delete()

    async def send(self, run_id, numbers):
        for i in numbers:
            self.tasks.send_event(run_id, "ping", i, id=str(i))

    async def set_schedules(self, count, when):
        for i in range(count):
            self.scheduler.set(when, self.tick, i, id=str(i))

    async def append(self, count):
        writer = self.streams.open("log")
        for i in range(count):
            writer.append({"row": i})
        writer.close()

    async def read(self):
        async for chunk in self.streams.read("log"):
            yield chunk

    async def ping(self):
        pass


class Queue(Worker):
    task_options = TaskOptions(max_concurrent=1)


async def steps(host, meter, definition="serial", label="steps in a run"):
    worker = host.get(Worker, "w")
    await worker.ping()
    started = time.perf_counter()
    await worker.finish(await worker.start(definition, [meter.size]))
    first, second = meter.passes
    meter.seconds[f"{label}: first pass"] = (first - started) / meter.size
    meter.seconds[f"{label}: one replay"] = (second - first - SLEEP) / meter.size


async def parallel_steps(host, meter):
    await steps(host, meter, "parallel", "parallel steps")


async def runs(host, meter):
    worker = host.get(Worker, "w")
    await worker.ping()
    with meter.timing("runs: accept and finish"):
        await worker.finish(await worker.start("short", range(meter.size)))
    with meter.timing("runs: page through list"):
        assert await worker.page_through() == meter.size
    with meter.timing("runs: delete"):
        assert await worker.delete_runs() == meter.size


async def queued_runs(host, meter):
    queue = host.get(Queue, "q")
    await queue.ping()
    with meter.timing("runs: max_concurrent=1"):
        await queue.finish(await queue.start("short", range(meter.size)))


async def parked_runs(host, meter):
    worker = host.get(Worker, "w")
    await worker.ping()
    with meter.timing("runs: accept and park"):
        await worker.start("parked", range(meter.size))
        await meter.done.wait()
        await worker.ping()
    await host.evict(worker)
    with meter.timing("parked runs: a host's first wake"):
        await worker.ping()
    wakes = []
    for _ in range(WAKES):
        await host.evict(worker)
        started = time.perf_counter()
        await worker.ping()
        wakes.append(time.perf_counter() - started)
    meter.seconds["parked runs: a later cold wake *"] = min(wakes)


async def events(host, meter):
    worker = host.get(Worker, "w")
    [run_id] = await worker.start("listener", [meter.size])
    with meter.timing("events: send at once"):
        await worker.send(run_id, range(meter.size - 1))
    with meter.timing("events: consume"):
        await meter.done.wait()
    while await worker.state_of(run_id) != "waiting":
        await trio.sleep(SLEEP)
    with meter.timing("events: one more to a parked run *", items=1):
        await worker.send(run_id, [meter.size])
        await worker.finish([run_id])


async def schedules(host, meter):
    worker = host.get(Worker, "w")
    await worker.ping()
    with meter.timing("schedules: set"):
        await worker.set_schedules(meter.size, timedelta(days=1))
    with meter.timing("schedules: retime and fire"):
        await worker.set_schedules(meter.size, 0)
        await meter.done.wait()
        await worker.ping()


async def chunks(host, meter):
    worker = host.get(Worker, "w")
    await worker.ping()
    with meter.timing("chunks: append"):
        await worker.append(meter.size)
    with meter.timing("chunks: read through a stub"):
        assert len([chunk async for chunk in worker.read()]) == meter.size


WORKLOADS = {
    workload.__name__: workload
    for workload in (steps, parallel_steps, runs, queued_runs, parked_runs, events, schedules, chunks)
}


async def measure(workload, size):
    meter = Meter(size)
    with tempfile.TemporaryDirectory() as folder:
        async with open_host(folder, [Worker, Queue], env=meter) as host:
            await workload(host, meter)
    return meter.seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS, help="time only these workloads")
    parser.add_argument("--rounds", type=int, default=1, help="report the best of this many rounds")
    options = parser.parse_args()

    print(f"{'µs per item':36}{SIZES[0]:>10,}{SIZES[1]:>10,}{'ratio':>8}")
    for name in options.only:
        trio.run(measure, WORKLOADS[name], 200)  # Imports and caches would otherwise count against the smaller size.
        rounds = [[trio.run(measure, WORKLOADS[name], size) for size in SIZES] for _ in range(options.rounds)]
        for label in rounds[0][0]:
            small, large = (min(result[label] for result in results) * 1e6 for results in zip(*rounds, strict=True))
            print(f"{label:36}{small:10,.1f}{large:10,.1f}{large / small:8.2f}", flush=True)


if __name__ == "__main__":
    main()
