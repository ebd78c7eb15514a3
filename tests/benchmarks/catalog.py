"""Times searches of a catalog of 100,000 objects and 1,000,000 runs: a host's, and then the inspector's over HTTP.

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
from pathlib import Path
from random import Random

import trio

from actorhost import DurableObject, open_host
from actorhost.core.reply import Reply
from actorhost.host.handle import node_of
from actorhost.storage.contents import Contents, RunRow, encode_labels
from actorhost.store.entries import WakeEntry
from tests.benchmarks.wide.processes import ask_inspector, listening
from tests.cluster import postgres

RUNS_EACH = 10
ROUNDS = 21
FAR = 4_000_000_000_000_000


class Shop(DurableObject):
    pass


async def fill(host, objects):
    """One run in 1,000 has failed, and one object in 100 is past due. Half have a wake. Gives some of the runs."""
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
        store.index.put(id, WakeEntry(wake=FAR + number if number % 2 else None))
        if number % 200 == 199 or number == objects - 1:
            some.append(rows[0])
            store.index.when_durable((stored := Reply()).release)
            await stored.wait()
    while await anext(host.find_runs(run_id=some[-1].run_id), None) is None:  # A node sends the rows a group at a time.
        await trio.sleep(0.1)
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
            for _ in range(ROUNDS):
                began = time.perf_counter()
                await anext(search())
                times.append((time.perf_counter() - began) * 1000)
            report(name, times)
    return some


def report(name, times):
    print(f"{name:<32} first page: median {statistics.median(times):5.1f} ms, slowest {max(times):5.1f} ms")


def time_inspector(location, some):
    dice = Random(1)
    questions = {
        "by run id": lambda: f"runs?q={dice.choice(some).run_id}",
        "by key": lambda: f"runs?q={dice.choice(some).key}",
        "by the start of a run id": lambda: f"runs?q={dice.choice(some).run_id[:3]}",
        "all runs": lambda: "runs",
        "failed runs": lambda: "runs?state=failed",
        "by definition": lambda: "runs?definition=refund",
        "runs of a namespace": lambda: "runs?namespace=Shop",
        "all objects": lambda: "objects",
        "a rare label": lambda: "objects?labels=status=past_due",
        "a common label": lambda: "objects?labels=status=active",
        "two labels": lambda: "objects?labels=status=past_due,plan=a",
        "a whole name": lambda: "objects?q=shop-199&whole_name=1",
        "a rare part of a name": lambda: "objects?q=p-9999",
        "a common part of a name": lambda: "objects?q=hop",
        "wakes": lambda: "wakes",
        "the overview": lambda: "overview",
    }
    with listening("inspect", location) as address:
        for name, question in questions.items():
            times = []
            for _ in range(ROUNDS):
                began = time.perf_counter()
                answer = ask_inspector(address, question())
                times.append((time.perf_counter() - began) * 1000)
                assert answer.get("rows") or answer["namespaces"]
            report(f"inspector: {name}", times)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--objects", type=int, default=100_000)
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        if options.postgres:
            server = stack.enter_context(postgres.running())
            location, more = server.url(), {"listen": "127.0.0.1:0"}
        else:
            location, more = stack.enter_context(tempfile.TemporaryDirectory()), {}
        some = trio.run(time_searches, location, options.objects, more)
        # Only an object's first commit would make these, and the inspector lists no object without them.
        if options.postgres:
            server.sql("UPDATE actorhost.objects SET key = 1")
            server.sql("VACUUM ANALYZE")
        else:
            Path(location, "objects", "Shop").mkdir(parents=True, exist_ok=True)
        time_inspector(location, some)


if __name__ == "__main__":
    main()
