"""A token bucket for each key. It uses the plain alarm to forget a client that has gone quiet."""

from datetime import timedelta

import attrs

from actorhost import AlarmInfo, DurableObject


@attrs.frozen
class Verdict:
    allowed: bool
    retry_after: timedelta


class RateLimiter(DurableObject):
    """Allows a burst of `capacity` requests, and one more for each `refill` that passes.

    The whole state is one instant, at which the bucket will be full again, and that instant is the alarm.
    """

    capacity = 10
    refill = timedelta(seconds=1)

    async def take(self, tokens: int = 1) -> Verdict:
        if not 1 <= tokens <= self.capacity:
            raise ValueError(f"tokens must be from 1 to {self.capacity}, not {tokens}")
        now = self.ctx.now()
        full_at = max(self.ctx.storage.get_alarm() or now, now) + tokens * self.refill
        shortfall = full_at - now - self.capacity * self.refill
        if shortfall > timedelta():
            return Verdict(allowed=False, retry_after=shortfall)
        self.ctx.storage.set_alarm(full_at)
        return Verdict(allowed=True, retry_after=timedelta())

    async def alarm(self, info: AlarmInfo) -> None:
        """The bucket is full. Returning clears the alarm, and with it the state."""
