import contextlib
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
import trio

from actorhost import (
    InvalidInputError,
    StreamClosedError,
    StreamSerializationError,
    StreamStatus,
    TransactionError,
    UsageError,
)
from tests.capabilities.streams.rig import Feed, Token, values
from tests.host.stage import query

ENDINGS = pytest.mark.parametrize(("how", "state"), [("close", "completed"), ("error", "errored")])


async def test_a_stream_that_is_opened_again_goes_on_from_its_cursor(sim, stage, host, feed):
    assert await feed.write("a", "b", tag="t", metadata={"n": 1}) == [0, 1]
    await host.kill(feed)
    assert await stage.run(feed, lambda it: it.streams.open("s").cursor) == 2
    assert await feed.write("c", metadata={"n": 2}) == [2]
    status = await feed.status()
    assert (status.state, status.cursor, status.tag, status.metadata) == ("streaming", 3, "t", {"n": 1})
    with pytest.raises(InvalidInputError, match="has the tag 't', not 'u'"):
        await feed.write(tag="u")


async def test_writers_of_one_stream_share_its_numbering_and_other_streams_do_not(sim, stage, feed):
    def script(it):
        first, second, other = it.streams.open("s"), it.streams.open("s"), it.streams.open("other")
        return [writer.append(0) for writer in (first, second, other, first)], second.cursor

    assert await stage.run(feed, script) == ([0, 1, 0, 2], 3)


@pytest.mark.parametrize("id", ["x" * 256, "naïve / 'id' %", "\0"])
async def test_any_short_text_is_an_id(sim, feed, id):
    await feed.write(1, id=id, close=True)
    assert await values(feed.follow(id=id)) == [1]


@pytest.mark.parametrize("options", [{"id": ""}, {"id": "x" * 257}, {"id": 7}, {"tag": ""}, {"tag": 7}])
async def test_a_bad_id_or_tag_is_refused(sim, feed, options):
    with pytest.raises(InvalidInputError, match="must"):
        await feed.write(**options)
    assert await feed.ask("list") == []


async def test_chunks_come_back_as_they_went_in(sim, feed):
    chunks = [
        None,
        "",
        0,
        False,
        {"a": [1.5]},
        b"\xff",
        (1, 2),
        {1: 2},
        Decimal("1.10"),
        datetime(2030, 1, 1, tzinfo=UTC),
    ]
    await feed.write(*chunks, close=True)
    assert repr(await values(feed.follow())) == repr(chunks)


@pytest.mark.parametrize("chunk", [object, "x" * 2**20], ids=["unstorable", "too large"])
async def test_a_refused_chunk_leaves_no_gap(sim, feed, chunk):
    with pytest.raises(StreamSerializationError):
        await feed.write("before", chunk)
    assert await feed.write("x" * (2**20 - 2)) == [1]


async def test_max_chunk_bytes_bounds_chunks_and_metadata(sim, feed, monkeypatch):
    monkeypatch.setattr(Feed, "options", {"max_chunk_bytes": 10})
    with pytest.raises(StreamSerializationError, match="metadata is too large: the limit is 10 bytes"):
        await feed.write(metadata="x" * 9)
    assert await feed.write("éééé") == [0]
    with pytest.raises(StreamSerializationError, match="chunk is too large: the limit is 10 bytes"):
        await feed.write("ééééx")


async def test_metadata_that_would_not_come_back_is_refused(sim, feed):
    with pytest.raises(StreamSerializationError, match="plain values only"):
        await feed.write(metadata=Token("a"))
    assert await feed.status() is None


@ENDINGS
async def test_the_first_ending_stands_and_no_chunk_follows_it(sim, stage, feed, how, state):
    def script(it):
        writer = it.streams.open("s")
        getattr(writer, how)()
        writer.error("again", commit=lambda: stage.log.append("commit"))
        writer.close(discard=True)
        with pytest.raises(StreamClosedError, match=state):
            writer.append(1)

    await stage.run(feed, script)
    status = await feed.status()
    assert (status.state, status.error, status.cursor, stage.log) == (state, None, 0, [])
    with pytest.raises(StreamClosedError, match=state):
        await feed.write()


@pytest.mark.parametrize(
    ("reason", "kept"),
    [("cut", "cut"), (ValueError("bad"), "bad"), (TimeoutError(), "TimeoutError"), ("x" * 2**21, "x" * 16_384)],
    ids=["text", "exception", "silent exception", "huge"],
)
async def test_any_reason_ends_a_stream(sim, feed, reason, kept):
    await feed.end("error", reason)
    assert (await feed.status()).error == kept


@ENDINGS
@pytest.mark.parametrize("discard", [False, True])
async def test_an_ending_and_its_commit_happen_together_or_not_at_all(sim, stage, feed, how, state, discard):
    def end(it, fails):
        def commit():
            it.kv.put("message", "ab")
            if fails:
                raise KeyError

        getattr(it.streams.open("s"), how)(commit=commit, discard=discard)

    await feed.write("a")
    with pytest.raises(KeyError):
        await stage.run(feed, lambda it: end(it, True))
    assert (await feed.get("message"), await feed.write("b")) == (None, [1])
    assert [event.type for event in stage.events if event.source == "streams"] == ["stream:opened"]

    await stage.run(feed, lambda it: end(it, False))
    sim.power_loss()
    assert await feed.get("message") == "ab"
    assert [status.state for status in await feed.ask("list")] == ([] if discard else [state])


@pytest.mark.parametrize("commit", [trio.lowlevel.checkpoint, lambda: trio.sleep(0), "save"])
async def test_a_commit_that_would_never_run_is_refused_and_nothing_is_discarded(sim, stage, feed, commit):
    await feed.write("a")
    with pytest.raises(InvalidInputError, match="plain function"):
        await stage.run(feed, lambda it: it.streams.open("s").close(commit=commit, discard=True))
    assert await feed.write("b") == [1]


async def test_a_discard_spares_a_stream_that_its_commit_has_opened_under_the_same_id(sim, stage, feed):
    def script(it):
        def begin_again():
            it.streams.delete("s")
            it.streams.open("s").append("new")

        it.streams.open("s").close(commit=begin_again, discard=True)

    await stage.run(feed, script)
    assert (await feed.status()).cursor == 1


async def test_appends_that_are_rolled_back_leave_no_gap(sim, stage, feed):
    async def script(it):
        writer = it.streams.open("s")
        writer.append("a")
        with contextlib.suppress(KeyError), it.storage.transaction():
            writer.append("undone")
            writer.close()
            raise KeyError
        with pytest.raises(TransactionError), it.storage.transaction():
            writer.append("undone")
            await trio.sleep(1)
        return writer.cursor, writer.append("b"), writer.close()

    assert await stage.run(feed, script) == (1, 1, None)
    assert await values(feed.follow()) == ["a", "b"]


def roll_back(it):
    with contextlib.suppress(KeyError), it.storage.transaction():
        writer = it.streams.open("s")
        raise KeyError
    return writer


def discard(it):
    writer = it.streams.open("s")
    writer.append("old")
    writer.close(discard=True)
    return writer


def wipe(it):
    writer = it.streams.open("s")
    writer.append("old")
    it.storage.delete_all()
    return writer


@pytest.mark.parametrize("lose", [roll_back, discard, wipe])
async def test_the_writer_of_a_stream_that_is_gone_cannot_touch_its_successor(sim, stage, feed, lose):
    def script(it):
        stale = lose(it)
        assert it.streams.status("s") is None
        it.streams.open("s").append("new")
        with pytest.raises(StreamClosedError, match="deleted"):
            stale.append("stale")
        with pytest.raises(StreamClosedError, match="deleted"):
            _ = stale.cursor
        stale.error("stale")

    await stage.run(feed, script)
    await feed.write(close=True)
    assert await values(feed.follow()) == ["new"]


async def test_a_status_tells_when_the_stream_last_changed(sim, feed):
    start, second = sim.now(), timedelta(seconds=1)
    await feed.write(tag="t", metadata=[1])
    assert (await feed.status()).updated_at == start
    await sim.advance(1)
    await feed.write("a")
    await sim.advance(1)
    live = await feed.status()
    assert (live.updated_at, live.closed_at) == (start + second, None)
    await feed.end("error", "cut")
    times = {"created_at": start, "updated_at": start + 2 * second, "closed_at": start + 2 * second}
    assert await feed.status() == StreamStatus(
        stream_id="s", state="errored", cursor=1, tag="t", metadata=[1], error="cut", **times
    )


@pytest.mark.parametrize(
    ("filters", "ids"),
    [
        ({}, "badc"),
        ({"tag": "x"}, "bdc"),
        ({"state": "streaming"}, "bc"),
        ({"state": "completed", "tag": "x"}, "d"),
        ({"state": "errored"}, ""),
        ({"tag": "unknown"}, ""),
    ],
)
async def test_a_list_is_newest_first_and_then_by_id_and_can_be_paged(sim, feed, filters, ids):
    await feed.write(id="c", tag="x")
    await feed.write(id="d", tag="x", close=True)
    await sim.advance(1)
    await feed.write(id="b", tag="x")
    await feed.write(id="a", close=True)
    listed, paged = await feed.ask("list", **filters), []
    while page := await feed.ask("list", limit=1, after=paged[-1] if paged else None, **filters):
        paged += page
    assert "".join(status.stream_id for status in listed) == ids
    assert paged == listed


async def test_a_list_has_a_hundred_streams_unless_more_are_asked_for(sim, stage, feed):
    await stage.run(feed, lambda it: [it.streams.open(str(i)).cursor for i in range(101)])
    assert (len(await feed.ask("list")), len(await feed.ask("list", limit=200))) == (100, 101)


@pytest.mark.parametrize("options", [{"state": "done"}, {"limit": 0}, {"tag": 1}, {"after": "s"}])
async def test_a_bad_filter_is_refused(sim, feed, options):
    with pytest.raises(InvalidInputError, match=next(iter(options))):
        await feed.ask("list", **options)


async def test_only_a_stream_that_has_ended_is_deleted_and_its_chunks_go_with_it(sim, host, feed):
    assert await feed.ask("delete", "s") is False
    await feed.write(1, 2)
    await feed.write(3, id="other")
    with pytest.raises(UsageError, match="has not ended"):
        await feed.ask("delete", "s")
    await feed.end("close")
    assert [await feed.ask("delete", "s") for _ in range(2)] == [True, False]
    assert query(host.path(feed), "SELECT chunk FROM _ah_chunks") == [("3",)]
    assert await feed.write("again") == [0]


async def test_each_change_of_state_is_one_event(sim, stage, feed):
    await feed.write(1)
    await feed.write(2, close=True)
    await feed.ask("delete", "s")
    await feed.end("error", "cut", discard=True)
    s = {"stream_id": "s"}
    assert [(event.type, event.payload) for event in stage.events if event.source == "streams"] == [
        ("stream:opened", s),
        ("stream:closed", s),
        ("stream:deleted", s),
        ("stream:opened", s),
        ("stream:errored", {**s, "reason": "cut"}),
        ("stream:deleted", s),
    ]
