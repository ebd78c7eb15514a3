"""How something that needs waking attaches to an activation. The plain alarm does, and so does Lifecycle."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

import attrs

from actorhost.core.errors import UsageError
from actorhost.host.ending import Ending
from actorhost.host.object import DurableObject
from actorhost.host.stored_wakes import HELD, WAKE, wake_of

if TYPE_CHECKING:
    from actorhost.host.activation import Activation


class Client(Protocol):
    """Owns one stored wake time, which only it can move or clear."""

    async def start(self) -> None:
        """Runs after the constructor and before `on_start`."""

    def next_wake(self) -> int | None:
        """When there is next something to begin. What is running already does not count."""

    def wake(self) -> None:
        """Begin what is due, by posting events."""

    def save(self) -> None:
        """Bring the stored wake up to date. Runs at the end of each turn in which `Port.changed` was called."""

    def wiped(self) -> None:
        """`delete_all` has removed all tables and wakes."""

    def stop(self, ending: Ending) -> None:
        """The activation is ending. Unless its file has failed, what is written here is committed."""


class ObjectTimers:
    """The host's timers, for one object. A callback that raises fails that object alone."""

    def __init__(self, activation: Activation) -> None:
        self._activation = activation

    def set(self, callback: Callable[[], None], when: int | None) -> None:
        """Call `callback` at `when` instead of at any time set before; or, given None, not at all."""
        # `int` refuses a damaged time here, before it is compared with those of other objects.
        self._activation.runtime.timers.set(_Contained(self._activation, callback), when and int(when))


@attrs.frozen
class _Contained:
    activation: Activation
    callback: Callable[[], None]

    def __call__(self) -> None:
        self.activation.contained(self.callback)


class Port:
    """What the host offers a client."""

    def __init__(self, activation: Activation, name: str) -> None:
        runtime = activation.runtime
        self._activation = activation
        self._name = name
        self._epoch = runtime.epoch
        self.id = activation.id
        self.file = activation.file
        self.transactions = activation.transactions
        self.now = runtime.world.clock.now
        self.random = runtime.world.random
        self.timers = ObjectTimers(activation)
        self.post = activation.post
        self.emit = activation.emit
        self.time_limit = activation.time_limit
        self.changed = activation.waker.changed
        self.progressed = activation.waker.progressed
        self.wipe_clients = activation.waker.wiped
        self.probing = activation.probing
        self.reporter = runtime.reporter
        self.tracer = runtime.tracer
        self.follows_storage_fault = runtime.store.has_faulted(activation.id)

    @classmethod
    def take_alarm(cls, owner: DurableObject[Any], name: str, shown: Callable[[], int | None]) -> Port:
        """A port for a client that replaces the object's alarm. `get_alarm` then gives what `shown` does."""
        if not isinstance(owner, DurableObject) or not hasattr(owner, "ctx"):
            raise UsageError("install it on a DurableObject, after super().__init__(ctx, env)")
        activation = owner.ctx._activation
        if activation.instance is not None or activation.ended:
            raise UsageError("install it in the object's __init__, so that it is there each time the object wakes")
        activation.alarm.hand_over(shown)
        return cls(activation, name)

    def attach(self, client: Client) -> None:
        self._activation.waker.attach(self._name, client)

    @property
    def wake(self) -> int | None:
        return wake_of(self.file.facts, self._name, self._epoch)

    @property
    def held_by_earlier_host(self) -> bool:
        return bool(self.file.facts.get(HELD + self._name, self._epoch) != self._epoch)

    def store_wake(self, when: int | None, *, held: bool = False) -> None:
        """Wake at `when`; and if some work is `held`, also when the next host starts."""
        self.file.set_fact(WAKE + self._name, when)
        self.file.set_fact(HELD + self._name, self._epoch if held else None)

    def once_per_host(self, asker: str) -> bool:
        first: bool = self.file.facts.get(f"asked:{asker}") != self._epoch
        self.file.set_fact(f"asked:{asker}", self._epoch)
        return first

    def spawn(self, fn: Callable[..., Awaitable[object]], *args: object) -> None:
        self._activation.spawn(fn, *args)

    def report(self, type: str, payload: Mapping[str, object], error: BaseException) -> None:
        """Report a failure at once, where `emit` would wait for writes that may never be made."""
        self._activation.runtime.report(type, self.id, payload, error)

    def probe(self, point: str) -> None:
        self._activation.probe(point)

    def take_requests(self, handler: Callable[[Any], Awaitable[Any]]) -> None:
        """Have the default `fetch` offer requests to `handler`, before the object's `on_request`."""
        self._activation.request_handlers.append(handler)

    def offer(self, command: str, function: Callable[..., object]) -> None:
        """Let an operator call `function` through the control socket."""
        self._activation.commands[command] = function

    def reserve(self, function: object, reason: str) -> None:
        """Keep stubs from one of the object's methods."""
        self._activation.reserved[getattr(function, "__func__", None)] = reason
