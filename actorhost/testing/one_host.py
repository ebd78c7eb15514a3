"""The `Deployment` of `sim.open_host`: the real host and store, on a simulated disk."""

from __future__ import annotations

import contextlib
import errno
import sqlite3
from collections.abc import AsyncIterator, Callable, Hashable, Iterable
from pathlib import Path
from random import Random

import trio

from actorhost.core.errors import ActorHostError, ObjectResetError
from actorhost.core.ids import ObjectId
from actorhost.core.times import SECOND
from actorhost.host.handle import Host, HostRunner, client_of, local_node, node_of
from actorhost.host.node import Node
from actorhost.host.settings import Settings
from actorhost.opening import local_store
from actorhost.storage.metadata import Metadata
from actorhost.store.entries import WakeEntry
from actorhost.store.files.layout import INDEX_FILE
from actorhost.store.files.opening import peek
from actorhost.testing.deployment import Stage, has_open_turn
from actorhost.testing.disk import DiskState, SimulatedDisk
from actorhost.testing.downtime import Down
from actorhost.testing.faults import CLUSTER_FAULTS, HOST_FAULTS, Fault


class OneHost:
    def __init__(
        self, stage: Stage, settings: Settings, disk_state: DiskState, random: Random, on_crash: Callable[[], None]
    ) -> None:
        self._stage = stage
        self.settings = settings
        self._settings = self._listened_to(settings)
        self._down: Down | None = None
        self._deploying = trio.Lock()
        self._disk_state = disk_state
        self._random = random
        self._on_crash = on_crash
        self._index_path = stage.directory / INDEX_FILE
        self._renew_store()
        self._runner: HostRunner = HostRunner(self._settings, stage.world, self._store.path)

    def _listened_to(self, settings: Settings) -> Settings:
        return self._stage.listened_to(settings, lambda: local_node(self._runner.host))

    def _renew_store(self) -> None:
        self._disk = SimulatedDisk(self._disk_state, self._random)
        self._store = local_store(self._stage.directory.absolute(), self._settings, self._disk, self._stage.world)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[Host]:
        async with self._runner.run(self._store) as host:
            try:
                yield host
            finally:
                if self._down is not None:
                    self._down.pass_on(self.nodes[0])

    @property
    def is_steady(self) -> bool:
        return self._down is None

    @property
    def nodes(self) -> list[Node]:
        return [node_of(self._runner.host)]

    def node_of(self, id: ObjectId) -> Node:
        return node_of(self._runner.host)

    # Faults

    def has(self, fault: Fault) -> bool:
        return fault not in CLUSTER_FAULTS

    def damage(self, fault: Fault, point: str, id: ObjectId | None) -> Hashable | None:
        """With all synced, a power loss is only a crash."""
        if fault not in HOST_FAULTS:
            return (fault, id) if id is not None and point == "commit:before" else None
        unsynced = self._disk_state.unsynced
        lost = {"crash": set(), "power_loss": unsynced, "torn_power_loss": unsynced & {self._index_path}}
        return frozenset(lost[fault]), self._commits_first(fault, point, id)

    def _commits_first(self, fault: Fault, point: str, id: ObjectId | None) -> bool:
        """At an await, a crash comes just after the turn's commit, and the other faults just before it."""
        return fault == "crash" and point.startswith("await:") and has_open_turn(self, id)

    def prepare(self, fault: Fault, point: str, id: ObjectId | None) -> None:
        """Commit an open turn as a quicker disk would have: at a short await, the committer is not always in time."""
        if id is not None and self._commits_first(fault, point, id):
            with contextlib.suppress(ActorHostError, OSError, sqlite3.Error):
                if self.node_of(id).context.copy().run(self._store.commit_without_sync, id):
                    self._stage.timeline.note_point("commit:early", id)

    def strike(self, fault: Fault, id: ObjectId | None, downtime: int) -> None:
        """Without an object to aim at, a disk fault hits the index."""
        if fault in HOST_FAULTS:
            self.nodes[0].context.copy().run(self._crash, fault, downtime)
        else:
            path = self._index_path if id is None else self._store.path(id)
            self._disk_state.doomed[path] = errno.ENOSPC if fault == "disk_full" else errno.EIO

    def _crash(self, fault: Fault, downtime: int) -> None:
        def keeps_unsynced(path: Path) -> bool:
            # A torn loss is the worst way for files to part: the objects keep all they wrote, and the index does not.
            return fault != "power_loss" and not (fault == "torn_power_loss" and path == self._index_path)

        [old] = self.nodes
        self._stage.before_crash([old])
        with self._disk.crashing(keeps_unsynced):
            old.crash()
        self._on_crash()
        if client_of(self._runner.host).closing or self._down is not None:
            return
        trio.lowlevel.spawn_system_task(old.stop)
        if downtime:
            self._go_down()
            trio.lowlevel.spawn_system_task(self._come_up_after, downtime / SECOND)
        else:
            self._come_up()

    async def deploy(self, settings: Settings) -> None:
        async with self._deploying:
            while self._down is not None:
                await self._down.is_over.wait()
            self._go_down()
            self._stage.timeline.note(None, "stops, for a deploy")
            await self.nodes[0].stop()
            self.settings, self._settings = settings, self._listened_to(settings)
            self._runner.replace_settings(self._settings)
            self._come_up()
            with contextlib.suppress(ObjectResetError):  # It has crashed as it started, and has a successor.
                await self.nodes[0].started.wait()

    def _go_down(self) -> None:
        self._down = client_of(self._runner.host).router = Down(self.nodes[0])

    async def _come_up_after(self, seconds: float) -> None:
        await trio.sleep(seconds)
        self._stage.timeline.note(None, "is up again")
        self._come_up()

    def _come_up(self) -> None:
        down, self._down = self._down, None
        if not client_of(self._runner.host).closing:
            self._renew_store()
            self._runner.restart(self._store)
        if down is not None:
            down.pass_on(self.nodes[0])

    def failing(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    # What is stored

    def waking(self, namespace: str) -> Iterable[ObjectId]:
        return [id for id, _ in self._store.index.wakes(namespace)]

    def entry(self, id: ObjectId) -> WakeEntry | None:
        return self._store.index.get(id)

    def peek(self, id: ObjectId) -> contextlib.AbstractContextManager[tuple[sqlite3.Connection, Metadata]]:
        return peek(self._store.path(id))
