"""Time steps that are taken from asyncio beside those from trio, under each kind of host.

    python -m tests.benchmarks.asyncio_steps

The two take turns in short batches, and each ratio is the median of those pairs, so that noise matters little.
"""

import asyncio
import statistics
import tempfile

import trio
import uvloop

from actorhost import aio, open_host
from actorhost.core.bridge.crossing import run_in_trio
from tests.benchmarks.run_actorhost import Runner, rate
from tests.benchmarks.workloads import LOADS

GOAL, PAIRS, SECONDS = 0.7, 11, 0.2


async def compare(kind, host):
    for label in ("steps_1x1", "steps_64x1", "steps_64x64"):
        pairs = [
            [await rate(host, **{**LOADS[label], "op": op}, seconds=SECONDS) for op in ("run", "run_in_asyncio")]
            for _ in range(1 + PAIRS)
        ][1:]
        ratio = statistics.median(theirs / ours for ours, theirs in pairs)
        rates = "".join(f"{statistics.median(each):>14,.0f}" for each in zip(*pairs, strict=True))
        print(f"{kind:<10}{label:<14}{rates}{ratio:>8.2f}  {'met' if ratio >= GOAL else 'MISSED'}")


async def on_trio(folder):
    async with open_host(folder, [Runner]) as host:
        await compare("trio", host)


async def on_asyncio(kind, folder):
    async with aio.open_host(folder, [Runner]) as host:
        await run_in_trio(compare, kind, host)


def main():
    print(f"{'host':<10}{'per second':<14}{'from trio':>14}{'from asyncio':>14}{'ratio':>8}  goal {GOAL}")
    with tempfile.TemporaryDirectory() as folder:
        trio.run(on_trio, f"{folder}/trio")
        asyncio.run(on_asyncio("asyncio", f"{folder}/asyncio"))
        uvloop.run(on_asyncio("uvloop", f"{folder}/uvloop"))


if __name__ == "__main__":
    main()
