"""Programs that need processes of their own, to fork, to block or to be killed. The arguments are a name and a URL."""

import asyncio
import os
import sys

from actorhost import aio, blocking
from tests.cluster.real import Tally
from tests.remote.subjects import Env


def forks(url):
    def add_in_a_child(handle):
        if not (pid := os.fork()):
            with handle:
                print("child", handle.call(handle.get(Tally, "a").add), flush=True)
            sys.exit()
        os.waitpid(pid, 0)

    async def add_from_asyncio():
        async with aio.connect(url) as client:
            print("asyncio", await client.get(Tally, "a").add(), flush=True)

    with blocking.open_host(url, [Tally]) as host, blocking.connect(url) as client:
        for handle in (host, client):
            print("parent", handle.call(handle.get(Tally, "a").add), flush=True)
            add_in_a_child(handle)
        asyncio.run(add_from_asyncio())
        print("parent", host.call(host.get(Tally, "a").add), client.call(client.get(Tally, "a").add))


def node(url):
    """It says its events, and leaves at the end of its input."""

    def say(event):
        print(event.type, flush=True)

    with blocking.open_host(url, [Tally], env=Env(os.getpid(), []), on_event=say):
        print("joined", flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
