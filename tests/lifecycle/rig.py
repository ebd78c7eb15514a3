"""An object whose capabilities each test chooses, and a way to run a line of code inside it."""

import contextlib
import inspect
import sqlite3

from actorhost import Capability, DurableObject, Lifecycle


class Bare(DurableObject, namespace="thing"):
    async def inside(self):
        result = self.env.errand(self)
        self.env.result = await result if inspect.isawaitable(result) else result


class Thing(Bare, namespace="thing"):
    def __init__(self, ctx, env):
        super().__init__(ctx, env)
        self.lifecycle = Lifecycle.install(self)
        for capability in env.capabilities():
            self.lifecycle.use(capability)
            setattr(self, capability.name, capability)

    async def on_start(self):
        self.env.on_start(self)


class Rig:
    """The objects' `env`. Changing it between two hosts stands for a deploy."""

    def __init__(self, sim, capabilities):
        self.sim = sim
        self.capabilities = capabilities
        self.on_start = lambda thing: None
        self.events = []
        self.log = []
        self.began = sim.now()

    @contextlib.asynccontextmanager
    async def open(self, cls=Thing, **options):
        async with self.sim.open_host([cls], env=self, on_event=self.events.append, **options) as self.host:
            self.stub = self.host.get(cls, "it")
            yield self

    async def do(self, errand):
        """Run `errand(instance)` as a call to the object."""
        self.errand = errand
        await self.stub.inside()
        return self.result

    def note(self, what):
        self.log.append(((self.sim.now() - self.began).total_seconds(), what))

    @property
    def times(self):
        return [time for time, _ in self.log]

    def emitted(self, type):
        return [event for event in self.events if event.type == type]

    def tables(self):
        with contextlib.closing(sqlite3.connect(f"{self.host.path(self.stub).as_uri()}?mode=ro", uri=True)) as db:
            return {name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}


class Worker(Capability):
    """Notes each job, and leaves the outcome to `work(worker, job)`."""

    name = "worker"

    def __init__(self, rig, work=lambda worker, job: None):
        self.rig = rig
        self.work = work

    @property
    def jobs(self):
        return self.services.jobs

    async def on_job(self, job):
        self.rig.note(job.name)
        outcome = self.work(self, job)
        return await outcome if inspect.isawaitable(outcome) else outcome


def working(sim, work=lambda worker, job: None):
    rig = Rig(sim, lambda: [Worker(rig, work)])
    return rig


def raising(error):
    def fail(*args, **kwargs):
        raise error

    return fail
