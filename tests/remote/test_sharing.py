"""Several hosts on one directory, and the hand-over from one to the next."""

import contextlib
import itertools

import pytest
import trio
from starlette.requests import Request

from actorhost import HostLockedError, HostUnavailableError, ObjectResetError, UsageError, connect
from actorhost.web import App
from tests.host.stage import outcome
from tests.remote.subjects import Ledger
from tests.web.sockets.fakes import Site


async def two(hosts, **options):
    return await hosts.start("one", shared=True, **options), await hosts.start("two", shared=True, **options)


async def test_the_first_holds_the_objects_and_another_takes_over_with_their_wakes(autojump_clock, hosts):
    first, second = await two(hosts)
    ledger = second.get(Ledger, "a")
    await ledger.arm(60)
    assert (first.holds_objects, second.holds_objects, await ledger.note()) == (True, False, "one")
    assert (second.is_resident(ledger), second.stats().calls, second.path(ledger).exists()) == (False, 0, True)
    await hosts.stop("one")
    await trio.sleep(61)
    assert (hosts.log, second.holds_objects) == ([None, "rang in two"], True)
    assert await ledger.note() == "two"


async def test_a_second_host_that_is_not_shared_is_told_how_to_be(autojump_clock, hosts):
    await hosts.start("one")
    with pytest.raises(HostLockedError, match="shared=True"):
        await hosts.start("two")
    assert await (await hosts.start("three", shared=True)).get(Ledger, "a").note() == "one"


@pytest.mark.parametrize("caller", ["the successor", "a client"])
@pytest.mark.parametrize("rounds", range(6))
async def test_through_a_hand_over_each_call_runs_once_and_in_order(autojump_clock, hosts, caller, rounds):
    _, second = await two(hosts)
    async with connect(hosts.directory) as client:
        ledger, calls = (client if caller == "a client" else second).get(Ledger, "a"), []
        for number in range(60):
            if number == rounds:
                hosts.begin_to_stop("one")
            calls.append(ledger.note(number, seconds=number % 3))
            await trio.lowlevel.checkpoint()
        served_by = [await call for call in calls]
    assert hosts.log == list(range(60))
    assert served_by == sorted(served_by) and served_by[-1] == "two"


async def test_a_call_that_was_queued_and_had_not_begun_goes_to_the_successor(autojump_clock, hosts):
    class Slow(Ledger):
        async def on_start(self):
            await trio.sleep(20 if self.env.name == "one" else 0)

    _, second = await two(hosts, classes=[Slow])
    call = second.get(Slow, "a").note("once")
    await trio.sleep(1)
    await hosts.stop("one")
    assert (await call, hosts.log) == ("two", ["once"])


async def test_a_call_that_outlasts_the_drain_fails_and_is_not_run_again(autojump_clock, hosts):
    await two(hosts)
    async with connect(hosts.directory, wait=1) as client:
        ledger = client.get(Ledger, "a")
        long = ledger.note("long", 60)
        await trio.sleep(1)
        hosts.begin_to_stop("one")
        await trio.sleep(1)
        assert await ledger.note("paused for longer than its wait") == "two"
        assert isinstance(await outcome(long), ObjectResetError)
    assert (hosts.log.count("long"), round(trio.current_time())) == (1, 11)


async def test_with_no_successor_a_drain_counts_against_the_wait(autojump_clock, hosts):
    await hosts.start("one")
    async with connect(hosts.directory, wait=1) as client:
        ledger = client.get(Ledger, "a")
        long = ledger.note("long", 8)
        await trio.sleep(1)
        hosts.begin_to_stop("one")
        await trio.sleep(1)
        with pytest.raises(HostUnavailableError, match="shutting down"):
            await ledger.note("refused")
        assert (trio.current_time(), await long, hosts.log) == (3, "one", ["long"])


async def read_events(ledger):
    scope = {"type": "http", "method": "GET", "path": "/", "headers": [], "query_string": b""}
    async for _ in (await ledger.fetch(Request(scope))).body_iterator:
        pass


@pytest.mark.parametrize(
    "wait", [lambda ledger: ledger.wait_for_a_sleeper(), lambda ledger: anext(ledger.follow()), read_events]
)
async def test_callers_who_only_wait_do_not_make_everyone_pause(autojump_clock, hosts, wait):
    _, second = await two(hosts)
    async with trio.open_nursery() as nursery:

        async def be_cut_off():
            assert isinstance(await outcome(wait(second.get(Ledger, "a"))), ObjectResetError)

        nursery.start_soon(be_cut_off)
        await trio.sleep(1)
        await hosts.stop("one")
        assert await second.get(Ledger, "b").note() == "two"
    assert round(trio.current_time()) == 1


async def test_a_waiter_whose_own_time_limit_ends_within_the_drain_gets_to_answer(autojump_clock, hosts):
    _, second = await two(hosts)
    call = second.get(Ledger, "a").wait_for_a_sleeper(timeout=5)
    await trio.sleep(1)
    await hosts.stop("one")
    assert await call == "gave up"


async def test_a_generator_that_was_asked_for_during_the_pause_runs_in_the_successor(autojump_clock, hosts):
    first, second = await two(hosts)
    slow = first.get(Ledger, "a").note("slow", 2)
    await trio.sleep(1)
    hosts.begin_to_stop("one")
    await trio.sleep(0.5)
    async with contextlib.aclosing(second.get(Ledger, "a").count()) as numbers:
        assert [await anext(numbers) for _ in range(3)] == [0, 1, 2]
    await trio.sleep(1)
    assert (await slow, hosts.log) == ("one", ["slow", "ended"])


async def test_forwarded_sockets_close_as_restarting_and_an_upgrade_waits_for_the_successor(autojump_clock, hosts):
    class Clock:
        async def advance(self, _):
            await trio.sleep(0.01)

    first, second = await two(hosts)
    async with trio.open_nursery() as nursery:
        site = Site(Clock(), nursery, second, App(second), None)
        early = await site.connect("/Ledger/a")
        await early.say("who?")
        slow = first.get(Ledger, "b").note("slow", 2)
        hosts.begin_to_stop("one")
        await trio.sleep(1)
        late = await site.connect("/Ledger/a")
        await slow, await trio.sleep(1), await late.say("who?")
        assert (early.received, early.code, late.received, late.is_open) == (["one"], 1012, ["two"], True)
        nursery.cancel_scope.cancel()


async def test_an_upgrade_that_arrives_as_a_hand_over_begins_goes_to_the_successor(autojump_clock, hosts):
    class Clock:
        async def advance(self, _):
            await trio.sleep(0.01)

    first, second = await two(hosts)
    slow = first.get(Ledger, "b").note("slow", 2)
    async with trio.open_nursery() as nursery:
        site = Site(Clock(), nursery, second, App(second), None)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("actorhost.remote.session.Session.leave", lambda *_: None)  # As if it were still on its way.
            hosts.begin_to_stop("one")
            await trio.sleep(1)
        socket = await site.connect("/Ledger/a")
        await slow, await trio.sleep(1), await socket.say("who?")
        assert (socket.status, socket.received) == (101, ["two"])
        nursery.cancel_scope.cancel()


async def test_a_standby_finishes_its_own_calls_as_it_leaves_and_takes_nothing_over(autojump_clock, hosts):
    first, second = await two(hosts)
    call = second.get(Ledger, "a").note("slow", 3)
    await hosts.stop("two")
    assert (await call, first.holds_objects, second.holds_objects) == ("one", True, False)


async def test_any_number_of_hosts_can_leave_in_turn(autojump_clock, hosts):
    opened = {name: await hosts.start(name, shared=True) for name in "abcd"}
    async with connect(hosts.directory) as client:
        for number in itertools.takewhile(lambda _: opened, itertools.count()):
            holder = await client.get(Ledger, "a").note(number)
            assert [name for name, host in opened.items() if host.holds_objects] == [holder]
            await hosts.stop(holder)
            del opened[holder]
    assert hosts.log == [0, 1, 2, 3]


async def test_a_standby_with_a_renamed_class_is_refused_while_the_old_version_still_runs(autojump_clock, hosts):
    first = await hosts.start("one", shared=True)
    await first.get(Ledger, "a").note()
    with pytest.raises(UsageError, match="Ledger has objects and no class"):
        await hosts.start("two", [type("Book", (Ledger,), {})], shared=True)
    assert await first.get(Ledger, "a").note() == "one"


async def test_a_standby_that_cannot_take_over_says_why_and_keeps_trying(autojump_clock, hosts, caplog):
    _, second = await two(hosts)
    lock = hosts.directory / "host.lock"
    lock.unlink(), lock.mkdir()
    await hosts.stop("one")
    with pytest.raises(HostUnavailableError):
        await second.get(Ledger, "a").note("refused")
    assert caplog.text.count("cannot take over the objects") == 1
    lock.rmdir()
    assert (await second.get(Ledger, "a").note("served"), hosts.log) == ("two", ["served"])


async def test_a_standby_whose_path_now_leads_elsewhere_does_not_take_over(autojump_clock, hosts, tmp_path, caplog):
    old, new = tmp_path / "old", tmp_path / "new"
    old.mkdir(), new.mkdir(), hosts.directory.symlink_to(old)
    _, second = await two(hosts)
    hosts.directory.unlink(), hosts.directory.symlink_to(new)
    await hosts.stop("one")
    async with connect(old) as client:
        with pytest.raises(HostUnavailableError):
            await client.get(Ledger, "a").note()
    assert (second.holds_objects, list(new.iterdir()), "no longer leads to" in caplog.text) == (False, [], True)
