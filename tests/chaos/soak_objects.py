"""The objects that the soak drives. Their `env` is its log."""

import contextlib
import os
from datetime import UTC, datetime, timedelta

import trio

from actorhost import Agent, DurableObject, callback, task

STEPS = 3

WORK = "(id PRIMARY KEY, kind, due, done, edits DEFAULT 0)"
TRIGGER = """CREATE TRIGGER IF NOT EXISTS edited AFTER UPDATE OF done ON work
    BEGIN UPDATE work SET done = done, edits = edits + 1 WHERE id = NEW.id; END"""
SCHEMA = f"""CREATE TABLE IF NOT EXISTS work {WORK};
    CREATE TABLE IF NOT EXISTS notes (id PRIMARY KEY REFERENCES work ON DELETE CASCADE)"""
REBUILD = f"""PRAGMA defer_foreign_keys=ON; PRAGMA foreign_keys=OFF;
    CREATE TABLE new_work {WORK}; INSERT INTO new_work SELECT * FROM work; DROP TABLE work;
    ALTER TABLE new_work RENAME TO work; {TRIGGER}; PRAGMA foreign_keys=ON; PRAGMA defer_foreign_keys=OFF"""


def write_and_undo_much(storage):
    """Rolls back more than SQLite's cache holds, in an order that touches its pages again and again."""
    with contextlib.suppress(ZeroDivisionError), storage.transaction():
        storage.sql.exec("""
            CREATE TABLE undone (key UNIQUE, value);
            WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < 5000)
            INSERT INTO undone SELECT printf('%0200d', n * 7919 % 5000), zeroblob(500) FROM c
        """)
        raise ZeroDivisionError


class Counted(DurableObject):
    """Each call adds a row, a child of that row, and one to a total. The row counts how often its work was done."""

    def _accept(self, id, kind, delay=0):
        storage, due = self.ctx.storage, self.ctx.now() + timedelta(seconds=delay)
        storage.sql.exec(SCHEMA)
        storage.sql.exec("INSERT INTO work VALUES (?, ?, ?, ?, 0)", id, kind, due.timestamp(), int(kind == "write"))
        storage.sql.exec("INSERT INTO notes VALUES (?)", id)
        storage.kv.put("total", storage.kv.get("total", 0) + 1)
        return due

    def _finish(self, id):
        row = self.ctx.storage.sql.exec("UPDATE work SET done = done + 1 WHERE id = ? RETURNING due", id).one()
        if self.ctx.now().timestamp() < row["due"]:
            self.env("problem", f"{id} fired early")
        self.env("done", id)

    async def write(self, id, delay):
        self._accept(id, "write")

    async def undo_much(self, id, delay):
        write_and_undo_much(self.ctx.storage)
        self._accept(id, "write")

    async def migrate(self, id, delay):
        self._accept(id, "write")
        self.ctx.storage.sql.exec(REBUILD)
        if not self.ctx.storage.sql.exec("PRAGMA foreign_keys").one()["foreign_keys"]:
            self.env("problem", "foreign keys stayed off")


class Timers(Counted):
    async def set_alarm(self, id, delay):
        self._accept(id, "alarm", delay)
        self._arm()

    async def alarm(self, info):
        query = "SELECT id FROM work WHERE NOT done AND due <= ?"
        for row in list(self.ctx.storage.sql.exec(query, self.ctx.now().timestamp())):
            self._finish(row["id"])
        self._arm()

    def _arm(self):
        due = self.ctx.storage.sql.exec("SELECT min(due) AS due FROM work WHERE NOT done").one()["due"]
        if due is not None:
            self.ctx.storage.set_alarm(datetime.fromtimestamp(due, UTC))


class Jobs(Counted, Agent):
    async def schedule(self, id, delay):
        self.scheduler.set(self._accept(id, "schedule", delay), self._ring, id)

    @callback("ring")
    def _ring(self, id, schedule):
        self._finish(id)

    async def run(self, id, delay):
        self.tasks.run(self._work, self._accept(id, "run", delay), run_id=id)

    @task("work")
    async def _work(self, due, step):
        for place in range(STEPS):
            await step.do(f"step {place}", self._act, step.run_id, place)
            if place == 1:
                await step.sleep_until("rest", due)
        await step.transaction("finish", self._finish, step.run_id)

    async def _act(self, id, place):
        self.env("step", id, place)
        await trio.sleep(0.002)


class Traced(Jobs):
    """It tells the log of each call as that begins, whether or not it is ever committed. Each answers with its pid."""

    def _begin(self, id):
        self.env("began", id, self.ctx.id.name)
        return os.getpid()

    async def at_once(self, id, delay):
        pid = self._begin(id)
        await self.write(id, delay)
        return pid

    async def between_awaits(self, id, delay):
        pid = self._begin(id)
        await trio.sleep(delay / 10)
        await self.write(id, delay)
        await trio.sleep(delay / 10)
        return pid

    async def start_run(self, id, delay):
        pid = self._begin(id)
        await self.run(id, delay)
        return pid


class Queue(DurableObject):
    """An item is in its queue or with the queue's reader, at every moment."""

    async def push(self, id, delay):
        self.ctx.storage.kv.put(f"item {id}", None)

    async def drain(self):
        for key, _ in list(self.ctx.storage.kv.list()):
            yield key
            self.ctx.storage.kv.delete(key)

    async def pass_on(self, id, delay):
        await self.push(id, delay)
        await self.ctx.get(Queue, f"reader of {self.ctx.id.name}").read(self.ctx.id.name)

    async def read(self, name):
        async for key in self.ctx.get(Queue, name).drain():
            self.ctx.storage.kv.put(key, None)


class Bulk(DurableObject):
    """It grows by megabytes and is emptied again. Each change answers with a version, which must never come twice."""

    async def on_start(self):
        if self._count() != self.ctx.storage.kv.get("count", 0):
            self.env("problem", f"half a turn: {self.ctx.id!r} has {self._count()} rows")

    def _count(self):
        sql = self.ctx.storage.sql
        exists = list(sql.exec("SELECT 1 FROM sqlite_master WHERE name = 'blobs'"))
        return sql.exec("SELECT count(*) AS n FROM blobs").one()["n"] if exists else 0

    def _change(self, change):
        kv = self.ctx.storage.kv
        version = kv.get("version", 0) + 1
        change()
        kv.put("version", version)
        kv.put("count", self._count())
        return f"{self.ctx.id!r} {version}"

    async def grow(self, id, delay):
        script = "CREATE TABLE IF NOT EXISTS blobs (b); INSERT INTO blobs VALUES (zeroblob(2500000)), (zeroblob(9999))"
        return self._change(lambda: self.ctx.storage.sql.exec(script))

    async def trim(self, id, delay):
        script = "CREATE TABLE IF NOT EXISTS blobs (b); DELETE FROM blobs WHERE length(b) > 9999"
        return self._change(lambda: self.ctx.storage.sql.exec(script))

    async def empty(self, id, delay):
        return self._change(self.ctx.storage.delete_all)


CLASSES = [Timers, Jobs, Traced, Queue, Bulk]
CALLS = {
    **dict.fromkeys([(Timers, "write"), (Timers, "set_alarm"), (Jobs, "write"), (Jobs, "schedule"), (Jobs, "run")], 6),
    (Timers, "undo_much"): 1,
    (Jobs, "migrate"): 2,
    (Queue, "push"): 3,
    (Queue, "pass_on"): 3,
    (Bulk, "grow"): 1,
    (Bulk, "trim"): 0.4,
    (Bulk, "empty"): 0.4,
}
"""How often each is made."""
