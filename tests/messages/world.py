"""Objects that send to, call and start runs on each other, with handlers that each test supplies."""

import contextlib
import functools
import inspect
import itertools

import attrs
import trio

from actorhost import DurableObject, Lifecycle, Tasks

DAY = 24 * 3600


@attrs.frozen
class Parcel:
    code: str
    weights: tuple[int, ...] = ()


class Plain(DurableObject):
    """It has no Lifecycle."""

    async def on_start(self):
        self.env.starts.append(self.ctx.id.name)
        if self.ctx.id.name in self.env.down:
            raise ConnectionError("it is down")

    async def act(self, ticket):
        result = self.env.actions[ticket](self)
        return await result if inspect.isawaitable(result) else result

    async def append(self, item):
        """It does not await after it has written."""
        self.env.note(f"{self.ctx.id.name}:{item}")
        if self.env.failures.get(item, 0):
            self.env.failures[item] -= 1
            raise LookupError(f"no room for {item}")
        items = [*self.ctx.storage.kv.get("items", []), item]
        self.ctx.storage.kv.put("items", items)
        return len(items)

    async def append_slowly(self, item, seconds):
        await trio.sleep(seconds)
        return await self.append(item)

    async def items(self):
        return self.ctx.storage.kv.get("items", [])

    async def weigh(self, parcel: Parcel, *more: Parcel, tare: int = 0) -> Parcel:
        return Parcel(parcel.code, (sum(sum(each.weights) for each in (parcel, *more)) - tare,))

    async def give_a_lock(self):
        await self.append("locked")
        return trio.Lock()

    async def leave(self):
        items = self.ctx.storage.kv.get("items")
        self.ctx.destroy()
        return items

    async def count_up(self):
        yield 1


class Runner(Plain):
    def __init__(self, ctx, env):
        super().__init__(ctx, env)
        handlers = {name: functools.partial(handler, self) for name, handler in env.handlers.items()}
        self.tasks = Tasks(handlers, env.options, on_error=lambda error, run: env.errors.append(error))
        Lifecycle.install(self).use(self.tasks)

    async def on_start(self):
        await super().on_start()
        if self.env.checks_out:
            self.ctx.set_labels({"start": str(len(self.env.starts))})
            await self.ctx.storage.sync()

    def plain(self, name="b"):
        return self.ctx.get(Plain, name)

    def runner(self, name="c"):
        return self.ctx.get(Runner, name)


class World:
    """The `env`. Handlers are `async def handler(runner, input, step)`. By default a run is "r", on "a"."""

    checks_out = False
    """Whether a runner writes as it starts. Only then does its first child begin at once, with no job of its own."""

    def __init__(self, sim):
        self.sim = sim
        self.handlers, self.options, self.failures, self.actions = {}, None, {}, {}
        self.timeline, self.events, self.errors, self.starts = [], [], [], []
        self.down = set()
        """The names of the objects that cannot start."""
        self._tickets, self._start = itertools.count(), sim.now()

    @contextlib.asynccontextmanager
    async def open(self, *handlers, classes=(Plain, Runner), on_a_cluster=False, **options):
        self.handlers |= {handler.__name__: handler for handler in handlers}
        opening = self.sim.open_cluster if on_a_cluster else self.sim.open_host
        async with opening(classes, env=self, on_event=self.events.append, **options) as self.host:
            yield self.host

    def note(self, what):
        self.timeline.append((what, (self.sim.now() - self._start).total_seconds()))

    @property
    def log(self):
        return [what for what, _ in self.timeline]

    async def within(self, action, name="a", cls=Runner):
        self.actions[ticket := next(self._tickets)] = action
        return await self.host.get(cls, name).act(ticket)

    async def tasks(self, method, /, *args, on="a", **kwargs):
        return await self.sim.retry(self.within, lambda it: getattr(it.tasks, method)(*args, **kwargs), on)

    async def start(self, definition, input=None, run_id="r", **options):
        await self.tasks("run", definition, input, run_id=run_id, **options)

    async def get(self, run_id="r", on="a"):
        return await self.tasks("get", run_id, on=on)

    async def finish(self, run_id="r"):
        await self.sim.settle()
        return await self.get(run_id)

    async def result(self, run_id="r"):
        run = await self.finish(run_id)
        assert run.state == "completed", getattr(run, "error", run)
        return run.result

    async def steps(self, run_id="r"):
        return {step.name: step.state for step in await self.tasks("steps", run_id)}

    async def items(self, name="b"):
        return await self.sim.retry(self.host.get(Plain, name).items)

    async def undelivered(self, name="a", cls=Runner):
        return await self.sim.retry(self.within, lambda it: it.ctx.messages.list(), name, cls)

    async def rows(self, table, name, cls):
        def count(it):
            file = it.ctx._host.file
            exists = file.read("SELECT 1 FROM sqlite_master WHERE name = ?", (table,))
            return file.read(f"SELECT count(*) FROM {table}")[0][0] if exists else 0

        return await self.sim.retry(self.within, count, name, cls)

    async def leftovers(self):
        """How many messages and receipts all objects have, once all work is done."""
        await self.sim.settle()

        async def everyone():
            return [(id, cls) for cls in (Plain, Runner) async for id in self.host.namespace(cls).list()]

        found = await self.sim.retry(everyone)
        return sum([await self.rows(table, *each) for each in found for table in ("_ah_outbox", "_ah_receipts")])

    def payloads(self, type):
        return [event.payload for event in self.events if event.type == type]
