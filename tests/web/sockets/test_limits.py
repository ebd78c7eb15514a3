"""No client can make the host hold more than a stated amount."""

import pytest
import trio

from tests.web.sockets.fakes import serving

pytestmark = pytest.mark.usefixtures("either_process")


@pytest.mark.parametrize(("fits", "too_big"), [("x" * 8, "x" * 9), (b"x" * 8, b"x" * 9), ("é" * 4, "é" * 5)])
async def test_a_message_over_the_limit_closes_with_1009(sim, fits, too_big):
    async with serving(sim, max_message_bytes=8) as site:
        ann = await site.connect()
        await ann.say(fits)
        await ann.say(too_big, "after")
        assert (ann.code, site.script.messages) == (1009, [fits])
        assert site.script.closes == [(1009, "message too big", False)]


async def test_a_client_that_does_not_read_is_cut_off_while_others_go_on(sim):
    async def broadcast(ctx, ws, message):
        for each in ctx.get_web_sockets():
            each.send(message)

    async with serving(sim, on_message=broadcast, max_send_queue_bytes=5000) as site:
        ann, slow = await site.connect("/Room/a?tag=ann"), await site.connect()
        slow.reading = False
        for _ in range(10):
            await ann.say("x" * 1000)
        assert (len(ann.received), await site.listed()) == (10, [["ann"]])
        await sim.advance(11)
        assert (ann.is_open, slow.ended) == (True, True)
        assert site.script.closes == [(1013, "too slow to read", False)]


@pytest.mark.parametrize("message", ["", "x" * 1000, b"x" * 1000], ids=["empty", "text", "bytes"])
async def test_a_burst_that_overflows_the_send_queue_closes_with_1013(sim, message):
    async with serving(sim, max_send_queue_bytes=5000) as site:
        ann = await site.connect()
        await site.inside(lambda ctx: [ws.send(message) for ws in ctx.get_web_sockets() * 100])
        assert (ann.code, ann.received) == (1013, [])


async def test_a_client_that_floods_is_read_only_as_fast_as_it_is_handled(sim):
    async def on_message(ctx, ws, message):
        await trio.sleep(1)

    async with serving(sim, on_message=on_message) as site:
        ann = await site.connect()
        await ann.say(*["flood"] * 150)
        assert len(site.script.messages) == 64
        await sim.advance(3)
        assert (len(site.script.messages), ann.is_open) == (150, True)


async def test_an_overloaded_object_sheds_messages_and_upgrades_but_hears_of_every_close(sim, monkeypatch):
    monkeypatch.setattr("actorhost.host.activation.activation.MAX_WAITING_CALLS", 3)

    async def block(ctx):
        async with ctx.block_concurrency():
            await trio.sleep(5)

    async with serving(sim) as site:
        ann, bob, eve = [await site.connect() for _ in range(3)]
        await site.inside(lambda ctx: ctx.wait_until(block, ctx))
        await ann.say("1", "2", "3")
        await bob.say("one too many")
        await eve.leave(code=1000)
        assert (bob.code, (await site.connect()).status) == (1013, 503)
        await sim.advance(5)
        assert (ann.received, ann.is_open) == (["1", "2", "3"], True)
        assert site.script.closes == [(1013, "overloaded", False), (1000, "", True)]


async def test_a_full_room_is_a_503_until_someone_leaves(sim, monkeypatch):
    monkeypatch.setattr("actorhost.host.sockets.MAX_SOCKETS", 2)
    async with serving(sim, max_requests=1) as site:  # Open sockets do not count as requests.
        clients = [await site.connect() for _ in range(3)]
        assert [client.status for client in clients] == [101, 101, 503]
        await clients[0].leave(code=1000)
        assert (await site.connect()).is_open
