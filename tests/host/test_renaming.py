"""A class that has been renamed must not quietly start again with empty objects."""

import shutil

import pytest

from actorhost import Agent, DurableObject, InvalidInputError, UsageError
from tests.host.stage import seconds


async def add(self):
    self.ctx.storage.kv.put("total", total := self.ctx.storage.kv.get("total", 0) + 1)
    return total


async def nothing(self, *_):
    pass


async def sell(self, request):
    return await request.body()


def named(name, base=DurableObject, namespace=None, **methods):
    return type(name, (base,), {"add": add, **methods}, namespace=namespace)


async def use(sim, cls, *others, **options):
    async with sim.open_host([cls, *others], **options) as host:
        return await host.get(cls, "alice").add()


@pytest.mark.parametrize(
    "make",
    [
        lambda counter: named("Tally"),
        lambda counter: named("Tally", counter),
        lambda counter: named("Tally", Agent, on_start=nothing, _helper=nothing),
        lambda counter: named("Counter", namespace="counters"),
    ],
    ids=["renamed", "subclassed", "made an agent too", "given a namespace"],
)
async def test_a_renamed_class_is_refused_until_its_namespace_is_pinned(sim, make):
    await use(sim, counter := named("Counter"))
    for _ in range(2):
        with pytest.raises(UsageError, match=r'namespace="Counter".*retired=\["Counter"\]'):
            await use(sim, make(counter))
        (sim.directory / "index.sqlite").unlink(missing_ok=True)
    assert await use(sim, named("Tally", namespace="Counter")) == 2


async def test_a_class_is_known_by_the_methods_that_it_last_had(sim):
    await use(sim, named("Counter"))
    await use(sim, named("Counter", reset=nothing))
    with pytest.raises(UsageError, match="Tally"):
        await use(sim, named("Tally", reset=nothing))


async def test_a_class_that_has_only_hooks_is_known_by_those(sim):
    async with sim.open_host([site := type("Site", (DurableObject,), {"fetch": nothing})]) as host:
        path = host.path(host.get(site, "a"))
    path.parent.mkdir(parents=True)
    path.touch()
    async with sim.open_host([type("Shop", (DurableObject,), {"fetch": sell})]):
        pass
    with pytest.raises(UsageError, match="Site"):
        async with sim.open_host([type("Website", (DurableObject,), {"fetch": nothing})]):
            pass


async def test_a_retired_namespace_is_kept_and_no_longer_reported(sim):
    async def arm(self):
        self.ctx.storage.set_alarm(seconds(60))
        return await add(self)

    await use(sim, counter := named("Counter", add=arm, alarm=nothing))
    events = []
    assert await use(sim, named("Tally"), retired=["Counter"], on_event=events.append) == 1
    assert [event for event in events if event.error] == []
    assert await use(sim, counter) == 2


async def test_programs_that_take_turns_in_one_directory_go_on_working(sim):
    first, second, third = named("Counter"), named("Cart", checkout=nothing), named("Twin")
    assert [await use(sim, first), await use(sim, second), await use(sim, third, first)] == [1, 1, 1]
    assert [await use(sim, cls) for cls in (first, second, third)] == [2, 2, 2]


async def test_a_class_that_has_no_objects_can_be_renamed(sim):
    async with sim.open_host([counter := named("Counter")]) as host:
        await host.get(counter, "a").add()
        await host.delete(host.get(counter, "a"))
    assert await use(sim, named("Tally")) == 1


async def test_objects_that_are_older_than_the_record_of_classes_get_a_warning(sim, caplog):
    await use(sim, named("Counter"))
    shutil.move(sim.directory / "objects" / "Counter", sim.directory / "objects" / "Earlier")
    assert await use(sim, named("Tally")) == 1
    assert 'namespace="Earlier"' in caplog.text


@pytest.mark.parametrize(("retired", "message"), [("Counter", "cannot be retired"), ([int], "must be a str")])
async def test_a_bad_list_of_retired_namespaces_is_refused(sim, retired, message):
    with pytest.raises(InvalidInputError, match=message):
        await use(sim, named("Counter"), retired=retired)
