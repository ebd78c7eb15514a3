"""The rows that go through HTTP, WebSockets, asyncio and blocking code."""

import asyncio
import contextlib
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from websockets.asyncio.client import connect

from actorhost import aio, blocking
from objects.counter import Counter

LISTENERS, BROADCASTS = 100, 500
BRIDGE_LOADS = {"read_1x1": ("read", 1, 4000), "read_64x1": ("read", 64, 12800), "write_64x1": ("add", 64, 6400)}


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
    command = [
        sys.executable,
        "-m",
        "actorhost.cli",
        "serve",
        "tests.benchmarks.served",
        "--data",
        folder,
        "--port",
        "0",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(re.findall(r":(\d+)/", server.stdout.readline())[0])
            return http_rates(port) | broadcast_rate(port)
        finally:
            server.terminate()


def asyncio_rates(folder):
    async def caller(method, calls):
        for _ in range(calls):
            await method()

    async def measure():
        rates = {}
        async with aio.open_host(folder, [Counter]) as host:
            stub = host.get(Counter, "a")
            await stub.add()
            for label, (op, callers, calls) in BRIDGE_LOADS.items():
                started = time.perf_counter()
                await asyncio.gather(*(caller(getattr(stub, op), calls // callers) for _ in range(callers)))
                rates[f"asyncio_{label}"] = calls / (time.perf_counter() - started)
        return rates

    return asyncio.run(measure())


def blocking_rates(folder):
    def caller(method, calls):
        for _ in range(calls):
            host.call(method)

    rates = {}
    with blocking.open_host(folder, [Counter]) as host:
        stub = host.get(Counter, "a")
        host.call(stub.add)
        for label, (op, callers, calls) in BRIDGE_LOADS.items():
            started = time.perf_counter()
            with ThreadPoolExecutor(callers) as pool:
                list(pool.map(caller, [getattr(stub, op)] * callers, [calls // callers] * callers))
            rates[f"blocking_{label}"] = calls / (time.perf_counter() - started)
    return rates
