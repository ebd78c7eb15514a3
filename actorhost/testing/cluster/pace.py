"""The clock of leases and evictions, under virtual time."""

from __future__ import annotations

import math

import attrs
import trio


class ProtocolClock:
    """Follows trio's clock, except while it is stopped.

    A cluster in which nothing is wrong only beats and polls. Stopping this clock meanwhile leaves every lease valid,
    and lets a year pass as quickly as it does for one host.
    """

    def __init__(self) -> None:
        self._stopped_at: float | None = 0.0
        self._skipped = 0.0
        self._sleepers: dict[trio.CancelScope, float] = {}

    @property
    def is_stopped(self) -> bool:
        return self._stopped_at is not None

    def now(self) -> float:
        return trio.current_time() - self._skipped if self._stopped_at is None else self._stopped_at

    async def sleep(self, seconds: float) -> None:
        until = self.now() + seconds
        with trio.CancelScope(deadline=math.inf if self.is_stopped else until + self._skipped) as scope:
            self._sleepers[scope] = until
            try:
                await trio.sleep_forever()
            finally:
                del self._sleepers[scope]

    def stop(self) -> None:
        self._stopped_at = self.now()
        for scope in self._sleepers:
            scope.deadline = math.inf

    def start(self) -> None:
        self._skipped, self._stopped_at = trio.current_time() - self.now(), None
        for scope, until in self._sleepers.items():
            scope.deadline = until + self._skipped


@attrs.frozen
class Drifting:
    """The `Pace` of one node, whose clock runs a little fast or slow."""

    clock: ProtocolClock
    rate: float

    def now(self) -> float:
        return self.clock.now() * self.rate

    async def sleep(self, seconds: float) -> None:
        await self.clock.sleep(seconds / self.rate)
