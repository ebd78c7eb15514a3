"""What the host offers to the code inside an object: its `ctx`, its alarm, and extensions such as Lifecycle."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager
from random import Random
from typing import Any, Protocol

from actorhost.core.ids import ObjectId
from actorhost.core.tracing import Tracer
from actorhost.core.world import Witness
from actorhost.host.api.ending import Ending
from actorhost.host.calling.caller import Caller
from actorhost.host.messaging.inbox import Inbox
from actorhost.host.messaging.outbox import Outbox
from actorhost.host.messaging.protocol import Outcome
from actorhost.host.messaging.table import Row
from actorhost.host.metrics.object_meter import ObjectMeter
from actorhost.storage.contents import Contents
from actorhost.storage.object_file import ObjectFile
from actorhost.storage.transactions import Transactions

RequestHandler = Callable[[Any], Awaitable[Any]]


class WakeSource(Protocol):
    """Something in an object that has work for later. The plain alarm is one, and so is Lifecycle."""

    async def start(self) -> None:
        """Runs after the object's constructor, and before its `on_start`."""

    def next_wake(self) -> int | None:
        """When there is next something to begin. What is running already does not count."""

    def start_due_work(self) -> None:
        """Begin what is due, through `Running.post`."""

    def save(self) -> None:
        """Bring the stored wake up to date. Runs at the end of each turn in which `WakeSlot.changed` was called."""

    def wiped(self) -> None:
        """`delete_all` has removed all tables and wakes."""

    def stop(self, ending: Ending) -> None:
        """The activation is ending. Unless its file has failed, what is written here is committed."""


class WakeSlot(Protocol):
    """The one stored wake time of a source, which only that source can move or clear."""

    def attach(self, source: WakeSource) -> None: ...

    @property
    def stored(self) -> int | None: ...

    @property
    def held_by_earlier_host(self) -> bool: ...

    def store(self, when: int | None, *, held: bool = False) -> None:
        """Wake at `when`; and if some work is `held` for want of its code, also when the next host starts."""

    def changed(self) -> None:
        """The source's `next_wake` may have moved. It is not asked again otherwise, but for after `start_due_work`."""

    @property
    def may_begin(self) -> bool:
        """Whether work that is due may be begun now, without waiting for `start_due_work`."""


class Running(Protocol):
    """One instance's time, tasks and reports."""

    id: ObjectId
    file: ObjectFile
    transactions: Transactions
    random: Random
    chance: Callable[[str], float]
    tracer: Tracer | None
    meter: ObjectMeter | None
    now: Callable[[], int]
    """The wall clock, in microseconds."""
    probing: bool
    """Whether anyone is told of kill points."""
    witness: Witness | None
    incarnation: int
    """Tells the running host's life from any other."""
    draining: bool
    """Whether the host is shutting down, so that nothing new is to be begun."""
    follows_storage_fault: bool
    """Whether it was the store that ended the object's last activation."""

    @property
    def listening(self) -> bool:
        """Whether an event that reports no failure would go anywhere."""

    def wants(self, type: str) -> bool:
        """The same for one type of event, which may also go to the metrics."""

    def when_draining(self, callback: Callable[[], None]) -> None:
        """Have `callback` called when `draining` becomes true."""

    def spawn(self, fn: Callable[..., Awaitable[object]], *args: object) -> None:
        """Run some of the object's code now. It keeps the object awake, and what it raises is only reported."""

    def keep_awake(self) -> None:
        """Add a reason not to hibernate. Each task from `spawn` is one."""

    def let_sleep(self) -> None: ...

    def post(self, work: Callable[[], Awaitable[object]], *, gated: bool = True, instant: bool = False) -> None:
        """Run due work as an event: if `gated`, once all writes so far are durable. A shutdown lets it finish.

        Work that is `instant` never suspends, and gets no task of its own.
        """

    def job_began(self) -> None:
        """Until `job_ended`, a shutdown waits as it does for work from `post`."""

    def job_ended(self) -> None: ...

    def set_timer(self, callback: Callable[[], None], when: int | None) -> None:
        """Call `callback` at `when`, instead of at any time set before; or, given None, not at all."""

    def time_limit(self, seconds: float, what: str) -> AbstractContextManager[None]:
        """Reset the object if a block takes too long, even one that shields itself."""

    def change_catalog(self, contents: Contents) -> None:
        """The open turn has just changed the object's runs or its labels."""

    def expect_more_writes(self) -> None:
        """Put off the open turn's commit for one more round of the event loop, for a task that has just been woken."""

    def join_turn(self) -> None:
        """Work is about to run in the open turn, which has started it. That is committed even if the work destroys."""

    def progressed(self) -> None:
        """Some due work has been done, so the deaths before it were no crash loop."""

    def other_code_is_running(self) -> bool:
        """Whether another host, to which the object may move, has another version of its class."""

    def once_per_host(self, asker: str) -> bool:
        """True the first time that `asker`, in this object, asks under the running host."""

    def emit(
        self, type: str, payload: Mapping[str, object], error: BaseException | None = None, source: str = "host"
    ) -> None:
        """Report something once the writes that made it true are durable. A failure is logged in any case."""

    def report(self, type: str, payload: Mapping[str, object], error: BaseException) -> None:
        """Report a failure at once, where `emit` would wait for writes that may never be made."""

    def probe(self, point: str) -> None:
        """Mark a kill point for the simulator."""


class Endpoints:
    """The ways into one instance that its extensions have added, or have closed."""

    __slots__ = ("commands", "on_outcome", "request_handlers", "reserved")

    def __init__(self) -> None:
        self.request_handlers: list[RequestHandler] = []
        """The default `fetch` offers each request to these, and then to `on_request`."""
        self.commands: dict[str, Callable[..., object]] = {}
        """What operators' commands and other objects' outboxes can call."""
        self.on_outcome: Callable[[Row, Outcome], None] | None = None
        """Told of each message with a tag, in the turn in which that leaves the outbox."""
        self.reserved: dict[object, str] = {}
        """The functions that stubs may not reach, and why."""

    def reserve(self, method: object, reason: str) -> None:
        self.reserved[getattr(method, "__func__", None)] = reason


class ExtensionHost(Running, Protocol):
    """All that an extension gets."""

    endpoints: Endpoints

    @property
    def outbox(self) -> Outbox: ...

    @property
    def inbox(self) -> Inbox: ...

    def take_alarm(self, name: str, shown: Callable[[], int | None]) -> WakeSlot:
        """Replace the object's alarm, in its constructor. `get_alarm` then gives what `shown` does."""


class ObjectHost(ExtensionHost, Caller, Protocol):
    """All that an object's `ctx` gets."""

    id: ObjectId
    object: Any
    """The user's instance. None until its constructor has returned, and once it has ended."""

    def watching(self) -> AbstractContextManager[None]:
        """See `current.watching`."""

    def holding_events(self) -> AbstractContextManager[None]:
        """Begin no call, alarm or job for the length of a block."""

    def end(self, ending: Ending, error: Exception) -> None:
        """End the activation, and fail its callers with `error`."""

    def delete(self) -> None:
        """End the activation, and remove the object."""
