"""The HTTP protocol that `actorhost serve` uses holds a response's head back, and must never lose or delay it."""

import asyncio
import contextlib
import socket

import pytest
import uvicorn
import uvloop
from websockets.asyncio.client import connect

from actorhost.web.protocol import Protocol


async def app(scope, receive, send):
    if scope["type"] == "websocket":
        await receive()
        await send({"type": "websocket.accept"})
        await send({"type": "websocket.send", "text": "hello"})
        return
    if scope["path"] == "/read":
        await receive()
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"10")]})
    if scope["path"] == "/silent":
        await receive(), await receive()
    await send({"type": "http.response.body", "body": b"HTTP/1.1 x"})


def against_server(client):
    async def run():
        server = uvicorn.Server(uvicorn.Config(app, http=Protocol, lifespan="off", log_config=None))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            serving = asyncio.create_task(server.serve([listener]))
            try:
                return await asyncio.wait_for(client(listener.getsockname()[1]), 20)
            finally:
                server.should_exit = True
                await serving

    return uvloop.run(run())


@pytest.mark.parametrize(
    ("sent", "awaited"),
    [
        ("GET /silent HTTP/1.1\r\n\r\n", "content-length: 10\r\n\r\n"),
        ("HEAD / HTTP/1.1\r\nconnection: close\r\n\r\n", "200 OK"),
        ("POST /read HTTP/1.1\r\ncontent-length: 1\r\nexpect: 100-continue\r\n\r\n", "100 Continue"),
        ("HEAD / HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\n\r\n", "\r\n\r\nHTTP/1.1 x"),
        ("nonsense\r\n\r\n", "400 Bad Request"),
    ],
    ids=["a body that is late", "no body, and a close", "continue", "two at once", "a refusal"],
)
def test_a_head_arrives(sent, awaited):
    async def client(port):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with contextlib.closing(writer):
            writer.write(sent.encode())
            return await reader.readuntil(awaited.encode())

    assert against_server(client).startswith(b"HTTP/1.1 ")


def test_a_connection_can_become_a_web_socket():
    async def client(port):
        async with connect(f"ws://127.0.0.1:{port}/", proxy=None) as connection:
            return await connection.recv()

    assert against_server(client) == "hello"
