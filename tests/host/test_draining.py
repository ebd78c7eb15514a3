"""A clean shutdown begins nothing new, gives what is running the drain's time, and is bounded."""

import sqlite3
import threading

import pytest
import trio

from actorhost import Agent, HostLockedError, Retry, StorageFaultError, open_host, task
from actorhost.store.files.disk import Disk
from tests.host.stage import Actor, Stage, outcome


class Till(Agent):
    async def begin(self, **options):
        self.tasks.run(self.flow, run_id="r", **options)

    async def result(self):
        return await self.tasks.wait("r")

    @task("flow")
    async def flow(self, _, step):
        return await self.env(step)


def step_of(log, name, seconds):
    async def work():
        log.append(name)
        await trio.sleep(seconds)
        return name

    return work


async def deploy_during(sim, flow, *, run_options=(), **options):
    """Start a run, shut down a second later, and finish under another host. Gives the shutdown's time, and the run."""
    async with sim.open_host([Till], env=flow, **options) as host:
        await host.get(Till, "t").begin(**dict(run_options))
        await sim.advance(1)
    took = trio.current_time() - 1
    async with sim.open_host([Till], env=flow) as host:
        return took, await host.get(Till, "t").result()


async def test_a_running_step_is_finished_and_stored_and_the_next_waits_for_the_next_host(sim):
    log = []

    async def flow(step):
        charged = await step.do("charge", step_of(log, "charge", 4), at_most_once=True)
        return charged, await step.do("ship", step_of(log, "ship", 1), at_most_once=True), step.interrupted

    took, run = await deploy_during(sim, flow, run_options={"interruptions": Retry(limit=1)})
    assert (took, run.state, list(run.result), log) == (3, "completed", ["charge", "ship", None], ["charge", "ship"])


async def test_a_run_whose_last_step_ends_in_time_settles(sim):
    attempts = []

    async def flow(step):
        attempts.append(step.attempt)
        return await step.do("charge", step_of([], "charge", 4))

    took, run = await deploy_during(sim, flow)
    assert (took, run.result, attempts) == (3, "charge", [1])


@pytest.mark.parametrize(("options", "length"), [({}, 10), ({"drain": "30 seconds"}, 30), ({"drain": 0}, 0)])
async def test_a_step_that_outlasts_the_drain_is_cut_off_and_runs_again(sim, options, length):
    log = []
    took, run = await deploy_during(sim, lambda step: step.do("long", step_of(log, "long", 60)), **options)
    assert (took, run.result, log) == (length, "long", ["long", "long"])


async def test_each_branch_finishes_its_step_and_none_begins_another(sim):
    began = []

    async def flow(step):
        async def branch(seconds):
            for number in range(2):
                await step.do(f"{seconds} {number}", lambda: began.append(trio.current_time()) or trio.sleep(seconds))

        async with trio.open_nursery() as nursery:
            for seconds in (2, 5):
                nursery.start_soon(branch, seconds)

    took, run = await deploy_during(sim, flow)
    assert (took, run.state, began) == (4, "completed", [0, 0, 5, 5])


async def test_a_run_that_waits_in_memory_holds_up_no_shutdown(sim):
    async def flow(step):
        with trio.move_on_after(60):
            await step.wait_for_event("approval", "approval")
        return "gave up"

    took, run = await deploy_during(sim, flow)
    assert (took, run.result) == (0, "gave up")


async def test_a_running_alarm_is_finished_and_no_other_begins(sim, stage):
    stage.on_alarm = lambda actor: trio.sleep(5)
    async with stage.open() as host:
        for name, delay in {"running": 0, "resident": 3, "asleep": 3}.items():
            await host.get(Actor, name).arm(delay)
        await host.evict(host.get(Actor, "asleep"))
        await sim.advance(1)
    assert (trio.current_time(), stage.alarm_names()) == (5, ["running"])
    async with stage.open():
        await sim.settle()
    assert sorted(stage.alarm_names()) == ["asleep", "resident", "running"]


@pytest.mark.parametrize(("operation", "earlier_writes"), [("flush", 0), ("flush", 2), ("commit", 0), ("commit", 1)])
async def test_a_disk_that_hangs_bounds_the_shutdown_and_keeps_its_directory_until_it_answers(
    tmp_path, monkeypatch, operation, earlier_writes
):
    monkeypatch.setattr("actorhost.host.node.CLOSING_PATIENCE_SECONDS", 0.05)
    stage, hanging, answers = Stage(), threading.Event(), threading.Event()
    failures = []

    def hang_and_then(real):
        def hang(*args):
            hanging.set()
            if not answers.wait(10):
                failures.append("the shutdown waited for the disk")
            try:
                real(*args)
            except sqlite3.ProgrammingError:
                failures.append("the connection was closed under its thread")

        return hang

    try:
        async with open_host(tmp_path, [Actor], env=stage, drain=0, on_event=stage.events.append) as host:
            for _ in range(earlier_writes):
                await host.get(Actor, "a").add()
            monkeypatch.setattr(Disk, "may_block", lambda _: False)
            await host.get(Actor, "reader").get("key")
            monkeypatch.setattr(Disk, operation, hang_and_then(getattr(Disk, operation)))
            call = host.get(Actor, "a").add()
            await trio.to_thread.run_sync(hanging.wait)
        assert isinstance(await outcome(call), StorageFaultError)
        assert len(stage.events_of("host:abandoned")) == 1
        monkeypatch.undo()
        with pytest.raises(HostLockedError):
            async with open_host(tmp_path, [Actor]):
                pass
    finally:
        answers.set()

    async def reopened():
        async with open_host(tmp_path, [Actor], env=stage) as host:
            return await host.get(Actor, "a").add()

    with trio.fail_after(20):
        while isinstance(total := await outcome(reopened()), HostLockedError):
            await trio.sleep(0.01)
    assert total - earlier_writes in (1, 2)
    assert failures == []


async def test_an_object_can_still_ask_whether_another_exists(sim, stage):
    async def ask_later(actor):
        await trio.sleep(2)
        stage.log.append(await actor.ctx.namespace(Actor).exists("other"))

    async with stage.open() as host:
        call = stage.run(host.get(Actor, "a"), ask_later)
        await trio.sleep(1)
    await call
    assert stage.log == [False]
