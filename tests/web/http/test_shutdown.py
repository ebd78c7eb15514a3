"""An app that is mounted under plain uvicorn does not hold up its exit."""

import asyncio
import contextlib
import signal
import socket

import httpx
import pytest
import trio
import uvicorn
from fastapi import FastAPI
from starlette.responses import PlainTextResponse, StreamingResponse
from websockets.asyncio.client import connect

from actorhost import aio
from actorhost.web import App
from tests.web.http.site import Site, connected


class Door(Site):
    async def web_socket_message(self, ws, message):
        ws.send(message)


def until_exit(folder, handler, client, number=signal.SIGTERM, drain=3600, **options):
    """Runs `client(http, stop)`. `stop()` sends the signal, and gives the server's task."""

    @contextlib.asynccontextmanager
    async def lifespan(app):
        async with aio.open_host(folder, [Door], env=handler, drain=drain) as app.state.host:
            yield

    async def main():
        def stop():
            signal.raise_signal(number)
            return asyncio.shield(serving)

        app = FastAPI(lifespan=lifespan)
        app.mount("/objects", App(lambda: app.state.host))
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, **options))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            serving = asyncio.create_task(server.serve([listener]))
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/objects/Door/a"
            try:
                async with httpx.AsyncClient(base_url=url, trust_env=False, verify=False) as http, asyncio.timeout(15):
                    await client(http, stop)
            finally:
                server.should_exit = server.force_exit = True
                await serving

    before = signal.signal(number, lambda *_: None)  # uvicorn raises the signal again once it has stopped.
    try:
        asyncio.run(main())
    finally:
        signal.signal(number, before)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_event_streams_and_sockets_end_at_once_and_a_request_may_finish(tmp_path, caplog, number):
    began, may_finish = asyncio.Event(), asyncio.Event()

    async def handler(door, request):
        async def events():
            yield "data: 1\n\n"
            await trio.sleep_forever()

        if request.method == "GET":
            return StreamingResponse(events(), media_type="text/event-stream")
        began.set()
        await aio.run_in_asyncio(may_finish.wait)
        return PlainTextResponse("paid")

    async def client(http, stop):
        async with (
            http.stream("GET", "") as events,
            connect(str(http.base_url.copy_with(scheme="ws")), proxy=None) as ws,
        ):
            payment = asyncio.create_task(http.post(""))
            await began.wait()
            stopped = stop()
            assert await events.aread() == b"data: 1\n\n"
            await ws.wait_closed()
            may_finish.set()
            assert ((await payment).text, ws.close_code) == ("paid", 1012)
            await stopped

    until_exit(tmp_path, handler, client, number)
    assert caplog.text == ""


@pytest.mark.parametrize(
    ("drain", "options"), [(0.2, {}), (3600, {"timeout_graceful_shutdown": 0.2})], ids=["by default", "as configured"]
)
def test_what_does_not_end_is_cut_off_after_the_drain_time(tmp_path, caplog, drain, options):
    began, may_finish = asyncio.Event(), asyncio.Event()

    async def handler(door, request):
        async def chunks():
            yield "data: 1\n\n"
            while request.path_params["path"] == "flood":
                yield "x" * 2**20
            await trio.sleep_forever()

        if request.method == "PUT":
            began.set()
            await aio.run_in_asyncio(may_finish.wait)
            return PlainTextResponse("too late")
        return StreamingResponse(chunks(), media_type="text/event-stream")

    async def client(http, stop):
        async with http.stream("POST", "") as endless, connected(http.base_url.port) as (stalled, writer):
            writer.write(b"GET /objects/Door/a/flood HTTP/1.1\r\nHost: test\r\n\r\n")
            await stalled.readuntil(b"xxx")
            waiting = asyncio.create_task(http.put(""))
            await began.wait()
            stopped = stop()
            assert (await waiting).status_code == 503
            may_finish.set()
            with pytest.raises(httpx.RemoteProtocolError, match="incomplete"):
                await endless.aread()
            await stopped

    until_exit(tmp_path, handler, client, drain=drain, **options)
    assert "Traceback" not in caplog.text
