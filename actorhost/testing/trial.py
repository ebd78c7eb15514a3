"""One run of a scenario under a plan, which notes each place where another fault could have struck."""

from __future__ import annotations

import contextlib
import itertools
import logging
import random
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from typing import Any, TypeAlias

import attrs
import trio

from actorhost.core.errors import InvalidInputError, UsageError, contains, only_leaf
from actorhost.core.events import logger
from actorhost.core.ids import ObjectId
from actorhost.host.activation.activation import State
from actorhost.testing import signals
from actorhost.testing.deployment import Deployment, has_open_turn
from actorhost.testing.errors import FailedRunError, SimulationError
from actorhost.testing.failed_runs import FailedRuns
from actorhost.testing.faults import FAULTS, HOST_FAULTS, STEP_FAULTS, Fault, Strike, Trigger
from actorhost.testing.machine import Machine
from actorhost.testing.plans import Plan
from actorhost.testing.sim import Sim
from actorhost.testing.timeline import Timeline
from actorhost.testing.unreached import steps_named_by, steps_named_in

Scenario: TypeAlias = Callable[[Sim], Awaitable[Any]]


@attrs.frozen
class Prepared:
    """A scenario, with something to do before each of its runs, outside trio."""

    scenario: Scenario
    prepare: Callable[[], None]

    def __call__(self, sim: Sim) -> Awaitable[Any]:
        return self.scenario(sim)


@attrs.frozen
class Scouting:
    """What to note openings for."""

    faults: Collection[Fault]
    downtimes: Collection[int] = (0,)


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
    options: dict[str, int]
    """How many each of its choices had."""
    failed_runs: FailedRuns
    must_not_fail_runs: bool
    """Whether anything has struck it that a run is expected to survive."""
    steps_reached: set[str]
    steps_named: list[str]
    """By the code of its classes and handlers. Only a run with no faults looks."""


class _Scout:
    def __init__(self, machine: Machine, plan: Plan, scouting: Scouting | None, limit: int | None) -> None:
        self.openings: list[Opening] = []
        self.steps = 0
        self.scope = trio.CancelScope()
        self.gave_up = ""
        self._machine = machine
        self._strikes = {(strike.point, strike.occurrence): strike for strike in plan.strikes}
        self._seed = plan.seed
        self._faults = [fault for fault in FAULTS if scouting and fault in scouting.faults]
        self._downtimes = scouting.downtimes if scouting else ()
        self._has_struck_here = False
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
        self._has_struck_here = (strike := self._strikes.pop((point, occurrence), None)) is not None
        if strike is not None:
            self._prepare(strike, id)
        elif self._is_scouting and (deployment := self._machine.deployment) is not None:
            for damage, fault in self._distinct_faults(deployment, point, id).items():
                for downtime in self._downtimes if fault in HOST_FAULTS else [0]:
                    self._note_opening(Strike(fault, point, occurrence, downtime), (damage, downtime))
            for number in self._machine.actions.waiting:
                self._note_opening(Strike(number, point, occurrence), (number, len(self._machine.timeline)))

    def reached_callback(self, point: str, faults: Sequence[Fault]) -> None:
        """Just after `reached`, for the same point."""
        if self._is_scouting and not self._has_struck_here:
            for fault in filter(self._faults.__contains__, faults):
                strike = Strike(fault, point, self._occurrences[point])
                self._note_opening(strike, strike)

    @property
    def _is_scouting(self) -> bool:
        return bool(self._faults) and not self._strikes and self._machine.deployment is not None

    def _note_opening(self, strike: Strike, damage: object) -> None:
        effect = damage, self._activity, self._machine.open_deployment.commits
        self.openings.append(Opening(strike, len(self._machine.timeline), effect))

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
        if self._machine.deployment is not None and not isinstance(strike.fault, int):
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
            if (fault == "evict") != (point == "idle") or fault in STEP_FAULTS or not deployment.has(fault):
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


def try_plan(
    scenario: Scenario,
    plan: Plan,
    scouting: Scouting | None = None,
    limit: int | None = None,
    *,
    in_detail: bool = False,
) -> Trial:
    """Run a scenario, and then check the runtime's invariants. What goes wrong is returned, not raised."""
    limit = plan.limit or limit
    with signals.passed_on(), Sim.fresh(plan.seed) as sim:
        if isinstance(scenario, Prepared):
            scenario.prepare()
        machine = sim._machine
        machine.observer = scout = _Scout(machine, plan, scouting, limit)
        machine.witness.on_opening = scout.reached_callback
        machine.witness.handlers = set() if scouting and not plan.strikes else None
        machine.choices = dict(plan.choices)
        machine.timeline.in_detail = in_detail
        machine.threads.are_paced = machine.invariants.watching_crashes = True
        machine.time.on_deadlock = lambda: scout.give_up(_stuck(machine))
        machine.watching_awaits = scouting is not None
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
        handlers = machine.witness.handlers
        named = [*map(steps_named_in, machine.classes), *map(steps_named_by, handlers)] if handlers is not None else []
        is_struck = any(isinstance(strike.fault, str) for strike in plan.strikes) or (plan.strikes and machine.deploys)
        return Trial(
            plan,
            machine.timeline,
            scout.openings,
            scout.steps,
            result,
            error,
            missed,
            machine.options,
            machine.failed_runs,
            bool(is_struck) and not machine.witness.has_failed_a_step_for_good,
            machine.witness.reached,
            list(itertools.chain(*named)),
        )


def with_failed_runs(trial: Trial, before: Trial) -> Trial:
    """The trial as a failure, if a run has failed in it and did not `before` its faults."""
    if trial.error is not None or not trial.must_not_fail_runs:
        return trial
    if (found := trial.failed_runs.beyond(before.failed_runs)) is None:
        return trial
    error = FailedRunError(f"{found[0]} fails, which it does not otherwise. If it may, pass allow_failed=True.")
    error.__cause__ = found[1]
    return attrs.evolve(trial, plan=attrs.evolve(trial.plan, no_failed_runs=True), error=error)


def retold(scenario: Scenario, plan: Plan, limit: int | None = None) -> tuple[Trial, Trial | None]:
    """Run a plan with all that a story needs. If it fails and has faults, also give the run without them."""
    trial = try_plan(scenario, plan, limit=limit, in_detail=True)
    if not plan.strikes or (trial.error is None and not plan.no_failed_runs):
        return trial, None
    clean = try_plan(scenario, plan.clean, limit=limit, in_detail=True)
    if plan.no_failed_runs:
        before = plan.before_faults
        trial = with_failed_runs(trial, clean if before.strikes in ((), plan.strikes) else try_plan(scenario, before))
    return trial, clean


def _stuck(machine: Machine) -> str:
    held = " The code of a crashed host never lets go of a lock, so a fake must not share one with it."
    return "it waits for something that will never come." + held * bool(machine.dead_code.frozen)


def _is_failure(error: BaseException) -> bool:
    """`pytest.fail` raises something that is no `Exception`. So do `pytest.skip` and Ctrl-C, which are let through."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(_is_failure, error.exceptions)) and not contains(error, KeyboardInterrupt)
    return isinstance(error, Exception) or type(error).__name__ == "Failed"


@contextlib.contextmanager
def quiet_log() -> Iterator[None]:
    """Keep thousands of faults off the terminal of a program that has set up no logging. A failure tells its own."""
    logger.addHandler(handler := logging.NullHandler())
    try:
        yield
    finally:
        logger.removeHandler(handler)
