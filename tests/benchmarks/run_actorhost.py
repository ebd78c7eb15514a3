"""Time workloads.json on actorhost and print the rates as JSON. It follows the order of run_workerd.py."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import trio

from actorhost import DurableObject, Lifecycle, Tasks, open_host
from objects.counter import Counter
from tests.benchmarks import edges

LOADS = json.loads((Path(__file__).parent / "workloads.json").read_text())


class Runner(DurableObject):
    def __init__(self, ctx, env):
        super().__init__(ctx, env)
        self.tasks = Tasks({"job": self._job})
        self.lifecycle = Lifecycle.install(self).use(self.tasks)

    async def run(self, steps):
        run = await self.tasks.wait(self.tasks.run("job", steps))
        assert run.state == "completed", run

    async def _job(self, steps, step):
        for i in range(steps):
            await step.do(f"s{i}", int, i)


async def rate(host, *, op, callers, objects, calls, prefix, steps=None, cold=False):
    async def caller(first):
        for i in range(first, calls, callers):
            await getattr(stubs[i % objects], op)(*args)

    started = time.perf_counter()
    cls, args = (Runner, [steps]) if op == "run" else (Counter, [])
    stubs = [host.get(cls, f"{prefix}{i}") for i in range(objects)]
    async with trio.open_nursery() as nursery:
        for first in range(callers):
            nursery.start_soon(caller, first)
    return calls * (steps or 1) / (time.perf_counter() - started)


async def warm(folder):
    rates = {}
    async with open_host(folder, [Counter, Runner]) as host:
        for label, load in LOADS.items():
            if not load.get("cold"):
                await rate(host, **{**load, "calls": max(load["objects"], load["calls"] // 4)})
                rates[label] = await rate(host, **load)
    return rates


async def cold(folder, label):
    async with open_host(folder, [Counter]) as host:
        await rate(host, **{**LOADS["read_1x1"], "calls": 100})
        before = resident_kib()
        rates = {label: await rate(host, **LOADS[label])}
        if label == "create":
            rates["kib_per_object"] = (resident_kib() - before) / LOADS[label]["objects"]
    return rates


def resident_kib():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1024


def main():
    # The cold workloads keep 1,000 objects open, as workerd does.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    if len(sys.argv) > 1:
        return trio.run(cold, *sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder:
        rates = trio.run(warm, folder)
        for measure in (edges.network_rates, edges.asyncio_rates, edges.blocking_rates):
            rates |= measure(folder)
        for label in ("create", "wake"):
            rates |= json.loads(subprocess.check_output([sys.executable, "-m", __spec__.name, folder, label]))
    return rates


if __name__ == "__main__":
    print(json.dumps({label: round(value) for label, value in main().items()}))
