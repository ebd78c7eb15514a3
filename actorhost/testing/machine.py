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
from actorhost.core.ids import ObjectId
from actorhost.core.times import instant_us
from actorhost.core.world import World
from actorhost.host.api.ending import Ending
from actorhost.host.api.object import Classes
from actorhost.host.handle import Host, HostRunner, client_of, node_of
from actorhost.host.node import Node, Phase
from actorhost.host.settings import Settings, check_settings
from actorhost.opening import local_store
from actorhost.store.files.layout import INDEX_FILE
from actorhost.store.local.store import LocalStore
from actorhost.testing.clock import VirtualTime
from actorhost.testing.disk import DiskState, SimulatedDisk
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


@attrs.define
class _OpenHost:
    """The host that a scenario has open, with the parts that a crash replaces."""

    host: Host
    runner: HostRunner
    settings: Settings
    disk: SimulatedDisk
    store: LocalStore


class Machine:
    """The simulator's composition root. It runs the real host and store on a `World` and a `Disk` of its own."""

    def __init__(self, directory: Path, seed: int) -> None:
        self.directory = directory
        self.time = VirtualTime(instant_us(START, 0), self._task_stepped)
        self.timeline = Timeline(self.time, directory)
        self.disk_state = DiskState()
        self.spin_watch = SpinWatch()
        self.invariants = Invariants(directory)
        self.index_path = directory / INDEX_FILE
        self._open: _OpenHost | None = None
        self.observer: Observer | None = None
        self.thread_pacer: ThreadPacer | None = None
        self._world = World(self.time, Random(f"host {seed}"), stopwatch=lambda: 0.0, probe=self._probe)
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
            node = self.node
            self.timeline.note_event(event, closing=node is not None and node.phase is not Phase.SERVING)
            self.spin_watch.notice_event(event)
            if node is not None:
                self.invariants.notice_event(event, node)
            if sink is not None:
                sink(event)

        settings = check_settings(classes, on_event=notice, **options)
        disk, store = self._new_store(settings)
        runner = HostRunner(settings, self._world, store.path)
        host = None
        try:
            async with runner.run(store) as host:
                self._open = _OpenHost(host, runner, settings, disk, store)
                while self._postponed:
                    self.strike(*self._postponed.pop(0))
                yield host
        finally:
            if host is not None:
                self._open = None

    @property
    def node(self) -> Node | None:
        return None if self._open is None else node_of(self._open.host)

    @property
    def store(self) -> LocalStore | None:
        return None if self._open is None else self._open.store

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
        opened = self._open
        if opened is None:
            raise UsageError("there is no host to strike. Do this inside `async with sim.open_host(...)`.")
        node, where = node_of(opened.host), point and f" at {point}"
        self.timeline.note_fault(id, f"{fault.upper().replace('_', ' ')}{where}")
        if fault in ("disk_failure", "disk_full"):
            path = self.index_path if id is None else opened.store.path(id)
            self.disk_state.doomed[path] = errno.ENOSPC if fault == "disk_full" else errno.EIO
        elif fault in HOST_FAULTS or id is None:
            node.context.copy().run(self._restart, opened, fault)
        elif fault == "evict":
            node.activation(id).evict()
        else:
            node.activation(id).end(Ending.KILLED, ObjectResetError(f"{id!r} was killed{where}"))

    def has_open_turn(self, id: ObjectId | None) -> bool:
        """Whether an object whose code is suspended has writes that could be committed now."""
        activation = self.node.activations.get(id.hex) if self.node and id else None
        instance = None if activation is None else activation.instance
        return instance is not None and instance.file.dirty and not instance.transactions.active

    def commit_before_crash(self, id: ObjectId) -> None:
        """Commit an open turn as a quicker disk would have: at a short await, the committer is not always in time."""
        assert self.node is not None and self.store is not None
        with contextlib.suppress(ActorHostError, OSError, sqlite3.Error):
            if self.node.context.copy().run(self.store.commit_without_sync, id):
                self.timeline.note(id, "commit")

    def _new_store(self, settings: Settings) -> tuple[SimulatedDisk, LocalStore]:
        disk = SimulatedDisk(self.disk_state, self._disk_random)
        return disk, local_store(self.directory.absolute(), settings, disk, self._world)

    def _task_stepped(self, task: trio.lowlevel.Task) -> None:
        self.spin_watch.notice_step(task)
        node = self.node
        if node is not None and node.phase is Phase.DRAINING and (id := self.spin_watch.spinner_in_drain(task)):
            node.activation(id).end(Ending.EVICTED, ObjectResetError(f"{id!r} was stopped: the host shut down"))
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
            if self._open is None:  # It is still opening, and is struck as soon as it has.
                self._postponed.append((trigger.strike.fault, id, point))
            else:
                self.strike(trigger.strike.fault, id, point)

    def _restart(self, opened: _OpenHost, fault: Fault) -> None:
        def keeps_unsynced(path: Path) -> bool:
            # A torn loss is the worst way for files to part: the objects keep all they wrote, and the index does not.
            return fault != "power_loss" and not (fault == "torn_power_loss" and path == self.index_path)

        old = node_of(opened.host)
        with opened.disk.crashing(keeps_unsynced):
            old.crash()
        self.invariants.look_after_crash()
        if not client_of(opened.host).closing:
            trio.lowlevel.spawn_system_task(old.stop)
            opened.disk, opened.store = self._new_store(opened.settings)
            opened.runner.restart(opened.store)
