"""An object that runs whatever a test gives it, in each of the ways in which code can be run."""

import attrs

from actorhost import DurableObject, Lifecycle, Scheduler, Tasks


@attrs.define
class Script:
    """The `env` of a `Probe`. Each field is an async function that takes the object."""

    call: object = None
    callback: object = None
    task: object = None
    alarm: object = None


class Plain(DurableObject):
    async def call(self):
        return await self.env.call(self)

    async def get(self, key):
        return self.ctx.storage.kv.get(key)

    async def stream(self):
        yield await self.env.call(self)

    async def alarm(self, info):
        await self.env.alarm(self)


class Probe(Plain):
    def __init__(self, ctx, env):
        super().__init__(ctx, env)
        self.tasks = Tasks({"task": self._task})
        self.scheduler = Scheduler({"callback": self._callback})
        self.lifecycle = Lifecycle.install(self).use(self.tasks).use(self.scheduler)

    async def start(self):
        self.tasks.run("task", run_id="run")

    async def outcome(self):
        return self.tasks.get("run")

    async def _task(self, _, step):
        return await self.env.task(self, step)

    async def _callback(self, payload, schedule):
        await self.env.callback(self)
