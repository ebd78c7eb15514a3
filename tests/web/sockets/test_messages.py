"""Messages in, and the ways in which one connection ends."""

import pytest
import trio

from actorhost import InvalidInputError, UsageError
from tests.web.sockets.fakes import serving

pytestmark = pytest.mark.usefixtures("either_process")


async def test_messages_start_in_order_and_the_close_comes_last(sim):
    messages, seen_at_close = [str(number) for number in range(200)], []

    async def on_message(ctx, ws, message):
        ctx.storage.kv.put("last", message)
        await trio.sleep(sim.random.random())

    async def on_close(ctx, ws, code, reason):
        seen_at_close.extend(site.script.messages)

    async with serving(sim, on_message=on_message, on_close=on_close) as site:
        ann = await site.connect()
        await site.hibernate()
        await ann.say(*messages)
        await ann.leave(code=1000)
        await sim.advance(10)
        assert seen_at_close == messages


async def test_a_slow_handler_holds_up_none_of_the_messages_after_it(sim):
    async def on_message(ctx, ws, message):
        if message == "slow":
            await trio.sleep(60)
        ws.send(message)

    async with serving(sim, on_message=on_message) as site:
        ann = await site.connect()
        await ann.say("slow", *["quick"] * 200)
        assert ann.received == ["quick"] * 200
        await sim.advance(60)
        assert ann.received[200:] == ["slow"]


async def test_a_handler_that_raises_is_logged_and_leaves_the_socket_open(sim, caplog):
    async def on_message(ctx, ws, message):
        ws.send(str(int(message)))

    async with serving(sim, on_message=on_message) as site:
        ann = await site.connect()
        await ann.say("nonsense", "1")
        assert (ann.is_open, ann.received, len(site.script.wakes)) == (True, ["1"], 1)
    [record] = caplog.records
    assert "web_socket_message" in record.message
    assert record.exc_info[0] is ValueError


@pytest.mark.parametrize(
    ("event", "told"),
    [
        ({"code": 1000, "reason": "bye"}, (1000, "bye", True)),
        ({"code": 1001, "reason": None}, (1001, "", True)),
        ({"code": 1005, "reason": ""}, (1005, "", True)),
        ({"code": 1012, "reason": ""}, (1012, "", True)),
        ({"code": 1005}, (1006, "", False)),
        ({"code": 1006, "reason": ""}, (1006, "", False)),
    ],
)
async def test_the_object_hears_once_how_its_peer_left_and_may_answer_in_kind(sim, caplog, event, told):
    async def on_close(ctx, ws, code, reason):
        ws.send("unheard")
        ws.close(code, reason)

    async with serving(sim, on_close=on_close) as site:
        ann = await site.connect()
        await ann.leave(**event)
        assert (site.script.closes, await site.listed(), ann.received, ann.ended) == ([told], [], [], True)
    assert not caplog.records


async def test_the_object_closes_after_what_it_has_sent(sim):
    async def on_message(ctx, ws, message):
        ws.send("one")
        ctx.storage.kv.put("key", 1)
        ws.send("two")
        ws.close(4001, "done")
        ws.send("three")
        ws.close(4002)

    async with serving(sim, on_message=on_message) as site:
        ann = await site.connect()
        await ann.say("go")
        assert (ann.received, ann.code, ann.reason) == (["one", "two"], 4001, "done")
        assert (site.script.closes, await site.listed()) == ([(4001, "done", True)], [])


@pytest.mark.parametrize("side", ["send", "receive"])
@pytest.mark.parametrize("fault", [RuntimeError("broken"), ConnectionResetError()])
async def test_a_fault_of_the_server_is_an_error_unless_it_is_a_drop(sim, side, fault):
    async with serving(sim) as site:
        ann = await site.connect()
        ann.fault = fault
        await (ann.say("hi") if side == "send" else ann.inject(fault))
        await sim.advance(2)
        expected = ([], [(1006, "", False)]) if isinstance(fault, OSError) else ([repr(fault)], [])
        assert (list(map(repr, site.script.errors)), site.script.closes) == expected
        assert (ann.ended, await site.listed()) == (True, [])


async def test_what_cannot_be_sent_is_refused_at_once(sim):
    def misuse(ctx):
        [ws] = ctx.get_web_sockets()
        for message in ({"a": 1}, None, "\ud800"):
            with pytest.raises(InvalidInputError):
                ws.send(message)
        for arguments in ([999], [1005], [1006], [5000], ["1000"], [1000, "é" * 62], [1000, None]):
            with pytest.raises(InvalidInputError):
                ws.close(*arguments)

    async with serving(sim) as site:
        ann = await site.connect()
        await site.inside(misuse)
        assert (ann.is_open, ann.received) == (True, [])


async def test_only_its_own_object_may_use_a_socket(sim):
    kept = []

    async def on_message(ctx, ws, message):
        kept.append(ws)

    async with serving(sim, on_message=on_message) as site:
        await (await site.connect("/Room/b")).say("keep me")
        with pytest.raises(UsageError, match="belongs to"):
            kept[0].send("from outside")
        with pytest.raises(UsageError, match="belongs to"):
            await site.inside(lambda ctx: kept[0].send("from another object"))


async def test_a_thread_cannot_send(sim):
    async def on_message(ctx, ws, message):
        with pytest.raises(UsageError, match="thread"):
            await trio.to_thread.run_sync(ws.send, "from a thread")
        ws.send("refused")

    async with serving(sim, on_message=on_message) as site:
        ann = await site.connect()
        await ann.say("go")
        assert ann.received == ["refused"]
