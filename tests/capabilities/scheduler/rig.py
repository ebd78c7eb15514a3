import inspect

from actorhost import Scheduler
from tests.lifecycle.rig import Rig


class Scheduling(Rig):
    """An object with one callback, "ring", which notes its payload and then does `work(schedule)`."""

    def __init__(self, sim, work=lambda schedule: None):
        super().__init__(sim, lambda: [Scheduler(self.callbacks, on_error=self.on_error)])
        self.work = work
        self.callbacks = {"ring": self.ring}
        self.rung = []
        self.errors = []

    async def ring(self, payload, schedule):
        self.note(payload)
        self.rung.append(schedule)
        if inspect.isawaitable(result := self.work(schedule)):
            await result

    def on_error(self, error, schedule):
        self.errors.append((error, schedule.id))

    def __getattr__(self, method):
        """`await rig.set(...)` is `scheduler.set(...)` inside the object, and so on."""
        if method not in ("set", "cron", "every", "get", "list", "cancel"):
            raise AttributeError(method)
        return lambda *args, **kwargs: self.do(lambda thing: getattr(thing.scheduler, method)(*args, **kwargs))
