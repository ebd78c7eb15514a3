"""One run of a scenario under a plan, which notes each place where another fault could have struck."""

from __future__ import annotations

import contextlib
import random
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator
from typing import Any, TypeAlias

import attrs
import trio

from actorhost.core.errors import InvalidInputError, UsageError, contains, only_leaf
from actorhost.core.events import logger
from actorhost.core.ids import ObjectId
from actorhost.host.activation.activation import State
from actorhost.testing.deployment import Deployment, has_open_turn
from actorhost.testing.errors import SimulationError
from actorhost.testing.faults import FAULTS, Fault, Strike, Trigger
from actorhost.testing.machine import Machine
from actorhost.testing.plans import Plan
from actorhost.testing.sim import Sim
from actorhost.testing.threads import ThreadPacer
from actorhost.testing.timeline import Timeline

Scenario: TypeAlias = Callable[[Sim], Awaitable[Any]]


@attrs.frozen
class Opening:
    """A fault that could have struck."""

    strike: Strike
    position: int
    """How long the timeline was by then."""
    effect: object
    """Equal for two openings with no commit, call or callback between them. One stands for both in a pair."""


@attrs.frozen
class Trial:
    plan: Plan
    timeline: Timeline
    openings: list[Opening]
    """Those that came after the plan's last strike."""
    steps: int
    """How many times trio ran a task."""
    result: Any
    error: BaseException | None
    missed: SimulationError | None
    """Set if the run never came to one of the plan's strikes."""


class _Scout:
    def __init__(self, machine: Machine, plan: Plan, faults: Collection[Fault], limit: int | None) -> None:
        self.openings: list[Opening] = []
        self.steps = 0
        self.scope = trio.CancelScope()
        self.gave_up = ""
        self._machine = machine
        self._strikes = {(strike.point, strike.occurrence): strike for strike in plan.strikes}
        self._seed = plan.seed
        self._faults = [fault for fault in FAULTS if fault in faults]
        self._limit = limit
        self._occurrences: Counter[str] = Counter()
        self._activity = 0

    def give_up(self, reason: str) -> None:
        self.gave_up = self.gave_up or reason
        self.scope.cancel()

    def stepped(self, task: trio.lowlevel.Task) -> None:
        self.steps += 1
        if self.steps == self._limit:
            self.give_up("it goes on far longer than it did with no fault")

    def reached(self, point: str, id: ObjectId | None) -> None:
        self._note_activity(point, id)
        self._occurrences[point] = occurrence = self._occurrences[point] + 1
        if strike := self._strikes.pop((point, occurrence), None):
            self._prepare(strike, id)
        elif self._faults and not self._strikes and (deployment := self._machine.deployment) is not None:
            position, commits = len(self._machine.timeline), deployment.commits
            for damage, fault in self._distinct_faults(deployment, point, id).items():
                self.openings.append(
                    Opening(Strike(fault, point, occurrence), position, (damage, self._activity, commits))
                )

    def _note_activity(self, point: str, id: ObjectId | None) -> None:
        """Count, since the last commit, the places by which the user's code may have done something new outside."""
        if point == "commit:after":
            self._activity = 0
        elif point == "commit:before":
            self._activity = self._activity or 1
        elif point.startswith("await:") and id is not None:
            self._activity += not has_open_turn(self._machine.deployment, id)
        else:
            self._activity += point.startswith(("call:", "idle")) or (
                point.startswith("step:") and point.endswith(":after")
            )

    def _prepare(self, strike: Strike, id: ObjectId | None) -> None:
        # Otherwise every replay would draw the same next number, and a branch on it could go one way in them all.
        random.seed(f"module {self._seed} {strike}")
        if self._machine.deployment is not None:
            self._machine.deployment.prepare(strike.fault, strike.point, id)

    def _distinct_faults(self, deployment: Deployment, point: str, id: ObjectId | None) -> dict[object, Fault]:
        """The faults that apply here, by the damage that they do."""
        found: dict[object, Fault] = {}
        if point.startswith("call:"):
            return found  # Nothing has happened yet that a fault could spoil.
        activations = (each for node in deployment.nodes for each in node.activations.values())
        if id is None and any(each.in_flight.calls and each.state is not State.RUNNING for each in activations):
            return found  # Likewise: it would only turn away a call that has not begun.
        for fault in self._faults:
            if (fault == "evict") != (point == "idle") or not deployment.has(fault):
                continue
            if fault in ("kill", "evict"):
                if id is not None:
                    found[fault, id] = fault
            elif (damage := deployment.damage(fault, point, id)) is not None:
                found.setdefault(damage, fault)
        return found


def check_runnable(scenario: object) -> None:
    if not callable(scenario):
        raise InvalidInputError(f"a scenario is a function, `async def scenario(sim)`, not {scenario!r}")
    if trio.lowlevel.in_trio_run():
        raise UsageError("explore and simulate start trio themselves, so call them from a plain `def`, or use @chaos()")


def try_plan(scenario: Scenario, plan: Plan, faults: Collection[Fault] = (), limit: int | None = None) -> Trial:
    """Run a scenario, and then check the runtime's invariants. What goes wrong is returned, not raised."""
    limit = plan.limit or limit
    with Sim.fresh(plan.seed) as sim:
        machine = sim._machine
        machine.observer = scout = _Scout(machine, plan, faults, limit)
        machine.thread_pacer = ThreadPacer()
        machine.time.on_deadlock = lambda: scout.give_up("it waits for something that will never come")
        machine.invariants.watching_crashes = True
        machine.watching_awaits = bool(faults)
        for strike in plan.strikes:
            machine.arm(Trigger(strike, exact=True))

        async def run() -> Any:
            with scout.scope:
                return await scenario(sim)
            raise SimulationError(f"the scenario does not end: {scout.gave_up}")

        result = error = missed = None
        try:
            result = trio.run(run, clock=sim)
        except BaseException as raised:
            error = only_leaf(raised)
            if not _is_failure(error):
                raise error from error.__cause__
        if violations := machine.invariants.violations():
            broken = SimulationError(
                "actorhost broke its own rules, which is a bug in it:\n  " + "\n  ".join(violations)
            )
            broken.__cause__, error = error, broken
        try:
            machine.check_all_points_were_reached()
        except SimulationError as unreached:
            missed = unreached
        if limit is not None and scout.steps >= limit:
            plan = attrs.evolve(plan, limit=limit)
        return Trial(plan, machine.timeline, scout.openings, scout.steps, result, error, missed)


def _is_failure(error: BaseException) -> bool:
    """`pytest.fail` raises something that is no `Exception`. So do `pytest.skip` and Ctrl-C, which are let through."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(_is_failure, error.exceptions)) and not contains(error, KeyboardInterrupt)
    return isinstance(error, Exception) or type(error).__name__ == "Failed"


@contextlib.contextmanager
def muted_log() -> Iterator[None]:
    """Thousands of faults would bury the one that matters, and its timeline has the errors."""
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled
