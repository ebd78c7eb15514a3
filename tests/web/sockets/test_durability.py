"""Sends wait at the output gate, and sockets end with their object's death."""

import contextlib

import pytest
import trio

from actorhost import ObjectResetError
from actorhost.testing import chaos
from tests.web.sockets.fakes import serving

pytestmark = pytest.mark.usefixtures("either_process")


async def count(ctx, ws, message):
    ctx.storage.kv.put("total", total(ctx) + 1)
    ws.send(str(total(ctx)))


def total(ctx):
    return ctx.storage.kv.get("total", 0)


@chaos(prune=False, faults=["kill", "power_loss", "disk_failure", "evict"])
async def test_what_a_client_has_heard_is_durable_and_it_misses_nothing_unawares(sim):
    async with serving(sim, on_message=count) as site:
        ann = await site.connect()
        await ann.say("add")
        await ann.say("add")
        assert ann.received == ["1", "2"] or not ann.is_open
        assert ann.received == ["1", "2"][: len(ann.received)]
        await sim.advance("1 minute")
        assert await sim.retry(site.inside, total) >= len(ann.received)


async def test_a_send_is_lost_with_the_write_before_it(sim):
    async def on_message(ctx, ws, message):
        ws.send("before")
        await trio.sleep(1)
        await count(ctx, ws, message)
        sim.power_loss()

    async with serving(sim, on_message=on_message) as site:
        ann = await site.connect()
        await ann.say("add")
        await sim.advance(2)
        assert (ann.received, ann.code, await site.inside(total)) == (["before"], 1011, 0)


async def test_nothing_is_sent_when_the_sync_fails(sim):
    async with serving(sim, on_message=count) as site:
        ann, bob = await site.connect(), await site.connect()
        with sim.failing_disk():
            await ann.say("add")
        assert (ann.received, ann.code, bob.code) == ([], 1011, 1011)


async def test_sends_and_a_close_are_dropped_with_their_transaction(sim):
    async def on_message(ctx, ws, message):
        with ctx.storage.transaction():
            ws.send("before")
            with contextlib.suppress(KeyError), ctx.storage.transaction():
                ws.send("undone")
                ws.close()
                raise KeyError
            ws.send("after")

    async with serving(sim, on_message=on_message) as site:
        ann = await site.connect()
        await ann.say("go")
        assert (ann.received, ann.is_open) == (["before", "after"], True)


async def test_dead_code_cannot_use_a_socket_that_lives_on(sim):
    refused = []

    async def linger(ctx, ws):
        with trio.CancelScope(shield=True):
            await trio.sleep(1)
            for act in (lambda: ws.send("late"), ws.close, lambda: ws.serialize_attachment(1), ctx.get_web_sockets):
                with pytest.raises(ObjectResetError) as caught:
                    act()
                refused.append(caught.type)

    async with serving(sim) as site:
        ann = await site.connect()
        await site.inside(lambda ctx: ctx.wait_until(linger, ctx, *ctx.get_web_sockets()))
        await site.host.evict(site.room)
        await ann.say("hi")
        await sim.advance(2)
        assert (ann.received, ann.is_open, len(refused)) == (["hi"], True, 4)


async def die(site, how):
    if how in ("kill", "delete"):
        await getattr(site.host, how)(site.room)
    else:
        with contextlib.suppress(ObjectResetError):
            await site.inside(lambda ctx: getattr(ctx, how)())
    await site.quiet()


@pytest.mark.parametrize("asleep", [False, True])
@pytest.mark.parametrize("how", ["kill", "abort", "delete", "destroy"])
async def test_a_death_disconnects_all_of_the_objects_sockets_and_no_others(sim, how, asleep):
    async with serving(sim) as site:
        clients = [await site.connect(f"/Room/{name}") for name in "aab"]
        if asleep:
            await site.hibernate()
        await die(site, how)
        assert [client.code for client in clients] == [1011, 1011, None]
        assert not site.host.path(site.room).exists()
        assert site.script.closes == await site.listed() == []
        assert (await site.connect()).is_open


async def test_a_socket_that_was_closing_does_not_bring_a_destroyed_object_back(sim):
    async def on_message(ctx, ws, message):
        ws.close(4000, "the room is gone")
        ctx.destroy()

    async with serving(sim, on_message=on_message) as site:
        ann = await site.connect()
        await ann.say("end it")
        assert (ann.code, site.script.closes) == (4000, [])
        assert not site.host.path(site.room).exists()


async def test_a_kill_disconnects_an_object_that_is_just_leaving_memory(sim):
    async with serving(sim) as site:
        ann = await site.connect()
        site.nursery.start_soon(site.host.evict, site.room)
        while site.host.is_resident(site.room):
            await trio.lowlevel.checkpoint()
        await die(site, "kill")
        assert ann.code == 1011


async def test_a_crash_disconnects_the_sockets_of_a_hibernating_object(sim):
    async with serving(sim) as site:
        ann = await site.connect()
        await site.hibernate()
        sim.crash()
        await ann.say("too late")
        assert (ann.code, site.script.messages, site.script.closes) == (1011, [], [])


async def slow_echo(ctx, ws, message):
    await trio.sleep(float(message))
    ws.send(message)


async def test_eviction_keeps_sockets_and_the_messages_that_arrive_meanwhile(sim):
    async with serving(sim, on_message=slow_echo) as site:
        ann = await site.connect()
        await ann.say("2")
        site.nursery.start_soon(site.host.evict, site.room)
        await site.quiet()
        await ann.say("0", "1")
        await sim.advance(4)
        assert (ann.received, ann.is_open, len(site.script.wakes)) == (["2", "0", "1"], True, 2)


async def test_an_eviction_that_cuts_off_a_handler_closes_that_socket_and_the_object_hears(sim):
    async with serving(sim, on_message=slow_echo) as site:
        ann, bob = await site.connect(), await site.connect()
        await ann.say("60")
        await site.host.evict(site.room)
        await site.quiet()
        assert (ann.code, bob.is_open) == (1011, True)
        assert site.script.closes == [(1011, "the object was reset", False)]


async def test_shutdown_closes_every_socket_as_going_away_or_restarting(sim, either_process):
    async def speak_during_shutdown():
        await trio.sleep(0.5)
        late.post("0")

    async with serving(sim, on_message=slow_echo) as site:
        asleep = await site.connect("/Room/b")
        await site.hibernate()
        finishes, cut_off, late = [await site.connect() for _ in range(3)]
        await finishes.say("1")
        await cut_off.say("60")
        site.nursery.start_soon(speak_during_shutdown)
    assert [client.code for client in (asleep, finishes, cut_off, late)] == [
        1001 if either_process == "local" else 1012
    ] * 4
    assert (finishes.received, site.script.closes) == (["1"], [])
