"""Time one Restate node, and print the rates as JSON. The arguments are its program and the workloads.

It needs `restate-sdk`, `granian` and `aiohttp`. Calls go through Restate's HTTP ingress. The steps' handler is shared,
so that runs on one key overlap as ours do. The server looks for a newer release as it starts, even with telemetry off,
so all of this runs in a network namespace that has only loopback (Linux, `unshare`).
"""

import asyncio
import contextlib
import fcntl
import functools
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import restate

from tests.benchmarks.workloads import peer_rate, warm_rates

INGRESS, ADMIN, NODE, SERVICE = range(8791, 8795)
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
CONFIG = f"""
base-dir = "%s"
disable-telemetry = true
log-filter = "error,octocrab=off"
listen-mode = "tcp"
bind-address = "127.0.0.1:{NODE}"
advertised-address = "http://127.0.0.1:{NODE}"
[ingress]
bind-address = "127.0.0.1:{INGRESS}"
advertised-address = "http://127.0.0.1:{INGRESS}"
[admin]
bind-address = "127.0.0.1:{ADMIN}"
advertised-address = "http://127.0.0.1:{ADMIN}"
[log-server]
rocksdb-disable-wal-fsync = false
"""

counter = restate.VirtualObject("Counter")


@counter.handler()
async def add(ctx: restate.ObjectContext) -> int:
    total = (await ctx.get("total") or 0) + 1
    ctx.set("total", total)
    return total


@counter.handler(kind="shared")
async def read(ctx: restate.ObjectSharedContext) -> int:
    return await ctx.get("total") or 0


async def echo(value: int) -> int:
    return value


@counter.handler(kind="shared")
async def run(ctx: restate.ObjectSharedContext, steps: int) -> int:
    return sum([await ctx.run_typed(f"s{i}", echo, value=i) for i in range(steps)])


child = restate.Workflow("Child")


@child.main()
async def one_step(ctx: restate.WorkflowContext, value: int) -> int:
    return await ctx.run_typed("s", echo, value=value)


@counter.handler()
async def keep(ctx: restate.ObjectContext, value: int) -> int:
    ctx.set("value", value)
    return value


@counter.handler(kind="shared")
async def calls(ctx: restate.ObjectSharedContext, steps: int) -> int:
    return sum([await ctx.object_call(keep, f"other {ctx.key()}", i) for i in range(steps)])


@counter.handler(kind="shared")
async def children(ctx: restate.ObjectSharedContext, steps: int) -> int:
    return sum([await ctx.workflow_call(one_step, f"{ctx.request().id} {i}", i) for i in range(steps)])


app = restate.app([counter, child])


async def rates(labels):
    async def post(port, path, **body):
        async with http.post(f"http://127.0.0.1:{port}/{path}", **body) as response:
            response.raise_for_status()
            return await response.json()

    async def call(op, key, steps):
        body = {"json": steps} if steps else {"skip_auto_headers": ["Content-Type"]}
        return await post(INGRESS, f"Counter/{key}/{op}", **body)

    async with aiohttp.ClientSession() as http:
        for attempts_left in reversed(range(60)):
            try:
                await post(ADMIN, "deployments", json={"uri": f"http://127.0.0.1:{SERVICE}"})
                await asyncio.gather(*(call("read", f"a{i}", None) for i in range(64)))  # Its partitions start late.
                break
            except aiohttp.ClientError:
                if not attempts_left:
                    raise
                await asyncio.sleep(0.5)
        return await warm_rates(functools.partial(peer_rate, call), labels)


@contextlib.contextmanager
def serving(command, port, **env):
    with subprocess.Popen(command, env=os.environ | env, stdout=subprocess.DEVNULL, process_group=0) as process:
        try:
            while True:
                if process.poll() is not None:
                    raise SystemExit(f"{command[0]} ended")
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.2)
            yield
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def isolate():
    if not os.environ.get("PEER_ISOLATED"):
        command = ["unshare", "--net", "--map-root-user", sys.executable, "-m", __spec__.name, *sys.argv[1:]]
        os.execvpe("unshare", command, os.environ | {"PEER_ISOLATED": "1"})
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def main(program, *labels):
    isolate()
    options = f"--interface asgi --http 2 --host 127.0.0.1 --port {SERVICE} --no-log {__spec__.name}:app"
    with tempfile.TemporaryDirectory() as folder:
        (config := Path(folder, "restate.toml")).write_text(CONFIG % Path(folder, "data"))
        with (
            serving([sys.executable, "-m", "granian", *options.split()], SERVICE),
            serving([program, "-c", config], INGRESS, DO_NOT_TRACK="1", AWS_EC2_METADATA_DISABLED="true"),
        ):
            return asyncio.run(rates(labels))


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
