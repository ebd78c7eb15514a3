"""Creates, writes and reads back many objects under `ulimit -n 256`. Arguments: a directory and a count."""

import resource
import sys

import trio

from actorhost import open_host
from objects.counter import Counter

CALLERS = 500


async def each(count, act):
    async def caller(first):
        for number in range(first, count, CALLERS):
            await act(number)

    async with trio.open_nursery() as nursery:
        for first in range(CALLERS):
            nursery.start_soon(caller, first)


async def main(directory, count):
    async with open_host(directory, [Counter]) as host:
        await each(count, lambda number: host.get(Counter, f"c{number}").add(number))

    right = set()

    async def check(number):
        if await host.get(Counter, f"c{number}").read() == number:
            right.add(number)

    async with open_host(directory, [Counter]) as host:
        await each(count, check)
        listed = [id.name async for id in host.namespace(Counter).list()]
    print(len(right), "right,", len(set(listed)), "listed")


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    trio.run(main, sys.argv[1], int(sys.argv[2]))
