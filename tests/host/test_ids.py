import dataclasses
import re

import pytest

from actorhost import DurableObject, HostClosedError, InvalidInputError
from tests.host.stage import Actor

ODD_NAMES = ["../x", "/", "a", "A", "", " ", "🎭", "x" * 1000, "a\0b", "a\0", "\ud800", "123", "é", "e\u0301", "CON"]


class Other(Actor):
    pass


async def listed(namespace):
    return [id async for id in namespace.list()]


async def test_the_id_of_a_name_never_changes(sim, host):
    # Files are found by these digits, so another formula would orphan every stored object.
    digits = "49cdfc3fd90fa6b90251e8a23b4597a60c5f32176b69ea009b03e87de756ea24"
    assert str(host.namespace(Actor).id_from_name("alice")) == digits


async def test_an_id_comes_back_from_its_text_without_its_name(sim, host):
    actors = host.namespace(Actor)
    named = actors.id_from_name("alice")
    parsed = actors.id_from_string(str(named))
    assert (named.name, parsed.name) == ("alice", None)
    assert {named} == {parsed}
    assert host.id_of(actors.get(parsed)) == named


async def test_unique_ids_differ_have_no_name_and_address_objects(sim, stage, host):
    actors = host.namespace(Actor)
    first, second = actors.new_unique_id(), actors.new_unique_id()
    assert re.fullmatch("[0-9a-f]{64}", str(first))
    await actors.get(first).add()
    assert await actors.get(actors.id_from_string(str(first))).add() == 2
    assert await actors.get(second).add() == 1
    assert stage.starts == [None, None]


@pytest.mark.parametrize("text", ["", "alice", "0" * 64, "g" * 64, "0" * 63, None, 7])
async def test_text_that_is_no_id_is_refused(sim, host, text):
    with pytest.raises(InvalidInputError):
        host.namespace(Actor).id_from_string(text)


@pytest.mark.parametrize("name", [7, None, b"a", ("a",)])
async def test_a_name_must_be_text(sim, host, name):
    with pytest.raises(InvalidInputError, match="str"):
        host.get(Actor, name)


async def test_namespaces_share_neither_objects_nor_ids(sim, stage):
    async with stage.open([Actor, Other]) as host:
        assert [await host.get(cls, "a").add() for cls in (Actor, Other)] == [1, 1]
        id = host.namespace(Actor).id_from_name("a")
        with pytest.raises(InvalidInputError, match="Other"):
            host.get(Other, id)
        with pytest.raises(InvalidInputError, match="Other"):
            host.namespace(Other).id_from_string(str(id))
        assert await listed(host.namespace(Actor)) == [id]


@pytest.mark.parametrize("index", ["kept", "lost"])
async def test_any_text_is_a_name_of_its_own_that_an_alarm_still_knows(sim, stage, index):
    async with stage.open() as host:
        for number, name in enumerate(ODD_NAMES):
            await host.get(Actor, name).put("number", number)
            await host.get(Actor, name).arm(60 + number)
            assert host.path(host.get(Actor, name)).resolve().parent == sim.directory / "objects" / "Actor"
    if index == "lost":
        (sim.directory / "index.sqlite").unlink()
    async with stage.open() as host:
        assert sorted(id.name for id in await listed(host.namespace(Actor))) == sorted(ODD_NAMES)
        await sim.settle()
        assert stage.alarm_names() == ODD_NAMES
        assert [await host.get(Actor, name).get("number") for name in ODD_NAMES] == list(range(len(ODD_NAMES)))


async def test_an_object_reached_by_its_digits_knows_its_name(sim, stage, host, actor):
    await actor.add()
    await host.evict(actor)
    await host.get(Actor, host.namespace(Actor).id_from_string(str(host.id_of(actor)))).echo()
    assert stage.starts == ["a", "a"]


@pytest.mark.parametrize("decorate", [lambda cls: cls, dataclasses.dataclass(slots=True, init=False)])
async def test_a_renamed_class_keeps_its_objects_through_its_namespace(sim, stage, decorate):
    @decorate
    class Player(Actor, namespace="Actor"):
        pass

    async with stage.open() as host:
        await host.get(Actor, "a").add()
    async with stage.open([Player]) as host:
        assert await host.get(Player, "a").add() == 2


@pytest.mark.parametrize("namespace", ["", "..", "a/b", "x" * 61, "a\n", 7])
def test_a_namespace_that_cannot_name_a_folder_is_refused(namespace):
    with pytest.raises(InvalidInputError, match="namespace"):
        type("Bad", (DurableObject,), {}, namespace=namespace)


async def test_list_gives_each_stored_object_once_and_wakes_none(sim, stage, host, monkeypatch):
    monkeypatch.setattr("actorhost.store.local.store.PAGE_IDS", 3)
    for name in "abcdefg":
        await host.get(Actor, name).add()
    host.get(Actor, "never called")
    await host.delete(host.get(Actor, "c"))
    await sim.advance(60)
    assert sorted(id.name for id in await listed(host.namespace(Actor))) == list("abdefg")
    assert stage.starts == list("abcdefg")


async def test_objects_can_be_deleted_while_they_are_listed(sim, host, monkeypatch):
    monkeypatch.setattr("actorhost.store.local.store.PAGE_IDS", 2)
    for name in "abcde":
        await host.get(Actor, name).add()
    async for id in host.namespace(Actor).list():
        await host.delete(id)
    assert await listed(host.namespace(Actor)) == []


async def test_a_closed_host_lists_nothing(sim, stage):
    async with stage.open() as host:
        await host.get(Actor, "a").add()
    with pytest.raises(HostClosedError):
        await listed(host.namespace(Actor))
