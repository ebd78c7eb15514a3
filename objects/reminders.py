"""One person's reminders, on the Scheduler."""

from datetime import datetime
from typing import Protocol

from actorhost import Context, DurableObject, Duration, Instant, Lifecycle, Schedule, Scheduler


class Notifier(Protocol):
    async def notify(self, recipient: str, text: str, key: str) -> None:
        """Deliver a message. A second one with the same `key` is to be dropped."""


class Reminders(DurableObject[Notifier]):
    def __init__(self, ctx: Context, env: Notifier) -> None:
        super().__init__(ctx, env)
        self.scheduler = Scheduler({"remind": self._remind})
        self.lifecycle = Lifecycle.install(self).use(self.scheduler)

    async def once(self, id: str, when: Duration | Instant, text: str) -> datetime:
        """Set the reminder `id`, or move it."""
        return self.scheduler.set(when, "remind", text, id=id).time

    async def repeat(self, id: str, cron: str, text: str, tz: str = "UTC") -> datetime:
        return self.scheduler.cron(cron, "remind", text, tz=tz, id=id).time

    async def cancel(self, id: str) -> bool:
        return self.scheduler.cancel(id)

    async def upcoming(self) -> list[tuple[datetime, str]]:
        # One that could not be delivered is kept, with its error, but will not come up again.
        return [(schedule.time, schedule.payload) for schedule in self.scheduler.list() if schedule.state != "failed"]

    async def _remind(self, text: str, schedule: Schedule) -> None:
        # A callback runs at least once. Its id and time are the same in a repeat, and so make a key.
        key = f"{self.ctx.id}/{schedule.id}/{schedule.time.isoformat()}"
        await self.env.notify(self.ctx.id.name or str(self.ctx.id), text, key)
