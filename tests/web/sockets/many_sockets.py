"""Hold idle sockets with no object resident: `python -m tests.web.sockets.many_sockets SOCKETS OBJECTS`.

The clients run in a child process, so the memory that is shown is the server's alone.
"""

import asyncio
import gc
import resource
import subprocess
import sys
import tempfile

from websockets.asyncio.client import connect

from actorhost import DurableObject, aio
from actorhost.host.handle import node_of
from actorhost.web import App
from tests.web.sockets.loopback import listening, until

SAMPLE = 50
CONNECTING_AT_ONCE = 50


class Lobby(DurableObject):
    async def web_socket_open(self, ws):
        self.ctx.accept_web_socket(ws)
        ws.serialize_attachment(ws.request.query_params["number"])

    async def web_socket_message(self, ws, message):
        ws.send(f"{message} {ws.deserialize_attachment()} of {len(self.ctx.get_web_sockets())}")


def resident_kib():
    gc.collect()
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmRSS"))


async def clients(url, sockets, objects):
    """Connect, wait for a line of input, and then try a sample."""
    turns = asyncio.Semaphore(CONNECTING_AT_ONCE)

    async def join(number):
        async with turns:
            address = f"{url}/Lobby/{number % objects}?number={number}"
            return await connect(address, proxy=None, ping_interval=None, open_timeout=60)

    held = await asyncio.gather(*map(join, range(sockets)))
    print("connected", flush=True)
    await asyncio.to_thread(input)
    still_open = sum(client.state.name == "OPEN" for client in held)
    sample, answered = sorted({index * (sockets - 1) // (SAMPLE - 1) for index in range(SAMPLE)}), 0
    for number in sample:
        await held[number].send("hello")
        neighbours = len(range(number % objects, sockets, objects))
        answered += await asyncio.wait_for(held[number].recv(), 30) == f"hello {number} of {neighbours}"
    print(f"sockets still open: {still_open}\nsampled sockets answered: {answered} of {len(sample)}")
    await asyncio.gather(*(client.close() for client in held))
    return still_open == sockets and answered == len(sample)


async def server(directory, sockets, objects):
    async with aio.open_host(directory, [Lobby], hibernate_after=0.1) as host, listening(App(host)) as url:

        def resident():
            return sum(host.is_resident(host.get(Lobby, str(number))) for number in range(objects))

        before = resident_kib()
        command = [sys.executable, "-m", __spec__.name, str(sockets), str(objects), url]
        child = await asyncio.create_subprocess_exec(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        try:
            if await child.stdout.readline() != b"connected\n":
                return False
            await until(lambda: not node_of(host).activations)
            grown = resident_kib() - before
            print(f"{sockets} sockets over {objects} objects\nobjects resident: {resident()}")
            print(f"server memory: {grown / 1024:.1f} MiB more, {grown / sockets:.1f} KiB per socket")
            print((await child.communicate(b"\n"))[0].decode(), end="")
            return child.returncode == 0
        finally:
            if child.returncode is None:
                child.kill()
                await child.wait()


def main():
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    sockets, objects = map(int, sys.argv[1:3])
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    if sys.argv[3:]:
        return asyncio.run(clients(sys.argv[3], sockets, objects))
    with tempfile.TemporaryDirectory() as directory:
        return asyncio.run(server(directory, sockets, objects))


if __name__ == "__main__":
    sys.exit(not main())
