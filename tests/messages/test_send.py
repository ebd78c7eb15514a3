import contextlib
import functools
from datetime import timedelta

import pytest
import trio

from actorhost import (
    Capability,
    InvalidInputError,
    Lifecycle,
    NonRetryableError,
    ObjectResetError,
    RetryAfterError,
    SerializationError,
)
from actorhost.host.calling.message import Kind
from actorhost.host.node import Node
from actorhost.testing import chaos
from tests.effort import effort
from tests.messages.world import DAY, Parcel, Plain, Runner, World


def sending(*items, to="b", **options):
    def send(it):
        return [it.ctx.send(it.ctx.get(Plain, to).append, item, **options) for item in items]

    return send


async def test_any_object_can_send_and_nothing_is_left_behind(sim, world):
    async with world.open():
        await world.within(sending(1, 2, 3), cls=Plain)
        assert await world.leftovers() == 0
        assert await world.items() == [1, 2, 3]


@chaos(prune=False, max_runs=effort(20, thorough=None))
async def test_messages_take_effect_once_and_in_order_through_any_fault(sim):
    def send_once(it):
        if not it.ctx.storage.kv.get("sent"):
            it.ctx.storage.kv.put("sent", True)
            it.ctx.send(it.ctx.get(Plain, "b").append_slowly, 1, 0.5)
            sending(2, 3)(it)

    async with (world := World(sim)).open():
        await sim.retry(world.within, send_once, "a", Plain)
        assert await world.leftovers() == 0
        assert await world.items() == [1, 2, 3]


async def test_each_message_begins_only_after_the_last_has_ended(sim, world):
    def send(it):
        for item, seconds in enumerate([3, 0, 0.2, 0]):
            it.ctx.send(it.plain().append_slowly, item, seconds)

    async with world.open():
        await world.within(send)
        await sim.settle()
        assert await world.items() == [0, 1, 2, 3]


async def test_a_message_is_undone_with_its_transaction_and_with_its_turn(sim, world):
    def in_transaction(it):
        with contextlib.suppress(KeyError), it.ctx.storage.transaction():
            sending("undone")(it)
            raise KeyError
        sending("kept")(it)

    def then_abort(it):
        sending("aborted")(it)
        it.ctx.abort()

    async with world.open():
        await world.within(in_transaction)
        with pytest.raises(ObjectResetError):
            await world.within(then_abort)
        await sim.settle()
        assert await world.items() == ["kept"]


async def test_a_delayed_message_takes_its_place_when_it_is_due_and_its_sender_sleeps(sim, world):
    async with world.open() as host:
        await world.within(sending("late", after="2 days"))
        [doomed] = await world.within(sending("cancelled", after="1 day"))
        await world.within(sending("now"))
        assert await world.within(lambda it: [it.ctx.messages.cancel(doomed) for _ in range(2)]) == [True, False]
        await sim.advance("1 hour")
        assert not host.stats().residents
        await sim.settle()
    assert world.timeline == [("b:now", 0), ("b:late", 2 * DAY)]


async def test_a_method_that_raises_is_retried_before_later_messages_go(sim, world):
    world.failures[1] = 2
    async with world.open():
        await world.within(sending(0, 1, 2))
        await sim.settle()
    assert world.timeline == [("b:0", 0), ("b:1", 0), ("b:1", 1), ("b:1", 3), ("b:2", 3)]


async def test_a_message_that_keeps_raising_is_kept_and_reported_and_can_be_retried(sim, world, caplog):
    world.failures[1] = 5
    async with world.open():
        id, _ = await world.within(sending(1, 2))
        await sim.settle()
        assert await world.items() == [2]
        [kept] = await world.undelivered()
        assert (kept.id, kept.state, kept.failures, kept.error.message) == (id, "failed", 5, "no room for 1")
        assert world.payloads("message:failed") == [{"id": id, "to": "Plain('b')", "method": "append"}]
        assert "no room for 1" in caplog.text

        assert await world.within(lambda it: it.ctx.messages.retry(id))
        assert await world.leftovers() == 0
        assert await world.items() == [2, 1]


async def test_arguments_are_rebuilt_as_the_method_declares_them(sim, world, monkeypatch):
    async def weigh(self, parcel: Parcel, *more: Parcel, tare: int = 0):
        seen.append((parcel, more, tare))

    seen = []
    monkeypatch.setattr(Plain, "weigh", weigh)
    async with world.open():
        parcels = Parcel("x", (1, 2)), Parcel("y")
        await world.within(lambda it: it.ctx.send(functools.partial(it.plain().weigh, tare=3), *parcels))
        await sim.settle()
    assert seen == [(parcels[0], parcels[1:], 3)]


@pytest.mark.parametrize(
    ("send", "error", "words"),
    [
        (lambda it: it.ctx.send(it.append, 1), InvalidInputError, "takes a stub's method"),
        (lambda it: it.ctx.send(it.plain().append), InvalidInputError, "cannot take those arguments"),
        (lambda it: it.ctx.send(it.plain().count_up), InvalidInputError, "is a generator"),
        (lambda it: it.ctx.send(it.plain().append, trio.Lock()), SerializationError, "cannot be stored"),
        (lambda it: it.ctx.send(it.plain().append, Parcel("x")), SerializationError, "annotation of the method's"),
        (lambda it: it.ctx.send(it.plain().weigh, "x"), SerializationError, "does not fit Parcel"),
        (lambda it: it.ctx.send(it.plain().append, 1, after=-1), InvalidInputError, "negative"),
    ],
)
async def test_what_could_never_be_delivered_is_refused_at_once(sim, world, send, error, words):
    async with world.open():
        with pytest.raises(error, match=words):
            await world.within(send)
        assert await world.undelivered() == []


async def test_a_backlog_for_an_object_that_has_lost_its_class_is_held_until_that_is_back(sim, world):
    async with world.open():
        await world.within(sending(*range(300), after=60))
    async with world.open(classes=[Runner]):
        await sim.advance("1 day")
        await sim.settle()
        first, second, *_ = await world.undelivered()
        assert (first.state, second.state, second.due) == ("held", "pending", None)
        assert "no class for the namespace 'Plain'" in first.error.message
        assert len(world.payloads("message:held")) == 1
        assert world.starts.count("a") < 50
    async with world.open():
        await sim.advance(5)
        assert await world.items() == list(range(300))
        assert await world.leftovers() == 0


async def test_a_copy_that_arrives_after_its_receipt_has_gone_is_not_run(sim, world, monkeypatch):
    """As from a host that was paused with the message in its socket."""

    def keep_copies(node, message, answer):
        if message.kind is Kind.DELIVERY:
            copies.append((node, message, answer))
        return send(node, message, answer)

    copies, send = [], Node.send
    monkeypatch.setattr(Node, "send", keep_copies)
    async with world.open():
        await world.within(sending(1))
        assert await world.leftovers() == 0
        for copy in copies:
            send(*copy)
            assert await world.leftovers() == 0
        assert await world.items() == [1]


async def test_a_sender_whose_clock_is_behind_still_gets_through(sim, world):
    async with world.open():
        await world.within(sending(1))
        await sim.settle()
        sim.set_clock(timedelta(days=-1))
        await world.within(sending(2, 3), "other")
        assert await world.leftovers() == 0
        assert await world.items() == [1, 2, 3]


async def test_emptying_either_end_loses_no_message_and_repeats_none(sim, world):
    def send_and_empty(it):
        sending(1)(it)
        it.ctx.storage.delete_all()

    async with world.open():
        sim.kill_at("commit:synced", target=world.host.get(Plain, "b"))
        await world.within(send_and_empty)
        await sim.advance(0)
        await world.within(lambda it: it.ctx.storage.delete_all(), "b", Plain)
        assert await world.leftovers() == 0
    assert world.log == ["b:1"]


@chaos(prune=False, max_runs=effort(20, thorough=None))
async def test_what_an_object_sends_as_it_destroys_itself_is_delivered(sim):
    def farewell(it):
        if it.ctx.storage.kv.get("here"):
            sending("bye")(it)
            it.ctx.destroy()

    async with (world := World(sim)).open() as host:
        await sim.retry(world.within, lambda it: it.ctx.storage.kv.put("here", True), "a", Plain)
        await sim.retry(world.within, farewell, "a", Plain)
        await sim.advance("1 minute")
        assert await world.leftovers() == 0
        assert await world.items() == ["bye"]
        await sim.advance("1 minute")
        assert not await sim.retry(host.namespace(Plain).exists, "a")


async def test_a_deleted_sender_is_empty_and_runs_no_code_while_its_messages_go_out(sim, world):
    async with world.open() as host:
        await world.within(lambda it: it.append("own"), "a", Plain)
        await world.within(sending("later", after="1 day"), "a", Plain)
        await sim.advance("1 hour")
        await host.delete(host.get(Plain, "a"))
        assert await world.items("a") == []
        world.starts.clear()
        await sim.advance("2 days")
        assert world.starts == ["b"]
        assert await world.items() == ["later"]
        assert not await host.namespace(Plain).exists("a")


async def test_an_object_that_is_written_again_after_its_deletion_stays(sim, world):
    async with world.open() as host:
        await world.within(sending("later", after=5), "a", Plain)
        await host.delete(host.get(Plain, "a"))
        await host.get(Plain, "a").append("new")
        await sim.advance("1 day")
        assert (await world.items("a"), await world.items("b")) == (["new"], ["later"])


async def test_deleting_a_sender_reports_the_failed_messages_that_go_with_it(sim, world):
    world.failures[1] = 5
    async with world.open() as host:
        [id] = await world.within(sending(1))
        await sim.settle()
        await host.delete(host.get(Runner, "a"))
        assert [payload["id"] for payload in world.payloads("message:dropped")] == [id]
        assert not await host.namespace(Runner).exists("a")


async def test_an_acknowledgement_does_not_bring_a_deleted_object_back(sim, world):
    async with world.open() as host:
        await world.within(lambda it: it.ctx.send(it.plain().leave))
        await sim.advance(0)
        world.starts.clear()
        await sim.settle()
        assert world.starts == []
        assert not await host.namespace(Plain).exists("b")


async def test_a_capability_may_be_named_outbox(sim, world):
    class Mailer(Capability):
        name = "outbox"
        migrations = (["CREATE TABLE mail (text)"],)

    class Mailing(Plain):
        def __init__(self, ctx, env):
            super().__init__(ctx, env)
            Lifecycle.install(self).use(mailer := Mailer())
            mailer.services.tables.write("INSERT INTO mail VALUES ('hello')")

    async with world.open(classes=[Plain, Mailing]):
        await world.within(sending(1), cls=Mailing)
        await sim.settle()
        assert await world.items() == [1]


async def test_an_object_that_a_full_disk_has_reset_can_be_deleted(sim, world):
    async with world.open() as host:
        for item in range(2):
            await host.get(Plain, "b").append(item)
        with sim.failing_disk(full=True):
            with pytest.raises(ObjectResetError):
                await host.get(Plain, "b").append(2)
            await host.delete(host.get(Plain, "b"))
        assert await world.items() == []


async def test_a_message_that_resets_its_receiver_holds_back_none_that_were_sent_before_it(sim, world):
    world.actions["abort"] = lambda it: it.ctx.abort("a bug")
    async with world.open():
        await world.within(lambda it: [sending(1, 2)(it), it.ctx.send(it.plain().act, "abort")])
        await sim.advance("1 hour")
        assert await world.items() == [1, 2]
        assert [(each.method, each.state) for each in await world.undelivered()] == [("act", "held")]
        assert [payload["method"] for payload in world.payloads("message:held")] == ["act"]


async def test_a_method_can_set_its_next_wait_or_refuse_for_good(sim, world):
    def refuse(it):
        world.note("tried")
        raise RetryAfterError(600) if len(world.log) == 1 else NonRetryableError("no")

    world.actions["refuse"] = refuse
    async with world.open():
        await world.within(lambda it: it.ctx.send(it.plain().act, "refuse"))
        await sim.settle()
        assert [each.state for each in await world.undelivered()] == ["failed"]
    assert world.timeline == [("tried", 0), ("tried", 600)]


async def test_an_object_that_is_used_again_after_its_deletion_keeps_its_failed_messages(sim, world):
    world.failures[2] = 5
    async with world.open(hibernate_after=60):
        await world.within(lambda it: [sending(1, after=1)(it), it.ctx.destroy()])
        await world.within(sending(2))
        await sim.settle()
        assert [each.state for each in await world.undelivered()] == ["failed"]


async def test_messages_keep_to_max_resident(sim, world):
    def send(it):
        for number in range(30):
            it.ctx.send(it.plain(str(number)).append_slowly, number, 0.1)

    async with world.open(max_resident=5):
        await world.within(send)
        await sim.advance(0.05)
        assert len([each for each in world.starts if each != "a"]) <= 5
        await sim.settle()
        assert len(world.log) == 30
