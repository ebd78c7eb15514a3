"""Records entries through `connect` until SIGTERM, and tells the log of each answer."""

import itertools
import signal

import trio

from actorhost import connect
from tests.deploys.ledger import Ledger, data, open_log


async def main():
    async def record():
        async with connect(data()) as client:
            for number in itertools.count():
                entry = f"script.{number}"
                log("answered", entry, await client.get(Ledger, "main").record_slowly(entry))
                if stopping.is_set():
                    return

    log, stopping = open_log(), trio.Event()
    with trio.open_signal_receiver(signal.SIGTERM) as signals:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(record)
            await anext(signals)
            stopping.set()


if __name__ == "__main__":
    trio.run(main)
