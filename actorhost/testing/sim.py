"""The real runtime on real SQLite files, with virtual time and a disk that can fail."""

from __future__ import annotations

import contextlib
import errno
import functools
import inspect
import os
import random
import reprlib
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Iterable, Iterator, Set
from datetime import datetime
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, TypeVarTuple

import attrs
import trio

from actorhost.core import calling
from actorhost.core.checks import check_count, check_name
from actorhost.core.clock import VirtualClock
from actorhost.core.errors import HostUnavailableError, InvalidInputError, ObjectResetError, UsageError
from actorhost.core.times import Duration, Instant, duration_us, instant_us, to_datetime
from actorhost.core.trio_internals import seeded_scheduling, sleep_through_signals
from actorhost.host.api.object import Classes
from actorhost.host.calling.stub import id_of
from actorhost.host.handle import Host, Target
from actorhost.host.settings import Settings, check_settings
from actorhost.testing import ambient
from actorhost.testing.actions import Action
from actorhost.testing.asyncio_loop import SimulatedLoop
from actorhost.testing.errors import SimulationError
from actorhost.testing.faults import Fault, Strike, Trigger, check_fault
from actorhost.testing.machine import Machine
from actorhost.testing.settling import Settling
from actorhost.testing.witness import call_text, name_of

P = ParamSpec("P")
T = TypeVar("T")
Args = TypeVarTuple("Args")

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

    It is trio's clock, so `trio.sleep` takes no real time either. So are `time` and `datetime.now`. The seed decides
    ids, jitter, the order of tasks, and what `random`, `secrets` and `uuid4` give.
    """

    def __init__(self, directory: Path, seed: int) -> None:
        self.directory = directory
        """The data directory of each host that is opened."""
        self.random = random.Random(seed)
        """Seeded randomness for the scenario's own use."""
        self._machine = Machine(directory, seed)
        self._time = self._machine.time
        self._chance = ambient.Chance(seed)
        self._has_shown_trace = False

    @classmethod
    @contextlib.contextmanager
    def fresh(cls, seed: int = 0) -> Iterator[Sim]:
        """A machine with an empty disk, to be given to `trio.run` as its clock."""
        with _scratch_directory() as directory, seeded_scheduling(seed):
            sim = cls(Path(directory).resolve(), seed)
            try:
                with ambient.following(sim._chance, sim._time):
                    yield sim
            finally:
                sim._machine.disk_state.close_all()  # A run that blew up has left its files open.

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

    async def deploy(self, classes: Classes, *, retired: Iterable[str] = ()) -> None:
        """Restart the host cleanly with other code, or a cluster's nodes. Stubs carry on, and calls wait meanwhile.

        A new class takes the place of the one that has its namespace.
        """
        deployment, checked = self._machine.open_deployment, check_settings(classes, retired=retired)
        self._machine.deploys += 1
        retired = frozenset(checked.retired | deployment.settings.retired - checked.classes.keys())
        await deployment.deploy(attrs.evolve(deployment.settings, classes=checked.classes, retired=retired))

    async def retry(self, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `fn` again for as long as it raises `ObjectResetError` or `HostUnavailableError`, as a client would."""
        for _ in range(MAX_RETRIES):
            try:
                return await fn(*args, **kwargs)
            except (ObjectResetError, HostUnavailableError) as error:
                told = f"the caller of {name_of(fn)}() gets {type(error).__name__}, and calls again"
                self._machine.timeline.tell(None, told.__str__)
        return await fn(*args, **kwargs)

    @property
    def trace(self) -> list[str]:
        """What has happened so far, a line for each call, step, commit, event and fault."""
        self._has_shown_trace = True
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
        while True:
            with self._machine.spin_watch.watching():
                await (self._time.quiet() if self._machine.deployment is None else Settling(self._machine).run())
            if not await self._machine.actions.finish_next():
                return

    def set_clock(self, when: Instant) -> None:
        """Set the wall clock, forward or back, as an operator or a suspend would. trio's clock does not move."""
        self._time.set_wall_clock(instant_us(when, self._time.now()))

    def start_clock(self) -> None:
        sleep_through_signals()
        trio.lowlevel.add_instrument(self._time)

    def current_time(self) -> float:
        return self._time.seconds

    def deadline_to_sleep_time(self, deadline: float) -> float:
        return self._time.real_wait_for(deadline)

    # What a search varies

    def at_any_point(self, fn: Callable[[*Args], object], *args: *Args) -> None:
        """Run `fn(*args)` once, as by `retry`. A search tries that at each point from here on, as it does a fault.

        Otherwise it runs when the scenario first settles, or else as the host closes.
        """
        if inspect.iscoroutine(fn):
            fn.close()
        if not callable(fn):
            raise InvalidInputError("at_any_point takes a function and its arguments: at_any_point(stub.cancel, 1)")
        _ = self._machine.open_deployment
        run = functools.partial(self.retry, functools.wraps(fn)(lambda: calling.call(fn, *args)))
        self._machine.actions.add(Action(call_text(name_of(fn), args), run))

    def choose(self, name: str, options: Iterable[T]) -> T:
        """One of `options`. A search tries each, and any other run gets the first. A name always gives the same one."""
        machine, name = self._machine, check_name(name, "the name of a choice")
        if isinstance(options, str | bytes | Set) or not isinstance(options, Iterable) or not (listed := [*options]):
            raise InvalidInputError(f"the options of {name!r} are a list with something in it, not {options!r}")
        index = machine.choices.get(name, 0)
        if machine.options.setdefault(name, len(listed)) != len(listed):
            raise InvalidInputError(f"there are two choices named {name!r}. Give each a name of its own.")
        if index >= len(listed):
            raise SimulationError(f"the replay token takes option {index} of {name!r}, which is no longer there")
        machine.timeline.tell(None, lambda: call_text("choose", [name]) + f" gives {reprlib.repr(listed[index])}")
        return listed[index]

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
