"""An object that runs whatever a test hands it, and the env in which it leaves its tracks."""

import contextlib
import inspect
import os
import sqlite3
from datetime import timedelta
from pathlib import Path

import trio

from actorhost import DurableObject


def seconds(count):
    return timedelta(seconds=count)


class Stage:
    def __init__(self, sim=None):
        self.sim = sim
        self.log = []
        self.events = []
        self.starts = []
        """The name of each object that has been constructed."""
        self.alarms = []
        """(name, time, info) for each run of an alarm handler."""
        self.on_init = self.on_start = self.on_alarm = lambda actor: None
        self.scripts = []

    def open(self, classes=None, **options):
        return self.sim.open_host(classes or [Actor], env=self, on_event=self.events.append, **options)

    def run(self, stub, script):
        """Call a method whose body is `script(actor)`."""
        self.scripts.append(script)
        return stub.perform(len(self.scripts) - 1)

    def events_of(self, type):
        return [event for event in self.events if event.type == type]

    def alarm_times(self, since):
        return [(time - since).total_seconds() for _, time, _ in self.alarms]

    def alarm_names(self):
        return [name for name, _, _ in self.alarms]


async def _play(script, actor):
    result = script(actor)
    return await result if inspect.isawaitable(result) else result


class Actor(DurableObject):
    def __init__(self, ctx, env):
        super().__init__(ctx, env)
        self.storage, self.kv = ctx.storage, ctx.storage.kv
        env.starts.append(ctx.id.name)
        env.on_init(self)

    async def on_start(self):
        await _play(self.env.on_start, self)

    async def alarm(self, info):
        self.env.alarms.append((self.ctx.id.name, self.ctx.now(), info))
        await _play(self.env.on_alarm, self)

    async def perform(self, number):
        return await _play(self.env.scripts[number], self)

    async def echo(self, value=None):
        return value

    async def note(self, value):
        self.env.log.append(value)

    async def nap(self, length, value=None):
        self.env.log.append(value)
        await trio.sleep(length)
        return value

    async def put(self, key, value):
        self.kv.put(key, value)

    async def get(self, key):
        return self.kv.get(key)

    async def add(self):
        self.kv.put("total", total := self.kv.get("total", 0) + 1)
        return total

    async def arm(self, delay):
        self.storage.set_alarm(seconds(delay))

    async def disarm(self):
        self.storage.delete_alarm()

    async def alarm_time(self):
        return self.storage.get_alarm()


def raising(error):
    def script(actor):
        raise error

    return script


async def outcome(call):
    """What a call returns or raises."""
    try:
        return await call
    except Exception as error:
        return error


def open_files(directory):
    """The object files under `directory` on which this process has a descriptor."""
    opened = set()
    for descriptor in os.listdir("/dev/fd"):
        with contextlib.suppress(OSError):
            opened.add(os.fstat(int(descriptor))[1:3])
    return [path for path in Path(directory, "objects").glob("*/*") if path.stat()[1:3] in opened]


def query(path, sql):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        return connection.execute(sql).fetchall()
