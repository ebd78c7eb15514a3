from datetime import timedelta

import pytest
import trio

from actorhost import Capability, InvalidInputError, Lifecycle, NewerFormatError, UsageError
from tests.lifecycle.rig import Rig, Thing, Worker, raising, working


def capability(name="mine", **members):
    return type("Mine", (Capability,), {"name": name, **members})()


async def nothing(self, **_):
    pass


def noting(rig, name):
    async def on_start(self):
        await trio.sleep(1)
        rig.note(f"start {name}")

    return capability(name, on_start=on_start, on_stop=lambda self, clean: rig.note(f"stop {name} {clean}"))


@pytest.mark.parametrize(("ending", "clean"), [("evict", True), ("kill", False)])
async def test_capabilities_start_in_order_before_the_object_and_stop_in_reverse(sim, ending, clean):
    rig = Rig(sim, lambda: [noting(rig, "a"), noting(rig, "b")])
    rig.on_start = lambda thing: rig.note("start object")
    async with rig.open(), trio.open_nursery() as nursery:
        nursery.start_soon(rig.do, lambda thing: rig.note("call"))
        await rig.do(lambda thing: rig.note("call"))
        await sim.settle()
        await getattr(rig.host, ending)(rig.stub)
    assert [what for _, what in rig.log] == [
        *("start a", "start b", "start object", "call", "call"),
        *(f"stop b {clean}", f"stop a {clean}"),
    ]


async def test_a_failed_start_reaches_the_caller_and_keeps_the_jobs(sim):
    rig = working(sim)
    async with rig.open():
        await rig.do(lambda thing: thing.worker.jobs.push("job", timedelta(hours=1)))
        await rig.host.evict(rig.stub)
        healthy, rig.capabilities = rig.capabilities, lambda: [capability(on_start=_fails)]
        with pytest.raises(KeyError):
            await rig.do(lambda thing: None)
        rig.capabilities = healthy
        await sim.settle()
    assert rig.log == [(3600, "job")]


async def _fails(self):
    raise KeyError("no")


@pytest.mark.parametrize(
    ("capabilities", "message"),
    [
        (lambda: [Capability], "an instance of a Capability"),
        (lambda: [Capability()], "Capability.name must be a str"),
        (lambda: [capability(), capability()], "already has a capability named 'mine'"),
        (lambda: [capability("lifecycle")], "already has a capability"),
        (lambda: [capability(on_job=lambda self, job: None)], "on_job must be an `async def`"),
        (lambda: [capability(on_stop=nothing)], "on_stop must be a plain `def`"),
        (lambda: [capability(migrations=["CREATE TABLE t (x)"])], "a list of statements for each version"),
    ],
)
async def test_a_capability_that_could_not_work_is_refused_when_installed(sim, capabilities, message):
    async with Rig(sim, capabilities).open() as rig:
        with pytest.raises((InvalidInputError, UsageError), match=message):
            await rig.do(lambda thing: None)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda thing: thing.lifecycle.use(capability()), "belongs in the object's __init__"),
        (Lifecycle.install, "in the object's __init__"),
        (lambda thing: capability().services, "is not installed"),
        (lambda thing: thing.ctx.storage.set_alarm(timedelta(1)), "Lifecycle owns"),
        (lambda thing: thing.ctx.storage.delete_alarm(), "Lifecycle owns"),
    ],
)
async def test_misuse_says_what_to_do_instead(sim, misuse, message):
    async with working(sim).open() as rig:
        with pytest.raises(UsageError, match=message):
            await rig.do(misuse)


async def test_an_object_has_one_lifecycle(sim):
    class Twice(Thing):
        def __init__(self, ctx, env):
            super().__init__(ctx, env)
            Lifecycle.install(self)

    async with working(sim).open(Twice) as rig:
        with pytest.raises(UsageError, match="already has a Lifecycle"):
            await rig.do(lambda thing: None)


async def test_a_capability_cannot_be_shared_between_instances(sim):
    shared = capability()
    async with Rig(sim, lambda: [shared]).open() as rig:
        await rig.do(lambda thing: None)
        with pytest.raises(UsageError, match="belongs to another instance"):
            await rig.host.get(Thing, "other").inside()


@pytest.mark.parametrize("error", [ValueError("no"), SystemExit(1)])
async def test_a_hook_that_raises_is_reported_and_the_others_still_hear(sim, error):
    def witness(name):
        return capability(name, on_wipe=lambda _: rig.note("wipe"), on_stop=lambda _, clean: rig.note("stop"))

    rig = Rig(sim, lambda: [witness("a"), capability(on_wipe=raising(error), on_stop=raising(error)), witness("b")])
    async with rig.open():
        await rig.do(lambda thing: thing.ctx.storage.delete_all())
    assert [what for _, what in rig.log] == ["wipe", "wipe", "stop", "stop"]
    assert [event.payload["capability"] for event in rig.emitted("capability:failed")] == ["mine", "mine"]


V1 = [["CREATE TABLE _ah_notes (text)"]]
V2 = [*V1, ["ALTER TABLE _ah_notes ADD COLUMN stars DEFAULT 3"]]


def write_note(thing):
    thing.mine.services.tables.write("INSERT INTO _ah_notes (text) VALUES ('hi')")


def read_notes(thing):
    return thing.mine.services.tables.read("SELECT * FROM _ah_notes")


async def test_a_capability_costs_no_table_and_no_write_until_it_is_used(sim):
    rig = Rig(sim, lambda: [capability(migrations=V1), Worker(rig)])
    async with rig.open():
        assert await rig.do(lambda t: (read_notes(t), t.worker.jobs.list(), t.worker.jobs.cancel("x"))) == ([], [], 0)
        assert not any("commit" in line for line in sim.trace)
        await rig.do(lambda thing: thing.ctx.storage.kv.put("exists", True))
        before = rig.tables()
        await rig.do(write_note)
        assert rig.tables() - before == {"_ah_notes"}
        assert "_ah_jobs" not in before


async def test_tables_are_migrated_whole_or_not_at_all_and_older_code_refuses_them(sim):
    async def deploy(migrations, errand):
        async with Rig(sim, lambda: [capability(migrations=migrations)]).open() as rig:
            return await rig.do(errand)

    await deploy(V1, write_note)
    with pytest.raises(Exception, match="syntax error"):
        await deploy([*V2, ["NOT SQL"]], read_notes)
    assert await deploy(V1, read_notes) == [("hi",)]
    assert await deploy(V2, read_notes) == [("hi", 3)]
    with pytest.raises(NewerFormatError, match="mine format is 2"):
        await deploy(V1, read_notes)


async def test_an_event_names_its_capability_and_object_and_a_failing_sink_harms_nobody(sim):
    def sink(event):
        rig.events.append(event)
        raise ValueError("no")

    rig = working(sim)
    async with sim.open_host([Thing], env=rig, on_event=sink) as host:
        rig.stub = host.get(Thing, "it")
        await rig.do(lambda thing: thing.worker.services.emit("worker:hello", {"n": 1}))
    (event,) = rig.emitted("worker:hello")
    assert (event.source, event.namespace, event.name, event.payload) == ("worker", "thing", "it", {"n": 1})
    assert event.timestamp == sim.now()
