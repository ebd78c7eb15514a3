"""The real runtime on real SQLite files, with virtual time and a disk that can fail."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import random
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import trio

from actorhost.core.checks import check_count
from actorhost.core.clock import VirtualClock
from actorhost.core.errors import HostUnavailableError, ObjectResetError, UsageError
from actorhost.core.times import Duration, Instant, duration_us, instant_us, to_datetime
from actorhost.core.trio_internals import seeded_scheduling
from actorhost.host.api.object import Classes
from actorhost.host.calling.stub import id_of
from actorhost.host.handle import Host, Target
from actorhost.host.settings import Settings, check_settings
from actorhost.testing.asyncio_loop import SimulatedLoop
from actorhost.testing.faults import Fault, Strike, Trigger, check_fault
from actorhost.testing.machine import Machine
from actorhost.testing.settling import Settling

P = ParamSpec("P")
T = TypeVar("T")

MAX_RETRIES = 50
MEMORY_DIRECTORY = "/dev/shm"


@functools.cache
def _memory_has_room() -> bool:
    return os.access(MEMORY_DIRECTORY, os.W_OK) and shutil.disk_usage(MEMORY_DIRECTORY).free > 2**30


def _scratch_directory() -> tempfile.TemporaryDirectory[str]:
    """Files in memory are quicker. A temporary directory that the user has chosen comes first."""
    in_memory = "TMPDIR" not in os.environ and tempfile.gettempdir() == "/tmp" and _memory_has_room()
    return tempfile.TemporaryDirectory(prefix="actorhost-", dir=MEMORY_DIRECTORY if in_memory else None)


class Sim(VirtualClock):
    """One simulated machine. Get one from `@chaos`, `explore`, `simulate` or the `sim` fixture.

    It is trio's clock, so `trio.sleep` takes no real time either. The seed decides ids, jitter, the order of tasks,
    and what the `random` module gives.
    """

    def __init__(self, directory: Path, seed: int) -> None:
        self.directory = directory
        """The data directory of each host that is opened."""
        self.random = random.Random(seed)
        """Seeded randomness for the scenario's own use."""
        self._machine = Machine(directory, seed)
        self._time = self._machine.time

    @classmethod
    @contextlib.contextmanager
    def fresh(cls, seed: int = 0) -> Iterator[Sim]:
        """A machine with an empty disk, to be given to `trio.run` as its clock."""
        with _scratch_directory() as directory, seeded_scheduling(seed):
            outside = random.getstate()
            random.seed(f"module {seed}")
            sim = cls(Path(directory).resolve(), seed)
            try:
                yield sim
            finally:
                sim._machine.disk_state.close_all()  # A run that blew up has left its files open.
                random.setstate(outside)

    def _new_asyncio_loop(self) -> SimulatedLoop:
        self._time.asyncio_loop = loop = SimulatedLoop(self._machine.asyncio_task_waits)
        return loop

    # Hosts

    def open_host(self, classes: Classes, **options: Any) -> contextlib.AbstractAsyncContextManager[Host]:
        """Like `actorhost.open_host`. Opening again, once the last host has closed, finds the same data."""
        return self._machine.open_host(self._settings(classes, options))

    def open_cluster(
        self, classes: Classes, nodes: int = 3, **options: Any
    ) -> contextlib.AbstractAsyncContextManager[Host]:
        """Like `open_host`, with the objects spread over several nodes. It needs no PostgreSQL.

        The host that it gives is a client of the cluster, so it and its stubs outlive any node.
        """
        return self._machine.open_cluster(self._settings(classes, options), check_count(nodes, "nodes"))

    def _settings(self, classes: Classes, options: dict[str, Any]) -> Settings:
        if trio.lowlevel.current_clock() is not self:
            raise UsageError("this Sim is not trio's clock. Make `sim` an argument of the test function itself.")
        return check_settings(classes, **options)

    async def retry(self, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `fn` again for as long as it raises `ObjectResetError` or `HostUnavailableError`, as a client would."""
        for _ in range(MAX_RETRIES):
            with contextlib.suppress(ObjectResetError, HostUnavailableError):
                return await fn(*args, **kwargs)
        return await fn(*args, **kwargs)

    @property
    def trace(self) -> list[str]:
        """What has happened so far, a line for each call, step, commit, event and fault."""
        return self._machine.timeline.lines()

    # Time

    def now(self) -> datetime:
        return to_datetime(self._time.now())

    async def advance(self, duration: Duration) -> None:
        """Let time pass, with everything that comes due meanwhile happening at its own time."""
        with self._machine.spin_watch.watching():
            await self._time.advance(duration_us(duration))

    async def settle(self) -> None:
        """Let time pass until only cron and interval schedules, and waits for events, are left.

        Work that never ends raises `SimulationError`.
        """
        with self._machine.spin_watch.watching():
            await (self._time.quiet() if self._machine.deployment is None else Settling(self._machine).run())

    def set_clock(self, when: Instant) -> None:
        """Set the wall clock, forward or back, as an operator or a suspend would. trio's clock does not move."""
        self._time.set_wall_clock(instant_us(when, self._time.now()))

    def start_clock(self) -> None:
        trio.lowlevel.add_instrument(self._time)

    def current_time(self) -> float:
        return self._time.seconds

    def deadline_to_sleep_time(self, deadline: float) -> float:
        return self._time.real_wait_for(deadline)

    # Faults

    def kill_at(self, point: str, *, occurrence: int = 1, target: Target | None = None, fault: Fault = "kill") -> None:
        """Strike when `point` is next reached, or reached for the nth time, by any object or by `target`.

        A point is a name such as "step:charge:after", or the start of one, such as "step:charge". If it is never
        reached, the test fails.
        """
        self._machine.arm(Trigger(Strike.parse(fault, point, occurrence), None if target is None else id_of(target)))

    def strike(self, fault: Fault, target: Target | None = None) -> None:
        """Strike now, at `target` or at its node. Without one, the seed chooses a node."""
        self._machine.strike(check_fault(fault), None if target is None else id_of(target))

    def crash(self) -> None:
        """Kill the host's process and start it again. What it had committed is still there, synced or not."""
        self._machine.strike("crash", None)

    def power_loss(self) -> None:
        """Like `crash`, but whatever was not synced is gone."""
        self._machine.strike("power_loss", None)

    @contextlib.contextmanager
    def failing_disk(self, *, full: bool = False) -> Iterator[None]:
        """Within the block every sync fails; or, if the disk is `full`, every commit. A cluster's database is away."""
        disk_state, timeline, deployment = self._machine.disk_state, self._machine.timeline, self._machine.deployment
        disk_state.failing = errno.ENOSPC if full else errno.EIO
        timeline.note_fault(None, "DISK FULL" if full else "DISK FAILS")
        try:
            with contextlib.nullcontext() if deployment is None else deployment.failing():
                yield
        finally:
            disk_state.failing = 0
            timeline.note(None, "DISK HEALS")
