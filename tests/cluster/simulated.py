"""Runs simulated tests on a cluster, whose database may be a real PostgreSQL."""

import contextlib
import functools
import queue
import sys
import threading

import attrs
import outcome
import pytest
import trio

from actorhost.store.postgres.database import Postgres
from actorhost.testing import Sim
from actorhost.testing.cluster.database import SLOTS

_TABLES = "runs", "labels", "classes", "nodes", "shards", "objects", "log", "blobs", "trash"


class InstantPostgres:
    """The real `Database`, in a thread that the caller blocks on. So each operation takes no virtual time."""

    def __init__(self, real, token):
        self.real, self.location, self._token = real, real.location, token

    def __getattr__(self, name):
        async def operation(*args, **kwargs):
            return self.block_on(functools.partial(getattr(self.real, name), *args, **kwargs))

        return operation

    def block_on(self, fn):
        async def answer():
            answers.put(await outcome.acapture(fn))

        answers = queue.SimpleQueue()
        self._token.run_sync_soon(trio.lowlevel.spawn_system_task, answer)
        return answers.get().unwrap()

    def pulsing(self, node, is_needed):
        return contextlib.nullcontext()

    def emptied(self, now=None):
        script = "".join(f"DELETE FROM SCHEMA.{table};" for table in _TABLES)
        script += f"UPDATE SCHEMA.cluster SET slots = {SLOTS}, retention = '1 day'; SELECT SCHEMA.new_epoch()"
        self.block_on(functools.partial(self.real._watcher.run_script, self.real.sql(script)))
        return self


@contextlib.contextmanager
def instant_postgres(url):
    started, stopping = queue.SimpleQueue(), trio.CancelScope()

    async def serve():
        with stopping, contextlib.closing(Postgres(url)) as real:
            started.put(InstantPostgres(real, trio.lowlevel.current_trio_token()))
            await trio.sleep_forever()

    (thread := threading.Thread(target=trio.run, args=(serve,))).start()
    database = started.get()
    try:
        database.block_on(functools.partial(database.real.prepare, bytes, None))
        yield database
    finally:
        database._token.run_sync_soon(stopping.cancel)
        thread.join()


@pytest.fixture(scope="session")
def real_database(postgres):
    with instant_postgres(postgres.url("simulated")) as database:
        yield database


def use_database(request, monkeypatch, kind):
    """Give each simulated cluster a database of this kind: "memory" or "postgres"."""
    if kind == "postgres":
        database = request.getfixturevalue("real_database")
        monkeypatch.setattr("actorhost.testing.cluster.site.MemoryDatabase", database.emptied)


def open_clusters_for_hosts(request, monkeypatch, kind):
    """Have `sim.open_host` open a cluster. A search is cut to `--cluster-runs` runs."""
    use_database(request, monkeypatch, kind)
    monkeypatch.setattr(Sim, "open_host", Sim.open_cluster)
    module, runs = sys.modules["actorhost.testing.chaos"], request.config.getoption("--cluster-runs")
    search = module.search

    def cut_short(scenario, options, show):
        return search(scenario, attrs.evolve(options, max_runs=runs, prune=False), show).runs

    monkeypatch.setattr(module, "search", cut_short)


def cluster_of(sim):
    """For the faults and the changes that no public name gives."""
    return sim._machine.deployment


async def run_inside(sim, process, fn, *args):
    """Run this task as a part of a node's program, so that it is paused with that and ends with it."""

    async def end_with_process():
        await process.stopping.wait()
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(end_with_process)
        cluster_of(sim)._tasks.become(process)
        await fn(*args)
        nursery.cancel_scope.cancel()
