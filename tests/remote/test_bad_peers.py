"""A peer that sends garbage, stops reading or dies harms only itself."""

import contextlib
import os
import pickle
import random

import pytest
import trio

from actorhost import HostUnavailableError, ObjectResetError, UsageError, connect
from actorhost.core.ids import named_id
from actorhost.host.calling.message import Kind
from actorhost.ops import remote
from actorhost.remote import frames, link, server, unix
from actorhost.remote.peer import CommandFailedError
from tests.host.stage import outcome
from tests.remote.subjects import Ledger

A = named_id("Ledger", "a")


def frame(channel, type, payload=b""):
    return frames.HEADER.pack(len(payload), channel, type) + payload


def call(channel, method, *args, kind=Kind.CALL, namespace="Ledger", digits=A.hex):
    return frame(channel, frames.CALL, pickle.dumps((namespace, digits, "a", int(kind), method, args, False, None)))


HELLO = frame(0, frames.HELLO, frames.hello("client"))


async def raw(hosts):
    return await trio.open_unix_socket(unix.find_sockets(hosts.directory, os.geteuid())[0])


async def until_closed(stream):
    with contextlib.suppress(trio.BrokenResourceError):
        async for _ in stream:
            pass


async def assert_serving(hosts):
    async with connect(hosts.directory) as client:
        assert await client.get(Ledger, "a").echo(1) == 1


GARBAGE = [
    b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
    b'{"command": "stats", "args": {}, "object": null}',
    random.Random(1).randbytes(5000),
    call(1, "note"),
    HELLO + HELLO,
    HELLO + frame(1, frames.CALL, b"not a pickle"),
    HELLO + frame(1, frames.CALL, pickle.dumps("not a message")),
    HELLO + frame(1, frames.RESULT),
    HELLO + frames.HEADER.pack(1 << 30, 1, frames.CALL),
    HELLO + frame(1, frames.PART, b"x") + frame(2, frames.PART, b"x"),
    HELLO + call(1, "count", kind=Kind.STREAM) * 2,
    HELLO + call(1, "count", kind=Kind.STREAM) + frame(1, frames.SUPPLY, pickle.dumps(("body", 1, None))),
    HELLO + call(1, "", kind=99),
    HELLO + call(1, "", kind=Kind.STATS + 100),
    HELLO + call(1, ["note"]),
    HELLO + call(1, "", kind=Kind.DELETE, namespace="../.."),
    HELLO + call(1, "", kind=Kind.DELETE, digits="../../index"),
    HELLO + call(1, "note", digits=""),
    HELLO + call(1, "", kind=Kind.FETCH),
    HELLO + call(1, "note", kind=Kind.SOCKET_EVENT),
]


@pytest.mark.parametrize("garbage", GARBAGE, ids=range(len(GARBAGE)))
async def test_garbage_ends_only_its_own_link(autojump_clock, hosts, garbage):
    await hosts.start("one")
    async with connect(hosts.directory) as client, await raw(hosts) as peer:
        bystander = client.get(Ledger, "a").note("bystander", 1)
        await peer.send_all(garbage)
        with trio.fail_after(0.5):
            await until_closed(peer)
        assert await bystander == "one"
    assert set(hosts.log) <= {"bystander", "ended"}


async def test_a_silent_peer_is_sent_away_and_never_keeps_a_client_out(autojump_clock, hosts, monkeypatch):
    monkeypatch.setattr(server, "links_allowed", lambda: 3)
    await hosts.start("one")
    async with contextlib.AsyncExitStack() as stack:
        silent = [await stack.enter_async_context(await raw(hosts)) for _ in range(10)]
        await assert_serving(hosts)
        assert trio.current_time() < 1
        for peer in silent:
            await until_closed(peer)
        assert round(trio.current_time()) == 10


async def test_a_client_past_the_limit_on_links_gets_in_when_another_leaves(autojump_clock, hosts, monkeypatch):
    monkeypatch.setattr(server, "links_allowed", lambda: 1)
    await hosts.start("one")
    async with contextlib.AsyncExitStack() as first:
        await first.enter_async_context(connect(hosts.directory))
        async with connect(hosts.directory) as second:
            with pytest.raises(HostUnavailableError, match="too many connections"):
                await second.get(Ledger, "a").note()
            await first.aclose()
            assert await second.get(Ledger, "a").note() == "one"


async def test_a_peer_that_stops_reading_is_not_served_further_and_is_dropped(autojump_clock, hosts):
    host = await hosts.start("one")
    await host.get(Ledger, "a").echo(1)
    async with await raw(hosts) as peer:
        await peer.send_all(HELLO + b"".join(call(number, "zeros", 1 << 20) for number in range(1, 500)))
        await trio.sleep(5)
        await assert_serving(hosts)
        assert 0 < len(hosts.log) < 20
        await trio.sleep(link.STALL_SECONDS)
        await until_closed(peer)
    assert len(hosts.log) < 20


async def test_a_peer_that_stops_reading_does_not_hold_up_a_shutdown(autojump_clock, hosts):
    await hosts.start("one")
    async with await raw(hosts) as peer:
        await peer.send_all(HELLO + call(1, "zeros", 10 << 20))
        await trio.sleep(1)
        await hosts.stop("one")
    assert round(trio.current_time()) == 2


async def test_when_a_peer_dies_its_generators_end_and_its_methods_go_on(autojump_clock, hosts):
    host = await hosts.start("one")
    async with await raw(hosts) as peer:
        await peer.send_all(
            HELLO + call(1, "count", kind=Kind.STREAM) + call(2, "note", "slow", 2) + call(3, "echo")[:20]
        )
        await trio.sleep(1)
    await trio.sleep(60)
    assert (hosts.log, host.is_resident(A), await host.namespace(Ledger).exists(A)) == (["slow", "ended"], False, True)


@contextlib.asynccontextmanager
async def impostor(directory, serve, connections=1):
    """Listens where a host would."""
    directory.mkdir(exist_ok=True), (directory / "host.lock").touch()
    listener, path = unix.listen(directory)

    async def accept():
        async with trio.SocketListener(trio.socket.from_stdlib_socket(listener)) as accepting:
            for _ in range(connections):
                async with await accepting.accept() as stream:
                    await serve(stream)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(accept)
        yield
        nursery.cancel_scope.cancel()
    path.unlink(missing_ok=True)


async def test_when_a_host_dies_only_what_was_written_to_it_fails(autojump_clock, hosts):
    async def greet_and_die(stream):
        await stream.send_all(frame(0, frames.HELLO, frames.hello({})))
        await trio.sleep(1)

    async with impostor(hosts.directory, greet_and_die), connect(hosts.directory) as client:
        ledger = client.get(Ledger, "a")
        written, partly, behind = ledger.note("written"), ledger.echo(bytes(8 << 20)), ledger.note("behind")
        assert isinstance(await outcome(written), ObjectResetError)
        await hosts.start("one")
        assert (len(await partly), await behind, hosts.log) == (8 << 20, "one", ["behind"])


async def test_another_version_of_the_protocol_is_named_at_the_client(autojump_clock, hosts):
    async def greet_from_the_future(stream):
        await stream.send_all(frame(0, frames.HELLO, b"actorhost\0\x63anything"))
        await until_closed(stream)

    async with impostor(hosts.directory, greet_from_the_future, 99), connect(hosts.directory, wait=1) as client:
        with pytest.raises(HostUnavailableError, match="it speaks version 99 of the protocol, and this process"):
            await client.get(Ledger, "a").note()


async def test_a_host_greets_a_client_of_another_version_and_runs_nothing_of_it(autojump_clock, hosts):
    await hosts.start("one")
    async with await raw(hosts) as peer:
        await peer.send_all(frame(0, frames.HELLO, b"actorhost\0\x63anything") + call(1, "note"))
        answer = b"".join([data async for data in peer])
    assert (answer[frames.HEADER.size :][:11], hosts.log) == (frames.hello(None)[:11], [])


async def test_an_operator_runs_nothing_that_a_host_has_pickled(autojump_clock, hosts, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "trapped"),)

    async def answer_with_a_trap(stream):
        await stream.send_all(frame(0, frames.HELLO, frames.hello({})))
        await trio.sleep(1)
        await stream.send_all(frame(1, frames.RESULT, pickle.dumps(Trap())))
        await until_closed(stream)

    async with impostor(hosts.directory, answer_with_a_trap):
        error = await outcome(remote.send(hosts.directory, remote.message(Kind.STATS), 5))
    assert ("is not plain data" in str(error), (tmp_path / "trapped").exists()) == (True, False)


async def test_an_operator_gets_an_error_as_text(autojump_clock, hosts):
    await hosts.start("one")
    with pytest.raises(CommandFailedError, match=r"^TypeError: .*missing 1 required"):
        await remote.send(hosts.directory, remote.message(Kind.CALL, A, "echo"), 5)
    with pytest.raises(CommandFailedError, match=r"^LookupError: at the bottom$"):
        await remote.send(hosts.directory, remote.message(Kind.CALL, A, "fail_in_a_nursery"), 5)


@pytest.mark.parametrize("end", ["client", "host"])
async def test_each_end_refuses_a_process_of_another_user(autojump_clock, hosts, monkeypatch, end):
    await hosts.start("one")
    real, is_accepted = unix.peer_user, lambda connection: bool(connection.getsockname())
    monkeypatch.setattr(unix, "peer_user", lambda c: real(c) + 4321 * (is_accepted(c) == (end == "host")))
    async with connect(hosts.directory) as client:
        with pytest.raises(*((UsageError,) if end == "client" else (HostUnavailableError,))):
            await client.get(Ledger, "a").note()
    assert hosts.log == []
