"""The real runtime on real SQLite files, with virtual time and a disk that can fail."""

from __future__ import annotations

import contextlib
import errno
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from typing import Any, ParamSpec, TypeVar, get_args

import attrs
import trio

from actorhost.core.checks import check_choice, check_count, check_text, suggest
from actorhost.core.errors import ObjectResetError, UsageError
from actorhost.core.events import Event, check_sink
from actorhost.core.times import Duration, Instant, duration_us, instant_us, to_datetime
from actorhost.core.trio_internals import seeded_scheduling
from actorhost.host.context import current_activation
from actorhost.host.ending import Ending
from actorhost.host.host import Classes, Host, Target, open_host_in
from actorhost.host.ids import ObjectId
from actorhost.host.runtime import Runtime
from actorhost.host.stub import id_of
from actorhost.host.world import World
from actorhost.testing.clock import VirtualTime
from actorhost.testing.disk import Platter, SimulatedDisk
from actorhost.testing.errors import SimulationError
from actorhost.testing.faults import Fault, Trigger, await_point
from actorhost.testing.settling import Settling
from actorhost.testing.spinning import SpinWatch
from actorhost.testing.timeline import Timeline

P = ParamSpec("P")
T = TypeVar("T")

START = datetime(2030, 1, 1, tzinfo=UTC)
MAX_RETRIES = 50


class Sim(trio.abc.Clock):
    """One simulated machine. Get one from `simulate`, or from the `sim` fixture.

    It is trio's clock, so `trio.sleep` takes no real time either. The seed decides ids, jitter and task order.
    """

    def __init__(self, directory: Path, seed: int) -> None:
        self.directory = directory
        """The data directory of each host that is opened."""
        self.random = Random(seed)
        """Seeded randomness for the scenario's own use."""
        self._host_random = Random(f"host {seed}")
        self._disk_random = Random(f"disk {seed}")
        self._time = VirtualTime(instant_us(START, 0), self._task_stepped)
        self._timeline = Timeline(self._time, directory)
        self._platter = Platter()
        self._host: Host | None = None
        self._triggers: list[Trigger] = []
        self._watching_awaits = False
        self._postponed: list[tuple[Fault, ObjectId | None, str]] = []
        self._spin_watch = SpinWatch()

    @classmethod
    @contextlib.contextmanager
    def fresh(cls, seed: int = 0) -> Iterator[Sim]:
        """A machine with an empty disk, to be given to `trio.run` as its clock."""
        with tempfile.TemporaryDirectory(prefix="actorhost-") as directory, seeded_scheduling(seed):
            yield cls(Path(directory).resolve(), seed)

    # Hosts

    @contextlib.asynccontextmanager
    async def open_host(
        self, classes: Classes, *, on_event: Callable[[Event], object] | None = None, **options: Any
    ) -> AsyncIterator[Host]:
        """Like `actorhost.open_host`. Opening again, once the last host has closed, finds the same data."""
        if trio.lowlevel.current_clock() is not self:
            raise UsageError("this Sim is not trio's clock. Make `sim` an argument of the test function itself.")
        sink = check_sink(on_event)

        def notice(event: Event) -> None:
            self._timeline.note_event(event)
            self._spin_watch.notice_event(event)
            if sink is not None:
                sink(event)

        world = World(self._time, self._host_random, self._new_disk(), self._probe)
        opened = None
        try:
            async with open_host_in(world, self.directory, classes, on_event=notice, **options) as opened:
                self._host = opened
                while self._postponed:
                    self._strike(*self._postponed.pop(0))
                yield opened
        finally:
            if opened is not None:
                self._host = None

    async def retry(self, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `fn` again for as long as it raises `ObjectResetError`, as a client would."""
        for _ in range(MAX_RETRIES):
            with contextlib.suppress(ObjectResetError):
                return await fn(*args, **kwargs)
        return await fn(*args, **kwargs)

    @property
    def trace(self) -> list[str]:
        """What has happened so far, a line for each call, step, commit, event and fault."""
        return self._timeline.lines()

    # Time

    def now(self) -> datetime:
        return to_datetime(self._time.now())

    async def advance(self, duration: Duration) -> None:
        """Let time pass, with everything that comes due meanwhile happening at its own time."""
        with self._spin_watch.watching():
            await self._time.advance(duration_us(duration))

    async def settle(self) -> None:
        """Let time pass until only cron and interval schedules, and waits for events, are left.

        Work that never ends raises `SimulationError`.
        """
        host = self._host
        with self._spin_watch.watching():
            await (self._time.quiet() if host is None else Settling(self._time, lambda: host.runtime).run())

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
        kind: Any = check_choice(fault, get_args(Fault), "fault")
        point = check_text(point, "a kill point").strip()
        id = None if target is None else id_of(target)
        self._triggers.append(Trigger(point, kind, check_count(occurrence, "occurrence"), id))
        self._watching_awaits |= point.startswith("await")

    def crash(self) -> None:
        """Kill the host's process and start it again. What it had committed is still there, synced or not."""
        self._strike("crash", None)

    def power_loss(self) -> None:
        """Like `crash`, but whatever was not synced is gone."""
        self._strike("power_loss", None)

    @contextlib.contextmanager
    def failing_disk(self, *, full: bool = False) -> Iterator[None]:
        """Within the block every sync fails; or, if the disk is `full`, every commit."""
        self._platter.failing = errno.ENOSPC if full else errno.EIO
        self._timeline.note(None, "DISK FULL" if full else "DISK FAILS")
        try:
            yield
        finally:
            self._platter.failing = 0
            self._timeline.note(None, "DISK HEALS")

    def check_all_points_were_reached(self) -> None:
        for trigger in self._triggers:
            if trigger.seen < trigger.occurrence:
                how = f"was reached only {trigger.seen} of {trigger.occurrence} times." if trigger.seen else ""
                hint = how or f"was never reached. {suggest(trigger.point, self._timeline.points)}"
                raise SimulationError(f"the kill point {trigger.point!r} {hint}")

    def _new_disk(self) -> SimulatedDisk:
        return SimulatedDisk(self._platter, self._disk_random)

    def _task_stepped(self, task: trio.lowlevel.Task) -> None:
        self._spin_watch.notice_step(task)
        if self._watching_awaits:
            activation = task.context.get(current_activation)
            if activation is not None and not activation.ended and (point := await_point(task)):
                self._probe(point, activation.id)

    def _probe(self, point: str, id: ObjectId | None) -> None:
        self._timeline.note_point(point, id)
        for trigger in [trigger for trigger in self._triggers if trigger.fires(point, id)]:
            if self._host is None:  # It is still opening, and is struck as soon as it has.
                self._postponed.append((trigger.fault, id, f" at {point}"))
            else:
                self._strike(trigger.fault, id, f" at {point}")

    def _strike(self, fault: Fault, id: ObjectId | None, where: str = "") -> None:
        host = self._host
        if host is None:
            raise UsageError("there is no host to strike. Do this inside `async with sim.open_host(...)`.")
        self._timeline.note(id, f"{fault.upper().replace('_', ' ')}{where}")
        if fault == "kill" and id is not None:
            host.runtime.activation(id).end(Ending.KILLED, ObjectResetError(f"{id!r} was killed{where}"))
        else:
            host.runtime.context.copy().run(self._restart, host, fault)

    def _restart(self, host: Host, fault: Fault) -> None:
        old = host.runtime
        assert isinstance(old.world.disk, SimulatedDisk)

        def keeps_unsynced(path: Path) -> bool:
            # The worst way for files to part: the objects keep all that they wrote, and the index does not.
            return fault != "power_loss" and not (fault == "torn_power_loss" and path.parent == self.directory)

        with old.world.disk.crashing(keeps_unsynced):
            old.crash()
        trio.lowlevel.spawn_system_task(old.stop)
        if not old.closing:
            host.runtime = Runtime(host, host.settings, attrs.evolve(old.world, disk=self._new_disk()))
