"""One run of a scenario."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import attrs
import trio

from actorhost.testing.sim import Sim

T = TypeVar("T")


@attrs.frozen
class Simulation(Generic[T]):
    result: T
    """What the scenario returned."""
    trace: list[str]


def simulate(scenario: Callable[[Sim], Awaitable[T]], *, seed: int = 0, kill_at: str | None = None) -> Simulation[T]:
    """Run `async def scenario(sim)` once. The same seed gives the same trace, in any process."""
    with Sim.fresh(seed) as sim:
        if kill_at is not None:
            sim.kill_at(kill_at)
        result = trio.run(scenario, sim, clock=sim)
        sim.check_all_points_were_reached()
        return Simulation(result, sim.trace)
