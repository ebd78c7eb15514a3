"""Programs that need processes of their own, to fork or to be killed. The arguments are a name and a URL."""

import asyncio
import os
import signal
import sys
import time

from actorhost import aio, blocking
from actorhost.cluster import reach, watching
from actorhost.store.log import shipper
from tests.cluster.real import Tally


def forks(url):
    def add_in_a_child(handle):
        if not (pid := os.fork()):
            with handle:
                print("child", handle.call(handle.get(Tally, "a").add), flush=True)
            sys.exit()  # It unwinds through the parent's blocks, and must close nothing of the parent's.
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


def is_poisoned(url):
    """A supervisor of two nodes. It says each death, until a node has backed the object off and still answers."""

    def node(brings_poison):
        def notice(event):
            if event.type == "object:backed_off":
                backed_off.append(event.payload["deaths"])

        backed_off = []
        with blocking.open_host(url, [Tally], on_event=notice) as host:
            if brings_poison:
                host.call(host.get(Tally, "poisoned").poison)
            while not backed_off and os.getppid() == supervisor:
                time.sleep(0.01)
            print("backed off after", *backed_off, "and others get", host.call(host.get(Tally, "a").add), flush=True)
            os._exit(0)

    def start(brings_poison=False):
        if not (pid := os.fork()):
            try:
                node(brings_poison)
            finally:
                os._exit(1)
        return pid

    watching.EVICTION_SECONDS, watching.POLL_SECONDS, shipper.BEAT_SECONDS, shipper.LEASE_SECONDS = 1, 0.1, 0.1, 0.9
    reach.ALIVE_SECONDS = 0.25
    supervisor = os.getpid()
    running = {start(), start(brings_poison=True)}
    try:
        while True:
            pid, status = os.wait()
            running.remove(pid)
            if not os.WIFSIGNALED(status):
                return
            print("killed", flush=True)
            running.add(start())
    finally:
        for pid in running:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
