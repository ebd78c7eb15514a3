"""The simulated machine under a `Sim`: it sees each point that its host reaches, and does the damage."""

from __future__ import annotations

import contextlib
import errno
import sqlite3
from collections.abc import AsyncIterator, Callable
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from typing import Any, Protocol

import attrs
import trio

from actorhost.core.checks import suggest
from actorhost.core.errors import ActorHostError, ObjectResetError, UsageError
from actorhost.core.events import Event, check_sink
from actorhost.core.times import instant_us
from actorhost.host.ending import Ending
from actorhost.host.host import Host, open_host_in
from actorhost.host.ids import ObjectId
from actorhost.host.object import Classes
from actorhost.host.runtime import Runtime
from actorhost.host.world import World
from actorhost.storage.wiping import drop_disowned
from actorhost.testing.clock import VirtualTime
from actorhost.testing.disk import Platter, SimulatedDisk
from actorhost.testing.errors import SimulationError
from actorhost.testing.faults import HOST_FAULTS, Fault, Trigger, await_point
from actorhost.testing.invariants import Invariants
from actorhost.testing.spinning import SpinWatch
from actorhost.testing.threads import ThreadPacer
from actorhost.testing.timeline import Timeline

START = datetime(2030, 1, 1, tzinfo=UTC)


class Observer(Protocol):
    def stepped(self, task: trio.lowlevel.Task) -> None: ...

    def reached(self, point: str, id: ObjectId | None) -> None: ...


class Machine:
    def __init__(self, directory: Path, seed: int) -> None:
        self.directory = directory
        self.time = VirtualTime(instant_us(START, 0), self._task_stepped)
        self.timeline = Timeline(self.time, directory)
        self.platter = Platter()
        self.spin_watch = SpinWatch()
        self.invariants = Invariants(directory)
        self.host: Host | None = None
        self.observer: Observer | None = None
        self.thread_pacer: ThreadPacer | None = None
        self._host_random = Random(f"host {seed}")
        self._disk_random = Random(f"disk {seed}")
        self._triggers: list[Trigger] = []
        self.watching_awaits = False
        self._postponed: list[tuple[Fault, ObjectId | None, str]] = []

    @contextlib.asynccontextmanager
    async def open_host(
        self, classes: Classes, *, on_event: Callable[[Event], object] | None = None, **options: Any
    ) -> AsyncIterator[Host]:
        sink = check_sink(on_event)

        def notice(event: Event) -> None:
            self.timeline.note_event(event, closing=self.host is not None and self.host.runtime.closing)
            self.spin_watch.notice_event(event)
            if self.host is not None:
                self.invariants.notice_event(event, self.host.runtime)
            if sink is not None:
                sink(event)

        world = World(self.time, self._host_random, self._new_disk(), self._probe)
        opened = None
        try:
            async with open_host_in(world, self.directory, classes, on_event=notice, **options) as opened:
                self.host = opened
                while self._postponed:
                    self.strike(*self._postponed.pop(0))
                yield opened
        finally:
            if opened is not None:
                self.host = None

    def arm(self, trigger: Trigger) -> None:
        self._triggers.append(trigger)
        self.watching_awaits |= trigger.strike.point.startswith("await")

    def check_all_points_were_reached(self) -> None:
        for trigger in self._triggers:
            strike = trigger.strike
            if trigger.seen < strike.occurrence:
                how = f"was reached only {trigger.seen} of {strike.occurrence} times." if trigger.seen else ""
                hint = how or f"was never reached. {suggest(strike.point, self.timeline.points)}"
                raise SimulationError(f"the kill point {strike.point!r} {hint}")

    def strike(self, fault: Fault, id: ObjectId | None, point: str = "") -> None:
        """Do damage now. Without an object to aim at, a kill is a crash and a disk fault hits the index."""
        host = self.host
        if host is None:
            raise UsageError("there is no host to strike. Do this inside `async with sim.open_host(...)`.")
        where = point and f" at {point}"
        self.timeline.note_fault(id, f"{fault.upper().replace('_', ' ')}{where}")
        if fault in ("disk_failure", "disk_full"):
            path = host.runtime.store.index_path if id is None else host.path(id)
            self.platter.doomed[path] = errno.ENOSPC if fault == "disk_full" else errno.EIO
        elif fault in HOST_FAULTS or id is None:
            host.runtime.context.copy().run(self._restart, host, fault)
        elif fault == "evict":
            host.runtime.activation(id).evict()
        else:
            host.runtime.activation(id).end(Ending.KILLED, ObjectResetError(f"{id!r} was killed{where}"))

    def has_open_turn(self, id: ObjectId | None) -> bool:
        """Whether an object whose code is suspended has writes that could be committed now."""
        activation = self.host.runtime.activations.get(id.hex) if self.host and id else None
        return activation is not None and activation.file.dirty and not activation.transactions.active

    def commit_before_crash(self, id: ObjectId) -> None:
        """Commit an open turn as a quicker disk would have: at a short await, the committer is not always in time."""
        assert self.host is not None
        runtime = self.host.runtime
        activation = runtime.activations[id.hex]
        file = activation.file
        with contextlib.suppress(ActorHostError, OSError, sqlite3.Error):
            if runtime.context.copy().run(activation.may_commit) and file.dirty:
                file.buffer_readers()
                drop_disowned(file.connection())
                runtime.world.disk.commit(file.path, file.connection())
                file.dirty = False
                self.timeline.note(id, "commit")

    def _new_disk(self) -> SimulatedDisk:
        return SimulatedDisk(self.platter, self._disk_random)

    def _task_stepped(self, task: trio.lowlevel.Task) -> None:
        self.spin_watch.notice_step(task)
        if self.thread_pacer is not None:
            self.thread_pacer.notice_step(task)
        if self.observer is not None:
            self.observer.stepped(task)
        if self.watching_awaits and (found := await_point(task)):
            self._probe(*found)

    def _probe(self, point: str, id: ObjectId | None) -> None:
        self.timeline.note_point(point, id)
        if self.observer is not None:
            self.observer.reached(point, id)
        for trigger in [trigger for trigger in self._triggers if trigger.fires(point, id)]:
            if self.host is None:  # It is still opening, and is struck as soon as it has.
                self._postponed.append((trigger.strike.fault, id, point))
            else:
                self.strike(trigger.strike.fault, id, point)

    def _restart(self, host: Host, fault: Fault) -> None:
        old = host.runtime
        assert isinstance(old.world.disk, SimulatedDisk)

        def keeps_unsynced(path: Path) -> bool:
            # A torn loss is the worst way for files to part: the objects keep all they wrote, and the index does not.
            return fault != "power_loss" and not (fault == "torn_power_loss" and path == old.store.index_path)

        with old.world.disk.crashing(keeps_unsynced):
            old.crash()
        self.invariants.look_after_crash()
        trio.lowlevel.spawn_system_task(old.stop)
        if not old.closing:
            host.runtime = Runtime(host, host.settings, attrs.evolve(old.world, disk=self._new_disk()))
