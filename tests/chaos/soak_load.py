"""The soak's child process: a real host under load, which tells an append-only log of all that it has promised."""

import itertools
import json
import logging
import os
import signal
import time
import traceback

import trio

from actorhost import Event, ObjectResetError, open_host
from tests.chaos.soak_objects import CALLS, CLASSES

CLIENTS = 8
DELAYS = (0, 0.01, 0.05, 0.2, 1, 60)
WORKER_SECONDS = 2
LEAP_SECONDS = 600
"""Once the last host has taken over, its clock leaps this far, which is past every delay and every backoff."""


class Log:
    """One write to a file opened for appending is whole, and outlives the process."""

    def __init__(self, path):
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)

    def __call__(self, *fields):
        os.write(self._descriptor, json.dumps(fields).encode() + b"\n")

    def close(self):
        os.close(self._descriptor)

    def notice(self, event: Event):
        if event.type == "object:backed_off":
            self("backed off")
        elif isinstance(event.error, ObjectResetError) and str(event.error).endswith("was interrupted"):
            self("calls cut off by Ctrl-C")
        elif event.error is not None:
            self("problem", f"{event.type}: {event.error!r}")


async def _client(host, log, life, ids, random, only):
    calls = {call: weight for call, weight in CALLS.items() if not only or call[1] in only}
    for id in ids:
        ((cls, method),) = random.choices(list(calls), list(calls.values()))
        # A call would mend a lost wake, so most objects are soon left alone for good. One of each class never is.
        name = random.choice(["old", *(str(int(life) // 2 + ahead) for ahead in range(3))])
        name = random.choice("xyz") if cls.__name__ == "Bulk" else name
        version = await getattr(host.get(cls, name), method)(id, random.choice(DELAYS))
        log("acknowledged", method, id, version)
        await trio.sleep(random.choice([0, 0, 0.005, 0.03]))


def _fork_a_worker(log):
    """Like one of a process pool's, it outlives a host that is killed."""
    if not os.fork():
        time.sleep(WORKER_SECONDS)
        os._exit(0)
    log("workers forked")


async def _serve(directory, log, life, random, only):
    ids = (f"{life}.{number}" for number in itertools.count())
    options = {"hibernate_after": random.choice([0.005, 0.05]), "max_resident": random.choice([2, 4, 8])}
    with trio.open_signal_receiver(signal.SIGTERM) as signals:
        async with open_host(directory, CLASSES, env=log, on_event=log.notice, **options) as host:
            log("started")
            if life is None:
                real = time.time
                time.time = lambda: real() + LEAP_SECONDS
            elif random.random() < 0.1 and (not only or "fork" in only):
                _fork_a_worker(log)
            async with trio.open_nursery() as nursery:
                for _ in range(0 if life is None else CLIENTS):
                    nursery.start_soon(_client, host, log, life, ids, random, only)
                await anext(signals)
                nursery.cancel_scope.cancel()


def serve(directory, log_path, life, random, only):
    """Run a host until it is told to stop. The last one, whose `life` is None, gets no calls."""
    log = Log(log_path)
    logging.disable()  # The same errors come as events.
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it as ignored.
    try:
        trio.run(_serve, directory, log, life, random, only)
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt) or getattr(error, "subgroup", lambda _: None)(KeyboardInterrupt):
            log("hosts stopped by Ctrl-C")
        else:
            log("problem", traceback.format_exc())
