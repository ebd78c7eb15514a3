import contextlib
import gc

import pytest
import trio

from actorhost import Chunk, InvalidInputError, ObjectResetError, StreamNotFoundError, StreamSerializationError
from tests.capabilities.streams.rig import Listener, Token, values
from tests.host.stage import outcome


@pytest.mark.parametrize(("start", "first"), [(0, 0), (-5, 0), (101, 101), (250, 250), (10**30, 250)])
async def test_a_read_begins_at_its_start(sim, feed, start, first):
    await feed.write(*map(str, range(250)), close=True)
    assert [chunk async for chunk in feed.follow(start)] == [Chunk(seq, str(seq)) for seq in range(first, 250)]


@pytest.mark.parametrize("how", ["close", "error"])
async def test_readers_replay_then_follow_and_end_quietly_with_the_stream(sim, feed, nursery, how):
    await feed.write("a", "b")
    listeners = [Listener(nursery, feed.follow(start)) for start in (0, 1, 3)]
    await sim.advance(1)
    await feed.write("c")
    await sim.advance(1)
    assert [("".join(one.heard), one.ended) for one in listeners] == [("abc", False), ("bc", False), ("", False)]
    await feed.write("d")
    await feed.end(how)
    await sim.advance(1)
    assert [("".join(one.heard), one.ended) for one in listeners] == [("abcd", True), ("bcd", True), ("d", True)]


async def test_an_unknown_stream_cannot_be_read(sim, feed):
    with pytest.raises(StreamNotFoundError, match="no stream 's'"):
        await values(feed.follow())


@pytest.mark.parametrize(
    "options", [{"start": "3"}, {"start": 1.0}, {"start": True}, {"batch_size": 0}, {"on_up_to_date": trio.sleep}]
)
async def test_bad_options_are_refused_before_anything_is_read(sim, stage, feed, options):
    await feed.write()
    with pytest.raises(InvalidInputError, match=next(iter(options))):
        await stage.run(feed, lambda it: it.streams.read_batches("s", **options))


async def test_chunks_are_rebuilt_as_the_type_that_the_reader_names(sim, feed):
    await feed.write(Token("a"), close=True)
    assert await values(feed.follow(type=Token)) == [Token("a")]
    assert await values(feed.follow()) == [{"text": "a"}]


async def test_a_chunk_that_does_not_fit_raises_in_its_place_and_can_be_skipped(sim, feed):
    await feed.write(Token("a"), 7, Token("c"), close=True)
    chunks = feed.follow(type=Token)
    assert await anext(chunks) == Chunk(0, Token("a"))
    with pytest.raises(StreamSerializationError, match=r"at seq 1 of 's'.*Token"):
        await anext(chunks)
    assert await values(feed.follow(2, type=Token)) == [Token("c")]


@pytest.mark.parametrize(("count", "replayed"), [(0, []), (2, [[0, 1]]), (3, [[0, 1], [2]])])
async def test_batches_are_bounded_and_up_to_date_comes_once_after_the_replay(
    sim, stage, feed, nursery, count, replayed
):
    async def listen():
        async for batch in feed.batches(batch_size=2):
            stage.log.append(batch)

    await feed.write(*range(count))
    nursery.start_soon(listen)
    await sim.advance(1)
    await feed.write("a", "b", "c", close=True)
    await sim.advance(1)
    assert stage.log == [*replayed, "up to date", ["a", "b"], ["c"]]


async def test_a_batch_has_a_hundred_chunks_by_default(sim, stage, feed):
    await feed.write(*range(150), close=True)
    assert [len(batch) async for batch in feed.batches()] == [100, 50]
    assert stage.log == ["up to date"]


async def test_a_reader_gets_up_to_date_though_there_is_always_another_chunk(sim, stage, feed):
    await feed.write("a")
    batches = feed.batches()
    assert await anext(batches) == ["a"]
    await feed.write("b")
    assert await anext(batches) == ["b"]
    assert stage.log == ["up to date"]


async def test_a_reader_never_sees_what_was_rolled_back(sim, stage, feed, nursery):
    def script(it):
        with contextlib.suppress(KeyError), it.storage.transaction():
            writer = it.streams.open("s")
            writer.append("undone")
            writer.close(discard=True)
            raise KeyError

    await feed.write("a")
    listener = Listener(nursery, feed.follow())
    await sim.advance(1)
    await stage.run(feed, script)
    await sim.advance(1)
    await feed.write("b")
    await sim.advance(1)
    assert (listener.heard, listener.ended) == (["a", "b"], False)


@pytest.mark.parametrize("how", ["close", "error"])
async def test_those_who_are_reading_get_all_of_a_stream_that_is_discarded(sim, feed, how):
    await feed.write(*range(250))
    slow, quick = feed.follow(), feed.follow(200)
    await anext(slow), await anext(quick)
    await feed.write(250)
    await feed.end(how, discard=True)
    await feed.write("of another stream")
    assert (await values(slow), await values(quick)) == ([*range(1, 251)], [*range(201, 251)])


@pytest.mark.parametrize(
    "remove", [lambda it: it.storage.delete_all(), lambda it: (it.streams.open("s").close(), it.streams.delete("s"))]
)
async def test_a_reader_ends_with_a_deleted_stream_and_reads_nothing_of_its_successor(
    sim, stage, feed, nursery, remove
):
    await feed.write("a")
    listener = Listener(nursery, feed.follow())
    await sim.advance(1)
    await stage.run(feed, lambda it: (remove(it), [it.streams.open("s").append("new") for _ in range(3)]))
    await sim.advance(1)
    assert (listener.heard, listener.ended) == (["a"], True)


async def test_a_read_that_is_cancelled_or_broken_off_can_go_on_with_nothing_lost(sim, stage, feed):
    async def script(it):
        writer, reader, seen = it.streams.open("s"), it.streams.read("s"), []
        for chunk in "abc":
            writer.append(chunk)
        async for chunk in reader:
            seen.append(chunk.chunk)
            break
        for timeout in (0, 1):
            with trio.move_on_after(timeout):
                async for chunk in reader:
                    seen.append(chunk.chunk)
        writer.append("d")
        writer.close()
        return seen + await values(reader)

    assert await stage.run(feed, script) == [*"abcd"]


async def test_closing_a_reader_ends_a_read_that_is_waiting(sim, stage, feed):
    async def script(it):
        reader = it.streams.read("s")
        async with trio.open_nursery() as nursery:
            listener = Listener(nursery, reader)
            await trio.sleep(1)
            await reader.aclose()
        return listener.heard, listener.ended

    await feed.write("a")
    assert await stage.run(feed, script) == (["a"], True)


async def test_a_reader_keeps_the_object_awake_only_while_its_caller_listens(sim, stage, host, feed, nursery):
    await feed.write("a")
    listener = Listener(nursery, feed.follow())
    await sim.advance("1 hour")
    assert (host.is_resident(feed), stage.starts) == (True, ["f"])
    listener.scope.cancel()
    await sim.advance(11)
    assert not host.is_resident(feed)


async def test_a_break_lets_the_object_sleep_and_warns_of_nothing(sim, host, feed, caplog, recwarn):
    await feed.write("a", "b")
    async for chunk in feed.follow():
        assert chunk == Chunk(0, "a")
        break
    await sim.advance(11)
    assert not host.is_resident(feed)
    gc.collect(1)
    assert (caplog.records, recwarn.list) == ([], [])


async def test_a_reader_that_shields_itself_does_not_outlive_its_object(sim, stage, host, feed):
    async def read(it):
        with trio.move_on_after(60, shield=True):
            stage.log.append(await outcome(values(it.streams.read("s"))))

    await feed.write()
    await stage.run(feed, lambda it: it.ctx.wait_until(read, it))
    await sim.advance(1)
    await host.kill(feed)
    await sim.advance(1)
    assert [type(error) for error in stage.log] == [ObjectResetError]
