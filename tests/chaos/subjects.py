"""The objects that the model test drives. Their `env` is the `Model`, which no fault can reach.

Each operation has a number, which its turn writes both as a row and as a key. So the rows that are there in the end
say exactly which operations were committed, and in what order.
"""

import contextlib
import math
from datetime import timedelta

import trio

from actorhost import ActorHostError, Agent, DurableObject, Retry, RunNotFoundError, RunSettledError, callback, task
from tests.chaos.soak_objects import write_and_undo_much

LEDGER = "(place INTEGER PRIMARY KEY, number, kind)"
REBUILD = f"""PRAGMA defer_foreign_keys=ON; PRAGMA foreign_keys=OFF; CREATE TABLE new {LEDGER};
    INSERT INTO new SELECT * FROM ledger; DROP TABLE ledger; ALTER TABLE new RENAME TO ledger; PRAGMA foreign_keys=ON"""

PLAIN, AGENTS = ("p0", "p1"), ("a0", "a1")
TICKS = 3
"""A recurring schedule cancels itself after this many."""


def class_of(name):
    return Alarmed if name in PLAIN else Worker


class Ledger(DurableObject):
    async def on_start(self):
        self.env.started(self)
        if self.env.start_takes is not None:
            await trio.sleep(self.env.start_takes)

    def _note(self, number, kind="op"):
        storage = self.ctx.storage
        storage.sql.exec(f"CREATE TABLE IF NOT EXISTS ledger {LEDGER}")
        storage.sql.exec("CREATE TABLE IF NOT EXISTS children (place REFERENCES ledger ON DELETE CASCADE)")
        storage.sql.exec("INSERT INTO ledger VALUES (NULL, ?, ?)", number, kind)
        storage.sql.exec("INSERT INTO children VALUES (last_insert_rowid())")
        if kind == "op":
            self.env.executed(self.ctx.id.name, number)
            storage.kv.put(f"op:{number}", number)

    def _rows(self):
        sql = self.ctx.storage.sql
        if not list(sql.exec("SELECT 1 FROM sqlite_master WHERE name = 'ledger'")):
            return []
        # A row that has lost its child counts as lost.
        return list(sql.exec("SELECT number, kind FROM ledger JOIN children USING (place) ORDER BY place").raw())

    def _keys(self):
        return sorted(value for _, value in self.ctx.storage.kv.list(prefix="op:"))

    def _peer(self, name):
        return self.ctx.get(class_of(name), name)

    async def _haunt(self):
        """What dead code might try. None of it may have an effect."""
        with trio.CancelScope(shield=True):
            with contextlib.suppress(ActorHostError):
                self._note(0, "forbidden")
            with contextlib.suppress(ActorHostError):
                await self.env.stub(PLAIN[0]).hear_from_the_dead()

    async def _linger(self, seconds):
        with trio.CancelScope(shield=True):
            await trio.sleep(seconds)
        if trio.current_effective_deadline() == -math.inf:
            await self._haunt()
        await trio.lowlevel.checkpoint()

    async def hear_from_the_dead(self):
        self.env.problems.append("dead code made a call")

    async def audit(self):
        return self._rows(), self._keys(), {}

    # Operations. Each answers with all that the object holds, and so acknowledges all of it.

    async def read(self, number):
        return self._keys()

    async def write(self, number):
        self._note(number)
        return self._keys()

    async def write_slowly(self, number, seconds):
        await trio.sleep(seconds)
        self._note(number)
        await trio.sleep(seconds)
        return self._keys()

    async def write_and_relay(self, number, peer):
        self._note(number)
        self.env.acknowledged(await self._peer(peer).hear(self.env.number("write"), self._keys()))
        return self._keys()

    async def hear(self, number, callers):
        self.env.acknowledged(callers)
        return await self.write(number)

    async def write_and_roll_back(self, number):
        with contextlib.suppress(ZeroDivisionError), self.ctx.storage.transaction():
            self._note(number, "forbidden")
            self._unsettle()
            raise ZeroDivisionError
        return await self.write(number)

    async def write_after_undoing_much(self, number):
        write_and_undo_much(self.ctx.storage)
        return await self.write(number)

    async def write_and_migrate(self, number):
        self._note(number)
        self.ctx.storage.sql.exec(REBUILD)
        return self._keys()

    async def write_and_shrink(self, number):
        self.ctx.storage.sql.exec("CREATE TABLE large AS SELECT zeroblob(4500000); DROP TABLE large")
        return await self.write(number)

    async def write_and_pull(self, number, peer):
        async for _ in self._peer(peer).wait_for_pull(number):
            self._note(number)
        return self._keys()

    async def wait_for_pull(self, number):
        yield
        self.env.acknowledged([number])  # The reader has come back for more, so what it did with the last must stay.

    async def write_and_abort(self, number):
        self._note(number, "forbidden")
        self._unsettle()
        self.ctx.abort()

    async def linger(self, number, seconds):
        await self._linger(seconds)
        return await self.write(number)


class Alarmed(Ledger):
    def _unsettle(self):
        self.ctx.storage.delete_alarm()

    async def set_alarm(self, number, seconds, lasts):
        self.ctx.storage.set_alarm(timedelta(seconds=seconds))
        self.ctx.storage.kv.put("alarm", [number, lasts])
        return await self.write(number)

    async def delete_alarm(self, number):
        self.ctx.storage.delete_alarm()
        self.ctx.storage.kv.delete("alarm")
        return await self.write(number)

    async def alarm(self, info):
        number, lasts = self.ctx.storage.kv.get("alarm", [None, 0])
        self.env.fired(number)
        if lasts:
            await trio.sleep(lasts)
        self._note(number, "fired")


class Worker(Ledger, Agent):
    def _unsettle(self):
        for schedule in self.scheduler.list():
            self.scheduler.cancel(schedule.id)
        self.scheduler.set(0, self._ring, [None, 0])

    async def audit(self):
        return self._rows(), self._keys(), {int(run.run_id): run for run in self.tasks.list()}

    async def schedule(self, number, seconds, lasts, slot):
        self.scheduler.set(seconds, self._ring, [number, lasts], id=slot)
        return await self.write(number)

    async def recur(self, number, seconds, lasts, slot):
        self.scheduler.every(seconds, self._ring, [number, lasts], id=slot)
        return await self.write(number)

    async def unschedule(self, number, slot):
        self.scheduler.cancel(slot)
        return await self.write(number)

    @callback("ring")
    async def _ring(self, payload, schedule):
        number, lasts = payload
        self.env.fired(number, tick=self._rows().count((number, "fired")) + 1)
        if lasts:
            await trio.sleep(lasts)
        self._note(number, "fired")
        current = self.scheduler.get(schedule.id)
        if current and current.payload == payload and self._rows().count((number, "fired")) == TICKS:
            self.scheduler.cancel(schedule.id)

    async def run(self, number, steps):
        self.tasks.run(self._work, steps, run_id=str(number))
        self.ctx.storage.kv.put("run", number)
        return await self.write(number)

    async def send_event(self, number):
        """To the latest run."""
        run = self.ctx.storage.kv.get("run")
        with contextlib.suppress(RunNotFoundError, RunSettledError):
            self.tasks.send_event(str(run), "news", number)
            self._note(run, f"event {number}")
        return await self.write(number)

    async def cancel_run(self, number):
        run = self.ctx.storage.kv.get("run")
        if self.tasks.cancel(str(run)):
            self._note(run, "cancelled")
        return await self.write(number)

    @task("work")
    async def _work(self, steps, step):
        run = int(step.run_id)
        return [await self._step(step, run, place, *each) for place, each in enumerate(steps)]

    async def _step(self, step, run, place, kind, seconds):
        name, model = f"{kind}{place}", self.env

        def record():
            self._note(run, name)
            return model.step_began(run, place, durably=False)

        async def act():
            result = model.step_began(run, place)
            if kind == "flaky" and result == 1:
                raise ConnectionError
            if kind == "call":
                with contextlib.suppress(ActorHostError):
                    model.acknowledged(await self._peer(PLAIN[0]).write(model.number("write")))
            await (self._linger(seconds) if kind == "stubborn" else trio.sleep(seconds))
            return result

        if kind == "event":
            return await step.wait_for_event(name, "news")
        if kind == "transaction":
            return await step.transaction(name, record)
        if kind != "sleep":
            return await step.do(name, act, retries=Retry(limit=2, delay=seconds))
        model.sleep_reached(run, place)
        try:
            await step.sleep(name, seconds)
        except trio.Cancelled:
            await self._haunt()
            raise
        model.sleep_ended(run, place, seconds)
        return None
