import contextlib
import copy
import functools
import pickle
import threading

import pytest

from actorhost import DurableObject, InvalidInputError, SerializationError, UnknownMethodError
from tests.host.stage import Actor


def plain_decorator(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


class Varied(Actor):
    limit = 3

    def plain(self): ...

    async def _private(self): ...

    async def fetch(self, request): ...

    @property
    def size(self): ...

    @staticmethod
    async def static(): ...

    @classmethod
    async def shared(cls): ...

    @contextlib.asynccontextmanager
    async def session(self):
        yield

    @plain_decorator
    async def decorated(self):
        return await self.nap(1, "slept")

    @plain_decorator
    async def decorated_stream(self):
        yield 1

    async def keep(self, items):
        self.items = items
        items.append("theirs")
        return items

    async def kept(self):
        return self.items

    async def relay(self, parcel):
        return await parcel["to"].add(), parcel

    async def id(self, *, host=None, name=None):
        return host, name


@pytest.fixture
async def host(stage):
    async with stage.open([Actor, Varied]) as opened:
        yield opened


@pytest.fixture
def varied(host):
    return host.get(Varied, "v")


async def test_a_stub_wakes_nothing_until_it_is_called(sim, stage, host, actor):
    await sim.advance(60)
    assert (stage.starts, host.is_resident(actor), host.path(actor).exists()) == ([], False, False)
    await actor.add()
    assert (stage.starts, host.is_resident(actor), host.path(actor).exists()) == (["a"], True, True)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("plain", "async def"),
        ("_private", "private"),
        ("__init_subclass", "private"),
        ("on_start", "hook"),
        ("alarm", "hook"),
        ("on_request", "hook"),
        ("limit", "attribute"),
        ("size", "attribute"),
        ("ctx", "attribute"),
        ("env", "attribute"),
        ("static", "static"),
        ("shared", "class method"),
        ("session", "context manager"),
        ("ehco", "echo"),
    ],
)
async def test_what_is_no_public_async_method_is_refused_with_the_reason(sim, stage, varied, name, reason):
    with pytest.raises(UnknownMethodError, match=f"Varied.{name} .*{reason}"):
        getattr(varied, name)
    assert not hasattr(varied, name)
    assert stage.starts == []


async def test_an_attribute_cannot_be_set_through_a_stub(sim, varied):
    with pytest.raises(UnknownMethodError, match="attribute"):
        varied.limit = 4


async def test_inherited_and_decorated_methods_are_reached(sim, varied):
    assert await varied.echo(1) == 1
    assert await varied.decorated() == "slept"
    assert [item async for item in varied.decorated_stream()] == [1]


async def test_a_stub_takes_no_name_away_from_its_object(sim, varied):
    assert await varied.id(host=1, name=2) == (1, 2)


@pytest.mark.parametrize("cls", [DurableObject, "Actor", [Actor]])
async def test_an_unregistered_class_is_refused_with_those_that_are_known(sim, host, cls, router):
    if router == "direct":
        with pytest.raises(InvalidInputError, match="Actor, Varied"):
            host.get(cls, "a")
    elif isinstance(cls, type):  # A client learns it from the host.
        with pytest.raises(InvalidInputError, match="Actor, Varied"):
            await host.get(type("Other", (Actor,), {}), "a").echo()
    else:
        with pytest.raises(InvalidInputError, match="not a subclass of DurableObject"):
            host.get(cls, "a")


async def test_stubs_of_one_object_are_equal(sim, host, actor):
    assert {actor, host.get(Actor, "a"), host.get(Actor, host.id_of(actor))} == {actor}
    assert actor not in (host.get(Actor, "b"), host.get(Varied, "a"))


async def test_arguments_are_copied_when_the_call_is_made_and_results_when_it_returns(sim, varied):
    mine = ["mine"]
    call = varied.keep(mine)
    mine.append("too late")
    (await call).append("only in the copy")
    assert mine == ["mine", "too late"]
    assert await varied.kept() == ["mine", "theirs"]


async def test_keyword_arguments_and_what_tuples_hold_are_copied_too(sim, actor):
    inner = []
    assert (await actor.echo((inner,)))[0] is not inner
    assert await actor.echo(value=inner) is not inner


async def test_stubs_and_ids_cross_calls_in_both_directions(sim, host, actor, varied):
    total, parcel = await varied.relay({"to": actor, "id": host.id_of(actor)})
    assert (total, await parcel["to"].add()) == (1, 2)
    assert (parcel["id"], parcel["id"].name) == (host.id_of(actor), "a")


@pytest.mark.parametrize("value", [lambda: None, threading.Lock(), (item for item in ())])
async def test_an_argument_that_cannot_be_copied_is_refused_before_anything_wakes(sim, stage, actor, value):
    with pytest.raises(SerializationError, match="echo"):
        await actor.echo([value])
    assert stage.starts == []


async def test_a_result_that_cannot_be_copied_fails_only_its_call(sim, stage, actor):
    with pytest.raises(SerializationError, match="perform"):
        await stage.run(actor, lambda actor: threading.Lock())
    assert await actor.echo(1) == 1
    assert stage.starts == ["a"]


async def test_a_stub_cannot_be_pickled_for_use_elsewhere(sim, actor):
    with pytest.raises(SerializationError, match="id_of"):
        pickle.dumps(actor)


async def test_a_structure_that_holds_a_stub_can_be_deep_copied(sim, actor):
    assert await copy.deepcopy({"to": actor})["to"].add() == 1
