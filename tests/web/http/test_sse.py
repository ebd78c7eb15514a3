"""A stream as Server-Sent Events."""

import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
import trio

from actorhost import Agent
from actorhost.web import App, stream_events
from tests.web.http.site import body_of, client_of, request

pytestmark = pytest.mark.usefixtures("either_process")

UP_TO_DATE = {"event": "up-to-date", "data": "{}"}
DONE = {"event": "done", "data": "{}"}


class Feed(Agent):
    async def on_request(self, request):
        return stream_events(self.streams, "s", request, start=self.env)

    async def append(self, *chunks):
        writer = self.streams.open("s")
        for chunk in chunks:
            writer.append(chunk)

    async def end(self, how="close", *args, last=(), **options):
        await self.append(*last)
        getattr(self.streams.open("s"), how)(*args, **options)

    async def wipe(self):
        self.ctx.storage.delete_all()


def parse(body):
    blocks = [dict(line.split(": ", 1) for line in block.splitlines()) for block in body.decode().split("\n\n")]
    return [block for block in blocks if "data" in block]


def message(seq, data):
    return {"id": str(seq), "data": json.dumps(data)}


async def caught_up(feed):
    response, body = await feed.fetch(request()), b""
    with trio.fail_after(1):
        while UP_TO_DATE not in parse(body):
            body += await anext(response.body_iterator)
    return response


async def test_an_unknown_stream_is_a_404(sim):
    async with sim.open_host([Feed]) as host:
        assert (await host.get(Feed, "a").fetch(request())).status_code == 404


@pytest.mark.parametrize("count", [0, 1, 100, 250])
async def test_a_finished_stream_is_replayed_in_full(sim, count):
    async with sim.open_host([Feed]) as host:
        await host.get(Feed, "a").end(last=range(count))
        response = await host.get(Feed, "a").fetch(request())
        assert response.headers["content-type"].startswith("text/event-stream")
        assert response.headers["cache-control"] == "no-cache"
        assert parse(await body_of(response)) == [*(message(n, n) for n in range(count)), UP_TO_DATE, DONE]


@pytest.mark.parametrize(
    ("start", "last", "query", "first"),
    [
        (None, "", "from=2", 2),
        (None, "0", "", 1),
        (None, " 0 ", "from=3", 1),
        (0, "2", "from=3", 0),
        (2, "junk", "", 2),
        (None, "", "from=", 0),
        (None, "-7", "", 0),
        (None, "3", "", 4),
        (None, "9" * 18, "", 4),
    ],
)
async def test_it_begins_at_start_or_after_the_last_event_id_or_at_from(sim, start, last, query, first):
    async with sim.open_host([Feed], env=start) as host:
        await host.get(Feed, "a").end(last=range(4))
        response = await host.get(Feed, "a").fetch(request(query=query, last_event_id=last))
        assert parse(await body_of(response)) == [*(message(n, n) for n in range(first, 4)), UP_TO_DATE, DONE]


@pytest.mark.parametrize("value", ["x", "1.5", "1_0", "٣", "9" * 19])
async def test_a_position_that_is_no_whole_number_is_a_400(sim, value):
    async with sim.open_host([Feed]) as host:
        await host.get(Feed, "a").end()
        for bad in request(last_event_id=value), request(query=f"from={value}"):
            assert (await host.get(Feed, "a").fetch(bad)).status_code == 400


@pytest.mark.parametrize("discard", [False, True])
@pytest.mark.parametrize(
    ("how", "ending"), [(["close"], DONE), (["error", "a\nb"], {"event": "errored", "data": '{"reason":"a\\nb"}'})]
)
async def test_a_live_reader_gets_the_last_chunks_and_the_ending(sim, how, ending, discard):
    async with sim.open_host([Feed]) as host:
        feed = host.get(Feed, "a")
        await feed.append("old")
        response = await caught_up(feed)
        await feed.append("new")
        assert parse(await anext(response.body_iterator)) == [message(1, "new")]
        await feed.end(*how, last=["last"], discard=discard)
        assert parse(await body_of(response)) == [message(2, "last"), ending]


async def test_a_wiped_stream_ends_in_an_error(sim):
    async with sim.open_host([Feed]) as host:
        feed = host.get(Feed, "a")
        await feed.append()
        response = await caught_up(feed)
        await feed.wipe()
        assert [event["event"] for event in parse(await body_of(response))] == ["errored"]


async def test_silence_brings_a_comment_every_30_seconds_and_loses_nothing(sim):
    async with sim.open_host([Feed]) as host:
        feed = host.get(Feed, "a")
        await feed.append()
        response, began = await caught_up(feed), trio.current_time()
        for beat in (30, 60):
            assert (await anext(response.body_iterator)).startswith(b":")
            assert trio.current_time() - began == pytest.approx(beat, abs=0.1)
        await feed.end(last=["late"])
        assert parse(await body_of(response)) == [message(0, "late"), DONE]


@pytest.mark.parametrize(
    ("chunk", "expected"),
    [
        ("a\n\nevent: done\r\nid: 9\u2028🦀", "a\n\nevent: done\r\nid: 9\u2028🦀"),
        ({1: (b"hi", {None}), (1, 2): Decimal("1.10")}, {"1": ["aGk=", [None]], "[1, 2]": "1.10"}),
        ([datetime(2030, 1, 2, tzinfo=UTC), timedelta(minutes=1)], ["2030-01-02T00:00:00+00:00", 60]),
        (float("inf"), None),
    ],
)
async def test_a_chunk_is_one_event_of_plain_json(sim, chunk, expected):
    async with sim.open_host([Feed]) as host:
        await host.get(Feed, "a").end(last=[chunk])
        event, *rest = parse(await body_of(await host.get(Feed, "a").fetch(request())))
    assert (event["id"], json.loads(event["data"]), rest) == ("0", expected, [UP_TO_DATE, DONE])


async def test_a_reset_ends_the_events_so_that_the_client_resumes(sim):
    async def kill_soon():
        await trio.sleep(1)
        await host.kill(feed)

    async with sim.open_host([Feed]) as host, client_of(App(host)) as client, trio.open_nursery() as nursery:
        feed = host.get(Feed, "a")
        await feed.append("first")
        nursery.start_soon(kill_soon)
        assert parse((await client.get("/Feed/a")).content) == [message(0, "first"), UP_TO_DATE]


@pytest.mark.parametrize(("accept", "status"), [("text/event-stream", 200), ("*/*", 503)])
async def test_only_an_event_source_is_told_to_reconnect_in_place_of_a_503(sim, accept, status):
    sim.kill_at("call:fetch")
    async with sim.open_host([Feed]) as host, client_of(App(host)) as client:
        response = await client.get("/Feed/a", headers={"accept": accept})
    assert (response.status_code, response.text.startswith("retry:")) == (status, status == 200)
