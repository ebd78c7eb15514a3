"""Writes that are held to be sent together are not held for long."""

import asyncio
import socket
import threading

import trio
from starlette.responses import StreamingResponse
from websockets.sync.client import connect

from tests.web.http.site import Site, against_server


def test_a_chunk_is_sent_before_its_generator_computes_the_next(tmp_path):
    arrived, in_time = threading.Event(), []

    async def handler(site, request):
        async def chunks():
            for _ in range(3):
                yield "progress"
                in_time.append(arrived.wait(1))  # It holds the loop, as a computation would.
                arrived.clear()

        return StreamingResponse(chunks())

    def read(port):
        with socket.create_connection(("127.0.0.1", port), timeout=10) as client:
            client.sendall(b"GET /Site/a HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n")
            while data := client.recv(4096):
                if b"progress" in data:
                    arrived.set()

    against_server(tmp_path, [Site], handler, lambda port: asyncio.to_thread(read, port))
    assert in_time == [True] * 3


def test_a_burst_of_messages_is_sent_whole_before_its_object_computes(tmp_path):
    burst, arrived, in_time = [str(number) * 100 for number in range(200)], threading.Event(), []

    class Talker(Site):
        async def web_socket_message(self, ws, message):
            for each in burst:
                ws.send(each)
            await trio.sleep(0.05)
            in_time.append(arrived.wait(1))
            ws.send("last")
            ws.close()

    def read(port):
        with connect(f"ws://127.0.0.1:{port}/Talker/a", proxy=None) as client:
            client.send("go")
            received = [client.recv() for _ in burst]
            arrived.set()
            return [*received, *client]

    assert against_server(tmp_path, [Talker], None, lambda port: asyncio.to_thread(read, port)) == [*burst, "last"]
    assert in_time == [True]
