"""What only a real connection shows."""

import asyncio
import contextlib

import httpx
import pytest
import trio
from starlette.responses import FileResponse, Response, StreamingResponse

from actorhost import aio
from actorhost.web import App
from tests.web.http.site import Site, served, where


@contextlib.asynccontextmanager
async def serving(folder, handler, root_path="", **options):
    async with (
        aio.open_host(folder / "data", [Site], env=handler) as host,
        served(App(host, **options), root_path=root_path) as client,
    ):
        yield host, client


@contextlib.asynccontextmanager
async def upload(client):
    """A chunked request whose response can be read while it is being sent, which httpx does not allow."""
    reader, writer = await asyncio.open_connection(client.base_url.host, client.base_url.port)
    writer.write(b"POST /Site/a HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n")
    with contextlib.closing(writer):
        yield reader, lambda data: writer.write(b"%x\r\n%b\r\n" % (len(data), data))


async def echo(site, request):
    return StreamingResponse(request.stream())


def test_a_body_is_echoed_while_it_is_still_being_sent(tmp_path):
    async def main():
        async with serving(tmp_path, echo) as (_, client), upload(client) as (reader, send):
            assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200")
            for data in (b"one", b"two", b""):
                send(data)
                expected = b"%x\r\n%b\r\n" % (len(data), data)
                assert await reader.readexactly(len(expected)) == expected
            assert (await client.post("/Site/a", content=b"x" * 2**21)).content == b"x" * 2**21

    asyncio.run(main())


def test_an_echo_that_passes_the_limit_is_cut_off_and_not_ended(tmp_path):
    async def main():
        async with serving(tmp_path, echo, max_body_bytes=4) as (_, client), upload(client) as (reader, send):
            send(b"one")
            await reader.readuntil(b"one\r\n")
            send(b"two")
            assert await reader.read() == b""

    asyncio.run(main())


def test_an_upload_that_is_too_large_or_abandoned_is_not_taken_for_a_whole_one(tmp_path, caplog):
    async def main():
        progress = asyncio.Queue()

        async def store(site, request):
            progress.put_nowait("began")
            try:
                await site.put("body", await request.body())
            finally:
                progress.put_nowait("ended")
            return Response()

        async with serving(tmp_path, store, max_body_bytes=4) as (host, client):
            async with upload(client) as (reader, send):
                send(b"one")
                await progress.get()
            await progress.get()
            async with upload(client) as (reader, send):
                send(b"too much")
                assert (await reader.readline()).startswith(b"HTTP/1.1 413")
            assert await host.get(Site, "a").get("body") is None

    asyncio.run(main())
    assert caplog.text == ""


@pytest.mark.parametrize("silent", [True, False])
def test_the_generator_ends_when_the_client_leaves(tmp_path, caplog, silent):
    async def main():
        ended = asyncio.Event()

        async def handler(site, request):
            async def chunks():
                try:
                    while True:
                        yield b"x" * 10_000
                        if silent:
                            await trio.sleep_forever()
                finally:
                    await site.put("ended", True)
                    ended.set()

            return StreamingResponse(chunks())

        async with serving(tmp_path, handler) as (host, client):
            async with upload(client) as (reader, send):
                send(b"")
                await reader.readuntil(b"xxx")
            await ended.wait()
            assert await host.get(Site, "a").get("ended")

    asyncio.run(main())
    assert caplog.text == ""


def test_a_kill_mid_stream_breaks_the_response(tmp_path):
    async def handler(site, request):
        async def chunks():
            yield b"first"
            await trio.sleep_forever()

        return StreamingResponse(chunks())

    async def main():
        async with serving(tmp_path, handler) as (host, client), client.stream("GET", "/Site/a") as response:
            with pytest.raises(httpx.RemoteProtocolError, match="incomplete"):
                async for _ in response.aiter_raw():
                    await host.kill(host.get(Site, "a"))

    asyncio.run(main())


def test_a_file_is_served_whole_in_part_or_by_its_head(tmp_path):
    content = bytes(range(256)) * 1000
    (tmp_path / "file").write_bytes(content)

    async def handler(site, request):
        return FileResponse(tmp_path / site.ctx.id.name)

    async def main():
        async with serving(tmp_path, handler) as (_, client):
            assert (await client.get("/Site/file")).content == content
            part = await client.get("/Site/file", headers={"range": "bytes=5-9"})
            assert (part.status_code, part.content) == (206, content[5:10])
            assert (await client.head("/Site/file")).headers["content-length"] == "256000"
            assert (await client.get("/Site/missing")).status_code == 500

    asyncio.run(main())


def test_names_survive_a_server_with_a_root_path(tmp_path):
    async def main():
        async with serving(tmp_path, where, root_path="/behind/proxy") as (_, client):
            assert (await client.get("/Site/a%2F🦀 b/c?d=/")).json() == ["a/🦀 b", "c"]

    asyncio.run(main())
