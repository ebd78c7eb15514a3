"""The real thing: a host in a child process, which gets SIGKILL at a named point."""

from __future__ import annotations

import multiprocessing
import os
import signal
import traceback
from collections.abc import Awaitable, Callable
from multiprocessing.connection import Connection
from typing import Any

import trio

from actorhost.core.checks import suggest
from actorhost.core.errors import InvalidInputError
from actorhost.core.ids import ObjectId
from actorhost.core.times import SECOND, Duration, duration_us
from actorhost.core.world import World
from actorhost.host.api.object import Classes
from actorhost.host.handle import Host, HostRunner
from actorhost.host.settings import check_settings
from actorhost.locations import directory_at
from actorhost.opening import local_store
from actorhost.store.files.disk import Disk
from actorhost.testing.errors import SimulationError
from actorhost.testing.faults import Strike, Trigger, await_point

Program = Callable[[Host], Awaitable[object]]

START_SECONDS = 10
"""On top of the timeout, for a child that is slow to start or has blocked its event loop."""


def run_until_killed(
    program: Program | None,
    directory: str | os.PathLike[str],
    classes: Classes,
    *,
    kill_at: str,
    occurrence: int = 1,
    timeout: Duration = 30,
    **options: Any,
) -> None:
    """Open a host on real time in a child process, run `await program(host)`, and SIGKILL it at `kill_at`.

    It blocks until the child is dead, and then the directory can be opened. `options` go to `open_host`. All that is
    passed must be picklable, so functions and classes belong at the top level of a module. If the program raises, or
    the point is not reached within `timeout`, this raises `SimulationError`.
    """
    trigger = Trigger(Strike.parse("crash", kill_at, occurrence))
    seconds = duration_us(timeout, "timeout") / SECOND
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_child, args=(sender, trigger, seconds, program, directory, list(classes), options))
    with receiver:
        with sender:
            try:
                child.start()
            except Exception as error:
                raise InvalidInputError(f"all that goes to a child process must be picklable: {error}") from error
        try:
            answered = receiver.poll(seconds + START_SECONDS)
            report = receiver.recv() if answered else f"it did not reach {kill_at!r} within {seconds:g} s, and is stuck"
        except EOFError:
            child.join(START_SECONDS)
            report = (
                f"it ended with exit code {child.exitcode} before it reached {kill_at!r}. See its standard error. "
                "It must be able to import the program and the classes."
            )
        finally:
            child.kill()
            child.join()
            child.close()
    if report is not None:
        raise SimulationError(f"the child process was not killed as planned: {report}")


class _Executioner(trio.abc.Instrument):
    def __init__(self, parent: Connection, trigger: Trigger) -> None:
        self._parent = parent
        self._trigger = trigger
        self._points: set[str] = set()

    def probe(self, point: str, id: ObjectId | None) -> None:
        self._points.add(point)
        if self._trigger.fires(point, id):
            self._die(None)

    async def give_up_after(self, seconds: float) -> None:
        await trio.sleep(seconds)
        strike, seen = self._trigger.strike, self._trigger.seen
        hint = f"It came there {seen} of {strike.occurrence} times." if seen else suggest(strike.point, self._points)
        self._die(f"it did not reach {strike.point!r} within {seconds:g} s. {hint}")

    def _die(self, report: str | None) -> None:
        try:
            self._parent.send(report)
        finally:
            os.kill(os.getpid(), signal.SIGKILL)

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        if found := await_point(task):
            self.probe(*found)


def _child(
    parent: Connection,
    trigger: Trigger,
    seconds: float,
    program: Program | None,
    directory: str,
    classes: Classes,
    options: Any,
) -> None:
    executioner = _Executioner(parent, trigger)

    async def main() -> None:
        trio.lowlevel.spawn_system_task(executioner.give_up_after, seconds)
        settings, world = check_settings(classes, **options), World(probe=executioner.probe)
        store = local_store(directory_at(directory), settings, Disk(), world)
        async with HostRunner(settings, world, store.path).run(store) as host:
            if program is not None:
                await program(host)
            await trio.sleep_forever()

    try:
        trio.run(main, instruments=[executioner])
    except Exception:
        parent.send(f"it raised\n{traceback.format_exc()}")
