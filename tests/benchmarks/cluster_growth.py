"""Checks how a cluster bears growth, on a PostgreSQL that it starts: `python -m tests.benchmarks.cluster_growth`.

It prints each figure beside its target, and exits with 1 if one is missed. It needs Linux.
"""

import argparse
import contextlib
import functools
import itertools
import os
import random
import statistics
import sys
import time
from pathlib import Path

import trio

from actorhost import connect
from actorhost.cluster.placement import placement
from actorhost.cluster.tls import make_authority
from actorhost.core.ids import named_id
from actorhost.store.entries import WakeEntry
from actorhost.store.log.database import Group, Member, Outcome, Record
from actorhost.store.postgres.database import Postgres
from objects.counter import Counter
from tests.benchmarks.cluster_node import Holder, nodes
from tests.benchmarks.scale import FAR, Figure, for_each, timed
from tests.benchmarks.wide.probe import probing
from tests.cluster import postgres

ROUNDS = 3
SAME = 1.25
"""A figure that is under this many times another has not grown."""
STALL_MS = 250


async def view_when(url, is_reached):
    with contextlib.closing(Postgres(url)) as database, trio.fail_after(30):
        while not is_reached(view := (await database.poll(0))[1]):
            await trio.sleep(0.01)
        return view


async def add_sleepers(url, count):
    """Each has a far wake and a log. Nothing should open them, so their one record is filler."""
    entry, filler = WakeEntry(wake=int(FAR.timestamp() * 1e6)), os.urandom(500)
    with contextlib.closing(Postgres(url)) as database:
        await database.prepare(make_authority, None)
        await database.join(Member(1, "", {}, 0))
        for beat, first in enumerate(range(0, count, 1000), 1):
            created = [(named_id("Counter", f"sleeper {n}"), n + 1) for n in range(first, min(first + 1000, count))]
            entries, records = {id: entry for id, _ in created}, [Record(key, 1, filler) for _, key in created]
            assert await database.commit(Group(1, beat, [], created, entries, records)) is Outcome.APPLIED
        await database.evict(1, None)


async def time_takeover(url, client, owner):
    """The seconds from a SIGKILL, and from the eviction that follows, until 64 objects have each been written to."""

    async def write(number):
        await client.get(Counter, str(number)).add()

    await for_each(range(64), write)
    owner.kill()
    killed = time.perf_counter()
    await view_when(url, lambda view: all(member.pid != owner.pid for member in view.members.values()))
    evicted = time.perf_counter()
    await for_each(range(64), write)
    return time.perf_counter() - killed, time.perf_counter() - evicted


async def takeover():
    """A node that has every shard is killed, with 1,000 sleeping objects and with 100,000."""
    figures, totals = [], []
    for count in (1000, 100_000):
        with postgres.running() as server, contextlib.ExitStack() as stack:
            await add_sleepers(url := server.new_url(), count)
            [owner], times = stack.enter_context(nodes(url, [Counter])), []
            async with connect(url) as client:
                for _ in range(ROUNDS):
                    [successor] = stack.enter_context(nodes(url, [Counter]))
                    times.append(await time_takeover(url, client, owner))
                    owner = successor
        total, after_eviction = map(statistics.median, zip(*times, strict=True))
        totals.append(total)
        figures += [
            Figure(f"{count:,} asleep: from the kill to 64 answers", total, "s", 5),
            Figure(f"{count:,} asleep: of that, after the eviction", after_eviction, "s"),
        ]
    return [*figures, Figure("100,000 against 1,000", totals[1] / totals[0], "times", SAME)]


async def large_object():
    """An object of 100 MB moves to a node whose other objects are being called, and is rewritten there."""

    async def fill():
        for key in range(100):
            await large.put(key, 1_000_000)

    @contextlib.asynccontextmanager
    async def others_timed(phase):
        async with probing(client) as timings:
            yield
        for label, timing in timings.items():
            figures.append(Figure(f"{phase}: {label}, p99", timing.percentile(99) * 1000, "ms"))
            figures.append(Figure(f"{phase}: {label}, longest", max(timing.waits) * 1000, "ms", STALL_MS))

    figures = []
    with postgres.running() as server, nodes(url := server.new_url(), [Holder]) as [source]:
        async with connect(url) as client:
            large = client.get(Holder, "large")
            await fill()
            with nodes(url, [Holder, Counter]):
                async with others_timed("at rest"):
                    await trio.sleep(2)
                async with others_timed("moving"):
                    with timed(figures, "from its node's leaving to its answer on the next"):
                        source.stdin.close()
                        await view_when(url, lambda view: len(view.members) == 1)
                        assert await large.size_of(99) == 1_000_000
                async with others_timed("rewriting"):
                    with timed(figures, "rewriting it, 1 MB a commit"):
                        await fill()
    return figures


async def call_steadily(calls, per_second, seconds):
    """Each call is repeated by a caller of its own, at random times. Gives how many were made."""

    async def caller(call):
        nonlocal made
        due = started
        while max(due := due + random.expovariate(per_second / len(calls)), trio.current_time()) < started + seconds:
            await trio.sleep_until(due)
            await call()
            made += 1

    made, started = 0, trio.current_time()
    async with trio.open_nursery() as nursery:
        for call in calls:
            nursery.start_soon(caller, call)
    return made


async def database_size():
    """Eight objects take 500 writes of 1 kB a second, with a retention of 2 s and autovacuum looking every second."""
    query = "SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables"
    with postgres.running(autovacuum_naptime=1) as server, nodes(url := server.new_url(), [Holder], retention=2):
        async with connect(url) as client:
            calls = [functools.partial(client.get(Holder, str(n)).put, 0, 1000) for n in range(8)]
            written, sizes = 0, []
            for _ in range(10):
                written += await call_steadily(calls, 500, 5)
                sizes.append(server.sql(query)[0][0] / 1e6)
    return [
        *(Figure(f"tables and indexes after {5 * n} s", sizes[n - 1], "MB") for n in range(2, 11, 2)),
        Figure("values written", written / 1000, "MB"),
        Figure("largest of the last 15 s against the 15 s before", max(sizes[-3:]) / max(sizes[-6:-3]), "times", SAME),
    ]


def cpu_seconds(server):
    """Those of the server's present processes."""
    pid, total = server.process.pid, 0
    for each in [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]:
        with contextlib.suppress(OSError):
            total += int(Path(f"/proc/{each}/schedstat").read_text().split()[0])
    return total / 1e9


async def commit_cost():
    """The database's CPU for each commit to 64 objects, with 2 nodes and with 8, which take turns."""
    loads = {"100 a second a node": lambda count: 100 * count, "64 callers, flat out": lambda count: 1e9}

    def is_balanced(view):
        return list(view.owners["Counter"]) == placement(tuple(view.members), view.slots)

    async def cost(count, per_second):
        """Microseconds for each commit, and commits in each group."""
        server, calls = clusters[count]
        beats = "SELECT sum(beat)::bigint FROM bench.nodes"
        groups, before = server.sql(beats)[0][0], cpu_seconds(server)
        made = await call_steadily(calls, per_second, 2)
        return (cpu_seconds(server) - before) / made * 1e6, made / (server.sql(beats)[0][0] - groups)

    figures, clusters = [], {}
    async with contextlib.AsyncExitStack() as stack:
        for count in (2, 8):
            url = (server := stack.enter_context(postgres.running())).url("bench")
            stack.enter_context(nodes(url, [Counter], count, rebalance_at_once=True))
            await view_when(url, is_balanced)
            client = await stack.enter_async_context(connect(url))
            clusters[count] = server, [client.get(Counter, str(n)).add for n in range(64)]
            await cost(count, 500)

        before = {count: cpu_seconds(server) for count, (server, _) in clusters.items()}
        await trio.sleep(2)
        for count, (server, _) in clusters.items():
            spent = (cpu_seconds(server) - before[count]) / 2 / count * 1000
            figures.append(Figure(f"idle, {count} nodes: CPU for each node", spent, "ms/s"))

        for label, rate_for in loads.items():
            samples, costs = {count: [] for count in clusters}, {}
            for _, count in itertools.product(range(ROUNDS), clusters):
                samples[count].append(await cost(count, rate_for(count)))
            for count in clusters:
                costs[count], grouped = map(statistics.median, zip(*samples[count], strict=True))
                figures.append(Figure(f"{label}, {count} nodes: CPU a commit", costs[count], "us"))
                figures.append(Figure(f"{label}, {count} nodes: commits a group", grouped, ""))
            # The same callers over more nodes make smaller groups, so only the same load on each node has a target.
            under = SAME if rate_for(8) > rate_for(2) else None
            figures.append(Figure(f"{label}: 8 nodes against 2", costs[8] / costs[2], "times", under))
    return figures


CASES = {case.__name__: case for case in (takeover, large_object, database_size, commit_cost)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"check only these, of: {', '.join(CASES)}")
    names = parser.parse_args().cases or CASES
    if not set(names) <= set(CASES):
        parser.error(f"the cases are {', '.join(CASES)}")
    if postgres.programs() is None:
        parser.error("PostgreSQL's initdb is not installed")

    met = True
    for name in names:
        print(f"{name}: {CASES[name].__doc__}", flush=True)
        figures = trio.run(CASES[name])
        print(*figures, Figure("load average", os.getloadavg()[0], ""), sep="\n", flush=True)
        met &= not any(figure.missed for figure in figures)
    sys.exit(not met)


if __name__ == "__main__":
    main()
