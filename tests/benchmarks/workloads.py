"""The workloads, and how a cluster and its peers are taken through them. The peers' Python has no actorhost."""

import asyncio
import json
import time
from pathlib import Path

LOADS = json.loads((Path(__file__).parent / "workloads.json").read_text())
WARM_LOADS = {label: load for label, load in LOADS.items() if not load.get("cold")}
COMPOSING_LOADS = {
    f"{label}_{callers}x{objects}": {
        "op": op,
        "callers": callers,
        "objects": objects,
        "calls": 10**6,
        "prefix": op,
        "steps": steps,
    }
    for label, op in (("call", "calls"), ("child", "children"))
    for callers, objects, steps in ((1, 1, 50), (64, 1, 10), (64, 64, 10))
}
"""Each caller awaits runs that make durable calls to another object, or have children of one step there, in turn."""
WARMING_SECONDS, SECONDS = 0.3, 2
"""Each caller finishes the call that it has begun by then."""


async def peer_rate(call, *, op, callers, objects, calls, prefix, seconds, steps=None):
    """`run_actorhost.rate`, for a client on asyncio."""

    async def caller(first):
        nonlocal done
        for i in range(first, calls, callers):
            result = await call(op, f"{prefix}{i % objects}", steps)
            assert steps is None or result == sum(range(steps))
            done += steps or 1
            if time.perf_counter() - started > seconds:
                break

    done, started = 0, time.perf_counter()
    await asyncio.gather(*map(caller, range(callers)))
    return done / (time.perf_counter() - started)


async def warm_rates(rate, labels=WARM_LOADS):
    rates, loads = {}, LOADS | COMPOSING_LOADS
    for label in labels:
        await rate(**loads[label], seconds=WARMING_SECONDS)
        rates[label] = await rate(**loads[label], seconds=SECONDS)
    return rates
