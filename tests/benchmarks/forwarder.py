"""A worker of uvicorn's, beside the process that holds the objects of served.py. It prints its address."""

import socket
import sys

import uvicorn
import uvloop

from actorhost import aio
from actorhost.web import App
from tests.benchmarks.served import Counter, Room


async def main(folder):
    async with aio.open_host(folder, [Counter, Room], shared=True) as host:
        assert not host.holds_objects
        with socket.create_server(("127.0.0.1", 0)) as listener:
            print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
            await uvicorn.Server(uvicorn.Config(App(host), log_level="warning")).serve([listener])


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1]))
