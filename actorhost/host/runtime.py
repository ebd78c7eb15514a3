"""All that a host has in memory, and so all that a crash takes away."""

from __future__ import annotations

import contextlib
import contextvars
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import trio

from actorhost.core.clock import Timers
from actorhost.core.errors import HostClosedError, ObjectResetError, UsageError
from actorhost.core.events import Event, Reporter
from actorhost.core.fence import current_fence
from actorhost.core.reply import Reply
from actorhost.core.times import to_datetime
from actorhost.core.tracing import find_tracer
from actorhost.host.activation import DRAIN_SECONDS, Activation
from actorhost.host.calls import Call
from actorhost.host.current import current_activation
from actorhost.host.ending import Ending
from actorhost.host.entry import Entry
from actorhost.host.ids import ObjectId
from actorhost.host.object import DurableObject
from actorhost.host.residency import Residency
from actorhost.host.sockets import RESET, SHUTDOWN, Closing, Room, WebSocket
from actorhost.host.stalls import StallWatch
from actorhost.host.store import Store
from actorhost.host.wakes import Wakes
from actorhost.host.world import World

if TYPE_CHECKING:
    from actorhost.host.host import Host


@attrs.frozen
class Settings:
    directory: Path
    classes: Mapping[str, type[DurableObject[Any]]]
    retired: Collection[str]
    env: object
    hibernate_after: float
    max_resident: int | None
    reporter: Reporter
    context: contextvars.Context
    interrupt: Callable[[], None]
    """Passes on a Ctrl-C that landed in an object's code."""


class Runtime:
    def __init__(self, host: Host, settings: Settings, world: World) -> None:
        self.host = host
        self.world = world
        self.classes = settings.classes
        self.retired = settings.retired
        self.env = settings.env
        self.reporter = settings.reporter
        self.interrupt = settings.interrupt
        self.context = settings.context.copy()
        self.context.run(current_activation.set, None)
        self.context.run(current_fence.set, None)
        self.epoch = world.random.getrandbits(62)
        """Tells this host's life from earlier ones."""
        self.timers = Timers(world.clock)
        self.store = Store(settings.directory, world)
        self.residency = Residency(settings.hibernate_after, settings.max_resident)
        self.wakes = Wakes(self)
        self.store.index.on_corrupt = self._index_corrupt
        self.activations: dict[str, Activation] = {}
        """The latest of each object, by the digits of its id. Each waits for the one before it to close."""
        self.tracer = find_tracer()
        self.stalls = StallWatch(self)
        self.calls_made = self.activations_begun = 0
        self.rooms: dict[str, Room] = {}
        """The sockets of each object that has any, or that is awake and has set an auto-response."""
        self.token = trio.lowlevel.current_trio_token()
        self._thread = threading.get_ident()
        self.started = Reply()
        """Released once the index has been taken over from the last host, or with the reason why it has not."""
        self._early: list[Call] | None = []
        self.closing = False
        self._refusal: Exception | None = None
        self._crashed = False
        self._services = trio.CancelScope()
        self._stopped = trio.Event()
        self._shields: set[trio.CancelScope] = set()
        trio.lowlevel.spawn_system_task(self._serve, name="actorhost", context=self.context.copy())

    async def _serve(self) -> None:
        try:
            with self._services:
                async with trio.open_nursery() as nursery:
                    for service in (self.timers, self.store.committer, self.residency, self.wakes):
                        nursery.start_soon(service.run)
        finally:
            self._stopped.set()
            for scope in self._shields:
                scope.shield = False

    @contextlib.contextmanager
    def shield(self) -> Iterator[None]:
        """Ignore cancellation while the services run. If trio ends them, what waits on them must end too."""
        with trio.CancelScope(shield=not self._stopped.is_set()) as scope:
            self._shields.add(scope)
            try:
                yield
            finally:
                self._shields.remove(scope)

    def take_calls(self) -> None:
        early, self._early = self._early or [], None
        for call in early:
            self.submit(call)

    # The one way in

    def submit(self, call: Call, *, inline: bool = False) -> None:
        if self._refusal is not None or (self.closing and not call.depth):
            call.release(self._refusal or HostClosedError("the host is shutting down"))
        elif self._early is not None:
            self._early.append(call)
        elif (fault := self.store.fault()) is not None:
            call.release(fault)
        else:
            self.calls_made += 1
            self.activation(call.id).submit(call, inline=inline and not self.reporter.delivering)

    def activation(self, id: ObjectId) -> Activation:
        """The object's live activation, which is begun if there is none."""
        activation = self.activations.get(id.hex)
        if activation is None or activation.ended:
            self.activations_begun += 1
            activation = self.activations[id.hex] = Activation(self, id, predecessor=activation)
        return activation

    def closed(self, activation: Activation) -> None:
        if self.activations.get(activation.id.hex) is activation:
            del self.activations[activation.id.hex]
            self._drop_if_empty(activation.id)
        self.residency.closed(activation)

    def check_caller(self) -> None:
        if threading.get_ident() != self._thread:
            self.check_open()
            raise UsageError(
                "a stub is awaited on its host's event loop, and this is another thread. "
                "With actorhost.blocking, write host.call(stub.method, ...)."
            )

    # Sockets

    def leave_room(self, id: ObjectId, socket: WebSocket) -> None:
        if (room := self.rooms.get(id.hex)) is not None:
            room.remove(socket)
            self._drop_if_empty(id)

    def close_room(self, id: ObjectId, closing: Closing) -> None:
        if (room := self.rooms.pop(id.hex, None)) is not None:
            room.close(closing)

    def _close_rooms(self, closing: Closing) -> None:
        while self.rooms:
            self.rooms.popitem()[1].close(closing)

    def _drop_if_empty(self, id: ObjectId) -> None:
        if not self.rooms.get(id.hex) and id.hex not in self.activations:
            self.rooms.pop(id.hex, None)

    def check_open(self) -> None:
        if self.closing:
            raise HostClosedError("the host has shut down")

    # Reports

    def event(
        self, type: str, id: ObjectId | None, payload: Mapping[str, object], error: BaseException | None, source: str
    ) -> Event:
        namespace, digits, name = ("", None, None) if id is None else (id.namespace, id.hex, id.name)
        return Event(type, source, namespace, digits, name, payload, to_datetime(self.world.clock.now()), error)

    def report(
        self, type: str, id: ObjectId | None, payload: Mapping[str, object] = {}, error: BaseException | None = None
    ) -> None:
        if (error is not None or self.reporter.listening) and not self._crashed:
            self.reporter.deliver(self.event(type, id, dict(payload), error, "host"))

    def report_backoff(self, id: ObjectId, entry: Entry) -> None:
        error = ObjectResetError(f"{id!r} has died {entry.deaths} times in a row without progress, and is backed off")
        self.report("object:backed_off", id, {"deaths": entry.deaths, "until": to_datetime(entry.resume)}, error)

    # Ending

    def end_all(self, ending: Ending, reason: str) -> None:
        for activation in list(self.activations.values()):
            activation.end(ending, ObjectResetError(f"{activation.id!r} was stopped: {reason}"))

    def _index_corrupt(self, error: Exception) -> None:
        # The index is rebuilt from the files, which must not move meanwhile.
        self.report("index:failed", None, {}, error)
        self.end_all(Ending.KILLED, "the wake index is being rebuilt")

    async def stop(self) -> None:
        """Let calls in flight finish, for a bounded time, and close everything. It cannot be cancelled."""
        self.closing = True
        self.wakes.stop()
        with self.shield():
            with trio.move_on_after(DRAIN_SECONDS):
                while called := [activation for activation in self.activations.values() if activation.calls]:
                    for activation in called:
                        await activation.drain()
            self._refusal = self._refusal or HostClosedError("the host has shut down")
            self.take_calls()
            self.end_all(Ending.EVICTED, "the host shut down")
            for activation in list(self.activations.values()):
                await activation.closed.wait()
            self._close_rooms(SHUTDOWN)
            await self.store.index.close()
        self._services.cancel()
        with trio.CancelScope(shield=True):
            await self._stopped.wait()

    def crash(self) -> None:
        """For the simulator: die as the process would. `stop` then only clears up."""
        self._crashed = True
        self._refusal = ObjectResetError("the host crashed")
        self.wakes.stop()
        self.take_calls()
        self.end_all(Ending.KILLED, "the host crashed")
        self._close_rooms(RESET)
        self.store.index.abandon(self._refusal)
