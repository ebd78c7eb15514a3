"""Times searches of a catalog of 100,000 objects and 1,000,000 runs.

    python -m tests.benchmarks.catalog
    python -m tests.benchmarks.catalog --postgres

The rows are put in through the store, as objects' activations would. The objects have no files, so none is opened.
"""

import argparse
import contextlib
import statistics
import tempfile
import time
import uuid
from random import Random

import trio

from actorhost import DurableObject, open_host
from actorhost.core.reply import Reply
from actorhost.host.handle import node_of
from actorhost.storage.contents import Contents, RunRow, encode_labels
from actorhost.store.api import WakeEntry
from tests.cluster import postgres

RUNS_EACH = 10


class Shop(DurableObject):
    pass


async def fill(host, objects):
    """One run in 1,000 has failed, and one object in 100 is past due. Gives some of the runs."""
    store, dice, some = node_of(host).store, Random(0), []
    for number in range(objects):
        id, rows = host.namespace(Shop).id_from_name(f"shop-{number}"), []
        for _ in range(RUNS_EACH):
            run_id, key = (str(uuid.UUID(int=dice.getrandbits(128))) for _ in range(2))
            state = dice.choices(["completed", "waiting", "failed"], [899, 100, 1])[0]
            when = 1_800_000_000_000_000 + number * 1000
            rows.append(RunRow(run_id, key, dice.choice(["checkout", "refund", "renew"]), state, when, when))
        labels = {"status": "active" if number % 100 else "past_due", "plan": dice.choice("abc")}
        store.catalog.change(id, Contents({row.run_id: row for row in rows}, encode_labels(labels)))
        store.index.put(id, WakeEntry())
        if number % 200 == 199 or number == objects - 1:
            some.append(rows[0])
            store.index.when_durable((stored := Reply()).release)
            await stored.wait()
    return some


async def time_searches(location, objects, options):
    async with open_host(location, [Shop], **options) as host:
        await host.namespace(Shop).exists("any")
        began = time.perf_counter()
        some = await fill(host, objects)
        print(f"{objects:,} objects and {objects * RUNS_EACH:,} runs, stored in {time.perf_counter() - began:.0f} s")
        dice, shops = Random(1), host.namespace(Shop)
        searches = {
            "by run id": lambda: host.find_runs(run_id=dice.choice(some).run_id),
            "by key": lambda: host.find_runs(run_id=dice.choice(some).key),
            "all runs": host.find_runs,
            "failed runs": lambda: host.find_runs(state="failed"),
            "by definition": lambda: host.find_runs(definition="refund"),
            "by both": lambda: host.find_runs(definition="refund", state="failed"),
            "a rare label": lambda: shops.list({"status": "past_due"}),
            "a common label": lambda: shops.list({"status": "active"}),
            "two labels": lambda: shops.list({"status": "past_due", "plan": "a"}),
        }
        for name, search in searches.items():
            times = []
            for _ in range(21):
                began = time.perf_counter()
                await anext(search())
                times.append((time.perf_counter() - began) * 1000)
            print(f"{name:<16} first page: median {statistics.median(times):5.1f} ms, slowest {max(times):5.1f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--objects", type=int, default=100_000)
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        if options.postgres:
            location, more = stack.enter_context(postgres.running()).url(), {"listen": "127.0.0.1:0"}
        else:
            location, more = stack.enter_context(tempfile.TemporaryDirectory()), {}
        trio.run(time_searches, location, options.objects, more)


if __name__ == "__main__":
    main()
