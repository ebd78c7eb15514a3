"""Under any server, the app cuts off an upload or a reader that has stalled, and no client that is merely slow."""

import itertools

import pytest
import trio
from starlette.responses import PlainTextResponse, Response, StreamingResponse

from actorhost.web import App
from tests.web.http.site import Site

pytestmark = pytest.mark.usefixtures("either_process")

HOUR = 3600


async def exchange(sim, handler, *, upload=(), read_seconds=lambda body: 0, method="POST"):
    """Gives the status, the body, and whether that was ended. `upload` has the seconds before each of its chunks."""
    parts, sent = iter(upload), []
    due = None

    async def receive():
        nonlocal parts, due
        if parts is None:
            await trio.sleep_forever()
        if due is None:
            seconds, body = next(parts, (0, None))
            due = trio.current_time() + seconds, body
        await trio.sleep_until(due[0])
        body, due = due[1], None
        parts = None if body is None else parts
        return {"type": "http.request", "body": body or b"", "more_body": body is not None}

    async def send(message):
        await trio.sleep(read_seconds(message.get("body", b"")))
        sent.append(message)

    async with sim.open_host([Site], env=handler) as host:
        with trio.fail_after(2 * HOUR):
            await App(host)({"type": "http", "method": method, "path": "/Site/a", "headers": []}, receive, send)
    start, *rest = sent
    return start["status"], b"".join(m.get("body", b"") for m in rest), bool(rest) and not rest[-1].get("more_body")


async def count(site, request):
    return PlainTextResponse(str(len(await request.body())))


@pytest.mark.parametrize(
    "upload",
    [[(HOUR, b"x")], [(0, b"x" * 2**20), (61, b"x")], itertools.repeat((10, b"x"))],
    ids=["never begins", "stops", "trickles"],
)
async def test_an_upload_that_stalls_gets_408(sim, upload):
    assert (await exchange(sim, count, upload=upload))[0] == 408


async def test_an_echo_of_an_upload_that_stalls_is_cut_off_and_not_ended(sim):
    async def echo(site, request):
        return StreamingResponse(request.stream())

    assert await exchange(sim, echo, upload=[(0, b"one"), (HOUR, b"two")]) == (200, b"one", False)


@pytest.mark.parametrize("upload", [[(10, b"x" * 3000)] * 50, [(59, b"x" * 50_000)] * 3], ids=["steady", "in bursts"])
async def test_a_slow_upload_arrives(sim, upload):
    assert await exchange(sim, count, upload=upload) == (200, b"150000", True)


async def test_the_time_that_an_object_takes_to_read_does_not_count_against_an_upload(sim):
    async def dawdle(site, request):
        await trio.sleep(300)
        async for _ in request.stream():
            await trio.sleep(300)
        return PlainTextResponse("read")

    assert await exchange(sim, dawdle, upload=[(1, b"x")] * 3) == (200, b"read", True)


@pytest.mark.parametrize("media_type", ["text/event-stream", "text/plain"])
async def test_a_reader_that_stops_is_cut_off_and_its_generator_closed(sim, media_type):
    closed = []

    async def endless(site, request):
        async def chunks():
            try:
                yield b"first"
                while True:
                    yield b"more"
            finally:
                closed.append(True)

        return StreamingResponse(chunks(), media_type=media_type)

    answer = await exchange(sim, endless, method="GET", read_seconds=lambda body: HOUR * (body == b"more"))
    assert (answer, closed) == ((200, b"first", False), [True])


LARGE = bytes(range(256)) * 4001


async def large(site, request):
    return Response(LARGE)


async def test_a_reader_of_a_large_body_that_stops_is_cut_off(sim):
    assert await exchange(sim, large, read_seconds=lambda body: HOUR * bool(body)) == (200, b"", False)


async def test_a_slow_reader_gets_all_of_a_large_body(sim):
    assert await exchange(sim, large, read_seconds=lambda body: len(body) / 2000) == (200, LARGE, True)


async def test_a_long_poll_and_a_quiet_stream_are_left_open(sim):
    async def quiet(site, request):
        async def chunks():
            yield b"one"
            await trio.sleep(600)
            yield b"two"

        await request.body()
        await trio.sleep(600)
        return StreamingResponse(chunks(), media_type="text/event-stream")

    assert await exchange(sim, quiet, method="GET") == (200, b"onetwo", True)
