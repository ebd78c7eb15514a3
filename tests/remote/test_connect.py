"""What is particular to a client. The tests of calls, generators and `fetch` run through one as well."""

import asyncio
import signal
import threading
import traceback

import pytest
import trio
from starlette.requests import Request
from starlette.responses import Response

from actorhost import (
    HostClosedError,
    HostUnavailableError,
    InvalidInputError,
    OverloadedError,
    SerializationError,
    UnknownMethodError,
    aio,
    blocking,
    connect,
    open_host,
)
from tests.host.stage import outcome
from tests.remote.subjects import Env, Helper, Ledger, Unreadable


async def test_a_call_that_no_host_takes_fails_after_the_wait_and_never_runs(autojump_clock, hosts):
    async with connect(hosts.directory, wait="3 seconds") as client:
        with pytest.raises(HostUnavailableError, match=r"within 3 s: there is no such directory") as caught:
            await client.get(Ledger, "a").note("lost")
        assert (trio.current_time(), caught.value.retryable, hosts.directory.exists()) == (3, True, False)
        await hosts.start("one")
        await client.get(Ledger, "a").note("served")
    assert hosts.log == ["served"]


async def test_calls_wait_for_a_host_and_keep_their_order_across_restarts(autojump_clock, hosts):
    async with connect(hosts.directory) as client:
        ledger = client.get(Ledger, "a")
        for name in ("one", "two"):
            calls = [ledger.note(number) for number in range(50)]
            await trio.sleep(9)
            await hosts.start(name)
            assert [await call for call in calls] == [name] * 50
            await hosts.stop(name)
    assert hosts.log == list(range(50)) * 2


async def test_a_call_that_is_cancelled_while_there_is_no_host_never_runs(autojump_clock, hosts):
    async with connect(hosts.directory) as client:
        with trio.move_on_after(1):
            await client.get(Ledger, "a").note("cancelled")
        await hosts.start("one")
        await client.get(Ledger, "a").note("served")
    assert hosts.log == ["served"]


async def test_with_no_wait_a_host_that_is_there_is_still_reached(autojump_clock, hosts):
    await hosts.start("one")
    async with connect(hosts.directory, wait=0) as client:
        assert await client.get(Ledger, "a").note() == "one"


async def test_closing_lets_calls_in_flight_finish_and_ends_generators(autojump_clock, hosts):
    await hosts.start("one")
    async with connect(hosts.directory) as client:
        ledger = client.get(Ledger, "a")
        numbers, call = ledger.count(), ledger.note("slow", 2)
        await anext(numbers)
    assert (await call, trio.current_time()) == ("one", 2)
    with pytest.raises(HostClosedError):
        await ledger.note("late")
    await trio.sleep(1)
    assert hosts.log == ["slow", "ended"]


@pytest.mark.parametrize("path", ["/whole", "/events"])
async def test_closing_waits_for_a_response_to_begin_and_no_longer(autojump_clock, hosts, path):
    class Slow(Ledger):
        async def on_request(self, request):
            await trio.sleep(2)
            return Response("whole") if path == "/whole" else await super().on_request(request)

    await hosts.start("one", [Slow])
    async with connect(hosts.directory) as client:
        scope = {"type": "http", "method": "GET", "path": path, "headers": [], "query_string": b""}
        response = client.get(Slow, "a").fetch(Request(scope))
    assert ((await response).status_code, trio.current_time()) == (200, 2)


async def test_a_stub_in_a_result_works_although_its_class_was_never_named(autojump_clock, hosts):
    await hosts.start("one")
    async with connect(hosts.directory) as client:
        helper = await client.get(Ledger, "a").helper()
        assert (await helper.double(4), [letter async for letter in helper.letters()]) == (8, ["a"])
        with pytest.raises(UnknownMethodError, match="double"):
            helper.dubble()
        assert helper == client.get(Helper, "h")


async def test_a_stub_crosses_only_to_its_own_directory(autojump_clock, hosts, tmp_path):
    host = await hosts.start("one")
    async with connect(hosts.directory) as client, open_host(tmp_path / "other", [Helper]) as other:
        ledger = client.get(Ledger, "a")
        assert await (await ledger.echo(host.get(Helper, "h"))).double(1) == 2
        with pytest.raises(SerializationError, match="a stub of another host"):
            await ledger.echo(other.get(Helper, "h"))


async def test_a_value_that_the_other_side_cannot_read_fails_its_call_alone(autojump_clock, hosts):
    await hosts.start("one")
    async with connect(hosts.directory) as client:
        ledger = client.get(Ledger, "a")
        slow, there, back = ledger.note("slow", 1), ledger.echo(Unreadable()), ledger.unreadable()
        with pytest.raises(SerializationError, match=r"arguments of echo.*No module named 'a_module_of_the_other"):
            await there
        with pytest.raises(SerializationError, match=r"what unreadable\(\) gave.*No module named"):
            await back
        assert await slow == "one"


async def test_an_exception_arrives_as_itself_however_long_its_traceback_is(autojump_clock, hosts):
    await hosts.start("one")
    async with connect(hosts.directory) as client:
        with pytest.raises(LookupError, match="at the bottom") as caught:
            await client.get(Ledger, "a").fail(depth=700)
    frames = traceback.extract_tb(caught.tb)
    assert [frame.name for frame in frames[-702:]] == ["fail"] + ["descend"] * 701
    assert frames[-1].line == 'raise LookupError("at the bottom")'


async def test_a_part_of_an_exception_that_cannot_cross_still_says_what_it_held(autojump_clock, hosts):
    await hosts.start("one")
    async with connect(hosts.directory) as client:
        with pytest.raises(ValueError, match=r"'sku': 'cup'.*'sku': 'pot'"):
            await client.get(Ledger, "a").fail_with_details()


async def test_a_large_value_is_passed_by_calls_to_other_objects_and_not_by_those_to_its_own(autojump_clock, hosts):
    await hosts.start("one")
    large = bytes(range(256)) * 20_000
    async with connect(hosts.directory) as client:
        a, b = client.get(Ledger, "a"), client.get(Ledger, "b")
        await a.note("warm"), await b.note("warm")
        calls = [a.echo(large), a.note("after"), b.note("passing"), b.echo(large[::-1])]
        assert [await call for call in calls] == [large, "one", "one", large[::-1]]
    assert hosts.log[2:] == ["passing", "after"]


async def test_past_the_limits_a_call_is_refused_and_the_link_carries_on(autojump_clock, hosts, monkeypatch):
    monkeypatch.setattr("actorhost.remote.frames.MAX_PAYLOAD_BYTES", 100_000)
    monkeypatch.setattr("actorhost.remote.routes.MAX_CALLS", 3)
    await hosts.start("one")
    async with connect(hosts.directory) as client:
        ledger = client.get(Ledger, "a")
        for too_large in (ledger.echo(bytes(100_001)), ledger.zeros(100_001)):
            with pytest.raises(SerializationError, match="The limit is 100,000"):
                await too_large
        results = [await outcome(call) for call in [ledger.echo(number) for number in range(4)]]
        assert (results[:3], type(results[3])) == ([0, 1, 2], OverloadedError)


async def test_a_listing_has_every_object_however_many_pages_it_takes(autojump_clock, hosts, monkeypatch):
    monkeypatch.setattr("actorhost.store.local.store.PAGE_IDS", 2)
    await hosts.start("one")
    async with connect(hosts.directory) as client:
        ledgers = client.namespace(Ledger)
        for name in "abcde":
            await ledgers.get(name).note()
        await client.delete(ledgers.get("c"))
        assert sorted([id.name async for id in ledgers.list()]) == list("abde")
        assert [await ledgers.exists(name) for name in "bc"] == [True, False]


@pytest.mark.parametrize(
    ("location", "options", "complaint"),
    [
        ("mysql://user:secret@db/app", {}, "this is a mysql:// URL$"),
        (None, {}, "path of a directory"),
        ("data", {"wait": "soon"}, "wait"),
        ("data", {"wait": -1}, "wait"),
    ],
)
async def test_bad_options_are_refused(location, options, complaint):
    with pytest.raises(InvalidInputError, match=complaint):
        async with connect(location, **options):
            pass


def test_asyncio_and_blocking_programs_connect_too(tmp_path):
    async def from_asyncio():
        async with aio.connect(tmp_path) as client:
            helper = client.get(Helper, "h")
            assert [letter async for letter in helper.letters()] == ["a"]
            return await asyncio.gather(*map(helper.double, range(3)))

    with blocking.open_host(tmp_path, [Ledger, Helper], env=Env("one", [])), blocking.connect(tmp_path) as client:
        assert asyncio.run(from_asyncio()) == [0, 2, 4]
        assert client.call(client.get(Ledger, "a").note) == "one"
        assert [id.name for id in client.iterate(client.namespace(Ledger).list())] == ["a"]
        client.delete(client.get(Ledger, "a"))
        assert not client.call(client.namespace(Ledger).exists, "a")


def test_a_blocking_call_that_is_interrupted_before_a_host_has_it_never_runs(tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    async def note_and_be_interrupted():
        call = ledger.note("interrupted")
        await trio.sleep(0.05)  # Python may miss a signal that comes just as a thread begins to wait.
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        await call

    env, before = Env("one", []), signal.signal(signal.SIGUSR1, interrupt)
    try:
        with blocking.connect(tmp_path) as client:
            ledger = client.get(Ledger, "a")
            with pytest.raises(KeyboardInterrupt):
                client.call(note_and_be_interrupted)
            with blocking.open_host(tmp_path, [Ledger], env=env):
                client.call(ledger.note, "served")
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert env.log == ["served"]


async def test_time_for_which_the_callers_own_loop_is_blocked_is_not_counted_as_waiting(autojump_clock, hosts):
    async with connect(hosts.directory, wait=5) as client:
        call = client.get(Ledger, "a").note()
        await trio.sleep(1)
        autojump_clock.jump(60)
        await trio.sleep(1)
        await hosts.start("one")
        assert await call == "one"
