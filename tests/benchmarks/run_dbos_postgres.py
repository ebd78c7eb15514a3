"""Time DBOS, and print the rates as JSON. The arguments are its database's URL and the workloads. Needs `dbos`."""

import asyncio
import functools
import json
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.benchmarks.run_dbos import calls, children, job, launched
from tests.benchmarks.workloads import peer_rate, warm_rates

WORKFLOWS = {"run": job, "calls": calls, "children": children}


def main(url, *labels):
    async def call(op, key, steps):
        return await asyncio.wrap_future(pool.submit(WORKFLOWS[op], steps))

    with launched(url), ThreadPoolExecutor(64) as pool:
        return asyncio.run(warm_rates(functools.partial(peer_rate, call), labels))


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
