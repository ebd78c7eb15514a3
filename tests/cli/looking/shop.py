"""A program that leaves something of every kind in its directory, and the means to look at it."""

import contextlib
import json
import sqlite3
import time
from datetime import timedelta

import trio
from click.testing import CliRunner

from actorhost import Agent, DurableObject, NonRetryableError, Retry, TaskOptions, callback, task
from actorhost.cli import main
from actorhost.core.ids import named_id
from actorhost.store.files.layout import object_path

ESCAPES = "\x1b]0;title\x07\x1b[2J\r[bold]x[/] :smile: \u202egnp"
HOSTILE = f"{ESCAPES}\ud800"
SHOWN = r"\x1b]0;title\x07\x1b[2J\r[bold]x[/] :smile: \u202egnp"


class Box(DurableObject):
    async def put(self, key, value):
        self.ctx.storage.kv.put(key, value)

    async def exec(self, query, *bindings):
        self.ctx.storage.sql.exec(query, *bindings)

    async def ring_in(self, days):
        self.ctx.storage.set_alarm(timedelta(days=days))

    async def alarm(self, info):
        pass


class Order(Agent):
    @task("checkout@v1")
    async def checkout(self, fate: str, step):
        async def charge():
            if fate in ("declined", "hostile"):
                raise NonRetryableError("card declined" if fate == "declined" else ESCAPES)
            if fate == "flaky":
                raise ConnectionError("the bank is down")
            if fate == "stuck" or (fate == "cut" and step.attempt == 1):
                await trio.sleep_forever()

        await step.do("reserve", lambda: 1)
        await step.do("charge", charge, retries=Retry(limit=3, delay="5h"), timeout="1h")
        match fate:
            case "asleep" | "cut":
                await step.sleep("cooling-off", "14 days")
            case "approval":
                await step.wait_for_event("approval", "approved")
            case "dawdling":
                await trio.sleep_forever()
            case "buggy":
                raise KeyError("sku")
        return "shipped"

    @callback("remind")
    async def remind(self, payload, schedule):
        pass

    async def place(self, fate, **options):
        return self.tasks.run(self.checkout, fate, idempotency_key=f"key-{fate}", run_id=fate, **options).run_id

    async def cancel(self, run_id):
        self.tasks.cancel(run_id, "out of stock")

    async def reached(self, run_id, state, steps):
        return self.tasks.get(run_id).state == state and len(self.tasks.steps(run_id)) >= steps

    async def furnish(self):
        self.ctx.storage.kv.put("cart", {"tea": 2})
        self.scheduler.set("3 days", self.remind, {"to": "alice"}, id="once")
        self.scheduler.every("30 days", self.remind, id="monthly")
        self.scheduler.cron("0 9 29 2 *", self.remind, tz="Europe/Oslo", id="leap")
        self.streams.open("log", tag="audit").append("placed")


class Line(Order):
    task_options = TaskOptions(max_concurrent=1)


CLASSES = [Box, Order, Line]


def reach(host, stub, *goal):
    give_up = time.monotonic() + 10
    while not host.call(stub.reached, *goal):
        assert time.monotonic() < give_up, goal
        time.sleep(0.002)


def fill(host):
    def place(stub, fate, state, steps=2, **options):
        host.call(stub.place, fate, **options)
        reach(host, stub, fate, state, steps)

    alice, bob, carol, line = *(host.get(Order, name) for name in ("alice", "bob", "carol")), host.get(Line, "line")
    host.call(alice.furnish)
    place(alice, "fine", "completed", metadata={"by": "web"})
    place(alice, "asleep", "waiting")
    place(alice, "declined", "failed")
    for fate, state in {"flaky": "waiting", "approval": "waiting", "buggy": "failed"}.items():
        place(bob, fate, state)
    place(carol, "cut", "running")
    host.kill(carol)
    reach(host, carol, "cut", "waiting", 3)
    place(carol, "stuck", "running", interruptions=Retry(limit=5, delay="5h"))
    host.kill(carol)
    reach(host, carol, "stuck", "waiting", 2)
    place(carol, "approval", "waiting")
    host.call(carol.cancel, "approval")
    place(host.get(Order, HOSTILE), "hostile", "failed")
    place(host.get(Order, "dave"), "dawdling", "running")
    place(line, "stuck", "running")
    place(line, "fine", "pending", 0)

    box, nameless = host.get(Box, "box"), host.get(Box, host.namespace(Box).new_unique_id())
    host.call(box.exec, "CREATE TABLE items (name, size, unit_price, note)")
    host.call(box.exec, "INSERT INTO items VALUES ('tea', 5000, 2.5, NULL), (?, 0, 9e999, x'00ff')", ESCAPES)
    host.call(box.put, ESCAPES, HOSTILE)
    host.call(box.put, "huge", "x" * 100_000)
    host.call(box.put, "nothing", None)
    host.call(box.ring_in, 10)
    host.call(nameless.put, "k", 1)
    for stub in (alice, box, nameless):
        host.evict(stub)


def run(*arguments, code=0, env=None):
    plain = {"FORCE_COLOR": None, "NO_COLOR": None, "TTY_COMPATIBLE": None}
    result = CliRunner().invoke(main, list(map(str, arguments)), env=plain | (env or {}), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def text(*arguments, **options):
    return run(*arguments, **options).output


def data(*arguments, **options):
    return json.loads(run(*arguments, "--json", **options).stdout)


def file_of(directory, namespace, name):
    return object_path(directory, named_id(namespace, name))


def tamper(path, script):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def contents(directory):
    return {path: path.is_file() and (path.stat().st_mtime_ns, path.read_bytes()) for path in directory.rglob("*")}
