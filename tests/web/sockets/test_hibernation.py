"""What the host keeps for an object that has left memory, and what wakes it."""

import gc
import weakref
from datetime import timedelta

import attrs
import pytest
from starlette.exceptions import HTTPException

from actorhost import ActorHostError, InvalidInputError
from actorhost.host.handle import node_of
from tests.web.sockets.fakes import serving

pytestmark = pytest.mark.usefixtures("either_process")


@attrs.frozen
class Seat:
    row: int


def first(ctx):
    return ctx.get_web_sockets()[0]


async def test_a_message_wakes_the_object_and_its_constructor_finds_the_sockets(sim):
    async with serving(sim) as site:
        ann, bob = await site.connect("/Room/a?tag=ann"), await site.connect("/Room/a?tag=bob")
        await site.hibernate()
        await sim.advance("30 days")
        await bob.say("text", b"bytes", "", b"")
        assert (ann.received, bob.received) == ([], ["text", b"bytes", "", b""])
        assert site.script.wakes == [[], [["ann"], ["bob"]]]


async def test_a_close_wakes_the_object(sim):
    async with serving(sim) as site:
        ann, _ = await site.connect("/Room/a?tag=ann"), await site.connect("/Room/a?tag=bob")
        await site.hibernate()
        await ann.leave(code=4000, reason="bye")
        assert site.script.closes == [(4000, "bye", True)]
        assert site.script.wakes == [[], [["bob"]]]


async def test_tags_select_sockets_exactly_and_oldest_first(sim):
    async with serving(sim) as site:
        for url in ("a?tag=x&tag=1&tag=x", "a", "b?tag=x", "a?tag=x&tag=2", "a?tag=X"):
            await site.connect(f"/Room/{url}")
        await site.hibernate()
        assert await site.listed() == [["x", "1"], [], ["x", "2"], ["X"]]
        assert await site.listed("x") == [["x", "1"], ["x", "2"]]
        assert await site.listed("unknown") == await site.listed("") == []


async def test_an_attachment_is_a_copy_that_outlasts_hibernation(sim):
    def attach(ctx):
        value = {"seen": [b"1"]}
        first(ctx).serialize_attachment(value)
        value["seen"].append("later")
        first(ctx).deserialize_attachment()["seen"].append("by a reader")

    async with serving(sim) as site:
        await site.connect(), await site.connect()
        await site.inside(attach)
        await site.hibernate()
        found = await site.inside(lambda ctx: [ws.deserialize_attachment() for ws in ctx.get_web_sockets()])
        assert found == [{"seen": [b"1"]}, None]


@pytest.mark.parametrize("value", ["x" * 16_384, object()], ids=["too large", "not storable"])
async def test_a_refused_attachment_leaves_the_last_one(sim, value):
    async with serving(sim) as site:
        await site.connect()
        await site.inside(lambda ctx: first(ctx).serialize_attachment(Seat(7)))
        with pytest.raises(ActorHostError, match="the attachment"):
            await site.inside(lambda ctx: first(ctx).serialize_attachment(value))
        assert await site.inside(lambda ctx: first(ctx).deserialize_attachment(type=Seat)) == Seat(7)


async def test_an_attachment_is_not_part_of_a_transaction(sim):
    def attach(ctx):
        with pytest.raises(KeyError), ctx.storage.transaction():
            first(ctx).serialize_attachment("kept")
            raise KeyError
        return first(ctx).deserialize_attachment()

    async with serving(sim) as site:
        await site.connect()
        assert await site.inside(attach) == "kept"


async def test_an_auto_response_wakes_nothing_and_is_timed_for_each_socket(sim):
    async with serving(sim) as site:
        ann, _ = await site.connect(), await site.connect()
        await site.inside(lambda ctx: ctx.set_web_socket_auto_response("ping", "pong"))
        await ann.say("ping")
        await site.hibernate()
        asked_at = sim.now()
        await ann.say("ping")
        assert (ann.received, site.script.messages, len(site.script.wakes)) == (["pong", "pong"], [], 1)
        await sim.advance("1 hour")
        times = await site.inside(
            lambda ctx: [ctx.get_web_socket_auto_response_timestamp(ws) for ws in ctx.get_web_sockets()]
        )
        assert timedelta(0) <= times[0] - asked_at <= timedelta(milliseconds=10)
        assert times[1] is None
        assert await site.inside(lambda ctx: ctx.get_web_socket_auto_response()) == ("ping", "pong")


async def test_only_the_exact_text_gets_the_auto_response_until_it_is_cleared(sim):
    async with serving(sim) as site:
        await site.inside(lambda ctx: ctx.set_web_socket_auto_response("ping", "pong"))
        ann = await site.connect()
        await ann.say("ping", b"ping", "Ping", "ping ")
        await site.inside(lambda ctx: ctx.set_web_socket_auto_response())
        await ann.say("ping")
        assert ann.received == ["pong", b"ping", "Ping", "ping ", "ping"]
        assert await site.inside(lambda ctx: ctx.get_web_socket_auto_response()) is None


@pytest.mark.parametrize("pair", [("ping",), (None, "pong"), (b"ping", "pong"), ("x" * 2049, ""), ("", "x" * 2049)])
async def test_an_auto_response_is_two_short_texts(sim, pair):
    async with serving(sim) as site:
        with pytest.raises(InvalidInputError):
            await site.inside(lambda ctx: ctx.set_web_socket_auto_response(*pair))


async def test_sockets_that_have_ended_and_empty_rooms_hold_no_memory(sim):
    sockets = weakref.WeakSet()

    async def on_open(ctx, ws):
        sockets.add(ws)
        ctx.set_web_socket_auto_response("ping", "pong")
        if ctx.id.name != "refuses":
            ctx.accept_web_socket(ws, ["tag"])
        if ctx.id.name == "raises":
            raise HTTPException(409)

    async with serving(sim, on_open=on_open) as site:
        stays, leaves, *_ = [await site.connect(f"/Room/{name}") for name in ("a", "a", "refuses", "raises")]
        await leaves.leave(code=1000)
        await site.hibernate()
        assert len(node_of(getattr(site.host, "host", site.host)).rooms) == 1
        await stays.leave(code=1006)
        await site.hibernate()
        assert len(node_of(getattr(site.host, "host", site.host)).rooms) == 0
        gc.collect()
        assert not sockets


class Text(str):
    pass


async def test_an_idle_socket_does_not_keep_its_last_message(sim):
    async with serving(sim) as site:
        ann, message = await site.connect(), Text("large")
        watch = weakref.ref(message)
        await ann.say(message)
        assert ann.received.pop() == site.script.messages.pop() == "large"
        del message
        await site.hibernate()
        gc.collect()
        assert watch() is None
