"""Programs of operations and faults: how Hypothesis draws one, and how one is run against the model."""

import contextlib
import functools
import itertools

import trio
from hypothesis import strategies as st

from actorhost import HostClosedError, ObjectResetError, StorageFaultError
from actorhost.testing import FAULTS
from actorhost.testing.faults import CLUSTER_FAULTS, HOST_FAULTS, STEP_FAULTS
from actorhost.testing.plans import Plan
from actorhost.testing.trial import quiet_log, try_plan
from tests.chaos.model import Model
from tests.chaos.subjects import AGENTS, PLAIN, Alarmed, Worker

QUIET_SECONDS = 4 * 3600
"""Longer than all work and all backoffs together."""
COMMIT_POINTS = [f"{file}commit:{side}" for file in ("", "index:") for side in ("before", "after", "synced")]

plain, agents, names = (st.sampled_from(each) for each in (PLAIN, AGENTS, PLAIN + AGENTS))
seconds = st.sampled_from([0, 0.1, 1, 3, 15, 60])
lasts = st.sampled_from([0, 0.1, 3])
slots = st.sampled_from("xy")
faults = st.sampled_from([fault for fault in FAULTS if fault not in CLUSTER_FAULTS | STEP_FAULTS])
kinds = st.sampled_from(["do", "transaction", "sleep", "event", "flaky", "call", "stubborn"])


def action(verb, *targets, **arguments):
    return st.tuples(st.just(verb), st.tuples(*targets), st.fixed_dictionaries(arguments))


def call(method, names, **arguments):
    return action("call", names, st.just(method), **arguments)


writes = st.one_of(
    call("write", names),
    call("read", names),
    call("write_slowly", names, seconds=lasts),
    call("write_and_relay", names, peer=names),
    call("write_and_roll_back", names),
    call("write_and_pull", names, peer=names),
    call("write_and_migrate", names),
    st.sampled_from(["write_after_undoing_much", "write_and_shrink"]).flatmap(lambda method: call(method, names)),
    call("linger", names, seconds=seconds),
)
wakes = st.one_of(
    call("set_alarm", plain, seconds=seconds, lasts=lasts),
    call("schedule", agents, seconds=seconds, lasts=lasts, slot=slots),
    call("recur", agents, seconds=seconds.filter(bool), lasts=lasts, slot=slots),
    call("run", agents, steps=st.lists(st.tuples(kinds, seconds), min_size=1, max_size=4)),
)
changes = st.one_of(
    call("delete_alarm", plain),
    call("unschedule", agents, slot=slots),
    call("send_event", agents),
    call("cancel_run", agents),
)
endings = st.one_of(
    action("evict", names),
    action("kill", names),
    action("delete", names),
    action("restart"),
    call("write_and_abort", agents),  # Aborts would use up a plain alarm's retries.
)
damage = st.one_of(
    action("strike", faults, st.none() | names),
    action("arm", faults, st.sampled_from(COMMIT_POINTS), st.integers(1, 4)),
    action("arm", faults, st.sampled_from(["step", "await", "call", "idle"]), st.integers(1, 4)),
    action("lose_index"),
    action("fail_disk", seconds, full=st.booleans()),
)
# Before the next action, either some turns of trio's loop pass, or some seconds.
pauses = st.tuples(st.integers(0, 40), st.just(0)) | st.tuples(st.integers(0, 12), seconds)
# A fault that strikes within the very commits that the next call makes.
traps = action("arm", st.sampled_from(sorted(HOST_FAULTS)) | faults, st.sampled_from(COMMIT_POINTS), st.integers(1, 2))


def read_between_two_deaths(name):
    """What outlives a crash unsynced, and is then read, must outlive a power loss too."""
    actions = [
        ("call", (name, "write"), {}),
        ("call", (name, "read"), {}),
        ("strike", ("power_loss", None), {}),
    ]
    return [(("arm", ("crash", "commit:after", 1), {}), (0, 0)), *((each, (0, 0.1)) for each in actions)]


passages = st.one_of(
    *(st.tuples(st.tuples(each, pauses)) for each in (writes, wakes, changes, endings, damage)),
    st.tuples(st.tuples(traps, st.just((0, 0))), st.tuples(wakes, pauses)),
    names.map(read_between_two_deaths),
)
programs = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 1000),
        "hibernate_after": st.sampled_from([10, 0, 1]),
        "start_takes": st.sampled_from([None, 0, 0.1]),
        "max_resident": st.sampled_from([None, 1, 2]),
        "actions": st.lists(passages, min_size=8, max_size=25).map(lambda lists: [*itertools.chain(*lists)]),
    }
)


def check(program):
    """Run a program. Raise if the model or the testing kit finds fault with it."""
    with quiet_log():
        trial = try_plan(functools.partial(_play, program), Plan(program["seed"]))
    if trial.error is not None:
        # When the kit has a complaint of its own, the model's is the cause.
        errors = filter(None, [trial.error, trial.error.__cause__])
        raise AssertionError("\n".join([*map(repr, errors), *trial.timeline.story()])) from trial.error


async def _play(program, sim):
    model, remaining = Model(sim, program["start_takes"]), list(program["actions"])
    options = {key: program[key] for key in ("hibernate_after", "max_resident")}
    async with trio.open_nursery() as nursery:
        player = _Player(sim, model, nursery)
        while True:
            async with contextlib.AsyncExitStack() as stack:
                try:
                    model.host = await stack.enter_async_context(sim.open_host([Alarmed, Worker], env=model, **options))
                except StorageFaultError:
                    await trio.sleep(1)
                    continue
                if await player.play_until_restart(remaining):
                    continue
                await sim.advance(QUIET_SECONDS)
                assert not nursery.child_tasks, "a call hangs"
                quiet_until = sim.current_time()
                for name in PLAIN + AGENTS:
                    model.check(name, *await sim.retry(model.stub(name).audit), quiet_until)
                break
    assert not model.problems, model.problems


class _Player:
    def __init__(self, sim, model, nursery):
        self._sim = sim
        self._model = model
        self._nursery = nursery
        self._disk = trio.Lock()

    async def play_until_restart(self, remaining):
        while remaining:
            (verb, targets, arguments), (turns, pause) = remaining.pop(0)
            if verb != "call" or "write_and_abort" in targets:
                self._model.disturbed()
            if verb == "restart":
                return True
            getattr(self, verb)(*targets, **arguments)
            if pause:
                await trio.sleep(pause)
            for _ in range(turns):
                await trio.lowlevel.checkpoint()
        return False

    def _meanwhile(self, work):
        async def tolerate():
            try:
                await work()
            except (ObjectResetError, HostClosedError):
                if self._sim.current_time() < self._model.calm_until:
                    raise

        self._nursery.start_soon(tolerate)

    def call(self, name, method, **arguments):
        async def hear():
            self._model.acknowledged(await reply)

        reply = getattr(self._model.stub(name), method)(self._model.number(method, **arguments), **arguments)
        self._meanwhile(hear)

    def evict(self, name):
        self._meanwhile(lambda: self._model.host.evict(self._model.stub(name)))

    def kill(self, name):
        self._meanwhile(lambda: self._model.host.kill(self._model.stub(name)))

    def delete(self, name):
        async def delete():
            doomed = self._model.deleting(name)
            await self._model.host.delete(self._model.stub(name))
            self._model.deleted(doomed)

        self._meanwhile(delete)

    def strike(self, fault, name):
        """With no name, a disk fault hits the index."""
        self._sim._machine.strike(fault, name and self._model.host.id_of(self._model.stub(name)))

    def arm(self, fault, point, occurrence):
        self._sim.kill_at(point, occurrence=occurrence, fault=fault)

    def lose_index(self):
        for path in self._sim.directory.glob("index.sqlite*"):
            path.unlink()

    def fail_disk(self, seconds, full):
        async def fail():
            async with self._disk:
                with self._sim.failing_disk(full=full):
                    await trio.sleep(seconds or 0.001)

        self._meanwhile(fail)
