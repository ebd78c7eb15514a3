"""An object whose tasks the test supplies, and a record of all that they do to the outside world."""

import contextlib
import functools
import inspect
import itertools

import trio

from actorhost import DurableObject, Lifecycle, Scheduler, Tasks, current_object, current_step
from actorhost.testing import simulate
from tests.effort import THOROUGH

HOST_FAULTS = ["crash", "power_loss", "torn_power_loss"]
FAULTS = ["kill", *HOST_FAULTS]
HOUR = 3600
DAY = 24 * HOUR


class Worker(DurableObject):
    def __init__(self, ctx, env):
        super().__init__(ctx, env)
        self.tasks = Tasks(env.definitions, env.options, on_error=env.on_error)
        self.scheduler = Scheduler({"tick": lambda payload, schedule: env.note("tick")})
        self.lifecycle = Lifecycle.install(self).use(self.tasks).use(self.scheduler)

    async def act(self, ticket):
        result = self.env.actions[ticket](self)
        return await result if inspect.isawaitable(result) else result


class Bench:
    """The `env` of a Worker, and the test's way to reach one. It outlives kills, crashes and hosts.

    A run's id is "r" unless the test gives another. Times are seconds since the bench was made.
    """

    def __init__(self, sim):
        self.sim = sim
        self.definitions = {}
        self.options = None
        self.on_error = lambda error, run: self.failures.append((error, run))
        self.failures = []
        self.events = []
        self.timeline = []
        self.actions = {}
        self._tickets = itertools.count()
        self._start = sim.now()

    @contextlib.asynccontextmanager
    async def open(self, handler=None, *, classes=(), **options):
        """A host, with `handler` registered as "job"."""
        if handler is not None:
            self.definitions["job"] = handler
        async with self.sim.open_host([Worker, *classes], env=self, on_event=self.events.append, **options) as host:
            self.host, self.stub = host, host.get(Worker, "w")
            yield host

    # Driving the object

    async def within(self, action):
        """Call `action(worker)` as a method of the object would."""
        ticket = next(self._tickets)
        self.actions[ticket] = action
        return await self.stub.act(ticket)

    async def call(self, method, /, *args, **kwargs):
        """Call a method of the object's Tasks."""
        return await self.within(lambda worker: getattr(worker.tasks, method)(*args, **kwargs))

    async def start(self, input=None, *, definition="job", run_id="r", **options):
        """Accept a run, and let it go as far as it can with no time passing."""
        receipt = await self.sim.retry(self.call, "run", definition, input, run_id=run_id, **options)
        await self.sim.advance(0)
        return receipt

    async def send(self, type, payload=None, *, run_id="r", **options):
        """Send an event, and let the run go as far as it can with no time passing."""
        sent = await self.sim.retry(self.call, "send_event", run_id, type, payload, **options)
        await self.sim.advance(0)
        return sent

    async def kill(self):
        await self.host.kill(self.stub)
        await self.sim.advance(0)

    async def get(self, run_id="r"):
        return await self.sim.retry(self.call, "get", run_id)

    async def finish(self, run_id="r"):
        """The snapshot once all work is done. No call is made until then, so a lost wake shows."""
        await self.sim.settle()
        return await self.get(run_id)

    async def outcome(self, handler, input=None, **options):
        """Open a host, see one run to its end, and give its snapshot."""
        async with self.open(handler):
            await self.start(input, **options)
            return await self.finish()

    async def result(self, handler, input=None, **options):
        run = await self.outcome(handler, input, **options)
        assert run.state == "completed", getattr(run, "error", None) and run.error.traceback
        return run.result

    async def stored(self):
        return await self.within(lambda worker: dict(worker.ctx.storage.kv.list()))

    # The outside world

    def seconds(self, when=None):
        return ((when or self.sim.now()) - self._start).total_seconds()

    def note(self, what):
        self.timeline.append((what, self.seconds()))

    @property
    def log(self):
        return [what for what, _ in self.timeline]

    def times(self, what):
        return [when for noted, when in self.timeline if noted == what]

    def work(self, takes=0, *, fails=0):
        """A callback that notes its step's name as it begins, fails its first `fails` calls, and returns that name."""
        return functools.partial(self._work, takes, fails)

    async def _work(self, takes, fails):
        name = current_step().name
        self.note(name)
        await trio.sleep(takes)
        if fails and self.log.count(name) <= fails:
            raise ConnectionError(f"{name} is down")
        return name

    @property
    def told(self):
        """What `on_error` has heard: each run's id, and the class of its error."""
        return [(run.run_id, type(error)) for error, run in self.failures]

    def payloads(self, type):
        return [event.payload for event in self.events if event.type == type]


def put(key, value=True):
    current_object().ctx.storage.kv.put(key, value)


def on_bench(scenario, *, seed=0):
    """Run `scenario(bench)` in a simulation of its own."""

    async def simulated(sim):
        return await scenario(Bench(sim))

    return simulate(simulated, seed=seed)


def occurrences(point, count, fault):
    """At which of the `count` times that a point is reached to strike with `fault`.

    The ways for a host to die differ in what becomes of unsynced writes, so away from `commit:after` they take turns.
    """
    every = range(1, count + 1)
    if THOROUGH or fault == "kill" or point == "commit:after" or count < 2 * len(HOST_FAULTS):
        return every
    return every[HOST_FAULTS.index(fault) :: len(HOST_FAULTS)]


def under_each_fault(scenario, fault, points=("commit:before", "commit:after")):
    """Run `scenario(bench)` with no fault, then with one at each of the `occurrences` of a point. Give the results."""
    clean = on_bench(scenario)
    results = [clean.result]
    for point in points:
        count = sum(f")  {point}" in line for line in clean.trace)
        assert count, point
        for occurrence in occurrences(point, count, fault):

            async def struck(bench, point=point, occurrence=occurrence):
                bench.sim.kill_at(point, occurrence=occurrence, fault=fault)
                return await scenario(bench)

            results.append(on_bench(struck).result)
    return results


async def race(**branches):
    """The name and result of the first of `branches` to end."""
    won = []

    async def run(name, branch):
        won.append((name, await branch()))
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for name, branch in branches.items():
            nursery.start_soon(run, name, branch)
    return won[0]
