"""The rows that go through HTTP and WebSockets."""

import asyncio
import contextlib
import re
import shutil
import subprocess
import time

from websockets.asyncio.client import connect

from tests.benchmarks.wide.processes import listening

LISTENERS, BROADCASTS = 100, 500


def http_rates(port):
    """`wrk` on one object's `fetch`, if it is installed."""
    rates = {}
    for label, op in [("http_read", "read"), ("http_write", "add")] if shutil.which("wrk") else []:
        report = subprocess.check_output(
            ["wrk", "-t1", "-c64", "-d2s", f"http://127.0.0.1:{port}/counter/x/{op}"], text=True
        )
        assert "Non-2xx" not in report, report
        rates[label] = float(re.findall(r"Requests/sec:\s*(\S+)", report)[0])
    return rates


def broadcast_rate(port):
    """Messages delivered a second, when each is stored and then sent to every socket of a room."""

    async def listen(socket):
        for number in range(BROADCASTS):
            assert await socket.recv() == str(number)

    async def speak(socket):
        for number in range(BROADCASTS):
            await socket.send(str(number))

    async def measure():
        async with contextlib.AsyncExitStack() as stack:
            url = f"ws://127.0.0.1:{port}/room/x"
            sockets = [await stack.enter_async_context(connect(url, compression=None)) for _ in range(LISTENERS)]
            started = time.perf_counter()
            await asyncio.gather(speak(sockets[0]), *map(listen, sockets))
            return LISTENERS * BROADCASTS / (time.perf_counter() - started)

    return {"ws_broadcast": asyncio.run(measure())}


def network_rates(folder):
    with listening("serve", "tests.benchmarks.served", "--data", folder) as address:
        return http_rates(address.port) | broadcast_rate(address.port)
