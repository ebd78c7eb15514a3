"""`retain_for`: streams that have ended are deleted as they grow old."""

import shutil
from datetime import timedelta

import pytest

from actorhost import Agent, InvalidInputError, Streams
from actorhost.capabilities.streams import streams
from tests.capabilities.streams.rig import Feed, values
from tests.formats.keeper import KEPT, Alarmed, Keeper

HOUR, DAY = 3600, 86400


class Log(Agent):
    async def write(self, id, *chunks, end="close"):
        writer = self.streams.open(id)
        for chunk in chunks:
            writer.append(chunk)
        if end:
            getattr(writer, end)()

    async def delete(self, id):
        self.streams.delete(id)

    async def state(self):
        return [each.stream_id for each in self.streams.list()], self.ctx.storage.get_alarm()


@pytest.fixture
def expired(sim):
    """An `on_event` that notes which streams are deleted, and after how many seconds."""

    class Expired(list):
        def __call__(self, event):
            if event.type == "stream:deleted":
                self.append((event.payload["stream_id"], (event.timestamp - start).total_seconds()))

    start = sim.now()
    return Expired()


@pytest.mark.parametrize("open", ["open_host", "open_cluster"])
async def test_a_stream_expires_counting_from_its_end_with_no_call_and_a_live_one_never(
    sim, monkeypatch, expired, open
):
    monkeypatch.setattr(Log, "retain_streams_for", "1 day")
    async with getattr(sim, open)([Log], on_event=expired) as host:
        log = host.get(Log, "l")
        await log.write("closed", 1)
        await log.write("errored", 1, end=None)
        await log.write("live", 1, end=None)
        await sim.settle()
        await sim.advance(HOUR)
        await log.write("errored", end="error")
        await host.kill(log)
        await sim.advance(9 * DAY)
        assert expired == [("closed", DAY), ("errored", DAY + HOUR)]
        assert await log.state() == (["live"], None)
        await log.write("closed", "its id is free")


@pytest.mark.parametrize(
    ("old", "new", "when"),
    [(None, None, None), (None, HOUR, HOUR), (DAY, HOUR, HOUR), (HOUR, DAY, DAY), (1, None, None)],
)
async def test_a_changed_setting_applies_to_old_streams_from_the_next_wake(sim, monkeypatch, expired, old, new, when):
    monkeypatch.setattr(Log, "retain_streams_for", old)
    async with sim.open_host([Log], on_event=expired) as host:
        await host.get(Log, "l").write("s")
        await host.evict(host.get(Log, "l"))
        monkeypatch.setattr(Log, "retain_streams_for", new)
        await host.get(Log, "l").state()
        await sim.advance(2 * DAY)
    assert expired == ([("s", when)] if when else [])


async def test_deleting_by_hand_leaves_no_wake(sim, monkeypatch):
    monkeypatch.setattr(Log, "retain_streams_for", DAY)
    async with sim.open_host([Log]) as host:
        await (log := host.get(Log, "l")).write("s")
        assert await log.state() == (["s"], sim.now() + timedelta(days=1))
        await log.delete("s")
        assert await log.state() == ([], None)


@pytest.mark.parametrize("limit", ["EXPIRED_STREAMS_PER_TURN", "EXPIRED_CHUNKS_PER_TURN"])
async def test_many_that_expire_at_once_go_in_several_turns(sim, monkeypatch, limit):
    monkeypatch.setattr(Log, "retain_streams_for", HOUR)
    monkeypatch.setattr(streams, limit, 2)
    events = []
    async with sim.open_host([Log], on_event=lambda event: events.append(event.type)) as host:
        for id in "abcde":
            await host.get(Log, "l").write(id, 1)
        await sim.advance(HOUR + 1)
    assert (events.count("job:started"), events.count("stream:deleted")) == (3, 5)


async def test_a_reader_that_has_begun_gets_all_of_a_stream_that_expires(sim, stage, monkeypatch):
    monkeypatch.setattr(Feed, "options", {"retain_for": 5})
    async with stage.open([Feed]) as host:
        await (feed := host.get(Feed, "f")).write(*range(250), close=True)
        chunks = aiter(feed.follow())
        assert (await anext(chunks)).chunk == 0
        await sim.advance(6)
        assert await feed.status() is None
        assert await values(chunks) == list(range(1, 250))


@pytest.mark.parametrize("name", ["0.1.0", "0.1.0-killed"])
async def test_a_stream_from_the_first_version_is_whole_and_then_expires(sim, monkeypatch, expired, name):
    shutil.copytree(KEPT / name, sim.directory, dirs_exist_ok=True)
    monkeypatch.setattr(Keeper, "retain_streams_for", HOUR)
    async with sim.open_host([Alarmed, Keeper], env=[], on_event=expired) as host:
        await sim.advance(4 * HOUR)
        await (keeper := host.get(Keeper, "k")).go()
        await sim.settle()
        assert (await keeper.contents())[2] == ["before", "after"]
        await sim.advance(2 * HOUR)
    assert expired == [("log", 5 * HOUR)]


@pytest.mark.parametrize("bad", ["soon", -1, True])
def test_a_bad_retention_is_refused_by_name(bad):
    with pytest.raises(InvalidInputError, match="retain_for"):
        Streams(retain_for=bad)
    with pytest.raises(InvalidInputError, match=r"Bad\.retain_streams_for"):
        type("Bad", (Agent,), {"retain_streams_for": bad})
