"""`open_host`, and the handle that it gives."""

from __future__ import annotations

import contextlib
import contextvars
import math
import os
from collections.abc import AsyncIterator, Callable, Iterable
from pathlib import Path
from typing import Any, TypeAlias, TypedDict

import trio

from actorhost.core.checks import check_count
from actorhost.core.crossing import run_in_trio
from actorhost.core.errors import InvalidInputError, ObjectResetError
from actorhost.core.events import Event, Reporter, check_sink
from actorhost.core.fence import check_fence
from actorhost.core.times import SECOND, Duration, duration_us
from actorhost.core.versions import check_sqlite
from actorhost.host.activation import DRAIN_SECONDS, Activation
from actorhost.host.classes import check_retired, register
from actorhost.host.control import listening
from actorhost.host.current import current_activation
from actorhost.host.ending import Ending
from actorhost.host.ids import ObjectId
from actorhost.host.object import Classes, DurableObject, O, by_namespace
from actorhost.host.runtime import Runtime, Settings
from actorhost.host.sockets import RESET
from actorhost.host.stats import HostStats, statistics
from actorhost.host.store import locked
from actorhost.host.stub import Namespace, id_of
from actorhost.host.world import World

Target: TypeAlias = DurableObject[Any] | ObjectId

HIBERNATE_AFTER = 10


class HostOptions(TypedDict, total=False):
    """See `open_host`."""

    env: object
    hibernate_after: Duration
    max_resident: int | None
    retired: Iterable[str]
    on_event: Callable[[Event], object] | None


class Host:
    """Addresses and controls the objects of one data directory. Get one from `open_host`."""

    def __init__(self, settings: Settings, world: World) -> None:
        self.settings = settings
        self.runtime = Runtime(self, settings, world)
        if self.runtime.tracer is not None:
            # Otherwise every attempt, for as long as the host lives, would join the trace in which it was opened.
            self.runtime.context.run(self.runtime.tracer.leave_trace)
        self._namespaces: dict[type, Namespace[Any]] = {cls: Namespace(self, cls) for cls in settings.classes.values()}

    def namespace(self, cls: type[O]) -> Namespace[O]:
        try:
            return self._namespaces[cls]
        except (KeyError, TypeError):
            known = ", ".join(cls.__name__ for cls in self._namespaces) or "none"
            raise InvalidInputError(
                f"{getattr(cls, '__name__', repr(cls))} is not a registered class (this host has: {known}). "
                "Add it to the list given to open_host."
            ) from None

    def get(self, cls: type[O], name_or_id: str | ObjectId) -> O:
        """A stub, typed as `cls`. Any text is a safe name. Nothing wakes until a call."""
        return self.namespace(cls).get(name_or_id)

    def id_of(self, stub: Target) -> ObjectId:
        return id_of(stub)

    def path(self, stub: Target) -> Path:
        """The object's SQLite file. Other processes may read it while the host runs."""
        return self.runtime.store.path(id_of(stub))

    def is_resident(self, stub: Target) -> bool:
        """Whether an instance of the object is in memory."""
        activation = self.runtime.activations.get(id_of(stub).hex)
        return activation is not None and activation.instance is not None

    def stats(self) -> HostStats:
        """What the host has done since it opened, and what is in memory now."""
        return statistics(self.runtime)

    async def evict(self, stub: Target) -> None:
        """Give calls in flight up to five seconds, then take the object out of memory. Its jobs resume."""
        await run_in_trio(_evict, await self._latest(stub))

    async def kill(self, stub: Target) -> None:
        """End the object at once, as a crash would: uncommitted writes are dropped, and callers fail."""
        activation = await self._latest(stub)
        if activation is not None:
            activation.end(Ending.KILLED, ObjectResetError(f"{activation.id!r} was killed"))
        self.runtime.close_room(id_of(stub), RESET)
        await run_in_trio(_closing, activation)

    async def delete(self, stub: Target) -> None:
        """Kill the object, and remove its file and its wake. A later call finds an empty object."""
        await self._latest(stub)
        activation = self.runtime.activation(id_of(stub))
        activation.delete()
        await run_in_trio(_closing, activation)
        if activation.disposal.error is not None:
            raise activation.disposal.error

    async def _latest(self, stub: Target) -> Activation | None:
        """The target's activation. What one object does to another is output, and waits for its writes."""
        self.runtime.check_open()
        self.runtime.check_caller()
        check_fence()
        id, caller = id_of(stub), current_activation.get()
        if caller is not None and caller.id != id:
            await caller.file.sync()
            self.runtime.check_open()
        return self.runtime.activations.get(id.hex)


async def _evict(activation: Activation | None) -> None:
    if activation is not None:
        activation.evict()
        # An activation times its own leaving, but only once it has been given room.
        with trio.move_on_after(DRAIN_SECONDS):
            await activation.closed.wait()
        activation.end(Ending.EVICTED, ObjectResetError(f"{activation.id!r} was evicted before it had answered"))
    await _closing(activation)


async def _closing(activation: Activation | None) -> None:
    await (trio.lowlevel.checkpoint() if activation is None else activation.closed.wait())


def open_host(
    directory: str | os.PathLike[str],
    classes: Classes,
    *,
    env: object = None,
    hibernate_after: Duration = HIBERNATE_AFTER,
    max_resident: int | None = None,
    retired: Iterable[str] = (),
    on_event: Callable[[Event], object] | None = None,
) -> contextlib.AbstractAsyncContextManager[Host]:
    """Host the objects of `classes`, with their files in `directory`, for the length of an `async with` block.

    Leaving the block, by cancellation too, is a clean shutdown: calls in flight get five seconds, and alarms, schedules
    and runs resume under the next host. Each object gets `env` as `self.env`. An object leaves memory when it has been
    idle for `hibernate_after`, or is the longest idle of more than `max_resident`.

    A class that looks like another one renamed is refused, since its objects would all seem empty. `retired` lists the
    namespaces that have lost their class on purpose.
    """
    return open_host_in(
        None,
        directory,
        classes,
        env=env,
        hibernate_after=hibernate_after,
        max_resident=max_resident,
        retired=retired,
        on_event=on_event,
    )


@contextlib.asynccontextmanager
async def open_host_in(
    world: World | None,
    directory: str | os.PathLike[str],
    classes: Classes,
    *,
    env: object = None,
    hibernate_after: Duration = HIBERNATE_AFTER,
    max_resident: int | None = None,
    retired: Iterable[str] = (),
    on_event: Callable[[Event], object] | None = None,
) -> AsyncIterator[Host]:
    check_sqlite()
    world = world or World.around_us()
    interrupted, given = trio.CancelScope(), Path(directory).expanduser().absolute()
    settings = Settings(
        given.resolve(),
        registered := by_namespace(classes),
        check_retired(retired, registered),
        env,
        math.inf if hibernate_after == math.inf else duration_us(hibernate_after, "hibernate_after") / SECOND,
        None if max_resident is None else check_count(max_resident, "max_resident"),
        Reporter(check_sink(on_event), interrupted.cancel),
        contextvars.copy_context(),
        interrupted.cancel,
    )
    await trio.lowlevel.checkpoint()
    with locked(given, world.disk):
        register(world.disk, settings.directory, settings.classes, settings.retired)
        host = Host(settings, world)
        try:
            await host.runtime.started.wait()
            with interrupted, contextlib.ExitStack() as stack:
                if world.probe is None:  # A simulation has neither operators nor real time.
                    stack.enter_context(host.runtime.stalls.enabled())
                    stack.enter_context(listening(host))
                yield host
        finally:
            await host.runtime.stop()
            # The block may well have ended first, with the error of the call that was interrupted.
            if interrupted.cancel_called:
                raise KeyboardInterrupt
