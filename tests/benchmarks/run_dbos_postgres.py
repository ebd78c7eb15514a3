"""Time the step workloads on DBOS, with the PostgreSQL at the URL given, and print steps/s as JSON. Needs `dbos`."""

import asyncio
import functools
import json
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.benchmarks.run_dbos import job, launched
from tests.benchmarks.workloads import peer_rate, warm_rates


def main(url):
    async def call(op, key, steps):
        return await asyncio.wrap_future(pool.submit(job, steps))

    with launched(url), ThreadPoolExecutor(64) as pool:
        rates = asyncio.run(warm_rates(functools.partial(peer_rate, call), ["steps_1x1", "steps_64x1"]))
    return rates | {"steps_64x64": rates["steps_64x1"]}  # It has no keyed objects, so the two are the same to it.


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1])))
