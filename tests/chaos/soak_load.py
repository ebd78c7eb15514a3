"""The soak's child process: a real host under load, which tells an append-only log of all that it has promised."""

import itertools
import json
import logging
import os
import signal
import time
import traceback
from datetime import UTC, datetime, timedelta

import trio

from actorhost import Agent, DurableObject, Event, callback, open_host, task

CLIENTS = 8
STEPS = 3
DELAYS = (0, 0.01, 0.05, 0.2, 1, 60)
LEAP_SECONDS = 600
"""Once the last host has taken over, its clock leaps this far, which is past every delay and every backoff."""


class Log:
    """One write to a file opened for appending is whole, and outlives the process."""

    def __init__(self, path):
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)

    def __call__(self, *fields):
        os.write(self._descriptor, json.dumps(fields).encode() + b"\n")

    def notice(self, event: Event):
        if event.type == "object:backed_off":
            self("backed off")
        elif event.error is not None:
            self("problem", f"{event.type}: {event.error!r}")


class Counted(DurableObject):
    """Each call adds a row, and one to a total. The row counts how often the work that it asked for was done."""

    def _accept(self, id, kind, delay=0):
        storage, due = self.ctx.storage, self.ctx.now() + timedelta(seconds=delay)
        storage.sql.exec("CREATE TABLE IF NOT EXISTS work (id PRIMARY KEY, kind, due, done)")
        storage.sql.exec("INSERT INTO work VALUES (?, ?, ?, ?)", id, kind, due.timestamp(), int(kind == "write"))
        storage.kv.put("total", storage.kv.get("total", 0) + 1)
        return due

    def _finish(self, id):
        row = self.ctx.storage.sql.exec("UPDATE work SET done = done + 1 WHERE id = ? RETURNING due", id).one()
        if self.ctx.now().timestamp() < row["due"]:
            self.env("problem", f"{id} fired early")
        self.env("done", id)

    async def write(self, id, delay):
        self._accept(id, "write")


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


async def _client(host, log, life, ids, random):
    calls = [(Timers, "write"), (Timers, "set_alarm"), (Jobs, "write"), (Jobs, "schedule"), (Jobs, "run")]
    for id in ids:
        cls, method = random.choice(calls)
        # A call would mend a lost wake, so most objects are soon left alone for good. One of each class never is.
        name = random.choice(["old", *(str(life // 2 + ahead) for ahead in range(3))])
        await getattr(host.get(cls, name), method)(id, random.choice(DELAYS))
        log("acknowledged", id)
        await trio.sleep(random.choice([0, 0, 0.005, 0.03]))


async def _serve(directory, log, life, random):
    ids = (f"{life}.{number}" for number in itertools.count())
    options = {"hibernate_after": random.choice([0.005, 0.05]), "max_resident": random.choice([2, 4, 8])}
    with trio.open_signal_receiver(signal.SIGTERM) as signals:
        async with open_host(directory, [Timers, Jobs], env=log, on_event=log.notice, **options) as host:
            log("started")
            if life is None:
                real = time.time
                time.time = lambda: real() + LEAP_SECONDS
            async with trio.open_nursery() as nursery:
                for _ in range(0 if life is None else CLIENTS):
                    nursery.start_soon(_client, host, log, life, ids, random)
                await anext(signals)


def serve(directory, log_path, life, random):
    """Run a host until it is told to stop. The last one, whose `life` is None, gets no calls."""
    log = Log(log_path)
    logging.disable()  # The same errors come as events.
    try:
        trio.run(_serve, directory, log, life, random)
    except Exception:
        log("problem", traceback.format_exc())
