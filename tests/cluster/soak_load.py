"""The children of the cluster's soak: nodes and clients, which tell the log of each call and its end."""

import faulthandler
import itertools
import logging
import math
import os
import signal
import time
import traceback

import pytest
import trio

from actorhost import Host, HostUnavailableError, InvalidInputError, ObjectResetError, connect, open_host, task
from actorhost.cluster import tls
from tests.chaos import soak_objects
from tests.chaos.soak_load import Log
from tests.chaos.soak_objects import CALLS, Bulk, Traced

BUSY = [f"{size} {number}" for size in ("small", "small too", "large") for number in range(4)]
QUIET = [f"quiet {number}" for number in range(6)]
"""These are written only late in a fault. A write that a node cannot commit would hold up its reads, stale or not."""
REGISTERS = BUSY + QUIET
SWEEP_SECONDS = 0.35
STALL, BUMP_QUIET, SHOW_STACKS = signal.SIGUSR1, signal.SIGUSR2, signal.SIGQUIT
DELAYS = (0, 0.05, 0.2, 1, 3)
MOST_IN_FLIGHT = 100
"""Of each kind of call, from one process."""
STEADY_SECONDS = 2
"""In place of ten, so that shards are often on the move when a fault comes."""


class Register(Traced):
    """Each answer says how many writes it has had, by which a stale one shows."""

    async def bump(self, id, delay):
        if self.ctx.id.name.startswith("large") and not await self.look(id, delay):
            self.ctx.storage.kv.put("ballast", os.urandom(400_000))
        await self.at_once(id, delay)
        return await self.look(id, delay)

    async def look(self, id, delay):
        return self.ctx.storage.kv.get("total", 0)

    async def stall(self, id, seconds):
        await self.tasks.wait(self.tasks.run(self._stall, seconds))

    @task("stall")
    async def _stall(self, seconds, step):
        await step.do("block", lambda: time.sleep(seconds))


CLASSES = [*(cls for cls in soak_objects.CLASSES if cls is not Traced), Register]


class _Caller:
    """Calls go out at a steady rate, answered or not, so some are always waiting for a shard that has lost its node."""

    def __init__(self, host, log, random):
        self._host, self._log, self._random = host, log, random
        self._ids = (f"{os.getpid()}-{time.time_ns():x}.{number}" for number in itertools.count())
        self._turns = itertools.cycle(random.sample(BUSY, len(BUSY)))
        self.stopping = False

    def bump(self):
        return Register, next(self._turns), "bump"

    def look(self):
        return Register, self._random.choice(BUSY), "look"

    def other(self):
        ((cls, method),) = self._random.choices(list(CALLS), list(CALLS.values()))
        # A call would mend a lost wake, so most objects are soon left alone for good. One of each class never is.
        name = self._random.choice(["old", *(str(int(time.monotonic() / 3) + ahead) for ahead in range(3))])
        return cls, self._random.choice("xyz") if cls is Bulk else name, method

    async def keep_calling(self, choose, per_second):
        room = trio.Semaphore(MOST_IN_FLIGHT)
        async with trio.open_nursery() as nursery:
            while not self.stopping:
                await room.acquire()
                nursery.start_soon(self._call, *choose(), room.release)
                await trio.sleep(self._random.expovariate(per_second))

    async def call_the_quiet(self, method):
        async with trio.open_nursery() as nursery:
            for name in QUIET:
                nursery.start_soon(self._call, Register, name, method)

    async def keep_reading_the_quiet(self, nursery):
        while not self.stopping:
            nursery.start_soon(self.call_the_quiet, "look")
            await trio.sleep(SWEEP_SECONDS)

    async def _call(self, cls, name, method, then=lambda: None):
        self._log("sent", id := next(self._ids), os.getpid(), name if cls is Register else None)
        try:
            answer = await getattr(self._host.get(cls, name), method)(id, self._random.choice(DELAYS))
        except (HostUnavailableError, ObjectResetError) as error:
            self._log("failed", id, type(error).__name__, str(error))
        else:
            self._log("answered", id, method, answer, time.monotonic())
        then()


async def _load(opening, log, random, rates):
    with trio.open_signal_receiver(signal.SIGTERM, STALL, BUMP_QUIET) as signals:
        async with opening as host, trio.open_nursery() as nursery:
            caller = _Caller(host, log, random)
            for kind, rate in rates.items():
                nursery.start_soon(caller.keep_calling, getattr(caller, kind), rate)
            if isinstance(host, Host):
                nursery.start_soon(caller.keep_reading_the_quiet, nursery)
            log("joined", os.getpid())
            while (wish := await anext(signals)) != signal.SIGTERM:
                nursery.start_soon(*(_stall, host, log) if wish == STALL else (caller.call_the_quiet, "bump"))
            caller.stopping = True


async def _stall(host, log):
    await host.get(Register, "staller").stall(None, 10)
    log("steps that blocked a node for 10 s")


def _run(log, open, random, rates):
    """Like a supervisor, it tries again if it cannot join. The parent notices if that goes on."""
    faulthandler.enable()
    faulthandler.register(SHOW_STACKS)
    while True:
        try:
            return trio.run(_load, open(), log, random, rates)
        except (InvalidInputError, ObjectResetError) as error:
            log("could not join", str(error))
            time.sleep(0.2)
        except BaseException:
            return log("problem", traceback.format_exc())


class _Diary(logging.Handler):
    def __init__(self, log):
        super().__init__(logging.WARNING)
        self._log = log

    def emit(self, record):
        self._log("logged", os.getpid(), time.monotonic(), self.format(record))


def be_a_client(url, log_path, random):
    logging.getLogger().addHandler(_Diary(log := Log(log_path)))
    _run(log, lambda: connect(url), random, {"bump": 15, "look": 8, "other": 10})


def be_a_node(url, log_path, port, detours, cache, random):
    """It reaches another node's port by way of the one in `detours`. It calls too, and so reads from its own memory."""

    def notice(event):
        if not isinstance(event.error, ObjectResetError | HostUnavailableError) or event.type == "object:backed_off":
            log.notice(event)

    def dial(context, address):
        start, _, real = address.rpartition(":")
        return dial_directly(context, f"{start}:{detours.get(int(real), real)}")

    logging.getLogger().addHandler(_Diary(log := Log(log_path)))
    patch, dial_directly = pytest.MonkeyPatch(), tls._dial
    patch.setattr(tls, "_dial", dial)
    patch.setattr("actorhost.cluster.membership.STEADY_SECONDS", STEADY_SECONDS)
    options = {"listen": f"127.0.0.1:{port}", "cache": cache, "retention": "20 s", "env": log, "on_event": notice}
    options["hibernate_after"] = random.choice([0.5, 1, 10, math.inf])
    _run(log, lambda: open_host(url, CLASSES, **options), random, {"look": 3, "bump": 2})
