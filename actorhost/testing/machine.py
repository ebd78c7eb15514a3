"""The simulated machine under a `Sim`: it sees each point that its hosts reach, and has the damage done."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Protocol

import attrs
import trio

from actorhost.core.bridge.tracking import TrackedTask
from actorhost.core.checks import suggest
from actorhost.core.errors import ObjectResetError, UsageError
from actorhost.core.events import Event
from actorhost.core.ids import ObjectId
from actorhost.core.times import instant_us
from actorhost.core.world import World
from actorhost.host.api.ending import Ending
from actorhost.host.calling.caller import current_caller
from actorhost.host.handle import Host
from actorhost.host.node import Node, Phase
from actorhost.host.settings import Settings
from actorhost.testing.actions import Actions
from actorhost.testing.clock import VirtualTime
from actorhost.testing.dead import DeadCode
from actorhost.testing.deployment import Deployment, Stage
from actorhost.testing.disk import DiskState
from actorhost.testing.errors import SimulationError
from actorhost.testing.failed_runs import FailedRuns
from actorhost.testing.faults import STEP_FAULTS, AsyncioAwaits, Fault, Strike, Trigger, await_point
from actorhost.testing.invariants import Invariants
from actorhost.testing.losses import telling_losses
from actorhost.testing.one_host import OneHost
from actorhost.testing.spinning import SpinWatch
from actorhost.testing.threads import Threads
from actorhost.testing.timeline import Timeline
from actorhost.testing.witness import StepWitness

if TYPE_CHECKING:
    from actorhost.testing.cluster.site import Site

START = datetime(2030, 1, 1, tzinfo=UTC)


class Observer(Protocol):
    def stepped(self, task: trio.lowlevel.Task) -> None: ...

    def code_ran(self) -> None:
        """The user's has, in the midst of a step of trio's."""

    def reached(self, point: str, id: ObjectId | None) -> None: ...


class Machine:
    """The simulator's composition root. It runs a `Deployment` on a `World` of its own."""

    def __init__(self, directory: Path, seed: int) -> None:
        self.dead_code = DeadCode()
        self.threads = Threads(self.dead_code.frozen)
        self.time = VirtualTime(instant_us(START, 0), self._task_stepped, self.threads)
        self.timeline = Timeline(self.time, directory)
        self.disk_state = DiskState()
        self.spin_watch = SpinWatch()
        self.witness = StepWitness(self.timeline)
        self.invariants = Invariants(directory, self.witness.journals)
        self.failed_runs = FailedRuns()
        self.actions = Actions(lambda text: self.timeline.note_fault(None, text))
        self.choices: dict[str, int] = {}
        """What the plan has chosen."""
        self.options: dict[str, int] = {}
        """How many there were, at each choice that the scenario has come to."""
        self.classes: dict[type, None] = {}
        self.deploys = 0
        self.deployment: Deployment | None = None
        self.observer: Observer | None = None
        self.watching_awaits = False
        """Whether to look for the points at awaits, even while no trigger waits for one."""
        world = World(self.time, Random(f"host {seed}"), lambda: 0.0, self._probe, self.witness, seed)
        self._stage = Stage(directory, seed, world, self.timeline, self._listened_to, self._before_crash)
        self._disk_random = Random(f"disk {seed}")
        self._site: Site | None = None
        self._asyncio_awaits = AsyncioAwaits()
        self._triggers: list[Trigger] = []
        """Those that have yet to fire."""
        self._has_trigger_at_await = False
        self._postponed: list[tuple[Strike, ObjectId | None, str]] = []
        self._misplaced: Fault | None = None

    def open_host(self, settings: Settings) -> contextlib.AbstractAsyncContextManager[Host]:
        host = OneHost(self._stage, settings, self.disk_state, self._disk_random, self.invariants.look_after_crash)
        return self._deployed(host, host.running())

    def open_cluster(self, settings: Settings, nodes: int) -> contextlib.AbstractAsyncContextManager[Host]:
        try:
            from actorhost.testing.cluster.cluster import Cluster
            from actorhost.testing.cluster.site import Site
        except ImportError as error:
            raise UsageError(f"a simulated cluster needs actorhost's extra `testing`: {error}") from None
        if self.deployment is not None:
            raise UsageError("this Sim has a host or a cluster open already")
        if self._site is None:
            self._site = Site(self._stage)
            self.invariants.checks.append(self._site.problems)
        cluster = Cluster(self._stage, self._site, settings)
        return self._deployed(cluster, cluster.running(nodes))

    @contextlib.asynccontextmanager
    async def _deployed(
        self, deployment: Deployment, running: contextlib.AbstractAsyncContextManager[Host]
    ) -> AsyncIterator[Host]:
        try:
            async with running as host:
                self.deployment = deployment
                while self._postponed:
                    self._carry_out(*self._postponed.pop(0))
                yield host
                while await self.actions.finish_next():
                    pass
        finally:
            if self.deployment is deployment:
                self.deployment = None

    def _listened_to(self, settings: Settings, get_node: Callable[[], Node | None]) -> Settings:
        def notice(event: Event) -> None:
            node = get_node()
            self.timeline.note_event(event, closing=node is not None and node.phase is not Phase.SERVING)
            self.spin_watch.notice_event(event)
            self.failed_runs.notice_event(event)
            self.invariants.notice_event(event)
            if settings.on_event is not None:
                self._code_ran()
                settings.on_event(event)

        self.classes.update(dict.fromkeys(settings.classes.values()))
        return attrs.evolve(settings, on_event=notice)

    def _code_ran(self) -> None:
        if self.observer is not None:
            self.observer.code_ran()

    def _before_crash(self, nodes: Iterable[Node]) -> None:
        self.dead_code.add(nodes)
        if self.time.asyncio_loop is not None:
            self.time.asyncio_loop.freeze(self.dead_code.has, self.dead_code.thawed)

    @property
    def open_deployment(self) -> Deployment:
        if self.deployment is None:
            raise UsageError("there is no host. Do this inside `async with sim.open_host(...)`.")
        return self.deployment

    def arm(self, trigger: Trigger) -> None:
        self._set_triggers([*self._triggers, trigger])

    def _set_triggers(self, triggers: list[Trigger]) -> None:
        self._triggers = triggers
        self._has_trigger_at_await = any(each.strike.point.startswith("await") for each in triggers)

    def check_all_points_were_reached(self) -> None:
        if self._misplaced is not None:
            raise SimulationError(_not_here(self._misplaced))
        if self.actions.missed is not None:
            raise SimulationError(f"action {self.actions.missed} was not waiting at the point where it was to begin")
        if self.witness.has_missed:
            raise SimulationError("a step's fault found no callback to strike. It takes a `step.do`.")
        if self._triggers:
            trigger = self._triggers[0]
            strike = trigger.strike
            how = f"was reached only {trigger.seen} of {strike.occurrence} times." if trigger.seen else ""
            hint = how or f"was never reached. {suggest(strike.point, self.timeline.points)}"
            raise SimulationError(f"the kill point {strike.point!r} {hint}")

    def strike(self, fault: Fault, id: ObjectId | None, point: str = "", downtime: int = 0) -> None:
        """Do damage now. Without an object to aim at, a kill is a crash."""
        if not (deployment := self.open_deployment).has(fault):
            if not point:
                raise UsageError(_not_here(fault))
            self._misplaced = fault  # An error would be raised inside the host.
            return
        where = point and f" at {point}"
        self.timeline.note_fault(id, f"{fault.upper().replace('_', ' ')}{where}", point)
        with telling_losses(deployment, self._tell) if self.timeline.in_detail else contextlib.nullcontext():
            if fault in STEP_FAULTS:
                self.witness.strike(fault, id)
            elif fault not in ("kill", "evict") or id is None:
                deployment.strike("crash" if fault in ("kill", "evict") else fault, id, downtime)
            elif (node := deployment.node_of(id)) is None:
                pass
            elif fault == "evict":
                node.activation(id).evict()
            else:
                node.activation(id).end(Ending.KILLED, ObjectResetError(f"{id!r} was killed{where}"))

    def _tell(self, id: ObjectId, text: str) -> None:
        self.timeline.tell(id, lambda: text)

    def _carry_out(self, strike: Strike, id: ObjectId | None, point: str) -> None:
        if isinstance(strike.fault, int):
            self.actions.begin(strike.fault, f" at {point}")
        else:
            self.strike(strike.fault, id, point, strike.downtime)

    @property
    def _wants_awaits(self) -> bool:
        return self.watching_awaits or self._has_trigger_at_await

    def _task_stepped(self, task: trio.lowlevel.Task) -> None:
        self._watch_for_spinning(task)
        self.threads.notice_step(task)
        if self.observer is not None:
            self.observer.stepped(task)
        if self._wants_awaits and (found := await_point(task)):
            self._probe(*found)

    def asyncio_task_waits(self, task: TrackedTask, in_exchange: bool) -> None:
        self._watch_for_spinning(task.group.trio_task)
        self._code_ran()
        if self._wants_awaits and (found := self._asyncio_awaits.point(task, in_exchange)):
            self._probe(*found)

    def _watch_for_spinning(self, task: trio.lowlevel.Task) -> None:
        if task.context.get(current_caller) is None:
            return
        self.spin_watch.notice_step(task)
        if self.deployment is not None and any(node.phase is Phase.DRAINING for node in self.deployment.nodes):
            self._end_any_spinner(self.deployment, task)

    def _end_any_spinner(self, deployment: Deployment, task: trio.lowlevel.Task) -> None:
        if (id := self.spin_watch.spinner_in_drain(task)) and (node := deployment.node_of(id)):
            node.activation(id).end(Ending.EVICTED, ObjectResetError(f"{id!r} was stopped: the host shut down"))

    def _probe(self, point: str, id: ObjectId | None) -> None:
        self.timeline.note_point(point, id)
        if self.observer is not None:
            self.observer.reached(point, id)
        for trigger in [trigger for trigger in self._triggers if trigger.fires(point, id)]:
            self._set_triggers([each for each in self._triggers if each is not trigger])
            if self.deployment is None:  # It is still opening, and is struck as soon as it has.
                self._postponed.append((trigger.strike, id, point))
            else:
                self._carry_out(trigger.strike, id, point)


def _not_here(fault: Fault) -> str:
    return f"the fault {fault!r} strikes a cluster. Open one with `sim.open_cluster`."
