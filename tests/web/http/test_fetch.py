"""`stub.fetch`."""

import asyncio

import pytest
import trio
from starlette.background import BackgroundTask
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, PlainTextResponse, Response, StreamingResponse

from actorhost import Capability, DurableObject, InvalidInputError, Lifecycle, ObjectResetError, UsageError, aio
from tests.web.http.site import Site, body_of, request, where

pytestmark = pytest.mark.usefixtures("either_process")

HEADERS = {"x-made-by": "site"}


async def plain(site, request):
    return Response(await request.body(), 201, HEADERS)


async def echo(site, request):
    return StreamingResponse(request.stream(), 201, HEADERS)


async def from_a_thread(site, request):
    return StreamingResponse(iter([await request.body()]), 201, HEADERS)


async def file(site, request):
    path = request.scope["folder"] / "upload"
    path.write_bytes(await request.body())
    return FileResponse(path, 201, HEADERS)


def through_another_object(handler):
    async def front(site, request):
        if site.ctx.id.name == "back":
            return await handler(site, request)
        return await site.ctx.get(Site, "back").fetch(request)

    return front


async def round_trip(opening, folder):
    sent = request(b"ab", b"c" * 100_000)
    sent.scope["folder"] = folder
    async with opening as host:
        response = await host.get(Site, "a").fetch(sent)
        assert (response.status_code, response.headers["x-made-by"]) == (201, "site")
        assert await body_of(response) == b"ab" + b"c" * 100_000


each_kind = pytest.mark.parametrize("handler", [plain, echo, from_a_thread, file])
each_route = pytest.mark.parametrize("route", [lambda handler: handler, through_another_object], ids=["direct", "via"])


@each_kind
@each_route
async def test_a_response_reaches_a_trio_caller(sim, tmp_path, handler, route):
    await round_trip(sim.open_host([Site], env=route(handler)), tmp_path)


@each_kind
@each_route
def test_a_response_reaches_an_asyncio_caller(tmp_path, handler, route):
    asyncio.run(round_trip(aio.open_host(tmp_path / "data", [Site], env=route(handler)), tmp_path))


def test_an_asyncio_caller_may_have_read_the_body_already(tmp_path):
    async def main():
        sent = request(b"a", b"b")
        await sent.body()
        async with aio.open_host(tmp_path, [Site], env=plain) as host:
            return (await host.get(Site, "a").fetch(sent)).body

    assert asyncio.run(main()) == b"ab"


def test_a_body_that_broke_off_never_passes_for_a_whole_one(tmp_path):
    async def read_twice(site, request):
        for _ in range(2):
            with pytest.raises(ClientDisconnect):
                await request.body()
        return Response(b"refused twice")

    async def receive():
        return {"type": "http.disconnect"}

    async def main():
        async with aio.open_host(tmp_path, [Site], env=read_twice) as host:
            return (await host.get(Site, "a").fetch(Request(request().scope, receive))).body

    assert asyncio.run(main()) == b"refused twice"


async def test_caller_and_object_share_no_response(sim):
    kept = PlainTextResponse("hello")
    kept.headers["x-kept"] = "yes"

    async def handler(site, request):
        return kept

    async with sim.open_host([Site], env=handler) as host:
        first = await host.get(Site, "a").fetch(request())
        first.set_cookie("session", "alice")
        assert first.headers["set-cookie"] and (b"x-kept", b"yes") in first.raw_headers
        assert "set-cookie" not in (await host.get(Site, "a").fetch(request())).headers


async def test_what_is_not_a_request_or_a_response_is_refused(sim):
    async def handler(site, request):
        return "hello"

    async with sim.open_host([Site], env=handler) as host:
        with pytest.raises(InvalidInputError, match="Request"):
            await host.get(Site, "a").fetch("/path")
        with pytest.raises(UsageError, match=r"Site\.fetch must return"):
            await host.get(Site, "a").fetch(request())


# The output gate


async def write_and_answer(site, request):
    await site.put("n", 1)
    return Response(b"1")


async def write_and_stream(site, request):
    async def chunks():
        for n in range(1, 4):
            await site.put("n", n)
            yield str(n)

    await site.put("n", 0)
    return StreamingResponse(chunks())


@pytest.mark.parametrize(
    ("handler", "chunks", "stored"), [(write_and_answer, 0, 1), *((write_and_stream, n, n) for n in range(4))]
)
async def test_what_the_caller_has_seen_survives_power_loss(sim, handler, chunks, stored):
    async with sim.open_host([Site], env=handler) as host:
        site = host.get(Site, "a")
        response = await site.fetch(request())
        for _ in range(chunks):
            await anext(response.body_iterator)
        sim.power_loss()
        assert await sim.retry(site.get, "n") == stored


async def test_a_chunk_whose_write_cannot_be_synced_never_arrives(sim):
    async with sim.open_host([Site], env=write_and_stream) as host:
        response = await host.get(Site, "a").fetch(request())
        assert await anext(response.body_iterator) == b"1"
        with sim.failing_disk(), pytest.raises(ObjectResetError):
            await anext(response.body_iterator)


# Streams that end early


async def endless(site, request):
    async def chunks():
        try:
            yield b"first"
            await trio.sleep_forever()
        finally:
            await site.put("ended", True)

    return StreamingResponse(chunks())


async def test_a_kill_mid_stream_is_an_error_and_not_an_end(sim):
    async with sim.open_host([Site], env=endless) as host:
        site = host.get(Site, "a")
        response = await site.fetch(request())
        await anext(response.body_iterator)
        await host.kill(site)
        with pytest.raises(ObjectResetError):
            await anext(response.body_iterator)
        assert await site.get("ended") is None


@each_route
@pytest.mark.parametrize("leaving", ["close", "drop", "cancel"])
async def test_the_generator_ends_inside_its_object_when_the_reader_leaves(sim, leaving, route):
    async with sim.open_host([Site], env=route(endless)) as host:
        site = host.get(Site, "a")
        producer = host.get(Site, "back") if route is through_another_object else site
        response = await site.fetch(request())
        await anext(response.body_iterator)
        if leaving == "close":
            await response.body_iterator.aclose()
        elif leaving == "drop":
            del response
        else:
            with trio.move_on_after(1):
                await anext(response.body_iterator)
        await sim.advance(60)
        assert not host.is_resident(site) and not host.is_resident(producer)
        assert await producer.get("ended")


async def test_a_stream_whose_caller_gave_up_does_not_keep_the_object_awake(sim):
    async def slow(site, request):
        await trio.sleep(5)
        return await endless(site, request)

    async with sim.open_host([Site], env=slow) as host:
        with trio.move_on_after(1):
            await host.get(Site, "a").fetch(request())
        await sim.advance(60)
        assert not host.is_resident(host.get(Site, "a"))


async def test_an_error_in_the_generator_reaches_the_reader(sim):
    async def handler(site, request):
        async def chunks():
            yield b"first"
            raise LookupError("no more")

        return StreamingResponse(chunks())

    async with sim.open_host([Site], env=handler) as host:
        with pytest.raises(LookupError, match="no more"):
            await body_of(await host.get(Site, "a").fetch(request()))


# Background work


@pytest.mark.parametrize("read", [True, False])
@pytest.mark.parametrize("inner", [plain, echo])
async def test_background_work_runs_once_in_the_object_and_holds_up_no_response(sim, inner, read):
    async def handler(site, request):
        async def afterwards():
            await trio.sleep(60)
            await site.put("runs", (await site.get("runs") or 0) + 1)

        response = await inner(site, request)
        response.background = BackgroundTask(afterwards)
        return response

    async with sim.open_host([Site], env=handler) as host:
        site = host.get(Site, "a")
        response = await site.fetch(request(b"hello"))
        assert not read or await body_of(response) == b"hello"
        del response
        assert await site.get("runs") is None
        await sim.advance(61)
        assert await site.get("runs") == 1


@pytest.mark.parametrize("streamed", [False, True])
async def test_background_work_does_not_begin_if_the_response_was_lost(sim, streamed):
    mailed = []

    async def mail():
        mailed.append("receipt")

    async def handler(site, request):
        async def chunks():
            yield b"paying"
            await site.put("paid", True)

        if streamed:
            return StreamingResponse(chunks(), background=BackgroundTask(mail))
        await site.put("paid", True)
        return Response(background=BackgroundTask(mail))

    async with sim.open_host([Site], env=handler) as host:
        await host.get(Site, "a").get("paid")
        with sim.failing_disk(), pytest.raises(ObjectResetError):
            await body_of(await host.get(Site, "a").fetch(request()))
        await sim.advance(60)
    assert mailed == []


async def test_a_failure_in_background_work_is_logged(sim, caplog):
    async def handler(site, request):
        return Response(b"fine", background=BackgroundTask(int, "not a number"))

    async with sim.open_host([Site], env=handler) as host:
        assert await body_of(await host.get(Site, "a").fetch(request())) == b"fine"
    assert "not a number" in caplog.text


# Capabilities


class Offered(Capability):
    def __init__(self, name, asked):
        self.name, self.asked = name, asked

    async def on_request(self, request):
        self.asked.append(self.name)
        return Response(self.name) if self.name in request.query_params else None


class Composed(DurableObject):
    def __init__(self, ctx, env):
        super().__init__(ctx, env)
        Lifecycle.install(self).use(Offered("first", env)).use(Offered("second", env))

    async def on_request(self, request):
        return await Offered("own", self.env).on_request(request)


@pytest.mark.parametrize(
    ("query", "expected", "status", "body"),
    [
        ("own&second&first", ["first"], 200, b"first"),
        ("own&second", ["first", "second"], 200, b"second"),
        ("own", ["first", "second", "own"], 200, b"own"),
        ("", ["first", "second", "own"], 404, b"Not Found"),
    ],
)
async def test_capabilities_are_asked_in_order_and_then_the_object(sim, query, expected, status, body):
    asked = []
    async with sim.open_host([Composed], env=asked) as host:
        response = await host.get(Composed, "a").fetch(request(query=query))
    assert (asked, response.status_code, response.body) == (expected, status, body)


async def test_a_request_made_in_process_has_the_path_parameters_of_one_from_the_network(sim):
    async with sim.open_host([Site], env=where) as host:
        assert (await host.get(Site, "a").fetch(request())).body == b'["a",""]'
