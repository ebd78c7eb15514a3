"""Generators and large values, through `connect`. The other features are in interfaces.py."""

import functools

import trio

from actorhost import connect
from tests.benchmarks.wide import calls
from tests.benchmarks.wide.case import case
from tests.benchmarks.wide.holder import held_elsewhere
from tests.benchmarks.wide.subjects import MIB, Store, awake


def connected(function):
    """Makes a plain case of an `async def (client, meter)`."""

    async def run(meter):
        async with connect(meter.folder) as client:
            await function(client, meter)

    def plain(meter):
        with held_elsewhere(meter.folder):
            trio.run(run, meter)

    plain.__name__, plain.__module__ = function.__name__, __name__
    return plain


case(2_000)(connected(calls.kinds))
case(1_000, 10_000)(connected(calls.generators))


@case(200)
@connected
async def large_values(client, meter):
    """Each goes there and back. Small calls to another object share the link with the largest."""
    store, other = await awake(client, Store), await awake(client, Store, "other")

    async def echo(value, _=None):
        assert await store.echo(value) == value

    async def keep_echoing(value):
        while True:
            await echo(value)

    for mib in (1, 50):
        value = bytes(mib * MIB)
        await meter.calls(f"{mib} MiB", functools.partial(echo, value), max(meter.size // mib, 1))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(keep_echoing, value)
        assert await meter.calls("a small call, beside 50 MiB", other.echo, 5 * meter.size) == [*range(5 * meter.size)]
        nursery.cancel_scope.cancel()
