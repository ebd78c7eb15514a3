"""A search that skips runs sees all that a program can see in one that skips none."""

import random

import pytest
import trio

from actorhost import Agent, Capability, DurableObject, Lifecycle, ObjectResetError, Retry, aio, task
from actorhost.testing import explore
from tests.effort import effort, only_if_thorough

FAULTS = ["kill", "crash", "power_loss", "torn_power_loss", "disk_failure", "disk_full", "evict"]


class Watched(Agent):
    """It notes every line that it comes to, and what it finds stored."""

    def note(self, what):
        self.env.append((self.ctx.id.name, what, trio.current_time(), self.ctx.storage.kv.get("count", 0)))

    def count(self):
        self.ctx.storage.kv.put("count", self.ctx.storage.kv.get("count", 0) + 1)

    async def on_start(self):
        self.note("wakes")

    async def begin(self, kind):
        self.note("called")
        self.tasks.run(kind, run_id="run")

    async def begin_fragile(self, kind):
        self.tasks.run(kind, run_id="run", interruptions=Retry(limit=1))

    async def begin_wary(self, kind):
        self.tasks.run(kind, run_id="run", interruptions=Retry(delay="1 hour"))

    async def writes(self, _):
        for _ in range(2):
            self.count()
            self.note("wrote")
            await trio.sleep(1)
        await self.ctx.get(Watched, "other").touch()

    async def touch(self):
        self.count()
        self.note("touched")

    async def uses_a_thread(self, _):
        await trio.to_thread.run_sync(self.env.append, "first")
        self.note("second")

    async def locked(self):
        try:
            yield
        finally:
            self.note("unlocks")

    async def iterates(self, _):
        async for _ in self.locked():
            await trio.sleep(1)

    @task("steps")
    async def steps(self, _, step):
        self.note((step.attempt, step.interrupted and step.interrupted.name))
        for name in "ab":
            self.note(f"before {name}")
            await step.do(name, self.note, name)
            self.count()

    @task("cleanup")
    async def cleanup(self, _, step):
        try:
            await step.do("a", self.note, "a")
        finally:
            self.note("cleans up")

    @task("calls")
    async def calls(self, _, step):
        await step.call("touch", self.ctx.get(Watched, "other").touch)
        self.note("answered")

    @task("asyncio")
    async def bridged(self, _, step):
        await aio.run_in_asyncio(step.do, "a", self.note, "a")


class Hook(Capability):
    name = "hook"

    def on_stop(self, *, clean):
        self.log.append(("stops", clean))


class Hooked(DurableObject):
    def __init__(self, ctx, env):
        super().__init__(ctx, env)
        (hook := Hook()).log = env
        Lifecycle.install(self).use(hook)

    async def begin(self, _):
        self.ctx.storage.kv.put("key", 1)


def seen_by(cls, method, argument, listens=False, faults=FAULTS, **options):
    async def scenario(sim):
        log = []
        on_event = (lambda event: log.append(event.type)) if listens else None
        async with sim.open_host([cls], env=log, on_event=on_event) as host:
            try:
                await getattr(host.get(cls, "it"), method)(argument)
                log.append("answered")
            except ObjectResetError as error:
                log.append(type(error))
            await sim.settle()
        seen.add(tuple(log))

    seen = set()
    return explore(scenario, faults=faults, **options).runs, seen


PROGRAMS = {
    "steps": (Watched, "begin", "steps"),
    "cleanup": (Watched, "begin", "cleanup"),
    "writes": (Watched, "writes", None),
    "hook": (Hooked, "begin", None),
    "fragile": (Watched, "begin_fragile", "steps"),
    "calls": (Watched, "begin", "calls"),
    "asyncio": (Watched, "begin", "asyncio"),
    "listener": (Watched, "begin", "cleanup", True),
}


@only_if_thorough
@pytest.mark.parametrize("name", list(PROGRAMS)[: effort(4, thorough=None)])
def test_it_sees_the_same_in_fewer_runs(name):
    (fewer, pruned), (more, whole) = (seen_by(*PROGRAMS[name], prune=prune) for prune in (True, False))
    assert pruned == whole
    assert fewer < more


@pytest.mark.filterwarnings("ignore:Async generator:ResourceWarning")
@pytest.mark.parametrize("method", ["uses_a_thread", "iterates"])
def test_a_kill_does_not_stand_for_a_crash_where_code_would_go_on_after_it(method):
    pruned, whole = (seen_by(Watched, method, None, prune=prune)[1] for prune in (True, False))
    assert pruned == whole


@only_if_thorough
def test_nor_for_a_full_disk_where_only_a_death_makes_a_run_wait():
    faults = ["kill", "disk_full"]
    pruned, whole = (seen_by(Watched, "begin_wary", "steps", faults=faults, prune=prune)[1] for prune in (True, False))
    assert pruned == whole


@only_if_thorough
def test_and_with_two_faults():
    pruned, whole = (seen_by(*PROGRAMS["steps"], prune=prune, kills=2)[1] for prune in (True, False))
    assert pruned >= whole


def test_runs_that_use_chance_are_not_alike():
    async def scenario(sim):
        async with sim.open_host([Watched], env=[]) as host:
            await sim.retry(host.get(Watched, "it").touch)
        drawn.append(random.random())

    drawn = []
    runs = [explore(scenario, faults=FAULTS, prune=prune).runs for prune in (True, False)]
    assert runs[0] == runs[1]
    assert set(drawn[: runs[0]]) == set(drawn[runs[0] :])
