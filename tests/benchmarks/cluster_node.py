"""A node of a benchmark's cluster, in a process of its own. It leaves when its input ends."""

import contextlib
import functools
import json
import os
import subprocess
import sys

import trio

from actorhost import DurableObject, open_host
from actorhost.cluster import membership
from objects.counter import Counter
from tests.benchmarks.run_actorhost import Composer, Runner


class Holder(DurableObject):
    async def put(self, key, size):
        """The bytes are random, and so cannot be compressed."""
        self.ctx.storage.kv.put(str(key), os.urandom(size))

    async def size_of(self, key):
        return len(self.ctx.storage.kv.get(str(key)))


CLASSES = {cls.__name__: cls for cls in (Counter, Runner, Composer, Holder)}


@contextlib.contextmanager
def nodes(url, classes, count=1, **options):
    """Gives the processes, once all have joined. The options are those of `main`."""
    command = [sys.executable, "-m", __spec__.name, url, json.dumps(options), *(cls.__name__ for cls in classes)]
    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        processes = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(count)]
        for process in processes:
            stack.callback(process.stdin.close)
        for process in processes:
            assert process.stdout.readline(), "a node has ended"
        yield processes


async def main(url, classes, *, rebalance_at_once=False, **options):
    if rebalance_at_once:
        membership.STEADY_SECONDS, membership.SHARDS_AT_ONCE = 0, 256
    async with open_host(url, [CLASSES[name] for name in classes], **options):
        print("joined", flush=True)
        await trio.to_thread.run_sync(sys.stdin.read, abandon_on_cancel=True)


if __name__ == "__main__":
    trio.run(functools.partial(main, sys.argv[1], sys.argv[3:], **json.loads(sys.argv[2])))
