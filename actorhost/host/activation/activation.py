"""One stay of an object in memory, from waiting for its turn to closing its file."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable
from math import inf
from typing import Protocol

import attrs
import trio

from actorhost.core.errors import ActorHostError, ObjectResetError, OverloadedError
from actorhost.core.events import Reporter
from actorhost.core.ids import ObjectId, name_from_column, name_to_column
from actorhost.core.world import World
from actorhost.host.activation.disposal import Disposal
from actorhost.host.activation.in_flight import InFlight
from actorhost.host.activation.instance import Instance, InstanceOwner
from actorhost.host.activation.invocation import Invocation
from actorhost.host.api.ending import Ending
from actorhost.host.messaging.tombstone import is_tombstone
from actorhost.host.metrics.node_meter import NodeMeter
from actorhost.host.residency import Residency
from actorhost.host.sockets import LAST_HOOKS, RESET, Rooms
from actorhost.host.wakes.checkout import Checkout
from actorhost.storage.errors import reset_error
from actorhost.store.api import Opened, Snapshot, Store
from actorhost.store.entries import WakeEntry

MAX_WAITING_CALLS = 20_000
START_SECONDS = 30
EVICT_SECONDS = 5
COMPACTED_AT_SHUTDOWN_BYTES = 64 << 20
"""A shutdown does not wait for more data than this to be copied, only to give free space back."""

MakeInstance = Callable[[ObjectId, Opened, Checkout, InFlight[Invocation], trio.Nursery, InstanceOwner], Instance]


class State(enum.Enum):
    OPENING = enum.auto()
    """It waits for its predecessor to close, for room, for its file, and for any check-out. Calls gather."""
    STARTING = enum.auto()
    """The constructor and the start hooks run. Calls are queued."""
    RUNNING = enum.auto()
    CLOSING = enum.auto()
    """It has ended, and its callers have their answers. The last turn is committed, and the entry checked in."""
    CLOSED = enum.auto()


_TRANSITIONS = {
    State.OPENING: (State.STARTING, State.CLOSING),
    State.STARTING: (State.RUNNING, State.CLOSING),
    State.RUNNING: (State.CLOSING,),
    State.CLOSING: (State.CLOSED,),
}


class ActivationOwner(Protocol):
    def activation(self, id: ObjectId) -> Activation: ...

    def resubmit(self, invocation: Invocation) -> None:
        """Give a call that has not begun to the object's next activation."""

    def wake_handled(self, id: ObjectId) -> None:
        """After `wake_for_due_work`, the object has checked its entry out, or has closed."""

    def closed(self, activation: Activation) -> None: ...

    def shield(self) -> contextlib.AbstractContextManager[None]:
        """Ignore cancellation for as long as the host's own tasks run."""


class Activation:
    """Takes one object through the `State`s, in a task of its own.

    Anyone can `end` it at any time, and that takes effect at once: its code is fenced off, and its callers fail. The
    task then closes the file. A successor waits for that, and never for the object's own tasks, which may shield
    themselves. That is also why this is a system task, which no nursery of the host's has to wait for.
    """

    def __init__(
        self,
        id: ObjectId,
        predecessor: Activation | None,
        owner: ActivationOwner,
        *,
        store: Store,
        residency: Residency,
        rooms: Rooms,
        reporter: Reporter,
        meter: NodeMeter | None,
        world: World,
        incarnation: int,
        make_instance: MakeInstance,
    ) -> None:
        self.id = id
        self.state = State.OPENING
        self.ending: Ending | None = None
        """How it has ended, if it has."""
        self.in_flight: InFlight[Invocation] = InFlight()
        self.instance: Instance | None = None
        """It is there once the file is open."""

        self._owner = owner
        self._store = store
        self._residency = residency
        self._rooms = rooms
        self._reporter = reporter
        self._meter = meter
        self._world = world
        self._incarnation = incarnation
        self._make_instance = make_instance

        self._opened: tuple[Opened, Checkout] | None = None
        self._due_entry: WakeEntry | None = None
        """The entry that made the dispatcher wake it, until it has checked that out."""
        self._called = self._nested = self._draining = False
        self._postponed: list[Invocation] = []
        self._evicting = trio.Event()
        self._evicted_by = inf
        self._lifetime = trio.CancelScope()
        self._disposal = Disposal()
        self._when_closed: list[Callable[[Exception | None], None]] = []
        self._predecessor = predecessor
        self.task = trio.lowlevel.spawn_system_task(self._live, name=f"actorhost {id!r}")

    def _become(self, state: State) -> None:
        assert state in _TRANSITIONS[self.state], f"{self.id!r} cannot go from {self.state} to {state}"
        self.state = state

    # What is asked of it

    def submit(self, invocation: Invocation, inline: bool) -> None:
        self._called, instance, calls = True, self.instance, self.in_flight.calls
        if (calls or self._postponed) and self._is_full() and invocation.message.name not in LAST_HOOKS:
            reason = f"{self.id!r} has {MAX_WAITING_CALLS:,} calls waiting. Make fewer at once."
            invocation.release(OverloadedError(reason))
        elif self._evicted_by < inf and not invocation.message.nested:
            self._postponed.append(invocation)
        elif instance is not None and instance.is_tombstone:  # It has no object, so the successor takes the call.
            self.hibernate()
            self._owner.activation(self.id).submit(invocation, inline=False)
        else:
            calls[invocation] = None
            if instance is not None:
                instance.admit(invocation, inline)
            elif invocation.message.nested:
                self._nested = True
                self._residency.admit_now(self)

    def _is_full(self) -> bool:
        waiting = self.in_flight.calls if self.instance is None else self.instance.admission.queue
        return len(waiting) + len(self._postponed) >= MAX_WAITING_CALLS

    @property
    def calls_waiting(self) -> int:
        """How many have not begun. Any thread may ask."""
        waiting = self.in_flight.calls if self.instance is None else self.instance.admission.queue
        return sum(isinstance(event, Invocation) for event in waiting.copy()) + len(self._postponed)

    def wake_for_due_work(self, entry: WakeEntry) -> None:
        """The index says that it is time to look at this object."""
        self._due_entry = entry
        if self.state is not State.OPENING:
            self._check_out_if_asked()

    def _check_out_if_asked(self) -> None:
        if self._due_entry is not None and self.instance is not None:
            self.instance.wakes.check_out()
            if self.ending is None:
                self._due_entry = None
                self._owner.wake_handled(self.id)

    def drain(self) -> None:
        """Begin no more due work, since the host is shutting down."""
        self._draining = True
        if self.instance is not None:
            self.instance.drain()

    def refuse_those_waiting(self, reason: Exception) -> None:
        """Refuse the calls that have not begun, just before a shutdown ends it."""
        for event in list(self.in_flight.calls if self.instance is None else self.instance.admission.queue):
            if isinstance(event, Invocation):
                event.refuse(reason)

    def evict(self) -> None:
        """End once the calls in flight have, or after `EVICT_SECONDS`. Later ones go to the successor."""
        self._evicted_by = min(self._evicted_by, trio.current_time() + EVICT_SECONDS)
        self._lifetime.deadline = min(self._lifetime.deadline, self._evicted_by)
        self._evicting.set()

    def hibernate(self) -> None:
        self.end(Ending.HIBERNATED, ObjectResetError(f"{self.id!r} has left memory; this instance is over"))

    def make_room(self) -> None:
        if self._meter is not None:
            self._meter.count_eviction(self.id.namespace, "capacity")
        self.hibernate()

    def delete(self) -> None:
        """End, and remove the object before any successor starts.

        If it is one of the object's calls that asks, that call may still answer, so long as it does not await.
        """
        task = trio.lowlevel.current_task() if trio.lowlevel.in_trio_task() else None
        if task and (last := next((call for call in self.in_flight.calls if call.task is task), None)):
            self.in_flight.call_finished(last)
            self._disposal.last_call = last
        self._disposal.delete(self.instance)
        self.end(Ending.KILLED, ObjectResetError(f"{self.id!r} was deleted"))

    def replace(self, snapshot: Snapshot) -> None:
        """End, and give the object the state of `snapshot` before any successor starts."""
        self._disposal.replacement = snapshot
        self.end(Ending.KILLED, ObjectResetError(f"{self.id!r} was stopped, to be restored from a copy"))

    def when_closed(self, then: Callable[[Exception | None], None]) -> None:
        """Call `then` once it has closed, with the reason why the object could not be removed or replaced, if any."""
        if self.state is State.CLOSED:
            then(self._disposal.error)
        else:
            self._when_closed.append(then)

    async def wait_closed(self) -> None:
        closed = trio.Event()
        self.when_closed(lambda _: closed.set())
        await closed.wait()

    # What its instance and its file tell it

    def started(self) -> None:
        self._become(State.RUNNING)
        self._lifetime.deadline = self._evicted_by

    def became_busy(self) -> None:
        self._residency.became_busy(self)

    def became_idle(self) -> None:
        if self._world.probe is not None:
            self.probe("idle")
        if self.instance is not None and self.instance.is_tombstone:
            self.hibernate()
        if self.ending is None:
            self._residency.became_idle(self)
            if not self._called and self.instance is not None:
                self.instance.file.gate.hold(self._release_connection)

    def _release_connection(self, dropped: Exception | None) -> None:
        """Thousands of objects may wake for due work at once, and most of an idle one's memory is its connection."""
        instance = self.instance
        if instance and not (self.ending or self.busy or instance.wakes.is_due_within(self._residency.hibernate_after)):
            instance.file.backing.release_connection()

    @property
    def busy(self) -> bool:
        return self.instance is None or self.instance.tasks.busy > 0

    @property
    def may_have_written(self) -> bool:
        """Whether the object exists, or has calls in flight that could make it."""
        file = None if self.instance is None else self.instance.file
        return bool(self.in_flight) or (file is not None and (file.dirty or file.backing.exists))

    def may_commit(self) -> bool:
        return self.instance is None or self.instance.may_commit()

    def file_failed(self, error: Exception) -> None:
        self.end(Ending.FILE_FAILED, error)

    def probe(self, point: str) -> None:
        if self._world.probe is not None and self.ending is None:
            self._world.probe(point, self.id)

    # Its task

    async def _live(self) -> None:
        async with trio.open_nursery() as nursery:
            with self._owner.shield():
                with self._lifetime:
                    await self._wait_for_predecessor()
                    await self._open(nursery)
                    await self._evicting.wait()
                    await self.in_flight.wait_while(lambda: self.in_flight.calls)
                if self.state is State.STARTING and self._lifetime.deadline < self._evicted_by:
                    reason = f"{self.id!r} was reset: on_start() took over {START_SECONDS} s"
                    self.end(Ending.ABORTED, ObjectResetError(reason))
                elif self.ending is None:
                    self.end(Ending.EVICTED, ObjectResetError(f"{self.id!r} was evicted before the call had finished"))
                await self._wait_for_predecessor()
                await self._close()

    async def _wait_for_predecessor(self) -> None:
        if self._predecessor is not None:
            await self._predecessor.wait_closed()
            self._predecessor = None

    @property
    def has_open_predecessor(self) -> bool:
        return self._predecessor is not None and self._predecessor.state is not State.CLOSED

    async def _open(self, nursery: trio.Nursery) -> None:
        try:
            if self.ending is None:
                await self._residency.admit(self, at_once=self._nested)
            if self.ending is None:
                opened = await self._store.open(self.id, self, expect_write=not self.in_flight.calls)
                self._opened = opened, Checkout(self.id, opened.entry, self._store, self._world, self._reporter)
                self._opened[1].mend_catalog(opened.file)
                if self.ending is None:
                    await self._start(*self._opened, nursery)
        except ActorHostError as error:
            self.end(Ending.FILE_FAILED, error)
        except Exception as error:
            self.end(Ending.FILE_FAILED, reset_error(f"it could not be opened: {error!r}", error))

    async def _start(self, opened: Opened, checkout: Checkout, nursery: trio.Nursery) -> None:
        """Start an instance, unless there is neither a call nor due work for one."""
        stored_name = opened.file.metadata.get("name")
        if self.id.name is None and stored_name is not None:
            self.id = attrs.evolve(self.id, name=name_from_column(stored_name))
        self.instance = instance = self._make_instance(self.id, opened, checkout, self.in_flight, nursery, self)
        if self._draining:
            instance.drain()
        if stored_name is None:
            opened.file.set_metadata("name", name_to_column(self.id.name))
        for invocation in self.in_flight.calls:
            instance.admit(invocation, inline=False)
        due = await instance.wakes.prepare()
        if self.ending is not None:
            return
        if (tombstone := is_tombstone(opened.file)) or not opened.file.backing.exists:
            instance.answer_without_object()
        if not (self.in_flight.calls or (due and not self._draining)):
            self.hibernate()
            return
        self._become(State.STARTING)
        self._lifetime.deadline = min(trio.current_time() + START_SECONDS, self._evicted_by)
        instance.is_tombstone = tombstone and not self.in_flight.calls
        instance.spawn(instance.start_without_object if instance.is_tombstone else instance.start)
        self._check_out_if_asked()

    @trio.lowlevel.enable_ki_protection
    def end(self, ending: Ending, error: Exception) -> None:
        """Fence off the object's code, cancel it, and fail its callers with `error`."""
        if self.ending is not None:
            return
        was_running, self.ending = self.state is State.RUNNING, ending
        self._become(State.CLOSING)
        if self.instance is not None:
            refusal = error if isinstance(error, ActorHostError) else ObjectResetError(f"{self.id!r} failed to start")
            if ending.clean:
                self._disposal.note_clean_end(self.instance)
            self.instance.stop(ending, refusal)
        if not ending.clean:
            self._rooms.close(self.id, RESET)
        for invocation in self.in_flight.take_all():
            invocation.release(error)
        self._lifetime.cancel()
        self._residency.left(self)
        if not ending.clean and not self._disposal.deleting:  # A deletion is reported once it is done.
            asked_for = ending in (Ending.KILLED, Ending.CRASHED)
            self._reporter.report("object:reset", self.id, {"reason": str(error)}, None if asked_for else error)
        elif ending.clean and was_running and not (self.instance and self.instance.is_tombstone):
            self._reporter.report(f"object:{ending.value}", self.id)
        postponed, self._postponed = self._postponed, []
        for invocation in postponed:
            self._owner.resubmit(invocation)

    async def _close(self) -> None:
        assert self.ending is not None
        was_due = self._due_entry is not None and self.ending is Ending.FILE_FAILED
        if self._opened is not None:
            opened, checkout = self._opened
            opened.file.revoke(ObjectResetError(f"{self.id!r} has left memory"))
            limit = COMPACTED_AT_SHUTDOWN_BYTES if self._draining else inf
            await self._store.close(opened, compact_up_to=0 if self._disposal.deleting else limit)
            checkout.check_in(opened.file, self.ending, was_due=was_due, incarnation=self._incarnation)
        elif was_due and self._due_entry is not None:
            checkout = Checkout(self.id, self._due_entry, self._store, self._world, self._reporter)
            checkout.check_in(None, self.ending, was_due=True, incarnation=self._incarnation)
        await self._disposal.carry_out(self.id, self._store, self._reporter, self._world.clock.now())
        if self._meter is not None and self._disposal.has_changed_object:
            self._meter.set_backlog(self.id, {})
        self._become(State.CLOSED)
        self._owner.closed(self)
        if self._due_entry is not None:
            self._owner.wake_handled(self.id)
        for then in self._when_closed:
            then(self._disposal.error)
