"""One run of a scenario."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import attrs
import trio

from actorhost.core.errors import InvalidInputError
from actorhost.testing import signals
from actorhost.testing.failure import failure_of
from actorhost.testing.plans import Plan
from actorhost.testing.sim import Sim
from actorhost.testing.trial import check_runnable, retold

T = TypeVar("T")


@attrs.frozen
class Simulation(Generic[T]):
    result: T
    """What the scenario returned."""
    trace: list[str]


def simulate(
    scenario: Callable[[Sim], Awaitable[T]], *, seed: int = 0, kill_at: str | None = None, replay: str | None = None
) -> Simulation[T]:
    """Run `async def scenario(sim)` once. The same seed gives the same trace, in any process.

    `replay` takes the token of a `ChaosFailure`, which has the seed and the faults, and raises it again if it recurs.
    """
    __tracebackhide__ = True
    check_runnable(scenario)
    if replay is not None:
        if seed or kill_at is not None:
            raise InvalidInputError("a replay token has its own seed and faults, so pass it alone")
        trial, clean = retold(scenario, Plan.from_token(replay))
        if trial.error is not None:
            raise failure_of(trial, clean)
        if trial.missed is not None:
            raise trial.missed
        return Simulation(trial.result, trial.timeline.lines())
    with signals.passed_on(), Sim.fresh(seed) as sim:
        sim._machine.threads.are_paced = True
        if kill_at is not None:
            sim.kill_at(kill_at)
        result = trio.run(scenario, sim, clock=sim)
        sim._machine.check_all_points_were_reached()
        return Simulation(result, sim.trace)
