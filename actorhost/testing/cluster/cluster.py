"""The `Deployment` of `sim.open_cluster`."""

from __future__ import annotations

import contextlib
import functools
import sqlite3
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Iterator
from random import Random
from typing import cast

import attrs
import trio
import trio.testing

from actorhost.cluster.assembly import Surroundings, as_client, no_path
from actorhost.core.bridge.tracking import simulator
from actorhost.core.errors import InvalidInputError
from actorhost.core.ids import ObjectId
from actorhost.host.calling.client import Client
from actorhost.host.calling.stub import Stub
from actorhost.host.handle import Host, Target
from actorhost.host.node import Node
from actorhost.host.settings import Settings
from actorhost.host.stats import HostStats, statistics
from actorhost.opening import WAIT
from actorhost.storage.metadata import Metadata
from actorhost.store.entries import WakeEntry
from actorhost.store.log.database import Database, Group
from actorhost.testing.asyncio_loop import SimulatedLoop
from actorhost.testing.cluster.access import Access
from actorhost.testing.cluster.network import Port
from actorhost.testing.cluster.pace import Drifting, ProtocolClock
from actorhost.testing.cluster.pausing import Processes
from actorhost.testing.cluster.process import InlineThreads, Process
from actorhost.testing.cluster.site import Site, at_once
from actorhost.testing.deployment import Stage
from actorhost.testing.faults import CLUSTER_FAULTS, HOST_FAULTS, Fault

SHORT_SECONDS, LONG_SECONDS = 2, 20
"""A partition or an outage is either too short for an eviction, or longer than any caller waits."""
PAUSE_SECONDS = 8
SILENT_SECONDS = 15
"""After this much of a partition, connections are given up."""
DRIFT = 0.04
"""How far from the truth a node's clock may run. A lease allows for 10% between two."""
CALM_SECONDS = 0.5
OPENING_ROUNDS = 3


class ClusterHost(Host):
    """A client of the cluster, which can also look into all its nodes."""

    def __init__(self, client: Client, settings: Settings, cluster: Cluster) -> None:
        super().__init__(client, settings, no_path)
        self._cluster = cluster

    def is_resident(self, stub: Target) -> bool:
        return any(each.joined.host.is_resident(stub) for each in self._cluster.alive if each.joined)

    def stats(self) -> HostStats:
        every = [statistics(node) for node in self._cluster.nodes]
        totals = {name: sum(getattr(each, name) for each in every) for name in ("calls", "commits", "wakes", "sockets")}
        return HostStats(**totals, residents=[resident for each in every for resident in each.residents])


class Cluster:
    """Runs real nodes and a real client under one trio. Each fault heals by itself, and a dead node is replaced."""

    def __init__(self, stage: Stage, site: Site, settings: Settings) -> None:
        self.site = site
        self.processes: list[Process] = []
        """Those whose tasks have not ended."""
        self._stage = stage
        self.settings = settings
        self._clock = ProtocolClock()
        self._tasks = Processes()
        self._listening: dict[str, Port] = {}
        self._outages = 0
        self._due: dict[trio.CancelScope, Callable[[], object]] = {}
        """What is yet to heal or to arrive."""
        self._is_open = False
        self._scope, self._ended = trio.CancelScope(), trio.Event()

    @contextlib.asynccontextmanager
    async def running(self, nodes: int) -> AsyncIterator[Host]:
        database = self.site.database
        self._client = client = Client(
            self.settings.classes.values(), self._stage.world.random, Stub, database.location
        )
        access = self._access(lambda: self._outages > 0)
        trio.lowlevel.add_instrument(self._tasks)
        trio.lowlevel.spawn_system_task(self._keep_time)
        try:
            await self._open(nodes)
            async with as_client(client, access, Port("client", self._listening), self._clock, WAIT):
                self._is_open = True
                try:
                    yield ClusterHost(client, self.settings, self)
                finally:
                    self._is_open = False
                    self._heal_all()
        finally:
            with trio.CancelScope(shield=True):
                await self._close()
            trio.lowlevel.remove_instrument(self._tasks)

    async def _open(self, nodes: int) -> None:
        """No virtual time passes, unless the database has members that died before the last opening closed."""
        first = [self.start_node(self.settings) for _ in range(nodes)]
        for process in first:
            await process.started.wait()
            if process.error is not None:
                raise process.error
        for _ in range(OPENING_ROUNDS):
            for joined in filter(None, (process.joined for process in first)):
                await joined.watcher.poll()
            await trio.testing.wait_all_tasks_blocked()
        if self._is_calm():
            self._clock.stop()

    async def _close(self) -> None:
        while self.processes:
            for process in self.processes:
                self.stop_node(process)
            await self.processes[0].ended.wait()
            self._heal_all()
        self._scope.cancel()
        await self._ended.wait()

    # Nodes

    def start_node(self, settings: Settings) -> Process:
        name = f"node {next(self.site.node_numbers)}"
        self.processes.append(process := Process(name, Port(name, self._listening), settings))
        self._clock.start()
        self._tasks.start_outside(functools.partial(self._live, process))
        return process

    def stop_node(self, process: Process) -> None:
        """Begin a clean shutdown."""
        process.stopping.set()
        self._clock.start()

    async def _live(self, process: Process) -> None:
        self._tasks.become(process)
        stage, random = self._stage, Random(f"{process.name} {self._stage.seed}")
        access = self._access(lambda: process.is_dead or process.store_partitions + self._outages > 0)
        pace = Drifting(self._clock, random.uniform(1 - DRIFT, 1 + DRIFT))
        world = attrs.evolve(stage.world, random=random)
        around = Surroundings(access, process.port, pace, InlineThreads(), world, "simulated")
        try:
            await process.run(around, stage.listened_to(process.settings, lambda: process.node), stage.directory)
        finally:
            self.processes.remove(process)
        if process.error is not None and not process.is_dead:
            self._after(1, functools.partial(self._replace, process))

    def _replace(self, process: Process) -> None:
        if self._is_open:
            self.start_node(process.settings)

    def _access(self, is_cut: Callable[[], bool]) -> Database:
        return cast(Database, Access(self.site.database, is_cut, self._reached, self._deliver_late))

    def _reached(self, point: str) -> None:
        if self._is_open and self._stage.world.probe is not None:
            self._stage.world.probe(point, None)

    def _deliver_late(self, group: Group) -> None:
        if (dice := self._dice()).random() < 0.5:
            self._after(dice.uniform(0, PAUSE_SECONDS), lambda: at_once(self.site.database.commit(group)))

    @property
    def alive(self) -> list[Process]:
        return [each for each in self.processes if not each.is_dead]

    @property
    def nodes(self) -> list[Node]:
        return [each.node for each in self.processes if each.node is not None and not each.is_dead]

    def process_of(self, id: ObjectId) -> Process | None:
        """A node that has been evicted may not know it yet, so the one whose code is running comes first."""
        running = self._tasks.current()
        owners = [each for each in self.alive if each.owns(id)]
        return next((each for each in owners if each is running), owners[-1] if owners else None)

    def node_of(self, id: ObjectId) -> Node | None:
        return None if (process := self.process_of(id)) is None else process.node

    # Faults

    def has(self, fault: Fault) -> bool:
        return True

    def damage(self, fault: Fault, point: str, id: ObjectId | None) -> Hashable | None:
        return fault if fault in CLUSTER_FAULTS else "crash" if fault in HOST_FAULTS else None

    def prepare(self, fault: Fault, point: str, id: ObjectId | None) -> None:
        pass

    async def deploy(self, settings: Settings) -> None:
        """Start as many nodes with the new code, and then stop the old ones."""
        old, self.settings = self.alive, settings
        for process in old:
            process.settings = settings  # For any that replaces it.
        for process in [self.start_node(settings) for _ in old]:
            await process.started.wait()
            if isinstance(process.error, InvalidInputError):
                raise process.error
        self._client.replace_classes(settings.classes.values())
        for process in old:
            self.stop_node(process)
        for process in old:
            await process.ended.wait()

    def strike(self, fault: Fault, id: ObjectId | None, downtime: int) -> None:
        """A fault of the host strikes every node at once, and one of the disk is an outage of the database."""
        dice = self._dice()
        seconds = dice.choice([SHORT_SECONDS, LONG_SECONDS])
        if fault in HOST_FAULTS:
            for each in self.alive:
                self.crash(each)
        elif fault not in ("node_crash", "node_pause", "partition"):
            self.take_database_away(seconds)
        elif (process := self._victim(id, dice)) is None:
            pass
        elif fault == "node_crash":
            self.crash(process)
        elif fault == "node_pause":
            self.pause(process, PAUSE_SECONDS)
        else:
            from_nodes, from_database = dice.choice([(True, False), (False, True), (True, True)])
            self.partition(process, seconds, from_nodes=from_nodes, from_database=from_database)

    def _victim(self, id: ObjectId | None, dice: Random) -> Process | None:
        aimed = self._tasks.current() if id is None else self.process_of(id)
        return next((each for each in self.alive if each is aimed), None) or dice.choice([*self.alive] or [None])

    def _dice(self) -> Random:
        """Each place in a run gets its own, so that the runs of a search do not all draw the same."""
        return Random(f"cluster {self._stage.seed} {len(self._stage.timeline)}")

    def crash(self, process: Process, *, replace: bool = True) -> None:
        self._note(f"{process.name} dies")
        self._tasks.resume(process)
        self._stage.before_crash(filter(None, [process.node]))
        process.crash()
        self._clock.start()
        if replace:
            self._after(0, functools.partial(self._replace, process))

    def pause(self, process: Process, seconds: float) -> None:
        self._note(f"{process.name} stands still for {seconds:g} s")
        self._tasks.pause(process)
        if isinstance(loop := simulator.get(), SimulatedLoop) and process.node is not None:
            loop.pause(process.node.incarnation)
            self._after(seconds, functools.partial(loop.resume, process.node.incarnation))
        self._after(seconds, functools.partial(self._tasks.resume, process))

    def partition(self, process: Process, seconds: float, *, from_nodes: bool, from_database: bool) -> None:
        def heal() -> None:
            process.store_partitions -= from_database
            if from_nodes:
                process.port.reconnect()

        parted = " and ".join(["the other nodes"] * from_nodes + ["the database"] * from_database)
        self._note(f"{process.name} is cut off from {parted} for {seconds:g} s")
        process.store_partitions += from_database
        if from_nodes:
            process.port.cut_off()
            if seconds > SILENT_SECONDS:
                self._after(SILENT_SECONDS, process.port.time_out)
        self._after(seconds, heal)

    def take_database_away(self, seconds: float) -> None:
        self._note(f"the database is away for {seconds:g} s")
        (outage := contextlib.ExitStack()).enter_context(self.failing())
        self._after(seconds, outage.close)

    @contextlib.contextmanager
    def failing(self) -> Iterator[None]:
        self._outages += 1
        self._clock.start()
        try:
            yield
        finally:
            self._outages -= 1

    def _note(self, text: str) -> None:
        self._stage.timeline.note(None, text)

    def _after(self, seconds: float, action: Callable[[], object]) -> None:
        async def wait() -> None:
            with scope:
                await trio.sleep_forever()
            self._due.pop(scope, lambda: None)()

        self._due[scope := trio.CancelScope(deadline=trio.current_time() + seconds)] = action
        self._clock.start()
        self._tasks.start_outside(wait)

    def _heal_all(self) -> None:
        while self._due:
            (scope := next(iter(self._due))).cancel()
            self._due.pop(scope)()

    # Time

    @property
    def is_steady(self) -> bool:
        return self._clock.is_stopped

    def _is_calm(self) -> bool:
        """Whether no fault is left, and every node knows that it has just the shards which it should."""
        if self._due or self._outages or any(each.stopping.is_set() for each in self.processes):
            return False
        view, joined = self.site.view(), [each.joined for each in self.processes]
        return len(view.members) == len(joined) and all(each and each.membership.is_at_rest(view) for each in joined)

    async def _keep_time(self) -> None:
        """Stop the protocol's clock once the cluster is calm, and has stayed so for long enough to end all retries."""
        with self._scope:
            while True:
                was_calm = self._is_calm()
                await self._clock.sleep(CALM_SECONDS)
                if was_calm and self._is_calm():
                    self._clock.stop()
        self._ended.set()

    # What is stored

    def waking(self, namespace: str) -> Iterable[ObjectId]:
        return [id for id, entry in self.site.listings(namespace) if entry.wake is not None]

    def entry(self, id: ObjectId) -> WakeEntry | None:
        return self.site.entry(id)

    def peek(self, id: ObjectId) -> contextlib.AbstractContextManager[tuple[sqlite3.Connection, Metadata]]:
        return self.site.peek(id)
