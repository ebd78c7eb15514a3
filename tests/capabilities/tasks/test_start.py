"""What Tasks does with the file that it finds: lost wakes, and older tables."""

import contextlib
import sqlite3
from datetime import timedelta

import pytest

from actorhost import NewerFormatError, TaskOptions, Tasks
from tests.capabilities.tasks.bench import DAY, FAULTS, HOUR


def execute(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


@contextlib.asynccontextmanager
async def runs_in_flight(bench, sleepers=1):
    """Leave a run of each unsettled kind in a closed file, and give its path. Then open a host, and see them end."""

    async def job(input, step):
        await step.do("first", bench.work())
        match input:
            case "sleeps":
                await step.sleep("s", HOUR)
            case "waits":
                await step.wait_for_event("e", "never")
            case "works":
                await step.do("long", bench.work(100))

    bench.options = TaskOptions(max_concurrent=1)
    async with bench.open(job, drain=0) as host:
        await bench.within(lambda worker: [worker.tasks.run("job", "sleeps") for _ in range(sleepers)])
        await bench.start("waits", run_id="waits", deadline=timedelta(hours=2))
        await bench.start("works", run_id="works")
        await bench.start(run_id="queued")
        path = host.path(bench.stub)
    yield path
    async with bench.open():
        await bench.sim.advance(DAY)
        runs = await bench.call("list", limit=1000)
    ends = sorted((run.state, bench.seconds(run.settled_at)) for run in runs)
    assert ends == [*[("completed", 100)] * 2, *[("completed", HOUR)] * sleepers, ("failed", 2 * HOUR)]
    assert bench.log.count("first") == len(runs)


@pytest.mark.parametrize(
    ("sleepers", "damage"),
    [(1, "DELETE FROM _ah_jobs"), (101, "DELETE FROM _ah_jobs"), (1, "UPDATE _ah_jobs SET state = 'failed'")],
)
async def test_a_start_restores_the_wake_of_every_unsettled_run(sim, bench, sleepers, damage):
    async with runs_in_flight(bench, sleepers) as path:
        assert len(execute(path, f"{damage} RETURNING id")) == sleepers + 2


@pytest.mark.parametrize("sleepers", [1, 101])
async def test_a_start_that_finds_every_wake_in_place_writes_nothing(sim, bench, sleepers):
    bench.options = TaskOptions(max_concurrent=200, retain_for=DAY)
    async with bench.open(lambda input, step: step.sleep("s", input)):
        await bench.within(lambda worker: [worker.tasks.run("job", DAY) for _ in range(sleepers)])
        await bench.start(0)
        for _ in range(2):
            await sim.advance(60)
            seen = len(sim.trace)
            await bench.get()
        assert not [line for line in sim.trace[seen:] if "commit" in line]


def add_a_version(monkeypatch):
    version = ["ALTER TABLE _ah_runs ADD COLUMN priority INTEGER", "UPDATE _ah_runs SET priority = 7"]
    monkeypatch.setattr(Tasks, "migrations", [*Tasks.migrations, version])


@pytest.mark.parametrize("fault", [None, *FAULTS])
async def test_runs_in_flight_go_on_through_a_migration(sim, bench, monkeypatch, fault):
    async with runs_in_flight(bench) as path:
        add_a_version(monkeypatch)
        if fault:
            sim.kill_at("commit:before" if fault == "kill" else "commit:after", fault=fault)
    assert execute(path, "SELECT priority FROM _ah_runs") == [(7,)] * 4


async def test_tables_from_a_newer_version_are_refused(sim, bench, monkeypatch):
    with monkeypatch.context() as patch:
        add_a_version(patch)
        await bench.result(lambda input, step: None)
    async with bench.open():
        with pytest.raises(NewerFormatError, match="tasks"):
            await bench.get()
