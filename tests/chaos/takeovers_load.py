"""The children of the soak of takeovers: shared hosts and clients, which tell the log of each call and its end."""

import itertools
import logging
import os
import signal
import time
import traceback

import trio

from actorhost import HostUnavailableError, ObjectResetError, connect, open_host
from tests.chaos.soak_load import Log
from tests.chaos.soak_objects import CLASSES, Traced

CALLERS = 4
OBJECTS = "abcdef"
METHODS = {"at_once": 5, "between_awaits": 4, "start_run": 1}
DELAYS = (0, 0.01, 0.05, 0.2)


async def _call_until(stopping, host, log, ids, random):
    while not stopping.is_set():
        (method,), id = random.choices(list(METHODS), list(METHODS.values())), next(ids)
        stub = host.get(Traced, random.choice(OBJECTS))
        log("sent", id, os.getpid(), time.monotonic())
        try:
            holder = await getattr(stub, method)(id, random.choice(DELAYS))
        except (HostUnavailableError, ObjectResetError) as error:
            log("failed", id, type(error).__name__, str(error))
        else:
            log("answered", id, method, holder, time.monotonic())
        await trio.sleep(random.choice([0, 0, 0.005, 0.03]))


async def _load(opening, log, name, random):
    ids, stopping = (f"{name}.{number}" for number in itertools.count()), trio.Event()
    with trio.open_signal_receiver(signal.SIGTERM) as signals:
        async with opening as host, trio.open_nursery() as nursery:
            for _ in range(CALLERS):
                nursery.start_soon(_call_until, stopping, host, log, ids, random)
            log("joined", os.getpid())
            await anext(signals)
            stopping.set()


def take_part(directory, log_path, name, wait, random):
    """Make calls until SIGTERM: as a client with this `wait`, or as a shared host if that is None."""
    log = Log(log_path)
    logging.disable()  # The same errors come as events.
    if wait is None:
        opening = open_host(directory, CLASSES, shared=True, env=log, on_event=log.notice)
    else:
        opening = connect(directory, wait=wait)
    try:
        trio.run(_load, opening, log, name, random)
    except BaseException:
        log("problem", traceback.format_exc())
